"""The plugin on a real cluster: a scheduler and worker processes, on loopback."""

import random
from collections import Counter
from contextlib import contextmanager
from fractions import Fraction

import dask
import dask.bag
import psutil
import pytest
from distributed import Client, LocalCluster, wait

from dask_tasks import (
    nested,
    nested_in_async_task,
    own_request,
    too_much,
    two_gpus_each,
    work,
    worker_state,
)
from slotwise import Pool
from slotwise.dask import Slots
from support import PATIENCE, note, peaks, records, refused, until


@contextmanager
def local_client(workers, *, stealing=True):
    with (
        dask.config.set({"distributed.scheduler.work-stealing": stealing}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=24,
            host="127.0.0.1",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with local_client(2) as client:
        client.register_plugin(Slots(two_gpus_each))
        yield client


@pytest.fixture
def log(tmp_path):
    return tmp_path / "records"


def submit(client, log, name, share, *, workers=None, **options):
    needs = {"resources": {"gpu": share}, "workers": workers}
    return client.submit(work, log, name, share, **options, **needs)


def started(log):
    return {it["name"]: it for it in records(log) if it["event"] == "start"}


def grants_and_waiters(client, worker):
    return client.submit(worker_state, workers=[worker], pure=False).result(PATIENCE)[1:]


def kill(log, pid):
    process = psutil.Process(pid)
    # Stopping it first puts the note after all of its own, and before any of its successor's.
    process.suspend()
    until(lambda: all(it.status() == psutil.STATUS_STOPPED for it in threads_of(process)))
    note(log, event="death", pid=pid)
    process.kill()


def threads_of(process):
    return [psutil.Process(it.id) for it in process.threads()] if psutil.LINUX else [process]


def test_the_judge_sees_oversubscription():
    def start(name, pid):
        return {"event": "start", "name": name, "pid": pid, "on": ["0"], "share": "0.6"}

    assert peaks([start("a", 1), start("b", 2)]) == {"0": Fraction(6, 5)}
    for end in {"event": "stop", "name": "a", "pid": 1}, {"event": "death", "pid": 1}:
        assert peaks([start("a", 1), end, start("b", 2)]) == {"0": Fraction(3, 5)}


def test_the_cluster_listens_on_loopback_only(client):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [it for one in family for it in one.net_connections() if it.status == "LISTEN"]
    assert {it.laddr.ip for it in listening} == {"127.0.0.1"}


def test_mixed_shares_failures_cancellations_and_a_killed_worker(client, log, tmp_path):
    rng, gate = random.Random(1), tmp_path / "gate"
    doomed = submit(client, log, "doomed", 0.5, gate=gate)
    until(lambda: "doomed" in started(log))
    futures = [
        submit(
            client,
            log,
            number,
            rng.choice([0.1, 0.2, 0.25, 0.3, 0.5, 0.6, 0.7, 1, 2]),
            seconds=rng.uniform(0.005, 0.04),
            fails=number % 7 == 0,
        )
        for number in range(200)
    ]
    until(lambda: len(started(log)) > 15)
    cancelled = {*range(0, 200, 9), *list(started(log))[-3:]}
    client.cancel([futures[number] for number in cancelled])
    victim = started(log)["doomed"]["pid"]
    kill(log, victim)
    gate.touch()

    assert doomed.result(PATIENCE) == "doomed"
    assert started(log)["doomed"]["pid"] != victim
    for number in set(range(200)) - cancelled:
        if number % 7 == 0:
            assert isinstance(futures[number].exception(PATIENCE), ZeroDivisionError)
        else:
            assert futures[number].result(PATIENCE) == number
    client.wait_for_workers(2, timeout=PATIENCE)
    everything = [submit(client, log, f"all of {at}", 2, workers=[at]) for at in (0, 1)]
    client.gather(everything)
    assert peaks(records(log)) == dict.fromkeys("0123", 1)
    assert len({it["pid"] for it in records(log)}) == 3
    assert [grants_and_waiters(client, worker) for worker in (0, 1)] == [(0, 0), (0, 0)]


def test_a_cancelled_task_keeps_its_gpu_until_its_thread_ends(client, log, tmp_path):
    """Dask would run all three, as 1.8 is less than 2."""
    gate = tmp_path / "gate"
    futures = {name: submit(client, log, name, 0.6, gate=gate, workers=[0]) for name in "abc"}
    until(lambda: grants_and_waiters(client, 0) == (2, 1) and len(started(log)) == 2)
    first = next(iter(started(log)))
    key = futures[first].key
    futures.pop(first).cancel()

    def states(dask_worker):
        return {it.key: it.state for it in dask_worker.state.tasks.values()}

    until(lambda: any(it.get(key) == "cancelled" for it in client.run(states).values()))
    assert grants_and_waiters(client, 0) == (2, 1)
    gate.touch()
    wait(list(futures.values()), PATIENCE)
    assert len(started(log)) == 3
    assert set(peaks(records(log)).values()) == {Fraction(3, 5)}


def test_twenty_tenths_run_at_once_where_dasks_floats_allow_nineteen(log, tmp_path):
    gate = tmp_path / "gate"
    with local_client(1) as client:
        # They come before the plugin, as all waiting tasks do for a worker that restarts.
        futures = [submit(client, log, number, 0.1, gate=gate) for number in range(20)]
        until(lambda: len(client.cluster.scheduler.unrunnable) == 20)
        client.register_plugin(Slots({"gpu": Pool(2)}))
        until(lambda: len(started(log)) == 20)
        assert Counter(it["on"][0] for it in started(log).values()) == {"0": 10, "1": 10}

        client.register_plugin(Slots({"gpu": Pool(2)}))
        with pytest.raises(ValueError, match="already has other resources"):
            client.register_plugin(Slots({"gpu": Pool(4)}))
        assert grants_and_waiters(client, 0) == (20, 0)
        gate.touch()
        assert client.gather(futures) == list(range(20))
        client.restart()
        assert submit(client, log, "all four", 4).result(PATIENCE) == "all four"


def test_further_capacities_are_units_and_an_inner_block_shares_the_lease(client):
    future = client.submit(nested, resources={"gpu": 0.25, "gpu_memory": 600})
    # A card counts by the fullest of its capacities.
    assert future.result(PATIENCE) == (Fraction(3, 5), Fraction(3, 5))


def test_an_async_task_can_make_its_own_request(client):
    assert client.submit(own_request, workers=[1]).result(PATIENCE) == ["2", "3"]


def test_errors_reach_the_client(client):
    with pytest.raises(RuntimeError, match="use worker_allocator"):
        client.submit(nested_in_async_task, resources={"gpu": 1}).result(PATIENCE)
    with refused("never") as caught:
        client.submit(too_much).result(PATIENCE)
    assert (caught.value.asked, caught.value.resource) == (3, "gpu")
    with pytest.raises(RuntimeError, match="submit it with resources="):
        client.submit(nested, pure=False).result(PATIENCE)
    with pytest.raises(ValueError, match="twice"):
        Slots({"gpu": Pool(["0", "0"])})


def test_workers_on_one_machine_are_not_given_the_same_gpus():
    with local_client(2) as client, pytest.raises(ValueError, match=r"2 workers on 127\.0\.0\.1"):
        client.register_plugin(Slots({"gpu": Pool(2)}))


def test_of_workers_that_join_one_machine_the_first_serves_and_the_next_takes_over(log):
    with local_client(0) as client, pytest.warns(UserWarning, match="takes no new slots") as caught:  # noqa: PT031
        client.register_plugin(Slots({"gpu": Pool(2)}))
        client.cluster.scale(2)
        until(lambda: any("2 workers on" in str(it.message) for it in caught))
        assert submit(client, log, "before", 2).result(PATIENCE) == "before"
        [first] = [it.address for it in client.cluster.scheduler.workers.values() if it.resources]
        client.retire_workers([first])
        assert submit(client, log, "after", 2).result(PATIENCE) == "after"
    assert started(log)["before"]["pid"] != started(log)["after"]["pid"]


def test_a_bag_keeps_its_resources_if_it_is_not_optimized(client):
    with dask.annotate(resources={"gpu": 0.5}):
        bag = dask.bag.from_sequence([1]).map(lambda _: nested()[0])
    assert bag.compute(optimize_graph=False) == [Fraction(1, 2)]


def test_a_task_that_waits_on_a_closing_worker_runs_on_another(log, tmp_path):
    gate = tmp_path / "gate"
    loosely = {"resources": {"gpu": 0.6}, "workers": [0], "allow_other_workers": True}
    with local_client(2, stealing=False) as client:
        client.register_plugin(Slots(two_gpus_each))
        _holders = [submit(client, log, name, 0.6, gate=gate, workers=[0]) for name in "ab"]
        until(lambda: len(started(log)) == 2)
        waiter = client.submit(work, log, "waiter", 0.6, **loosely)
        until(lambda: grants_and_waiters(client, 0) == (2, 1))
        client.retire_workers(names=[0], close_workers=True)
        assert waiter.result(PATIENCE) == "waiter"
        gate.touch()
    starts = [it for it in records(log) if it["event"] == "start" and it["name"] == "waiter"]
    assert [it["on"] for it in starts] == [["2"]]
