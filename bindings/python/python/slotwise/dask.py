"""A Dask worker plugin that tells each task which devices are its own.

Dask goes on choosing the worker, by the bare numbers in `resources=`. The plugin keeps an
`Allocator` in each worker, which turns those numbers into shares of addresses::

    def train():
        with task_lease() as lease:
            return lease.addresses("gpu")

    client.register_plugin(Slots({"gpu": Pool(2)}))
    client.submit(train, resources={"gpu": 0.25})
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from fractions import Fraction
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Reschedule, Worker, WorkerPlugin, get_worker
from distributed.comm.addressing import get_address_host
from distributed.core import Status

from slotwise._allocator import Allocator
from slotwise._descriptions import Amount, Resources
from slotwise._errors import Refusal
from slotwise._native import Lease

__all__ = ["Slots", "task_lease", "worker_allocator"]

# Dask adds and subtracts floats, so after some tenths a worker can be left with 0.9999999999999999
# of a GPU and never start a whole one. It is told of this much more, and the allocator stays exact.
_SLACK = 1 + 1e-9
# How often a worker asks whether the one that has its machine's resources has gone.
_STANDBY_SECONDS = 1


@dataclass(frozen=True)
class _Accounts:
    resources: Resources
    host: Allocator
    totals: dict[str, float]
    """What Dask counts of each resource."""
    in_units: set[str]
    """The further capacities, whose numbers are units such as MiB and not shares."""


# Accounts last as long as their worker, since tasks that hold leases can outlive the plugin.
_accounts: WeakKeyDictionary[Worker, _Accounts] = WeakKeyDictionary()
_standbys: WeakKeyDictionary[Worker, asyncio.Task[None]] = WeakKeyDictionary()
_task_lease: ContextVar[Lease | None] = ContextVar("slotwise_task_lease", default=None)


class Slots(WorkerPlugin):
    """Gives each worker an `Allocator`, and declares its resources to Dask.

    `resources` is as for `Allocator`, if each machine has one worker. Workers on one machine do not
    share their accounts, so there the first has them all, and the next takes over when it goes. To
    use several, pass a function that takes a `Worker` and returns resources that no other has. Go
    by `worker.name`, which survives a restart only if it was given, as with `dask worker --name`.
    """

    name = "slotwise"

    def __init__(self, resources: Resources | Callable[[Worker], Resources]) -> None:
        if not callable(resources):
            # A mistake is then reported here, and not by every worker that ever joins.
            Allocator(resources)
        self._resources = resources

    async def setup(self, worker: Worker) -> None:
        """Dask calls this on each worker, those that join or restart later included."""
        try:
            if callable(self._resources):
                await _declare(worker, self._resources(worker))
            else:
                await _declare_if_first(worker, self._resources)
        except Exception as error:
            # Of a worker that joins later, Dask only logs this, and tasks would wait in silence.
            warning = f"slotwise: worker {worker.name!r} takes no new slots: {error}"
            await worker.scheduler.log_event(topic="warn", msg=warning)
            raise

    def teardown(self, worker: Worker) -> None:
        """Dask calls this as a worker closes. Tasks that wait for a lease go to other workers."""
        if (standby := _standbys.pop(worker, None)) is not None:
            standby.cancel()
        if worker.status == Status.closing and worker in _accounts:
            _accounts[worker].host.close()


@contextmanager
def task_lease(*, timeout: float | None = None) -> Iterator[Lease]:
    """In a task, hold its `resources=` on real addresses for the length of a `with` block.

    Dask counts only totals, so this may wait for other tasks to leave enough of one address. It
    raises `Refusal` as `Allocator.acquire` does. A block inside another gets the same lease.
    """
    if (outer := _task_lease.get()) is not None:
        yield outer
        return
    worker = get_worker()
    try:
        lease = _accounts_of(worker).host.acquire(_task_request(worker), timeout=timeout)
    except Refusal as refusal:
        if worker.status in (Status.closing, Status.closed):
            raise Reschedule from refusal
        raise
    token = _task_lease.set(lease)
    try:
        yield lease
    finally:
        lease.release()
        _task_lease.reset(token)


def worker_allocator() -> Allocator:
    """In a task, the worker's `Allocator`: for async tasks, and for amounts such as `"2x0.5"`."""
    return _accounts_of(get_worker()).host


def _accounts_of(worker: Worker) -> _Accounts:
    if worker not in _accounts:
        raise RuntimeError(
            f"worker {worker.name!r} has no slots; call client.register_plugin(Slots(...)) first"
        )
    return _accounts[worker]


def _open_accounts(resources: Resources) -> _Accounts:
    host = Allocator(resources)
    listed: list[dict[str, Any]] = host.snapshot()["resources"]
    totals = {it["name"]: Fraction(it["capacity"]) for it in listed}
    units = {
        it["name"]: sum(address["size"] for address in it["addresses"])
        for it in listed
        if "capacity_of" in it
    }
    declared = {name: float(total) * _SLACK for name, total in (totals | units).items()}
    return _Accounts(resources, host, declared, set(units))


def _task_request(worker: Worker) -> dict[str, Amount]:
    accounts = _accounts_of(worker)
    try:
        task = worker.state.tasks[worker.get_current_task()]
    except KeyError:
        raise RuntimeError(
            "task_lease() works only on the thread of a task that is not async; "
            "use worker_allocator() here"
        ) from None
    request: dict[str, Amount] = {
        name: f"{number} units" if name in accounts.in_units else number
        for name, number in (task.resource_restrictions or {}).items()
        if name in accounts.totals
    }
    if not request:
        raise RuntimeError(
            f"task {task.key!r} asks for none of {list(accounts.totals)}; "
            "submit it with resources={...}, or compute it with optimize_graph=False"
        )
    return request


async def _declare(worker: Worker, resources: Resources) -> None:
    if worker not in _accounts:
        _accounts[worker] = _open_accounts(resources)
    elif _accounts[worker].resources != resources:
        raise ValueError(
            "it already has other resources, which tasks may hold; "
            "call client.restart() to use the new ones"
        )
    await worker.set_resources(**_accounts[worker].totals)
    # The scheduler looks again at tasks that no worker could run only when one starts running.
    if worker.status == Status.running:
        worker.status = Status.paused
        worker.status = Status.running


async def _declare_if_first(worker: Worker, resources: Resources) -> None:
    async def take_over() -> None:
        while (await _in_line(worker))[:1] != [worker.address]:
            await asyncio.sleep(_STANDBY_SECONDS)
        await _declare(worker, resources)

    await worker.scheduler.set_metadata(keys=[*_line_key(worker), worker.id], value=worker.address)
    line = await _in_line(worker)
    if line[0] == worker.address:
        return await _declare(worker, resources)
    _standbys[worker] = asyncio.create_task(take_over())
    raise ValueError(
        f"{len(line)} workers on {get_address_host(worker.address)} would each grant the same "
        "resources, so only the first has them; run one worker there, or give Slots a function "
        "that returns each worker's own"
    )


def _line_key(worker: Worker) -> list[str]:
    return ["slotwise-workers", get_address_host(worker.address)]


async def _in_line(worker: Worker) -> list[str]:
    """A machine's live workers. All see one order: that in which the scheduler heard of them."""
    entries = await worker.scheduler.get_metadata(keys=_line_key(worker), default={})
    live = await worker.scheduler.ncores()
    # A worker that has an earlier one's address does not have its place.
    latest_first = dict.fromkeys(reversed(entries.values()))
    return [address for address in reversed(latest_first) if address in live]
