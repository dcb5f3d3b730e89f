"""Times `slotwise.lease`: a free share, and the start of a waiter in another process.

Install a release build first: `pip install ./bindings/python`. It has an account of its own, and a
stand-in for nvidia-smi that takes a tenth of a second to answer.
"""

import contextlib
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import slotwise

CARDS = 8
STAND_IN = f"""#!/bin/sh
sleep 0.1
case $1 in --query-gpu=*)
    for index in $(seq 0 {CARDS - 1}); do echo "$index, GPU-$index, 24000, 0, 24000"; done
esac
"""


def report(name: str, seconds: list[float]) -> None:
    median, high = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
    print(f"{name}: median {1000 * median:.2f} ms, 95th percentile {1000 * high:.2f} ms")


def free_share(holders: int) -> None:
    times = []
    with contextlib.ExitStack() as held:
        for _ in range(holders):
            held.enter_context(slotwise.lease({"gpu": "1/8"}))
        for _ in range(3000):
            began = time.perf_counter()
            slotwise.lease({"gpu": 0.25}).release()
            times.append(time.perf_counter() - began)
    report(f"lease and release beside {holders} holders", times)


def wait_when_told(parent: Connection) -> None:
    while parent.recv():
        with slotwise.lease({"gpu": CARDS}):
            parent.send(time.monotonic())


def handover() -> None:
    child, parent = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=wait_when_told, args=(parent,)).start()
    delays, pauses = [], random.Random(1)
    for _ in range(40):
        with slotwise.lease({"gpu": CARDS}):
            child.send(True)
            time.sleep(pauses.uniform(0.5, 1.5))
            released = time.monotonic()
        delays.append(child.recv() - released)
    child.send(False)
    report("from a release to the waiter's start", delays)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nvidia-smi").write_text(STAND_IN)
        Path(folder, "nvidia-smi").chmod(0o755)
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        os.environ.update(PATH=f"{folder}:{os.environ['PATH']}", SLOTWISE_ACCOUNT_DIR=folder)
        for holders in 0, 8, 32:
            free_share(holders)
        handover()
