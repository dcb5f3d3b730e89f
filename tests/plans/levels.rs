//! Gangs with several rules at once, compared with trying every node for every member.

use fastrand::Rng;
use slotwise::cluster::{Cluster, Node, NodeError, PlacementId, Policy};
use slotwise::plan::{Harm, StalePlan};
use slotwise::{Gang, Pool, Reason, Request};

use crate::brute_force::seeds;
use crate::{cluster, gang, host, nodes_of, policies};

/// Racks lie in blocks, and feeds cross both.
const LABELS: [&str; 3] = ["block", "rack", "feed"];

#[derive(Debug, Clone, Copy)]
enum Rule {
    Apart,
    Within(usize),
    Prefer(usize),
    Spread(usize),
    AtMost(usize, usize),
}

fn gpus(count: u64) -> Request {
    Request::new().with("gpu", count)
}

#[derive(Debug)]
struct Team {
    sizes: Vec<u64>,
    rules: Vec<Rule>,
}

impl Team {
    fn random(rng: &mut Rng, most: usize) -> Self {
        let rule = |rng: &mut Rng| match rng.u8(..8) {
            0 => Rule::Apart,
            1 => Rule::Within(rng.usize(..3)),
            2 | 3 => Rule::Prefer(rng.usize(..3)),
            4 => Rule::Spread(rng.usize(..3)),
            _ => Rule::AtMost(rng.usize(..3), rng.usize(1..4)),
        };
        let rules = (0..rng.usize(1..5)).map(|_| rule(rng)).collect();
        let largest = rng.u64(1..4);
        Self { sizes: (0..rng.usize(2..=most)).map(|_| rng.u64(1..=largest)).collect(), rules }
    }

    fn gang(&self) -> Gang {
        self.rules.iter().fold(Gang::new(self.sizes.iter().map(|&it| gpus(it))), |gang, &rule| {
            match rule {
                Rule::Apart => gang.on_different_nodes(),
                Rule::Within(label) => gang.within(LABELS[label]),
                Rule::Prefer(label) => gang.preferably_within(LABELS[label]),
                Rule::Spread(label) => gang.spread_over(LABELS[label]),
                Rule::AtMost(label, most) => gang.at_most_per(LABELS[label], most),
            }
        })
    }
}

struct World {
    cluster: Cluster,
    labels: Vec<[Option<usize>; 3]>,
}

impl World {
    fn random(rng: &mut Rng) -> Self {
        let (mut cluster, mut labels) = (Cluster::new(rng.choice(policies()).unwrap()), Vec::new());
        for name in 0..rng.usize(3..=6) {
            let rack = rng.usize(..4);
            let values =
                [rack / 2, rack, rng.usize(..3)].map(|it| (rng.u8(..16) > 0).then_some(it));
            let mut node = Node::new(host(Pool::numbered(rng.u32(1..5))));
            for (key, value) in LABELS.into_iter().zip(values) {
                node = value.iter().fold(node, |node, it| node.label(key, it.to_string()));
            }
            cluster.add_node(name.to_string(), node).unwrap();
            labels.push(values);
        }
        Self { cluster, labels }
    }

    fn occupy(&mut self, rng: &mut Rng, tasks: usize) -> Vec<PlacementId> {
        (0..tasks)
            .filter_map(|_| self.cluster.place_by(&gpus(rng.u64(1..3)), |_| rng.u8(..)).ok())
            .collect()
    }

    fn nodes(&self, ids: &[PlacementId]) -> Vec<usize> {
        nodes_of(&self.cluster, ids).iter().map(|it| it.parse().unwrap()).collect()
    }

    fn size(&self, id: PlacementId) -> u64 {
        self.cluster.placement(id).unwrap().grant().held("gpu").floor() as u64
    }

    fn free_without(&self, ended: &[PlacementId]) -> Vec<u64> {
        let mut free: Vec<_> =
            self.cluster.nodes().map(|it| it.host().free("gpu").floor() as u64).collect();
        self.nodes(ended)
            .into_iter()
            .zip(ended)
            .for_each(|(node, &id)| free[node] += self.size(id));
        free
    }

    /// The most members on one value; `None` if some member's node has none.
    fn most(&self, label: usize, nodes: &[usize]) -> Option<usize> {
        let mut members = [0; 4];
        nodes.iter().try_for_each(|&it| self.labels[it][label].map(|value| members[value] += 1))?;
        members.into_iter().max()
    }

