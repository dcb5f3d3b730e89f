"""`slotwise.lease` among real processes, with a stand-in for nvidia-smi."""

import gc
import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import joblib
import pytest

import slotwise
from machine_tasks import study, work
from slotwise import Request, UnreleasedLease
from support import PATIENCE, peaks, records, refused, run_script, until

ROOT = Path(__file__).parents[3]
ALL = {"gpu": 2}

pytestmark = pytest.mark.usefixtures("machine")


@pytest.fixture(scope="module")
def command():
    build = ["cargo", "build", "--quiet", "--features", "cli", "--message-format", "json"]
    lines = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return next(path for line in lines if (path := json.loads(line).get("executable")))


def assert_free():
    slotwise.lease(ALL, timeout=0).release()


def waiters(machine):
    return len(list((machine / "account").glob("*.wait")))


def test_a_lease_tells_what_it_holds_until_it_ends():
    with slotwise.lease({"gpu": "6000MiB", "cpu": 0.5, "memory": "1GiB"}) as lease:
        assert lease.shares("gpu") == {"0": Fraction(1, 4)}
        held = [lease.held(name) for name in ("gpu", "cpu", "memory")]
        assert held == [Fraction(1, 4), Fraction(1, 2), 1 << 30]
        variables = lease.environment()
        assert (variables["CUDA_VISIBLE_DEVICES"], variables["SLOTWISE_GPU_MIB"]) == ("0", "6000")
        assert Path(variables["PYTHONPATH"].split(":")[0], "sitecustomize.py").exists()
        with pytest.raises(ValueError, match="no pool 'gpus'"):
            lease.addresses("gpus")
        with pytest.raises(TypeError, match="environment"):
            pickle.dumps(lease)
    for read in lambda: lease.addresses("gpu"), lease.environment:
        with pytest.raises(ValueError, match="has been released"):
            read()
    assert_free()


def test_a_request_can_choose_its_gpus():
    for terms in {"addresses": {"gpu": [1]}}, {"avoiding_addresses": {"gpu": ["GPU-card0"]}}:
        with slotwise.lease(Request({"gpu": 0.5}, **terms)) as lease:
            assert lease.addresses("gpu") == ["1"]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({}, "for nothing"),
        ({"tpu": 1}, "not a resource"),
        ({"memory": 4096}, "needs a unit"),
        ({"gpu": -1}, "gpu"),
        (Request({"gpu": 1}, node="a"), "cannot have node"),
    ],
)
def test_a_bad_request_is_named(request_, words):
    with pytest.raises(ValueError, match=words):
        slotwise.lease(request_)


def test_refusals_say_why(machine, monkeypatch):
    with refused("never") as caught:
        slotwise.lease({"gpu": 3})
    assert (caught.value.resource, caught.value.asked) == ("gpu", 3)
    with slotwise.lease({"gpu": 1.5}), refused("timed_out") as caught:
        slotwise.lease({"gpu": 1}, timeout=0.1)
    assert (caught.value.free, waiters(machine)) == (Fraction(1, 2), 0)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(slotwise.Refusal, match="hides every GPU"):
        slotwise.lease({"gpu": 1})
    monkeypatch.setenv("SLOTWISE_ACCOUNT_DIR", str(machine / "cards/account"))
    with pytest.raises(OSError, match="SLOTWISE_ACCOUNT_DIR"):
        slotwise.lease({"cpu": 1})


def test_other_programs_are_waited_for_but_not_this_one_or_idle_workers(machine, caplog):
    idle = "".join(f"{os.getppid()} 0 500\n" for _ in range(4))
    (machine / "processes").write_text(f"{os.getpid()} 1 20000\n{idle}")
    assert_free()
    (machine / "cards").write_text("0 24000 9000\n1 24000 0\n")
    time.sleep(1)  # Until that reading is too old.
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(slotwise.lease, ALL, timeout=PATIENCE)
        until(lambda: "other programs use 11000MiB" in caplog.text)
        (machine / "cards").write_text("0 24000 0\n1 24000 0\n")
        waiter.result().release()


