//! Random sequences of every operation, against a scan of all nodes.

use fastrand::Rng;
use num_bigint::BigInt;
use quickcheck::{Gen, QuickCheck};
use slotwise::cluster::{Cluster, Node, NodeView, PlacementId, Policy};
use slotwise::devices::{Links, Partitions};
use slotwise::{Allocator, Change, Gang, GrantId, Pool, Reason, Refusal, Request};

use crate::ask;
use crate::model::{self, Model, Order, Task};

const ZONES: [&str; 5] = ["east", "east", "east", "west", "north"];
/// In a large cluster, so few nodes are in these that the label index lists them.
const RARE_ZONES: [&str; 2] = ["island", "pole"];
/// More of them than the index has lanes for.
const RARE: [&str; 9] = ["r0", "r1", "r2", "r3", "r4", "r5", "r6", "r7", "a-long-resource-name"];
const GPU_ASKS: [&str; 13] = [
    "0",
    "0.11",
    "0.47",
    "0.81",
    "1/3",
    "1/17",
    "1",
    "2",
    "1.5",
    "2x0.4",
    "5",
    "9000 units",
    "30000 units",
];

const DEVICE_ASKS: [&str; 6] = [
    "gpu=1g.10gb",
    "gpu=3g.40gb",
    "gpu_memory=30000 units",
    "gpu_memory=50000 units,gpu_compute=10 units",
    "gpu=0.5,gpu_memory=4000 units",
    "gpu=2x0.25,gpu_memory=2x30000 units",
];