    fn keeps(&self, rules: &[Rule], nodes: &[usize]) -> bool {
        rules.iter().all(|&rule| match rule {
            Rule::Apart => (1..nodes.len()).all(|at| !nodes[..at].contains(&nodes[at])),
            Rule::Within(label) => self.most(label, nodes) == Some(nodes.len()),
            Rule::Prefer(_) => true,
            Rule::Spread(label) => self.most(label, nodes).is_some(),
            Rule::AtMost(label, most) => self.most(label, nodes).is_some_and(|it| it <= most),
        })
    }

    fn answers(&self, team: &Team, free: &[u64]) -> Vec<Vec<usize>> {
        ways(&team.sizes, free).into_iter().filter(|it| self.keeps(&team.rules, it)).collect()
    }
}

/// Every choice of a node for each size that has room for them all.
fn ways(sizes: &[u64], free: &[u64]) -> Vec<Vec<usize>> {
    let Some((&last, others)) = sizes.split_last() else { return vec![Vec::new()] };
    let mut all = Vec::new();
    for node in (0..free.len()).filter(|&it| free[it] >= last) {
        let mut left = free.to_vec();
        left[node] -= last;
        all.extend(ways(others, &left).into_iter().map(|it| [it, vec![node]].concat()));
    }
    all
}

#[test]
fn every_rule_holds_and_preferences_and_spreads_are_met_in_their_order() {
    let mut placed = 0;
    for (seed, mut rng) in seeds(600) {
        let (mut world, team) = (World::random(&mut rng), Team::random(&mut rng, 4));
        let others = world.occupy(&mut rng, 2);
        let answers = world.answers(&team, &world.free_without(&[]));
        let ids = match world.cluster.place_gang(&team.gang()) {
            Ok(ids) => ids,
            Err(refusal) => {
                let is_never = world.answers(&team, &world.free_without(&others)).is_empty();
                assert!(answers.is_empty() && !refusal.search_ran_out(), "seed {seed}: {team:?}");
                assert_eq!(refusal.reason() == Reason::Never, is_never, "seed {seed}: {team:?}");
                continue;
            }
        };
        world.cluster.audit();
        let nodes = world.nodes(&ids);
        assert!(answers.contains(&nodes), "seed {seed}: {team:?}");
        // A spread is only as even as the chosen rack allows, so it is judged where there is none.
        let is_free = !team.rules.iter().any(|it| matches!(it, Rule::Within(_) | Rule::Prefer(_)));
        let faults = |nodes: &Vec<usize>| -> Vec<_> {
            let fault = |&rule| match rule {
                Rule::Prefer(label) => usize::from(world.most(label, nodes) != Some(nodes.len())),
                Rule::Spread(label) | Rule::AtMost(label, _) if is_free => {
                    world.most(label, nodes).unwrap()
                }
                _ => 0,
            };
            team.rules.iter().map(fault).collect()
        };
        assert_eq!(Some(faults(&nodes)), answers.iter().map(faults).min(), "seed {seed}: {team:?}");
        placed += 1;
    }
    assert!(placed > 200, "{placed}");
}

#[test]
fn victims_for_a_gang_with_several_rules_cost_least_and_none_is_spare() {
    for (seed, mut rng) in seeds(80) {
        let (mut world, team) = (World::random(&mut rng), Team::random(&mut rng, 3));
        let running = world.occupy(&mut rng, 6);
        let costs: Vec<_> = running.iter().map(|_| rng.u64(..5)).collect();
        let cost = |id| costs[running.iter().position(|&it| it == id).unwrap()];
        let works =
            |set: &[PlacementId]| !world.answers(&team, &world.free_without(set)).is_empty();
        let set = |bits: u32| {
            (0..).zip(&running).filter(|it| bits >> it.0 & 1 == 1).map(|it| *it.1).collect()
        };
        let mut sets: Vec<Vec<_>> = (0..1 << running.len()).map(set).collect();
        let total = |set: &Vec<_>| set.iter().map(|&id| u128::from(cost(id))).sum::<u128>();
        sets.sort_by_cached_key(total);

        let plan = world.cluster.plan_victims(&team.gang(), |it| Some(Harm::new(0, cost(it.id()))));
        let least = sets.iter().find(|it| works(it)).map(total);
        assert_eq!(plan.as_ref().ok().map(|it| it.cost()), least, "seed {seed}: {team:?}");
        let Ok(plan) = plan else { continue };
        for at in 0..plan.victims().len() {
            assert!(
                !works(&[&plan.victims()[..at], &plan.victims()[at + 1..]].concat()),
                "seed {seed}"
            );
        }
        let committed = world.cluster.commit_plan(plan).unwrap();
        assert!(world.keeps(&team.rules, &world.nodes(committed.members())), "seed {seed}");
    }
}