def test_ctrl_c_ends_a_wait_which_then_holds_nothing(machine):
    def interrupt():
        until(lambda: waiters(machine) == 1)
        os.kill(os.getpid(), signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with slotwise.lease(ALL), pytest.raises(KeyboardInterrupt):  # noqa: PT012
        threading.Thread(target=interrupt).start()
        slotwise.lease(ALL)
    signal.signal(signal.SIGINT, before)
    assert waiters(machine) == 0
    assert_free()


def test_a_collected_lease_stays_held_and_can_be_found():
    with pytest.warns(UnreleasedLease, match=r"slotwise.leases\(\)"):  # noqa: PT031
        slotwise.lease(Request({"gpu": 1}, tag="lost"))
        gc.collect()
    with slotwise.lease({"gpu": 1}) as other:
        assert other.addresses("gpu") == ["1"]
    [found] = slotwise.leases()
    assert (found.tag, found.addresses("gpu")) == ("lost", ["0"])
    found.release()
    assert slotwise.leases() == []


def test_an_unreleased_lease_lasts_as_long_as_a_child_with_its_environment(machine):
    child = run_script("""
        import os, slotwise, subprocess
        lease = slotwise.lease({"gpu": 2})
        quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        print(subprocess.Popen(["sleep", "60"], env=os.environ | lease.environment(), **quiet).pid)
    """)
    with refused("timed_out"):
        slotwise.lease({"gpu": 0.5}, timeout=0.1)
    os.kill(int(child), signal.SIGKILL)
    slotwise.lease(ALL, timeout=PATIENCE).release()


def test_a_forked_child_neither_releases_nor_keeps_its_parents_lease():
    run_script("""
        import os, sys, time, slotwise
        with slotwise.lease({"gpu": 1}) as lease:
            if os.fork() == 0:
                sys.exit()
            os.wait()
            with slotwise.lease({"gpu": 1}) as other:
                assert other.addresses("gpu") != lease.addresses("gpu")
            if (child := os.fork()) == 0:
                time.sleep(60)
        # In a folder that seems new, claims that are open but gone are looked for.
        os.remove(os.environ["SLOTWISE_ACCOUNT_DIR"] + "/lock")
        try:
            slotwise.lease({"gpu": 2}, timeout=0).release()
        finally:
            os.kill(child, 9)
    """)


def test_a_lease_holds_when_the_account_is_cleaned_away(machine):
    with slotwise.lease(ALL):
        shutil.rmtree(machine / "account")
        with refused("timed_out"):
            slotwise.lease({"gpu": 0.25}, timeout=0)
    assert_free()


def test_a_process_that_takes_on_its_leases_variables_can_lease_again():
    run_script("""
        import os, slotwise
        for share in 0.25, 0.5:
            with slotwise.lease({"gpu": share}, timeout=0) as lease:
                os.environ.update(lease.environment())
                assert int(os.environ["SLOTWISE_GPU_MIB"]) == share * 24000
                assert len(os.environ["SLOTWISE_WITHIN"].split()) == 1
                cap = os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"]
                assert cap == os.environ["SLOTWISE_GPU_USABLE_FRACTION"]
    """)


def test_a_lease_inside_a_command_divides_that_commands_share(command):
    code = "import slotwise; print(slotwise.lease({'gpu': 0.5}).environment()['SLOTWISE_GPU_MIB'])"
    run = [command, "run", "--each", "gpu=0.5", "--", sys.executable, "-W", "ignore", "-c", code]
    assert subprocess.check_output(run, timeout=PATIENCE) == b"6000\n"


def test_status_shows_a_lease(command):
    with slotwise.lease(Request({"gpu": "1/3"}, tag="trial 3")):
        [holder] = json.loads(subprocess.check_output([command, "status", "--json"]))["holders"]
    assert (holder["process"], holder["tag"]) == (os.getpid(), "trial 3")


@contextmanager
def beside_a_run(command, machine):
    """Yields the log of all work, and judges from it that no card was ever oversubscribed."""
    log = machine / "records"
    start = '"event": "start", "on": ["\'$CUDA_VISIBLE_DEVICES\'"], "share": "1/2"'
    stop = '"event": "stop"'
    notes = [f"""echo '{{"pid": '$$', "name": "job", {it}}}' >> {log}""" for it in (start, stop)]
    (machine / "jobs").write_text(f"{notes[0]}; sleep 0.05; {notes[1]}\n" * 40)
    arguments = [command, "run", "jobs", "--each", "gpu=0.5"]
    with subprocess.Popen(arguments, cwd=machine, stdout=subprocess.DEVNULL) as run:
        until(log.exists)
        yield log
    assert run.returncode == 0
    assert peaks(records(log)) == {"0": 1, "1": 1}
    assert_free()


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_workers_and_killed_ones(command, machine, method):
    context = multiprocessing.get_context(method)
    assert_free()
    with beside_a_run(command, machine) as log, context.Pool(4) as pool:
        doomed = [
            context.Process(target=work, args=(log, n), kwargs={"dies": True}) for n in range(5)
        ]
        for process in doomed:
            process.start()
        assert pool.starmap(work, [(log, n) for n in range(60)], 1) == list(range(60))
        for process in doomed:
            process.join(PATIENCE)
            assert process.exitcode == -signal.SIGKILL


def test_joblib_workers(command, machine):
    with beside_a_run(command, machine) as log:
        done = joblib.Parallel(n_jobs=4)(joblib.delayed(work)(log, n) for n in range(60))
    assert done == list(range(60))


def test_optuna_workers_of_two_threads_each(command, machine):
    journal, context = machine / "journal", multiprocessing.get_context("spawn")
    study(None, journal, 0)
    with beside_a_run(command, machine) as log:
        workers = [context.Process(target=study, args=(log, journal, 15)) for _ in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(PATIENCE)
    assert [trial.state.name for trial in study(None, journal, 0).trials] == ["COMPLETE"] * 45
