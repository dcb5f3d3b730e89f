import asyncio
import dataclasses
import itertools
import pickle
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

import pytest

from slotwise import (
    Allocator,
    Change,
    Cluster,
    Gang,
    Lease,
    Partitions,
    Pool,
    Profile,
    Refusal,
    Request,
)
from support import assert_idle, gpus


def pool(*args, **options):
    return Allocator({"gpu": Pool(*args, **options)})


def ask(amount):
    return gpus().try_acquire({"gpu": amount})


def place_all(gang):
    return Cluster("fair").place_all(gang)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ask(-1), ValueError, '"gpu": "-1" is negative'),
        (lambda: ask(float("nan")), ValueError, "is not an amount"),
        (lambda: ask(2**64), ValueError, "is too large"),
        (lambda: ask(1e-300), ValueError, "is too small"),
        (lambda: ask("0,5"), ValueError, "has a comma"),
        (lambda: ask(True), TypeError, "must be a number.*not bool"),
        (lambda: ask(None), TypeError, '"gpu" must be a number.*not NoneType'),
        (lambda: gpus().acquire("gpu"), TypeError, "a request must be a dict, not str"),
        (lambda: gpus().acquire({0: 1}), TypeError, "name must be a str, not int"),
        (lambda: gpus().acquire({str(n): 1 for n in range(10**5)}), ValueError, "limit of 256"),
        (lambda: gpus().acquire({}, timeout=-1), ValueError, "timeout cannot be -1"),
        (lambda: gpus().acquire_all({"gpu": 1}), TypeError, "must be a list, not dict"),
        (lambda: gpus().acquire_all(itertools.repeat({})), ValueError, "limit of 1000000"),
        (lambda: Allocator({"gpu": ["0"]}), TypeError, "must be a Pool or a number, not list"),
        (lambda: Allocator({"memory": "64GiB"}), ValueError, '"memory": "64GiB" is not an amount'),
        (lambda: pool("0,1"), TypeError, "addresses must be a list, not str"),
        (lambda: pool(-1), ValueError, "addresses cannot be -1"),
        (lambda: pool(2.0), TypeError, "addresses must be an int, not float"),
        (lambda: pool(10**6), ValueError, "limit of 65536"),
        (lambda: pool(range(10**18)), ValueError, "limit of 65536"),
        (lambda: pool(["0", 0]), ValueError, 'address "0" twice'),
        (lambda: pool(map(str, range(2))), TypeError, "only once; give a list"),
        (lambda: pool(2, groups=[0]), ValueError, "one group number"),
        (lambda: pool(2, strategy="best"), ValueError, "one of pack, spread, first-fit"),
        (lambda: pool(2, partitions="t4"), ValueError, "one of a30"),
        (lambda: pool(2, links=[range(10**18)] * 999), ValueError, "bad links"),
        (lambda: pool(2, keep_groups_whole="no"), TypeError, "True or False, not str"),
        (lambda: Cluster("random"), ValueError, "one of first-fit, fair"),
        (lambda: Cluster("fair", weights={"gpu": -1}), ValueError, "has weight -1"),
        (lambda: place_all(Gang([], at_most=1)), ValueError, "give spread_over too"),
        (lambda: Cluster("fair").plan_victims({}, {1: (0, 1)}), TypeError, "be a Placement"),
        (lambda: pickle.dumps(gpus()), TypeError, "use slotwise.lease"),
        (Lease, TypeError, "cannot create|No constructor"),
    ],
)
def test_a_mistake_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_dict_that_changes_while_it_is_read():
    class Meddling(Decimal):
        def __str__(self):
            request.clear()
            return "0.5"

    request = {"gpu": Meddling(), "other": 0}
    assert gpus().acquire(request).held("gpu") == 0.5


def odd_values():
    endless = []
    endless.append(endless)
    numbers = [0, 1, -1, 2**31, 2**32, 2**63, 2**64, 10**5000, 0.5, 1e308, float("inf"), 1j]
    numbers += [float("nan"), Decimal("sNaN"), Decimal("1e999999"), Fraction(-1, 3**99)]
    texts = ["", "gpu", "\0", "\ud800", "x" * 10_000, "1/0", "9x9", "1g.10gb", b"1"]
    others = [None, True, object(), int, (), {}, {1}, endless, Pool(0), Request({}), Gang([])]
    plain = numbers + texts + others
    return plain + [[it] for it in plain] + [{"gpu": it} for it in plain]


def fields_of(description, use):
    def with_field(name):
        return lambda value: use(dataclasses.replace(description, **{name: value}))

    return [with_field(field.name) for field in dataclasses.fields(description)]


def test_no_argument_gives_anything_but_an_answer_or_an_ordinary_error():
    """A panic in Rust would arrive as a BaseException, and fail this."""
    host, cluster, one = gpus(2), Cluster("least-waste"), {"gpu": 1}
    cluster.add_node("a", {"gpu": Pool(2)})
    running, profile = cluster.place(one), Profile("half", [0], 1)

    def partitioned(table):
        return pool(1, partitions=table).try_acquire({"gpu": 0.5})

    calls = [
        *(Allocator, Cluster, host.try_acquire, host.try_acquire_all, host.free, host.apply),
        *(cluster.place, cluster.place_all, cluster.drain, running.shares, running.__eq__),
        *fields_of(Pool(2), lambda it: Allocator({"gpu": it}).try_acquire(one)),
        *fields_of(Pool(["new"]), lambda it: gpus().apply(Change.add_addresses("gpu", it))),
        *fields_of(Partitions(2, [profile]), partitioned),
        *fields_of(profile, lambda it: partitioned(Partitions(2, [it]))),
        *fields_of(Request(one), lambda it: cluster.place(it).release()),
        *fields_of(Gang([one], spread_over="rack"), lambda it: cluster.plan_victims(it, {})),
        lambda it: host.acquire(one, timeout=it),
        lambda it: asyncio.run(host.acquire_async(one, timeout=it)),
        lambda it: gpus().apply(Change.set_quantity("memory", it)),
        lambda it: gpus().apply(Change.disable("gpu", it)),
        lambda it: Cluster("fair", weights=it).add_node("b", it, labels=it),
        lambda it: cluster.set_labels("a", it),
        lambda it: cluster.plan_victims({"gpu": 2}, {running: it}),
        lambda it: cluster.plan_victims({"gpu": 2}, {running: (it, it)}),
    ]
    for call, value in itertools.product(calls, odd_values()):
        with suppress(TypeError, ValueError, OverflowError, Refusal):
            call(value)
        for lease in host.leases():
            lease.release()
    assert_idle(host)
