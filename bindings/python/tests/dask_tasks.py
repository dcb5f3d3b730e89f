"""Tasks for a real cluster, which keep their own records of what they used and when."""

import os
import time
from fractions import Fraction
from pathlib import Path

from distributed import get_worker

from slotwise import Pool
from slotwise.dask import task_lease, worker_allocator
from support import note, until


def two_gpus_each(worker):
    first = 2 * int(worker.name)
    return {"gpu": Pool([first, first + 1], capacities={"gpu_memory": 1000})}


def work(log, name, share, *, seconds=0.0, gate=None, fails=False):
    """Uses `share` of each address that it is given, for a time or until the gate file exists."""
    with task_lease() as lease:
        addresses = lease.addresses("gpu")
        each = Fraction(str(share)) / len(addresses)
        assert lease.shares("gpu") == dict.fromkeys(addresses, each)
        note(log, event="start", name=name, pid=os.getpid(), on=addresses, share=str(each))
        try:
            time.sleep(seconds)
            until(lambda: gate is None or Path(gate).exists())
            if fails:
                raise ZeroDivisionError(name)
        finally:
            note(log, event="stop", name=name, pid=os.getpid())
    return name


def nested():
    with task_lease() as outer:
        with task_lease() as inner:
            assert inner is outer
        return outer.held("gpu"), outer.held("gpu_memory")


async def nested_in_async_task():
    return nested()


async def own_request():
    with await worker_allocator().acquire_async({"gpu": "2x0.5"}) as lease:
        return lease.addresses("gpu")


def too_much():
    worker_allocator().acquire({"gpu": 3})


def worker_state():
    snapshot = worker_allocator().snapshot()
    return get_worker().name, len(snapshot["grants"]), len(snapshot["waiters"])