#[test]
fn moves_keep_every_gangs_rules_and_a_refusal_is_true() {
    let (mut emptied, mut missed, mut made_room) = (0, 0, 0);
    for (seed, mut rng) in seeds(150) {
        let mut world = World::random(&mut rng);
        let mut teams = Vec::new();
        for team in [(); 3].map(|()| Team::random(&mut rng, 3)) {
            teams.extend(world.cluster.place_gang(&team.gang()).ok().map(|ids| (team, ids)));
        }
        for _ in 0..3 {
            let (node, newcomer) = (rng.usize(..world.labels.len()), Team::random(&mut rng, 2));
            let empties = rng.bool();
            let plan = match empties {
                true => world.cluster.plan_emptying(&node.to_string()).map_err(|error| {
                    let is_possible = can_be_emptied(&world, &teams, node);
                    assert!(
                        !is_possible || matches!(error, NodeError::EmptyingRanOut { .. }),
                        "seed {seed}"
                    );
                    missed += usize::from(is_possible);
                }),
                false => world.cluster.plan_moves(&newcomer.gang(), |_| Some(1)).map_err(drop),
            };
            let Ok(plan) = plan else { continue };
            let old: Vec<_> = plan.moves().map(|it| it.0).collect();
            let (members, moved) = world.cluster.commit_plan(plan).unwrap().into_parts();
            for id in teams.iter_mut().flat_map(|it| &mut it.1) {
                *id = old.iter().position(|it| it == id).map_or(*id, |at| moved[at]);
            }
            *(if empties { &mut emptied } else { &mut made_room }) += usize::from(!old.is_empty());
            teams.extend((!empties).then_some((newcomer, members)));
            for (team, ids) in &teams {
                assert!(world.keeps(&team.rules, &world.nodes(ids)), "seed {seed}: {team:?}");
            }
            world.cluster.audit();
        }
    }
    assert!(
        emptied > 30 && made_room > 3 && missed * 100 <= emptied,
        "{emptied} {made_room} {missed}"
    );
}

fn can_be_emptied(world: &World, teams: &[(Team, Vec<PlacementId>)], node: usize) -> bool {
    let all = teams.iter().flat_map(|it| &it.1).copied();
    let sizes: Vec<_> =
        all.filter(|&id| world.nodes(&[id]) == [node]).map(|it| world.size(it)).collect();
    let mut free = world.free_without(&[]);
    free[node] = 0;
    ways(&sizes, &free).into_iter().any(|way| {
        let mut way = way.into_iter();
        teams.iter().all(|(team, ids)| {
            let moved = |it| if it == node { way.next().unwrap() } else { it };
            world.keeps(&team.rules, &world.nodes(ids).into_iter().map(moved).collect::<Vec<_>>())
        })
    })
}

#[test]
fn what_earlier_gangs_have_counted_changes_no_answer() {
    for (seed, mut rng) in seeds(20) {
        let mut world = World::random(&mut rng);
        let teams = [(); 2].map(|()| Team::random(&mut rng, 2).gang().preferably_within("rack"));
        let mut live = Vec::new();
        for _ in 0..30 {
            let node = rng.usize(..world.labels.len()).to_string();
            match rng.u8(..6) {
                0 => world.cluster.drain(&node).unwrap(),
                1 => world.cluster.resume(&node).unwrap(),
                2 => live.extend(world.occupy(&mut rng, 1)),
                _ => live.drain(..live.len() / 2).for_each(|id| world.cluster.release(id).unwrap()),
            }
            let (gang, mut afresh) = (&teams[rng.usize(..2)], world.cluster.clone());
            // A change to the nodes drops the counts, and a plan makes none.
            afresh.add_node("brief", host(Pool::numbered(1))).unwrap();
            afresh.remove_node("brief").unwrap();
            let places = |cluster: &Cluster| {
                Some(cluster.plan_victims(gang, |_| None).ok()?.places().to_vec())
            };
            assert_eq!(places(&world.cluster), places(&afresh), "seed {seed}");
            live.extend(world.cluster.place_gang(gang).unwrap_or_default());
            world.cluster.audit();
        }
    }
}

/// Nodes of one GPU. A name's first letter is its block, and its first two are its rack.
fn blocks(names: impl IntoIterator<Item = impl AsRef<str>>) -> Cluster {
    let mut cluster = Cluster::new(Policy::first_fit());
    for name in names {
        let (name, node) = (name.as_ref(), Node::new(host(Pool::numbered(1))));
        cluster.add_node(name, node.label("block", &name[..1]).label("rack", &name[..2])).unwrap();
    }
    cluster
}

