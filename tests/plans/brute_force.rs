//! Small random clusters, on which every answer is compared with trying everything.

use fastrand::Rng;
use slotwise::cluster::{Cluster, Node, PlacementId};
use slotwise::plan::Harm;
use slotwise::{Allocator, Pool, Reason};

use crate::model::{self, Rules, Task, WHOLE};
use crate::policies;

struct World {
    cluster: Cluster,
    idle: Vec<model::Node>,
    running: Vec<Running>,
}

struct Running {
    id: PlacementId,
    task: Task,
    priority: i32,
    /// `None` if it is protected.
    cost: Option<u64>,
}

impl World {
    fn random(rng: &mut Rng, tasks: usize) -> Self {
        let mut cluster = Cluster::new(rng.choice(policies()).unwrap());
        let mut idle = Vec::new();
        for name in 0..rng.usize(1..=4) {
            let (gpus, cpus, rack) = (rng.u32(1..=2), rng.u64(3..10), rng.usize(..2));
            let host = Allocator::builder().pool("gpu", Pool::numbered(gpus)).quantity("cpu", cpus);
            let node = Node::new(host.build().unwrap()).label("rack", rack.to_string());
            cluster.add_node(name.to_string(), node).unwrap();
            idle.push(model::Node { gpus: vec![WHOLE; gpus as usize], cpus, rack });
        }
        let mut running = Vec::new();
        for _ in 0..tasks {
            let (task, cost) = (Task::random(rng), (rng.u8(..8) > 0).then(|| rng.u64(..9)));
            if let Ok(id) = cluster.place_by(&task.request(), |_| rng.u8(..)) {
                running.push(Running { id, task, priority: rng.i32(-1..2), cost });
            }
        }
        Self { cluster, idle, running }
    }

    fn node_of(&self, id: PlacementId) -> usize {
        self.cluster.placement(id).unwrap().node().parse().unwrap()
    }

    fn running(&self, id: PlacementId) -> &Running {
        self.running.iter().find(|it| it.id == id).unwrap()
    }

    fn without(&self, ended: &[&Running]) -> Vec<model::Node> {
        let mut nodes = self.idle.clone();
        for it in self.running.iter().filter(|it| ended.iter().all(|gone| gone.id != it.id)) {
            let node = &mut nodes[self.node_of(it.id)];
            node.cpus -= it.task.cpus;
            for (gpu, share) in self.cluster.placement(it.id).unwrap().grant().shares("gpu") {
                node.gpus[gpu.parse::<usize>().unwrap()] -=
                    share.saturating_mul(WHOLE).floor() as u64;
            }
        }
        nodes
    }

    /// Every set of the unprotected.
    fn sets(&self) -> Vec<Vec<&Running>> {
        let open: Vec<_> = self.running.iter().filter(|it| it.cost.is_some()).collect();
        let set = |bits: u32| {
            (0..open.len()).filter(|at| bits >> at & 1 == 1).map(|at| open[at]).collect()
        };
        (0..1 << open.len()).map(set).collect()
    }

    /// Checks that these placements serve the tasks and keep the rules, and returns their nodes.
    fn verify(&self, ids: &[PlacementId], tasks: &[Task], rules: Rules) -> Vec<usize> {
        self.cluster.audit();
        let nodes: Vec<_> = ids.iter().map(|&id| self.node_of(id)).collect();
        assert!(ids.len() == tasks.len() && rules.allow(&self.idle, &nodes));
        for ((&id, task), &node) in ids.iter().zip(tasks).zip(&nodes) {
            let grant = self.cluster.placement(id).unwrap().grant();
            let twelfths =
                |(_, share): (_, slotwise::Total)| share.saturating_mul(WHOLE).floor() as u64;
            let mut pieces: Vec<_> = grant.shares("gpu").map(twelfths).collect();
            pieces.sort_unstable_by(|a, b| b.cmp(a));
            assert_eq!((&pieces, grant.held("cpu")), (&task.pieces, task.cpus.into()));
            assert!(task.rack.is_none_or(|rack| rack == self.idle[node].rack));
        }
        nodes
    }
}

fn members(rng: &mut Rng, most: usize) -> Vec<Task> {
    let kinds: Vec<_> = (0..rng.usize(1..=most)).map(|_| Task::random(rng)).collect();
    (0..rng.usize(1..=most)).map(|_| rng.choice(&kinds).unwrap().clone()).collect()
}

fn cost(set: &[&Running]) -> u128 {
    set.iter().map(|it| u128::from(it.cost.unwrap())).sum()
}

/// `SLOTWISE_ROUNDS` multiplies the number of cases, for a longer run.
pub(crate) fn seeds(count: u64) -> impl Iterator<Item = (u64, Rng)> {
    let rounds = std::env::var("SLOTWISE_ROUNDS").map_or(1, |text| text.parse().unwrap());
    (0..count * rounds).map(|seed| (seed, Rng::with_seed(seed)))
}

