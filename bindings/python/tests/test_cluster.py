import gc
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from slotwise import Change, Cluster, Gang, Pool, Request, StalePlan
from support import refused

WHOLE = {"gpu": 1}


def cluster_of(racks, policy="first-fit", **options):
    """Nodes a, b, ... with two GPUs each, in the given racks."""
    cluster = Cluster(policy, **options)
    for name, rack in zip("abcdef", racks, strict=False):
        cluster.add_node(name, {"gpu": Pool(2), "cpu": 8}, labels={"rack": rack})
    return cluster


def nodes(placements):
    return "".join(sorted(placement.node for placement in placements))


@pytest.mark.parametrize(
    ("policy", "node"), [("first-fit", "a"), ("bin-packing", "b"), ("fair", "c")]
)
def test_policies(policy, node):
    cluster = cluster_of("111", policy)
    cluster.place(Request({"gpu": 0.5}, node="a"))
    cluster.place(Request({"gpu": 1}, node="b"))
    assert cluster.place({"gpu": 0.25}).node == node


def test_least_waste_keeps_a_share_off_whole_gpus():
    cluster = cluster_of("11", "least-waste")
    for _ in range(20):
        cluster.place({"gpu": 2}).release()
    cluster.place(Request({"gpu": 0.5}, node="b"))
    assert cluster.place({"gpu": 0.5}, retry=True).node == "b"


@pytest.mark.parametrize(("weights", "node"), [({"gpu": 1}, "b"), ({"gpu": 0.1, "cpu": 4}, "a")])
def test_weights(weights, node):
    cluster = cluster_of("11", "fair", weights=weights)
    cluster.place(Request({"gpu": 1}, node="a"))
    cluster.place(Request({"cpu": 1}, node="b"))
    assert cluster.place(WHOLE).node == node


@pytest.mark.parametrize(("prefer", "node"), [(False, "split"), (True, "joined")])
def test_a_node_with_one_group_can_be_preferred(prefer, node):
    cluster = Cluster("first-fit", prefer_one_group=prefer)
    cluster.add_node("split", {"gpu": Pool(2, groups=[0, 1])})
    cluster.add_node("joined", {"gpu": Pool(2, groups=[0, 0])})
    assert cluster.place({"gpu": 2}).node == node


def test_a_placement_outlives_its_object_and_is_found_again():
    cluster = cluster_of("1")
    cluster.place(Request({"gpu": 0.5}, tag="job"))
    gc.collect()
    (found,) = cluster.placements()
    assert (found.node, found.tag, found.shares("gpu")) == ("a", "job", {"0": 0.5})
    assert repr(found) == '<Placement on "a": 0.5 of "gpu" on ["0"]>'
    with cluster.place(WHOLE) as other:
        assert set(cluster.placements()) == {found, other}
        assert found != other
    assert cluster.placements() == [found]


def test_labels_filter_and_change():
    cluster = cluster_of("123")
    assert cluster.place(Request(WHOLE, labels={"rack": "3"})).node == "c"
    assert cluster.place(Request(WHOLE, labels={"rack": ["2", "3"]})).node == "b"
    cluster.set_labels("c", {"model": "H100"})
    with refused("never"):
        cluster.place(Request(WHOLE, labels={"rack": "3"}))


def test_nodes_drain_change_and_leave():
    cluster = cluster_of("11")
    cluster.drain("a")
    lost = cluster.place(Request(WHOLE, tag="job"))
    cluster.resume("a")
    cluster.apply("a", Change.disable("gpu", "0"))
    assert cluster.place(WHOLE).addresses("gpu") == ["1"]
    (named,) = cluster.remove_node("b")
    assert (named, named.node, named.tag, lost.released) == (lost, "b", "job", True)
    lost.release()
    with pytest.raises(ValueError, match='no node "b"'):
        cluster.remove_node("b")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, "aa"),
        ({"different_nodes": True}, "ab"),
        ({"different_nodes": True, "within": "rack"}, "cd"),
        ({"different_nodes": True, "preferably_within": "rack"}, "cd"),
        ({"different_nodes": True, "preferably_within": "row"}, "ab"),
        ({"different_nodes": True, "within": "rack", "preferably_within": "row"}, "cd"),
        ({"spread_over": "rack"}, "ab"),
    ],
)
def test_gangs_follow_their_rules(rules, expected):
    assert nodes(cluster_of("1233").place_all(Gang([WHOLE] * 2, **rules))) == expected


