"""`Allocator`: the compiled host, and its waits for asyncio."""

import asyncio
import contextlib
import math
from collections.abc import Iterable
from typing import NoReturn

from slotwise._descriptions import AnyRequest
from slotwise._native import Host, Lease


class Allocator(Host):
    """The accounts of one host, for any number of threads and event loops in one process.

    `resources` maps each name to a `Pool` of addresses, or to a number for a quantity such as
    memory. A number of GPUs is a pool. A request maps names to amounts: `2` is two whole
    addresses, `0.1` exactly a tenth of one, and `"2x0.5"` half of each of two.

    It raises `RuntimeError` in a forked child. To share GPUs among processes, use `slotwise.lease`.

    Waiters are served in order of arrival. One that is short of a resource holds back later
    requests for it, so small shares cannot starve a large request. As with any semaphore, waiting
    while you hold a lease can deadlock: ask for everything in one request, or as a gang.
    """

    __slots__ = ("__weakref__",)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a copy of an Allocator would grant the same GPUs again; "
            "to share them among processes, use slotwise.lease"
        )

    async def acquire_async(self, request: AnyRequest, *, timeout: float | None = None) -> Lease:
        """Like `acquire`, without blocking the event loop. If it is cancelled, nothing is held."""
        return (await self.acquire_all_async([request], timeout=timeout))[0]

    async def acquire_all_async(
        self, requests: Iterable[AnyRequest], *, timeout: float | None = None
    ) -> list[Lease]:
        """Like `acquire_all`, without blocking the loop. If it is cancelled, nothing is held."""
        turn = self._turn(requests, timeout)
        loop = asyncio.get_running_loop()
        woken = asyncio.Event()
        is_late = False
        # As a task of its own, as under `gather`, this can finish for a caller that is cancelled.
        task = asyncio.current_task()
        code = getattr(task and task.get_coro(), "cr_code", None)
        is_own_task = code in (
            Allocator.acquire_async.__code__,
            Allocator.acquire_all_async.__code__,
        )

        def wake() -> None:
            # A loop that has closed has nobody to wake.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(woken.set)

        def time_out() -> None:
            nonlocal is_late
            is_late = True
            woken.set()

        # Even a timer that never fires is needed. The queue refers to this coroutine only weakly,
        # so the timer is what keeps it from being collected while its loop is open.
        timer = loop.call_later(math.inf if timeout is None else float(timeout), time_out)
        try:
            while (leases := turn.poll(wake, is_late, is_own_task)) is None:
                await woken.wait()
                woken.clear()
            return leases
        finally:
            turn.leave()
            timer.cancel()