/// `SLOTWISE_ROUNDS` multiplies the number of sequences.
fn check(sequences: u64, property: fn(u64)) {
    let rounds = std::env::var("SLOTWISE_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let runner = QuickCheck::new().rng(Gen::from_size_and_seed(100, sequences));
    runner.tests(sequences * rounds).max_tests(sequences * rounds).quickcheck(property);
}

#[test]
fn small_clusters_pick_what_a_scan_would() {
    check(1, |seed| {
        (0..8).for_each(|kind| Run::new(seed ^ kind, 6, kind % 4, kind >= 4).play(150));
    });
}

#[test]
fn deep_indexes_pick_what_a_scan_would() {
    check(1, |seed| {
        for (policy, has_devices) in [(1, false), (2, true), (3, false)] {
            Run::new(seed ^ policy, 220, policy, has_devices).play(80);
        }
    });
}

struct Run {
    rng: Rng,
    cluster: Cluster,
    model: Model,
    /// `least_waste` may choose any node that fits.
    any_node: bool,
    /// One node with capacities or partitions changes how the index works, so half the runs have none.
    has_devices: bool,
    /// Few, so that the index meets the same request again.
    tasks: Vec<Task>,
    live: Vec<(PlacementId, String, GrantId)>,
}

impl Run {
    /// `policy` is the first, from 0 to 3.
    fn new(seed: u64, nodes: usize, policy: u64, has_devices: bool) -> Self {
        let model = Model { nodes: Vec::new(), order: Order::Joining, weights: Vec::new() };
        let (rng, cluster) = (Rng::with_seed(seed), Cluster::new(Policy::first_fit()));
        let (tasks, live) = (Vec::new(), Vec::new());
        let mut run = Self { rng, cluster, model, any_node: false, has_devices, tasks, live };
        run.set_policy(policy);
        (0..nodes).for_each(|_| run.add_node());
        run.tasks = (0..14).map(|_| run.task()).collect();
        run
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// With the models of its cards, if it says them.
    fn host(&mut self) -> (Allocator, Vec<&'static str>) {
        let gpus = match self.rng.u8(..if self.has_devices { 14 } else { 8 }) {
            0 => Pool::numbered(0),
            1 => Pool::numbered(2).slots_per_address(self.pick(&[4, 17])),
            2 => Pool::sized([("0", 24_564), ("1", 40_960)]),
            3 => Pool::grouped([["0", "1"], ["2", "3"]]),
            4..8 => Pool::numbered(self.pick(&[1, 2, 4])),
            8 | 9 => Pool::numbered(2).partitions(Partitions::h100()),
            10 => Pool::numbered(3).links(Links::scores([[0, 9, 1], [9, 0, 1], [1, 1, 0]])),
            11 => Pool::numbered(4).groups([0, 0, 1, 1]).capacity("gpu_memory", [40_000]),
            _ => Pool::numbered(2).capacity("gpu_memory", [80_000]).capacity("gpu_compute", [100]),
        };
        let (gpus, models) = match self.rng.u8(..5) {
            0 => {
                let models: Vec<_> = (0..3).map(|_| self.pick(&ZONES[2..])).collect();
                (Pool::numbered(3).label("model", &models), models)
            }
            _ => (gpus, Vec::new()),
        };
        let host = Allocator::builder().pool("gpu", gpus);
        let host = match self.rng.bool() {
            true => host.pool("cpu", Pool::numbered(8)),
            false => host.quantity("cpu", self.pick(&[4, 8, 12])),
        };
        // The primes make sums that outgrow 128 bits.
        let host = host.quantity("memory", self.pick(&[4000, 6000, 2_305_843_009_213_693_951]));
        let host = host.quantity("disk", self.pick(&[10, 4_611_686_018_427_387_847]));
        let mut host = host.quantity(self.pick(&RARE), 3).build().unwrap();
        for _ in 0..self.rng.u8(..5) {
            let _ = host.acquire(&self.task().request);
        }
        (host, models)
    }

    fn task(&mut self) -> Task {
        let (gpu, cpu) = (self.pick(&GPU_ASKS), self.pick(&["0", "0.5", "1", "3", "7"]));
        let (memory, disk) = (self.pick(&[0, 1, 1000, 3001]), self.pick(&[0, 0, 1]));
        let gpu = match self.has_devices && self.rng.bool() {
            true => self.pick(&DEVICE_ASKS).to_owned(),
            false => format!("gpu={gpu}"),
        };
        let mut request = ask(&format!("{gpu},cpu={cpu},memory={memory},disk={disk}"));
        let mut task = Task::default();
        match self.rng.u8(..14) {
            0 | 1 => request = request.with(self.pick(&RARE), 2),
            2 => request = request.in_one_group(),
            3 => request = request.tagged("owner"),
            4..7 => task.zone = Some(self.pick(&["west", "north", "island", "pole", "nowhere"])),
            7 => task.node = self.some_node(),
            8 | 9 => task.model = Some(self.zone()),
            _ => {}
        }
        match self.rng.u8(..12) {
            0 => task.avoided_zone = Some(self.zone()),
            1 => task.avoided_model = Some(self.zone()),
            2 | 3 => {
                let count = self.pick(&[1, 3, 20, 300]);
                task.avoided_nodes = (0..count).filter_map(|_| self.some_node()).collect();
            }
            4 => request = request.avoiding_addresses("gpu", ["0"]),
            _ => {}
        }
        request = task.zone.iter().fold(request, |it, zone| it.on_label("zone", [zone]));
        request = task.model.iter().fold(request, |it, model| it.on_label("model", [model]));
        request = task.node.iter().fold(request, |it, node| it.on_node(node));
        request = request.avoiding_label("zone", task.avoided_zone);
        request = request.avoiding_label("model", task.avoided_model);
        Task { request: request.avoiding_nodes(&task.avoided_nodes), ..task }
    }

    fn zone(&mut self) -> &'static str {
        if self.rng.u8(..25) == 0 { self.pick(&RARE_ZONES) } else { self.pick(&ZONES) }
    }

    fn some_node(&mut self) -> Option<String> {
        self.rng.choice(&self.model.nodes).map(|node| node.name.clone())
    }

    fn play(mut self, steps: usize) {
        for _ in 0..steps {
            match self.rng.u8(..100) {
                0..46 => self.place(),
                46..50 => self.refuse_gang(),
                50..68 => self.release(),
                68..73 => self.resize(),
                73..78 => self.add_node(),
                78..83 => self.remove_node(),
                83..98 => self.change_node(),
                98 => {
                    let policy = self.rng.u64(..4);
                    self.set_policy(policy);
                }
                _ => self.compare(),
            }
            self.cluster.audit();
        }
        self.compare();
        while !self.model.nodes.is_empty() {
            self.remove_node();
            if self.model.nodes.len().is_multiple_of(5) {
                self.place();
                self.cluster.audit();
            }
        }
        self.compare();
    }

    fn place(&mut self) {
        let task = self.rng.choice(&self.tasks).unwrap().clone();
        let expected = self.model.choose(&task);
        let checked = self.cluster.check(&task.request);
        let favourite =
            self.cluster.candidates(&task.request).first().map(|it| it.name().to_owned());
        if self.model.nodes.len() < 20 {
            self.every_way_agrees(&task.request, checked.is_ok());
        }
        let placed = match self.rng.u8(..4) {
            0 => self.cluster.retry(&task.request),
            1 => self.cluster.place_by(&task.request, |_| 0),
            2 => self.cluster.place_all([&task.request]).map(|ids| ids[0]),
            _ => self.cluster.place(&task.request),
        };
        assert_eq!(checked.err(), placed.clone().err(), "{task:?}");
        if let Err(refusal) = &placed {
            self.check_blame(&task, refusal);
        }
        let placed = placed.map(|id| self.cluster.placement(id).unwrap());
        let node = placed.clone().map(|it| it.node().to_owned()).map_err(|it| it.reason());
        if self.any_node {
            assert_eq!(node.as_ref().err(), expected.as_ref().err(), "{task:?}");
        } else {
            assert_eq!((&node, favourite), (&expected, expected.clone().ok()), "{task:?}");
        }
        if let Ok(placed) = placed {
            let node = self.model.node(placed.node());
            assert!(task.fits(node), "{task:?}");
            let grant = node.host.restore(&placed.grant().to_holding()).unwrap();
            self.live.push((placed.id(), node.name.clone(), grant));
        }
    }

    /// Rules about nodes are blamed only if a barred node would do, and always if no other would.
    fn check_blame(&self, task: &Task, refusal: &Refusal) {
        let bare = task.request.amounts().fold(Request::new(), |all, it| all.with(it.0, it.1));
        let bare = bare.within_groups(task.request.max_groups().unwrap_or(0));
        let would_do = |node: &&model::Node| match (refusal.reason(), node.host.check(&bare)) {
            (Reason::Never, own) => !own.is_err_and(|it| it.reason() == Reason::Never),
            (_, own) => own.is_ok() && !node.drained,
        };
        let (allowed, barred): (Vec<_>, Vec<_>) =
            self.model.nodes.iter().filter(would_do).partition(|node| task.may_use(node));
        let has_other_cause = !allowed.is_empty()
            || refusal.blames_address_terms()
            || refusal.to_string().contains("drained");
        match refusal.blames_node_terms() {
            true => assert!(!barred.is_empty(), "{task:?}"),
            false => assert!(barred.is_empty() || has_other_cause, "{task:?}"),
        }
    }

    fn every_way_agrees(&self, request: &Request, fits: bool) {
        let ways: [fn(&mut Cluster, &Request) -> bool; 8] = [
            |cluster, request| cluster.place(request).is_ok(),
            |cluster, request| cluster.retry(request).is_ok(),
            |cluster, request| cluster.place_by(request, |_| 0).is_ok(),
            |cluster, request| cluster.place_all([request]).is_ok(),
            |cluster, request| cluster.place_first([request]).is_ok(),
            |cluster, request| cluster.place_gang(&Gang::from(request).within("zone")).is_ok(),
            |cluster, request| {
                let plan = cluster.plan_victims(&request.into(), |_| None);
                plan.map(|plan| cluster.commit_plan(plan).unwrap()).is_ok()
            },
            |cluster, request| cluster.plan_moves(&request.into(), |_| None).is_ok(),
        ];
        let placed = ways.map(|place| place(&mut self.cluster.clone(), request));
        assert_eq!(placed, [fits; 8], "{request:?}");

        let candidates = self.cluster.candidates(request);
        assert_eq!(candidates.is_empty(), !fits, "{request:?}");
        let named = |node: &NodeView<'_>| request.node().is_none_or(|name| name == node.name());
        for node in self.cluster.nodes().filter(named) {
            let is_candidate = candidates.iter().any(|it| it.name() == node.name());
            let placed = self.cluster.clone().place(&request.clone().on_node(node.name()));
            assert_eq!(placed.is_ok(), is_candidate, "{request:?} on {}", node.name());
        }
    }

    /// Tries a gang with a member that no node can serve.
    fn refuse_gang(&mut self) {
        let member = self.rng.choice(&self.tasks).unwrap().request.clone();
        // Members with a label are placed first.
        let (member, nowhere) = (member.on_label("zone", ["east"]), ask("nothing=1"));
        assert!(self.cluster.place_all([&member, &member, &member, &nowhere]).is_err());
    }

    fn release(&mut self) {
        let Some(at) = self.rng.choice(0..self.live.len()) else { return };
        let (id, node, grant) = self.live.swap_remove(at);
        self.cluster.release(id).unwrap();
        self.model.node(&node).host.release(grant).unwrap();
        assert!(self.cluster.release(id).is_err());
    }

    fn resize(&mut self) {
        let Some((id, node, grant)) = self.rng.choice(&self.live).cloned() else { return };
        let request = self.task().request;
        let expected = self.model.node(&node).host.resize(grant, &request);
        assert_eq!(self.cluster.resize(id, &request), expected);
    }

    fn add_node(&mut self) {
        let name = format!("n{}", self.rng.u32(..2000));
        let ((host, card_models), zone) = (self.host(), self.zone());
        let is_new = self.model.nodes.iter().all(|node| node.name != name);
        let added = self
            .cluster
            .add_node(&name, Node::new(host.clone()).label("zone", zone).label("model", zone));
        assert_eq!(added.is_ok(), is_new);
        if is_new {
            let inherited = self.cluster.node(&name).unwrap().placements();
            self.live.extend(inherited.map(|it| (it.id(), name.clone(), it.grant().id())));
            self.model.nodes.push(model::Node { name, host, zone, card_models, drained: false });
        }
    }

    fn remove_node(&mut self) {
        let Some(name) = self.some_node() else { return };
        let lost = self.cluster.remove_node(&name).unwrap();
        let mut expected: Vec<_> =
            self.live.extract_if(.., |it| it.1 == name).map(|it| it.0).collect();
        expected.sort();
        assert_eq!(lost.into_iter().map(|it| it.0).collect::<Vec<_>>(), expected);
        self.model.nodes.retain(|node| node.name != name);
    }

    fn change_node(&mut self) {
        let Some(name) = self.some_node() else { return };
        let (zone, size) = (self.zone(), self.pick(&[0, 1, 2000, 8000]));
        let node = self.model.node(&name);
        let change = match self.rng.u8(..7) {
            0 | 1 => {
                node.drained = self.rng.bool();
                let switch = if node.drained { Cluster::drain } else { Cluster::resume };
                return switch(&mut self.cluster, &name).unwrap();
            }
            2 => {
                node.zone = zone;
                return self.cluster.set_labels(&name, [("zone", zone), ("model", zone)]).unwrap();
            }
            3 => Change::disable("gpu", "0"),
            4 => Change::enable("gpu", "0"),
            5 => Change::add_addresses("gpu", Pool::new(["spare"])),
            _ => Change::set_quantity("memory", size),
        };
        assert_eq!(
            self.cluster.apply(&name, &change),
            node.host.apply(&change).map_err(Into::into)
        );
    }

    fn set_policy(&mut self, policy: u64) {
        let weighted = ["cpu", "memory", "gpu", "disk"];
        self.model.weights = weighted.map(|it| (it, self.pick(&[0, 1, 3, 10, 10, 25]))).into();
        self.model.weights.truncate(if self.rng.bool() { 0 } else { weighted.len() });
        let weights = self.model.weights.iter().map(|&(it, tenths)| (it, f64::from(tenths) / 10.0));
        let (order, policy) = match policy {
            0 => (Order::Joining, Policy::first_fit()),
            1 => (Order::Joining, Policy::least_waste()),
            2 => (Order::Emptiest, Policy::fair().with_weights(weights).unwrap()),
            _ => (Order::Fullest, Policy::bin_packing().with_weights(weights).unwrap()),
        };
        (self.model.order, self.any_node) = (order, policy == Policy::least_waste());
        self.cluster.set_policy(policy);
    }

    /// A cluster that is saved and loaded holds, ranks and offers what this one does.
    #[cfg(feature = "serde")]
    fn compare_with_loaded(&self) {
        let saved = postcard::to_allocvec(&self.cluster).unwrap();
        let loaded: Cluster = postcard::from_bytes(&saved).unwrap();
        loaded.audit();
        assert_eq!(postcard::to_allocvec(&loaded).unwrap(), saved);
        assert_eq!(crate::ranking(&loaded), crate::ranking(&self.cluster));
        for Task { request, .. } in &self.tasks {
            assert_eq!(loaded.explain(request), self.cluster.explain(request));
        }
    }

    fn compare(&self) {
        #[cfg(feature = "serde")]
        self.compare_with_loaded();
        let expected = self.model.ranked();
        let ranked: Vec<_> = self.cluster.ranked().map(|node| node.name()).collect();
        assert_eq!(ranked, expected.iter().map(|it| &it.1.name).collect::<Vec<_>>());
        assert!(
            self.cluster.nodes().map(|it| it.name()).eq(self.model.nodes.iter().map(|it| &it.name))
        );
        assert!(self.cluster.ranked().map(|node| node.score()).is_sorted());

        for (node, (score, _)) in self.cluster.ranked().zip(&expected).step_by(1 + ranked.len() / 8)
        {
            let text = node.score().to_string();
            let (top, bottom) = text.split_once('/').unwrap_or((&text, "1"));
            let printed = (top.parse::<BigInt>().unwrap(), bottom.parse().unwrap());
            assert!(model::compare(&printed, score).is_eq(), "{text} is not {score:?}");
        }
        let request = &self.tasks[0].request;
        let fitting = self.model.nodes.iter().filter(|node| self.tasks[0].fits(node)).count();
        assert!(self.cluster.explain(request).to_string().starts_with(&format!("{fitting} of ")));
        assert_eq!(self.cluster.candidates(request).len(), fitting);
    }
}

/// The marks of a tree of several levels must stay true while its pages split and merge.
#[test]
fn churn_in_zones_by_card_memory_takes_the_first_candidate() {
    let gpus = Pool::numbered(2).capacity("gpu_memory", [80; 2]);
    let host = Allocator::builder().pool("gpu", gpus).build().unwrap();
    for policy in [Policy::first_fit(), Policy::fair(), Policy::bin_packing()] {
        let (mut cluster, mut rng) = (Cluster::new(policy), fastrand::Rng::with_seed(5));
        for node in 0..300 {
            let zoned = Node::new(host.clone()).label("zone", (node % 3).to_string());
            cluster.add_node(node.to_string(), zoned).unwrap();
        }
        let mut live = Vec::new();
        for step in 0..3000 {
            let (share, units, zone) = (rng.u8(1..4), 20 * rng.u8(1..4), rng.u8(..4));
            let task = format!("gpu={share}/4,gpu_memory={units} units,on_label(zone,{zone})");
            let task: Request = task.parse().unwrap();
            let first = cluster.candidates(&task).first().map(|node| node.name().to_owned());
            let placed = cluster.place(&task).ok();
            assert_eq!(placed.map(|id| cluster.placement(id).unwrap().node()), first.as_deref());
            live.extend(placed);
            if step % 3 == 2 {
                cluster.release(live.swap_remove(rng.usize(..live.len()))).unwrap();
            }
            if step % 100 == 0 {
                cluster.set_labels(&rng.u16(..300).to_string(), [("zone", "3")]).unwrap();
                cluster.audit();
            }
        }
    }
}
