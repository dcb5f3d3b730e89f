import gc
import json
import pickle
import random
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType

import pytest

from slotwise import Allocator, Change, Partitions, Pool, Profile, Refusal, Request, UnreleasedLease
from support import assert_idle, gpus, refused, run_script


def test_a_lease_tells_what_it_holds_until_its_block_ends():
    host = Allocator({"gpu": Pool(["a", "b"]), "cpu": Pool(16), "memory": 64 << 30})
    with host.acquire({"gpu": 1.25, "cpu": 2, "memory": 1 << 30}, timeout=10) as lease:
        assert sorted(lease.shares("gpu").values()) == [Fraction(1, 4), 1]
        assert lease.addresses("cpu") == ["0", "1"]
        assert lease.held("memory") == 1 << 30
        figures = host.free("gpu"), host.held("gpu"), host.capacity("gpu")
        assert figures == (Fraction(3, 4), Fraction(5, 4), 2)
        assert all(type(figure) is Fraction for figure in figures)
        assert repr(lease).startswith('<Lease: 1.25 of "gpu" on ["a", "b"], 2 of "cpu"')
        assert not lease.released
    assert (lease.released, lease.held("gpu"), repr(lease)) == (True, 0, "<Lease: released>")
    assert_idle(host)


def test_an_exception_releases_and_goes_on():
    host = gpus()
    with pytest.raises(KeyError), host.acquire({"gpu": 1}) as lease:
        raise KeyError
    assert lease.released


def test_a_late_release_frees_nothing_of_the_next_holder():
    host = gpus()
    old = host.acquire({"gpu": 1})
    old.release()
    new = host.acquire({"gpu": 1})
    old.release()
    with pytest.raises(ValueError, match="has been released"), old:
        pass
    del old
    assert new.addresses("gpu") == ["0"]


def test_a_collected_lease_stays_held_and_can_be_found():
    host = gpus(2)
    with pytest.warns(UnreleasedLease, match=r"Allocator.leases\(\)") as caught:  # noqa: PT031
        host.acquire(Request({"gpu": 1}, tag="lost"))
        cycle = [host.try_acquire({"gpu": 1})]
        cycle.append(cycle)
        del cycle
        gc.collect()
    assert (caught[0].filename, host.free("gpu")) == (__file__, 0)
    assert {lease.tag for lease in host.leases()} == {"lost", None}
    for lease in host.leases():
        lease.release()
    assert_idle(host)


def test_the_warning_shows_by_default():
    code = "import slotwise; host = slotwise.Allocator({'gpu': 1}); host.acquire({'gpu': 1})"
    assert (
        b"never released"
        in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
    )


@pytest.mark.parametrize("read", ["addresses", "shares", "partitions"])
def test_a_mistake_is_never_answered_with_no_addresses(read):
    host = Allocator({"gpu": 1, "cpu": Pool(1), "memory": 8, "disk": 8})
    with host.acquire({"gpu": 1, "memory": 1}) as lease:
        assert not getattr(lease, read)("cpu")
        for name in "gpus", "memory", "disk":
            with pytest.raises(ValueError, match="there is no pool"):
                getattr(lease, read)(name)
    with pytest.raises(ValueError, match="has been released"):
        getattr(lease, read)("gpu")


@pytest.mark.parametrize("name", ["gpu", "GPU", "gpus", "nvidia.com/gpu"])
def test_a_number_of_gpus_is_a_pool(name):
    with Allocator({name: 2}).acquire({name: "2x0.6"}) as lease:
        assert lease.addresses(name) == ["0", "1"]
    with pytest.raises(ValueError, match="whole number"):
        Allocator({name: 1.5})
    with pytest.raises(ValueError, match="is a pool"):
        Change.set_quantity(name, 2)


def test_accounts_cannot_be_used_in_another_process():
    with pytest.raises(TypeError, match=r"slotwise\.lease"):
        pickle.dumps(gpus())
    said = run_script("""
        import os, slotwise
        host, cluster = slotwise.Allocator({"gpu": 2}), slotwise.Cluster("fair")
        with host.acquire({"gpu": 1}) as lease:
            if os.fork():
                os.wait()
                assert host.free("gpu") == 1
            else:
                assert lease.addresses("gpu") == ["0"]
                for call in lambda: host.acquire({}), lambda: cluster.place({}), lease.release:
                    try:
                        call()
                    except RuntimeError as error:
                        print(error)
    """)
    assert said.count("slotwise.lease") == 3