/// After kubernetes-sigs/kueue#9361.
#[test]
fn a_gang_lies_in_one_block_in_few_racks_and_two_to_a_rack() {
    let cluster = blocks("a11 a12 a13 a14 b11 b21 b31 b32 b33 b41 b42".split(' '));
    let placed = |members| {
        let gang = gang(&vec!["gpu=1"; members]).preferably_within("rack").within("block");
        let mut cluster = cluster.clone();
        let ids = cluster.place_gang(&gang.at_most_per("rack", 2)).ok()?;
        let mut nodes = nodes_of(&cluster, &ids);
        nodes.sort();
        Some(nodes.join(" "))
    };
    assert_eq!(placed(2).unwrap(), "a11 a12");
    assert_eq!(placed(4).unwrap(), "b31 b32 b41 b42");
    assert_eq!(placed(7), None);
}

#[test]
fn large_blocks_keep_the_order_of_the_policy() {
    let names = (0..120).map(|at| format!("{}{}-{at}", ["a", "b"][at % 2], at / 40));
    let mut cluster = blocks(names);
    cluster.place(&gpus(1).on_node("b0-1")).unwrap();
    let trio = gang(&["gpu=1"; 3]).within("block");
    let ids = [trio.clone(), trio.spread_over("rack")].map(|it| cluster.place_gang(&it).unwrap());
    assert_eq!(
        nodes_of(&cluster, &ids.concat()),
        ["b0-3", "b0-5", "b0-7", "b0-9", "b1-41", "b2-81"]
    );
}

#[test]
fn a_member_that_moves_stays_by_its_gang_if_that_is_preferred() {
    let mut cluster = blocks(["a11", "b11", "b12", "b13"]);
    cluster.place_gang(&gang(&["gpu=1"; 2]).preferably_within("rack")).unwrap();
    let to = |cluster: &Cluster| {
        cluster.plan_emptying("b11").unwrap().moves().next().unwrap().1.node().unwrap().to_owned()
    };
    assert_eq!(to(&cluster), "b13");
    cluster.drain("b13").unwrap();
    assert_eq!(to(&cluster), "a11");
}

#[test]
fn a_plan_is_stale_if_it_would_now_break_a_gangs_rules() {
    let mut cluster = cluster(Policy::first_fit(), &[("a", 1), ("b", 1), ("c", 8)]);
    let pair = gang(&["cpu=1"; 2]).on_different_nodes();
    cluster.place_gang(&pair).unwrap();
    let [first, second] = ["a", "b"].map(|node| cluster.plan_emptying(node).unwrap());
    let _ = cluster.commit_plan(first).unwrap();
    assert!(matches!(cluster.commit_plan(second), Err(StalePlan::Gang { .. })));

    let plan = cluster.plan_victims(&pair.at_most_per("rack", 1), |_| None).unwrap();
    cluster.set_labels("b", [("rack", "a")]).unwrap();
    assert!(matches!(cluster.commit_plan(plan), Err(StalePlan::Gang { .. })));
}

#[test]
fn a_schedulers_gang_keeps_its_rules_when_started_adopted_or_loaded() {
    use slotwise::scheduler::{Job, Scheduler, Task};
    let empty = || Scheduler::new(cluster(Policy::first_fit(), &[("a", 8), ("b", 8), ("c", 8)]));
    let (task, mut started, mut adopted) =
        (Task::gang(gang(&["gpu=1"; 2]).on_different_nodes()), empty(), empty());
    let job = started.add_job("job", Job::new()).unwrap();
    started.submit_task(job, &task).unwrap();
    assert_eq!(started.dispatch().len(), 1);
    let (job, held) = (
        adopted.add_job("job", Job::new()).unwrap(),
        slotwise::Holding::new().with_share("gpu", "0", 1),
    );
    let _ = adopted.adopt(job, &task, Default::default(), [("a", &held), ("b", &held)]).unwrap();
    #[cfg(feature = "serde")]
    let loaded: Scheduler =
        serde_json::from_str(&serde_json::to_string(&started).unwrap()).unwrap();
    #[cfg(not(feature = "serde"))]
    let loaded = started.clone();
    for scheduler in [started, adopted, loaded] {
        let plan = scheduler.cluster().plan_emptying("a").unwrap();
        assert_eq!(plan.moves().map(|it| it.1.node()).collect::<Vec<_>>(), [Some("c")]);
    }
}

#[test]
fn thousands_of_preferences_that_cannot_be_met_do_no_harm() {
    let prefer = |gang: Gang, label: u32| gang.preferably_within(label.to_string());
    let gang = (0..3_000).fold(gang(&["gpu=1"; 2]), prefer);
    assert!(blocks(["a11", "b11"]).place_gang(&gang).is_ok());
}
