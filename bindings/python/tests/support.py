import json
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from fractions import Fraction

import pytest

from slotwise import Allocator, Pool, Refusal

# Far longer than anything here takes; reaching it is a failure.
PATIENCE = 60


def gpus(count=1):
    return Allocator({"gpu": Pool(count)})


@contextmanager
def refused(reason):
    with pytest.raises(Refusal) as caught:
        yield caught
    assert caught.value.reason == reason


def waiters(host):
    return len(host.snapshot()["waiters"])


def assert_idle(host):
    snapshot = host.snapshot()
    assert (snapshot["grants"], snapshot["waiters"]) == ([], [])
    assert {resource["held"] for resource in snapshot["resources"]} == {"0"}


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def note(log, **record):
    # One short write to a file opened for appending is atomic, so the order of the lines is the
    # order of the events, among all processes.
    with open(log, "a") as file:
        file.write(json.dumps(record) + "\n")


def records(log):
    lines = log.read_text().split("\n")[:-1] if log.exists() else []
    return [json.loads(line) for line in lines]


def peaks(history):
    """The most that was ever in use of each address. A death ends all of its process's tasks."""
    running, peak = {}, {}
    for record in history:
        if record["event"] == "start":
            running[record["pid"], record["name"]] = record
            for address in record["on"]:
                used = sum(Fraction(it["share"]) for it in running.values() if address in it["on"])
                peak[address] = max(peak.get(address, 0), used)
        elif record["event"] == "stop":
            del running[record["pid"], record["name"]]
        else:
            running = {key: it for key, it in running.items() if it["pid"] != record["pid"]}
    return peak


def run_script(code):
    """Runs code in a new interpreter, which must end well and print no complaint."""
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