def test_a_request_chooses_among_addresses():
    models = Pool(4, labels={"model": ["V100", "V100", "A100", "A100"], "maker": "nvidia"})
    host = Allocator({"gpu": models, "cpu": Pool(4, cores=[0, 1, 0, 1])})
    for terms, address in [
        ({"labels": {"model": "A100", "maker": "nvidia"}}, "2"),
        ({"avoiding_labels": {"model": ["V100"]}, "avoiding_addresses": {"gpu": [2]}}, "3"),
        ({"addresses": {"gpu": ["1", "3"]}}, "1"),
    ]:
        with host.acquire(Request({"gpu": 1, "cpu": 2}, **terms)) as lease:
            assert (lease.addresses("gpu"), lease.addresses("cpu")) == ([address], ["0", "2"])


def test_a_lease_outlives_its_allocator():
    assert gpus().acquire({"gpu": 1}).addresses("gpu") == ["0"]


@pytest.mark.parametrize("tenth", [0.1, "0.1", "1/10", " 10% ", Fraction(1, 10), Decimal("0.10")])
def test_ten_tenths_make_exactly_one(tenth):
    host = gpus()
    leases = [host.try_acquire({"gpu": tenth}) for _ in range(10)]
    assert {lease.held("gpu") for lease in leases} == {Fraction(1, 10)}
    assert host.free("gpu") == 0


@pytest.mark.parametrize("parts", [3, 7, 17, 997])
@pytest.mark.parametrize("divide", [Fraction, int.__truediv__, lambda a, b: Fraction(a / b)])
def test_n_parts_of_one_nth_fit_and_no_more(parts, divide):
    host, request = gpus(), {"gpu": divide(1, parts)}
    leases = [host.try_acquire(request) for _ in range(parts)]
    with refused("busy"):
        host.try_acquire(request)
    if divide is Fraction:
        assert leases[0].held("gpu") == Fraction(1, parts)


def test_a_fraction_with_a_huge_denominator_is_read():
    assert gpus().acquire({"gpu": Fraction(1e-5)}).held("gpu") == Fraction(1, 100_000)
    with pytest.raises(ValueError, match="too small"):
        gpus().acquire({"gpu": Fraction(1, 10**50)})


def test_any_mapping_is_a_request_and_quantities_may_be_fractions():
    host = Allocator(MappingProxyType({"licences": 0.3}))
    lease = host.acquire(Counter({"licences": 0.1, "absent": 0}))
    assert (lease.held("licences"), host.free("licences")) == (Fraction(1, 10), Fraction(1, 5))


def test_a_refusal_carries_its_figures_also_through_pickle():
    host = gpus(2)
    _held = host.acquire({"gpu": "2x0.6"})
    with refused("fragmented") as caught:
        host.try_acquire({"gpu": 0.5})
    for refusal in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert (refusal.reason, refusal.resource) == ("fragmented", "gpu")
        figures = refusal.asked, refusal.free, refusal.largest_fit
        assert figures == (Fraction(1, 2), Fraction(4, 5), Fraction(2, 5))
        assert str(refusal).startswith('0.5 of "gpu" is free only in pieces')
        assert not refusal.search_ran_out
    with refused("never") as caught:
        host.acquire({"gpu": "3x0.1"})
    assert (caught.value.asked, caught.value.largest_fit) == ("3x0.1", "2x0.1")


def test_slots_round_a_share_up():
    host = Allocator({"gpu": Pool(1, slots=4)})
    assert host.acquire({"gpu": 0.3}).held("gpu") == Fraction(1, 2)


@pytest.mark.parametrize(
    ("strategy", "address"), [("pack", "1"), ("spread", "2"), ("first_fit", "0")]
)
def test_strategies(strategy, address):
    host = Allocator({"gpu": Pool(range(3), strategy=strategy)})
    _held = [host.acquire({"gpu": share}) for share in (0.6, 0.7)]
    assert host.acquire({"gpu": 0.25}).addresses("gpu") == [address]


def test_a_sized_pool_serves_units():
    host = Allocator({"gpu": Pool({"small": 16_000, "large": 80_000})})
    assert host.acquire({"gpu": "20000 units"}).shares("gpu") == {"large": Fraction(1, 4)}


def test_groups_are_shared_among_pools_and_can_be_required():
    host = Allocator({"gpu": Pool(2, groups=[0, 1]), "cpu": Pool(4, groups=[1, 0, 1, 0])})
    with host.acquire({"gpu": 1, "cpu": 2}) as lease:
        assert (lease.addresses("gpu"), lease.addresses("cpu")) == (["0"], ["1", "3"])
    with refused("never"):
        host.acquire(Request({"gpu": 2}, max_groups=1))


@pytest.mark.parametrize(("keep", "address"), [(False, "0"), (True, "2")])
def test_groups_can_be_kept_whole(keep, address):
    pool = Pool(3, groups=[0, 0, 1], strategy="first-fit", keep_groups_whole=keep)
    host = Allocator({"gpu": pool})
    assert host.acquire({"gpu": 1}).addresses("gpu") == [address]


