import asyncio
import gc
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from slotwise import Change, Refusal
from support import PATIENCE, assert_idle, gpus, refused, run_script, until, waiters

WHOLE = {"gpu": 1}


@pytest.fixture
def threads():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_waiters_let_other_threads_run_and_keep_their_order(threads):
    host, order = gpus(), []

    def take(number):
        with host.acquire(WHOLE, timeout=PATIENCE):
            order.append(number)

    with host.acquire({"gpu": 0.5}):
        for number in range(5):
            threads.submit(take, number)
            until(lambda count=number + 1: waiters(host) == count)
        # Long enough for each to have woken to look for Ctrl-C.
        time.sleep(0.12)
        with refused("queued"):
            host.try_acquire({"gpu": 0.25})
    threads.shutdown()
    assert order == [0, 1, 2, 3, 4]
    assert_idle(host)


@pytest.mark.parametrize("timeout", [0, 0.07])
@pytest.mark.parametrize(
    "wait",
    [
        lambda host, timeout: host.acquire(WHOLE, timeout=timeout),
        lambda host, timeout: host.acquire_all([{"gpu": 0.5}] * 2, timeout=timeout),
        lambda host, timeout: asyncio.run(host.acquire_async(WHOLE, timeout=timeout)),
    ],
)
def test_a_timeout_says_what_was_lacking(wait, timeout):
    host, started = gpus(), time.monotonic()
    with host.acquire({"gpu": 0.75}), refused("timed_out") as caught:
        wait(host, timeout)
    assert time.monotonic() - started >= timeout * 0.9
    assert (caught.value.resource, caught.value.free) == ("gpu", 0.25)
    assert_idle(host)
    assert wait(host, timeout)


def test_a_gang_holds_nothing_while_it_waits(threads):
    host = gpus(2)
    with host.acquire(WHOLE):
        gang = threads.submit(host.acquire_all, [WHOLE, WHOLE], timeout=PATIENCE)
        until(lambda: waiters(host))
        assert host.free("gpu") == 1
    assert [lease.addresses("gpu") for lease in gang.result()] == [["0"], ["1"]]


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (lambda host: host.close(), "closed"),
        (lambda host: host.apply(Change.remove_address("gpu", "1")), "never"),
    ],
)
def test_a_wait_ends_when_it_becomes_hopeless(threads, end, reason):
    host = gpus(2)
    with host.acquire(WHOLE):
        waiter = threads.submit(host.acquire, {"gpu": 2}, timeout=PATIENCE)
        until(lambda: waiters(host))
        end(host)
        with refused(reason):
            waiter.result()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize(
    "wait", ["host.acquire(one)", "host.acquire_all([one])", "asyncio.run(in_a_loop())"]
)
def test_ctrl_c_ends_a_wait(wait):
    printed = run_script(f"""
        import asyncio, os, signal, threading, time
        from slotwise import Allocator, Pool

        signal.signal(signal.SIGINT, signal.default_int_handler)
        host, one = Allocator({{"gpu": Pool(1)}}), {{"gpu": 1}}
        held = host.acquire(one)

        async def in_a_loop():
            # Until a loop handles some signal, asyncio itself misses one that comes just as it
            # goes to sleep, whatever is awaited.
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, print)
            await host.acquire_async(one)

        def interrupt():
            while not host.snapshot()["waiters"]:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            {wait}
        except KeyboardInterrupt:
            held.release()
            print(host.snapshot()["waiters"], host.free("gpu"))
    """)
    assert printed == "[] 1\n"


def test_the_interpreter_exits_cleanly_while_others_wait():
    printed = run_script("""
        import asyncio, threading, time
        from slotwise import Allocator, Pool

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)

        host, one = Allocator({"gpu": Pool(1)}), {"gpu": 1}
        held, slow = host.acquire(one), SlowToGo()
        for wait, argument in [(host.acquire, one), (asyncio.run, host.acquire_async(one))]:
            threading.Thread(target=wait, args=[argument], daemon=True).start()
        while len(host.snapshot()["waiters"]) < 2:
            time.sleep(0.001)
        print("leaving")
    """)
    assert printed == "leaving\n"