#[test]
fn a_gang_is_placed_if_it_fits_and_is_never_if_it_would_not_fit_idle_nodes() {
    let mut beyond_greedy = 0;
    for (seed, mut rng) in seeds(500) {
        let mut world = World::random(&mut rng, 2);
        let (tasks, rules) = (members(&mut rng, 5), Rules::random(&mut rng));
        let (gang, free) = (rules.gang(&tasks), world.without(&[]));
        let expected = (model::fits(&free, &tasks, rules), model::fits(&world.idle, &tasks, rules));
        let checked = world.cluster.check_gang(&gang);
        let greedy = world.cluster.check_gang(&gang.clone().budget(0));
        assert!(
            greedy.as_ref().is_ok() == expected.0 || greedy.as_ref().unwrap_err().search_ran_out()
        );
        beyond_greedy += usize::from(expected.0 && greedy.is_err());

        let placed = world.cluster.place_gang(&gang);
        for refusal in [checked.as_ref().err(), placed.as_ref().err()] {
            let is_never = refusal.is_some_and(|it| it.reason() == Reason::Never);
            assert_eq!((refusal.is_none(), !is_never), expected, "seed {seed}: {refusal:?}");
            assert!(refusal.is_none_or(|it| !it.search_ran_out()), "seed {seed}");
        }
        let Ok(ids) = placed else { continue };
        let nodes = world.verify(&ids, &tasks, rules);
        if rules.per_rack.is_some() {
            let in_rack = |rack| nodes.iter().filter(|&&it| world.idle[it].rack == rack).count();
            let evener = Rules { per_rack: Some(in_rack(0).max(in_rack(1)) - 1), ..rules };
            assert!(!model::fits(&free, &tasks, evener), "seed {seed}");
        }
    }
    assert!(beyond_greedy > 0, "{beyond_greedy}");
}

#[test]
fn victims_have_the_lowest_highest_priority_and_then_the_least_cost() {
    let mut with_several = 0;
    for (seed, mut rng) in seeds(160) {
        let mut world = World::random(&mut rng, 8);
        let (tasks, rules) = (members(&mut rng, 3), Rules::random(&mut rng));
        let damage = |set: &Vec<&Running>| (set.iter().map(|it| it.priority).max(), cost(set));
        let mut sets = world.sets();
        sets.sort_by_cached_key(damage);
        let best = sets.iter().find(|set| model::fits(&world.without(set), &tasks, rules));

        let harm = |id| Some(Harm::new(world.running(id).priority, world.running(id).cost?));
        let plan = world.cluster.plan_victims(&rules.gang(&tasks), |it| harm(it.id()));
        assert_eq!(plan.is_ok(), best.is_some(), "seed {seed}");
        let (Ok(plan), Some(best)) = (plan, best) else { continue };
        let victims: Vec<_> = plan.victims().iter().map(|&id| world.running(id)).collect();
        assert_eq!(damage(&victims), damage(best), "seed {seed}");
        assert_eq!((plan.cost(), plan.is_proven_best()), (cost(best), true), "seed {seed}");
        with_several += usize::from(victims.len() > 1);

        let committed = world.cluster.commit_plan(plan).unwrap();
        world.verify(committed.members(), &tasks, rules);
    }
    assert!(with_several > 8, "{with_several}");
}

#[test]
fn moves_cost_least() {
    let mut with_moves = 0;
    for (seed, mut rng) in seeds(200) {
        let mut world = World::random(&mut rng, 5);
        let (tasks, rules) = (members(&mut rng, 2), Rules::default());
        let works = |set: &&Vec<&Running>| {
            let all: Vec<_> = tasks.iter().chain(set.iter().map(|it| &it.task)).cloned().collect();
            model::fits(&world.without(set), &all, rules)
        };
        let mut sets = world.sets();
        sets.sort_by_cached_key(|set| cost(set));
        let least = sets.iter().find(works).map(|set| cost(set));

        let plan = world.cluster.plan_moves(&rules.gang(&tasks), |it| world.running(it.id()).cost);
        assert_eq!(plan.as_ref().ok().map(|plan| plan.cost()), least, "seed {seed}");
        assert!(plan.as_ref().map_or_else(|it| !it.search_ran_out(), |it| it.is_proven_best()));
        let Ok(plan) = plan else { continue };
        let movers: Vec<_> = plan.moves().map(|(id, _)| world.running(id).task.clone()).collect();
        with_moves += usize::from(!movers.is_empty());

        let committed = world.cluster.commit_plan(plan).unwrap();
        world.verify(committed.members(), &tasks, rules);
        world.verify(committed.moved(), &movers, rules);
    }
    assert!(with_moves > 5, "{with_moves}");
}

#[test]
fn a_node_can_be_emptied_if_its_tasks_fit_on_the_others() {
    for (seed, mut rng) in seeds(120) {
        let mut world = World::random(&mut rng, 6);
        let on_first = world.running.iter().filter(|it| world.node_of(it.id) == 0);
        let tasks: Vec<_> = on_first.map(|it| it.task.clone()).collect();
        let plan = world.cluster.plan_emptying("0");
        let fits = model::fits(&world.without(&[])[1..], &tasks, Rules::default());
        assert_eq!(plan.is_ok(), fits, "seed {seed}");
        if let Ok(plan) = plan {
            let committed = world.cluster.commit_plan(plan).unwrap();
            assert!(!world.verify(committed.moved(), &tasks, Rules::default()).contains(&0));
        }
    }
}