def test_further_capacities_lie_on_the_same_device():
    host = Allocator({"gpu": Pool(2, capacities={"memory": [16_000, 80_000], "compute": 100})})
    lease = host.acquire({"gpu": 0.25, "memory": "40000 units"})
    assert lease.addresses("gpu") == lease.addresses("memory") == ["1"]
    assert (lease.held("memory"), lease.held("compute")) == (Fraction(1, 2), Fraction(1, 4))


@pytest.mark.parametrize(
    ("card", "smallest"),
    [
        ("a30", "1g.6gb"),
        ("a100-40gb", "1g.5gb"),
        ("A100_80GB", "1g.10gb"),
        ("h100", "1g.10gb"),
        ("h200", "1g.18gb"),
        ("b200", "1g.23gb"),
    ],
)
def test_nvidias_partitions(card, smallest):
    lease = Allocator({"gpu": Pool(1, partitions=card)}).acquire({"gpu": 0.1})
    assert lease.partitions("gpu")["0"][0] == smallest


def test_a_table_of_ones_own():
    half = Profile("half", [2], 2, covers="1/3", units=500)
    video = Profile("video", [0, 1], 1, exclusive=True)
    host = Allocator({"npu": Pool(1, partitions=Partitions(4, [half, video]))})
    with host.acquire({"npu": "400 units"}) as lease:
        assert lease.partitions("npu") == {"0": ("half", 2)}
    for share, held in ("1/3", 0.5), (0.4, 1):
        with host.acquire({"npu": share}) as lease:
            assert lease.held("npu") == held
    with host.acquire({"npu": "video profile"}), pytest.raises(Refusal):
        host.try_acquire({"npu": "video profile"})


@pytest.mark.parametrize(
    "links",
    [
        [[0, 1, 9], [1, 0, 1], [9, 1, 0]],
        "\tGPU0\tGPU1\tGPU2\r\nGPU0\tX\tSYS\tNV4\r\nGPU1\tSYS\tX\tSYS\r\nGPU2\tNV4\tSYS\tX\r\n",
    ],
)
def test_links_choose_the_pair(links):
    host = Allocator({"gpu": Pool(3, links=links)})
    assert host.acquire({"gpu": 2}).addresses("gpu") == ["0", "2"]


def test_a_gang_is_all_or_nothing_in_input_order():
    host = gpus(2)
    with refused("never"):
        host.try_acquire_all([{"gpu": 0.6}] * 3)
    assert_idle(host)
    leases = host.try_acquire_all({"gpu": share} for share in (0.25, 1, 0.75))
    assert [lease.held("gpu") for lease in leases] == [0.25, 1, 0.75]
    assert host.acquire_all([]) == []


def test_devices_change_under_live_leases():
    host = gpus(2)
    lease = host.acquire({"gpu": 0.5})
    host.apply(Change.disable("gpu", 0))
    with host.acquire({"gpu": 0.5}) as other:
        assert other.addresses("gpu") == ["1"]
    with pytest.raises(ValueError, match="is held"):
        host.apply(Change.remove_address("gpu", "0"))
    host.apply(Change.enable("gpu", "0"))
    host.apply(Change.remove_address("gpu", "1"))
    host.apply(Change.add_addresses("gpu", Pool(["spare"])))
    host.apply(Change.set_quantity("memory", 10))
    assert host.acquire({"gpu": 1.5, "memory": 10}).addresses("gpu") == ["0", "spare"]
    assert lease.addresses("gpu") == ["0"]


def test_a_snapshot_is_plain_data():
    host = gpus()
    lease = host.acquire(Request({"gpu": "1/3"}, tag="job-7"))
    snapshot = host.snapshot()
    assert json.loads(json.dumps(snapshot)) == snapshot
    (address,) = snapshot["resources"][0]["addresses"]
    assert address["holders"] == [{"grant": lease.id, "tag": "job-7", "share": "1/3"}]
    assert Fraction(address["free"]) == host.free("gpu")


def test_churn_agrees_with_a_count_in_fractions():
    rng, host, live = random.Random(1), gpus(3), []
    for _ in range(1500):
        free = dict.fromkeys("012", Fraction(1))
        for _, address, share in live:
            free[address] -= share
        assert host.free("gpu") == sum(free.values())
        share = Fraction(rng.randint(1, 6), rng.choice([6, 7, 10, 16]))
        if share <= max(free.values()):
            lease = host.try_acquire({"gpu": rng.choice([share, str(share)])})
            tightest = min((left, address) for address, left in free.items() if left >= share)
            assert lease.shares("gpu") == {tightest[1]: share}
            live.append((lease, tightest[1], share))
        else:
            with refused("fragmented" if share <= sum(free.values()) else "busy"):
                host.try_acquire({"gpu": share})
            live.pop(rng.randrange(len(live)))[0].release()