async def queued(host, request=WHOLE):
    task = asyncio.create_task(host.acquire_async(request))
    await asyncio.sleep(0)
    return task


def test_a_coroutine_is_woken_by_a_release_on_another_thread():
    async def main():
        host = gpus()
        held = host.acquire(WHOLE)
        task = await queued(host)
        threading.Timer(0.01, held.release).start()
        assert (await task).addresses("gpu") == ["0"]

    asyncio.run(main())


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_cancelled_await_leaks_nothing(is_granted):
    async def main():
        host = gpus()
        held = host.acquire(WHOLE)
        first, second = await queued(host), await queued(host)
        if is_granted:
            held.release()
            assert host.free("gpu") == 0
        first.cancel()
        # The traceback keeps the coroutine's frame alive, and that must not matter.
        with pytest.raises(asyncio.CancelledError) as _kept:
            await first
        held.release()
        (await second).release()
        assert_idle(host)

    asyncio.run(main())


def test_a_lease_that_an_exception_drops_is_warned_of_and_the_exception_goes_on():
    host = gpus()
    with pytest.warns(RuntimeWarning, match="stays held"), pytest.raises(ZeroDivisionError):
        print(host.acquire(WHOLE), 1 / 0)


def test_a_wake_up_that_ctrl_c_interrupts_is_not_lost(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)

    async def main():
        host, loop = gpus(), asyncio.get_running_loop()

        def interrupted(_callback):
            del loop.call_soon_threadsafe
            raise KeyboardInterrupt

        with host.acquire(WHOLE):
            task = await queued(host)
            loop.call_soon_threadsafe = interrupted
        assert (await task).addresses("gpu") == ["0"]

    asyncio.run(main())
    assert [it.exc_type for it in reported] == [KeyboardInterrupt]


def test_waits_that_are_cancelled_together_hold_nothing_though_one_was_served():
    async def main():
        waits = asyncio.gather(host.acquire_async(WHOLE), host.acquire_async(WHOLE))
        await asyncio.sleep(0)
        assert host.free("gpu") == 0
        waits.cancel()
        await asyncio.wait([waits])
        assert isinstance(waits.exception(), asyncio.CancelledError)

    host = gpus()
    asyncio.run(main())
    gc.collect()
    assert_idle(host)


def test_a_task_that_nobody_refers_to_still_gets_its_lease():
    async def main():
        host, served = gpus(), asyncio.Event()
        with host.acquire(WHOLE):
            (await queued(host)).add_done_callback(lambda _: served.set())
            gc.collect()
            assert waiters(host) == 1
        await served.wait()

    asyncio.run(main())


@pytest.mark.parametrize("is_granted", [False, True])
def test_a_wait_abandoned_with_its_loop_is_collected(is_granted):
    host, loop = gpus(), asyncio.new_event_loop()
    held = host.acquire(WHOLE)
    loop.run_until_complete(queued(host))
    loop.close()
    if is_granted:
        held.release()
    gc.collect()
    held.release()
    assert_idle(host)


def test_threads_and_loops_that_time_out_and_cancel_never_share_a_gpu(threads):
    host, owners, served = gpus(2), {}, []

    def use(lease):
        with lease:
            (address,) = lease.addresses("gpu")
            assert owners.setdefault(address, lease) is lease
            time.sleep(0.0003)
            del owners[address]
        served.append(address)

    def blocking(rng):
        for _ in range(150):
            try:
                use(host.acquire(WHOLE, timeout=rng.choice([0, 0.001, PATIENCE])))
            except Refusal as refusal:
                assert refusal.reason == "timed_out"  # noqa: PT017

    async def awaiting(rng):
        for _ in range(150):
            task = await queued(host)
            await asyncio.sleep(rng.choice([0, 0.001]))
            task.cancel()
            (answer,) = await asyncio.gather(task, return_exceptions=True)
            if not isinstance(answer, asyncio.CancelledError):
                use(answer)

    runs = [threads.submit(blocking, random.Random(seed)) for seed in range(3)]
    runs += [threads.submit(asyncio.run, awaiting(random.Random(seed))) for seed in range(3)]
    for run in runs:
        run.result()
    assert len(served) > 100
    assert_idle(host)