@pytest.mark.parametrize("rules", [{"within": "rack"}, {"spread_over": "rack", "at_most": 1}])
def test_a_refused_gang_places_nothing(rules):
    cluster = cluster_of("12")
    with refused("never"):
        cluster.place_all(Gang([WHOLE] * 3, **rules))
    assert cluster.placements() == []
    assert nodes(cluster.place_all([WHOLE] * 3)) == "aab"


def test_a_search_says_when_its_budget_ran_out():
    members = [{"gpu": share} for share in (0.4, 0.4, 0.3, 0.3, 0.3, 0.3)]
    with pytest.raises(Exception, match="search") as caught:
        cluster_of("1").place_all(Gang(members, budget=0))
    assert caught.value.search_ran_out
    assert len(cluster_of("1").place_all(Gang(members))) == 6


def test_victims_are_the_lowest_priority_and_then_the_cheapest():
    cluster = cluster_of("11")
    urgent, dear, cheap, protected = (cluster.place(WHOLE) for _ in range(4))
    plan = cluster.plan_victims(WHOLE, {urgent: (9, 1), dear: (-1, 50), cheap: (-1, 7)})
    assert (plan.victims, plan.nodes, plan.cost, plan.is_proven_best) == ([cheap], ["b"], 7, True)
    assert not cheap.released
    (placed,) = plan.commit()
    assert set(cluster.placements()) == {urgent, dear, protected, placed}
    with pytest.raises(StalePlan, match="has been used"):
        plan.commit()
    with refused("busy"):
        cluster.plan_victims({"gpu": 2}, {urgent: (0, 1), placed: (0, 1)})


def test_a_stale_plan_changes_nothing():
    cluster = cluster_of("11")
    running = cluster.place_all([{"gpu": 2}] * 2)
    gang = Gang([WHOLE] * 2, different_nodes=True)
    plan = cluster.plan_victims(gang, dict.fromkeys(running, (0, 1)))
    running[0].release()
    with pytest.raises(StalePlan, match="has ended"):
        plan.commit()
    assert cluster.placements() == running[1:]


def test_a_snapshot_is_plain_data():
    cluster = cluster_of("12")
    placement = cluster.place({"gpu": 0.5})
    snapshot = cluster.snapshot()
    assert json.loads(json.dumps(snapshot)) == snapshot
    assert snapshot["resources"]["gpu"] == {"capacity": "4", "held": "0.5", "free": "3.5"}
    assert snapshot["nodes"][1]["labels"] == {"rack": "2"}
    assert snapshot["nodes"][0]["host"]["grants"][0]["id"] == placement.id


def test_threads_share_a_cluster():
    cluster, owners = cluster_of("1122", "fair"), {}

    def churn(_):
        for _ in range(100):
            for placement in cluster.place_all(Gang([WHOLE] * 2)):
                place = placement.node, *placement.addresses("gpu")
                assert owners.setdefault(place, placement) is placement
                cluster.plan_victims({"cpu": 1}, {placement: (0, 1)})
                del owners[place]
                placement.release()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(churn, range(4)))
    assert cluster.placements() == []


def test_a_request_avoids_nodes_and_a_placement_knows_the_clusters_pools():
    cluster = Cluster("first-fit")
    cluster.add_node("a", {"gpu": 1, "cpu": 1})
    cluster.add_node("b", {"cpu": 1})
    placement = cluster.place(Request({"cpu": 1}, avoiding_nodes=["a"]))
    assert (placement.node, placement.addresses("gpu")) == ("b", [])
    with pytest.raises(ValueError, match="there is no pool"):
        placement.addresses("gpus")
