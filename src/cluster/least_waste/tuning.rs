//! Every number that `least_waste` was tuned by. None can make it refuse what fits.
//!
//! They were tuned by experiment, not derived: on six variants of Alibaba's cluster-trace-gpu-v2023
//! (`default`, `gpushare100`, `multigpu50`, `gpuspec33`, `cpu200` and `cpu250`) and on the generated
//! mixes of `benches/packing`. Judge a change by `cargo bench --bench packing`, and expect
//! `tests/packing/quality.rs` to need a new checksum.

// Which resources are weighed.

/// The resources beside the primary that take part in valuing a node. Others only have to fit.
pub(super) const SECONDARIES: usize = 3;
/// The resources whose demand is counted: those that the most nodes have.
pub(super) const WATCHED_RESOURCES: usize = 32;
/// The primary is asked for at least once for this many asks of the commonest resource,
pub(super) const PRIMARY_RAREST_ASKS: f64 = 20.0;
/// and no other resource is under more than this many times its pressure.
pub(super) const PRIMARY_LEAST_PRESSURE: f64 = 4.0;
/// A resource that has a role counts this many times, so that a close call does not flip to and fro.
pub(super) const INCUMBENT_WEIGHT: f64 = 2.0;
/// The share of an address that an ask in units counts as in the census.
pub(super) const SHARE_OF_UNITS: f64 = 0.5;
/// The addresses of a typical node. A primary that is a quantity is scaled so that an average node
/// has this many, and the pull to fuller nodes is stated for a node of this size.
pub(super) const TYPICAL_NODE: f32 = 8.0;
/// Learning starts afresh when that scale has drifted by this factor.
pub(super) const SCALE_DRIFT: f32 = 1.5;

// How often the mix is reviewed, and how fast it is forgotten.

/// The arrivals between reviews double from 1 up to one for each this many addresses,
pub(super) const ADDRESSES_PER_REVIEWED_ARRIVAL: usize = 24;
/// within these bounds.
pub(super) const LONGEST_PERIOD: (usize, usize) = (32, 256);
/// The last arrivals of each period, whose demand is counted resource by resource.
pub(super) const CENSUS_ARRIVALS: usize = 48;
/// Arrivals are remembered for this many for each address, about as many as fill the cluster,
pub(super) const MEMORY_PER_ADDRESS: f32 = 2.0;
/// within these bounds.
pub(super) const MEMORY: (f32, f32) = (512.0, 50_000.0);
/// A count of requests that has faded below this is forgotten.
pub(super) const FORGOTTEN_COUNT: f32 = 0.05;
/// The same for the asks of one resource.
pub(super) const FORGOTTEN_ASKS: f64 = 1e-3;

// How requests are summarised.

/// The classes of request that are told apart. A further one takes the place of the rarest.
pub(super) const MAX_CLASSES: usize = 128;
/// Shares fall in one class if they are in the same one of this many parts of an address.
pub(super) const SHARE_CLASSES: usize = 8;
/// The least that a request counts as taking of the primary, since ratios divide by it.
pub(super) const LEAST_DEMAND: f32 = 1e-3;
/// The share of demand, leanest first, that says how little of a secondary keeps the primary busy.
pub(super) const LEAN_SHARE: f32 = 0.6;
/// The most classes that a node is valued for.
pub(super) const VALUED_CLASSES: usize = 32;
/// The rounds of the search for the weight under which classes are only sampled.
pub(super) const THINNING_ROUNDS: usize = 5;
/// A class with less of all the weight than this is left out.
pub(super) const NEGLIGIBLE_WEIGHT: f32 = 1e-12;
/// The sets of label conditions with weights of their own. Nodes that meet another set are valued
/// as if unlabelled.
pub(super) const MAX_LABEL_GROUPS: usize = 64;

// The prices of partly used addresses.

/// The rounds of ascent in one update.
pub(super) const PRICE_ROUNDS: u32 = 96;
/// Prices stand until this share of the counts is new.
pub(super) const PRICE_NEWS: f32 = 0.08;
/// The first step of the ascent. It shrinks with the square root of the rounds,
pub(super) const FIRST_PRICE_STEP: f32 = 0.1;
/// but never below this, so that prices can follow a changing mix.
pub(super) const LEAST_PRICE_STEP: f32 = 0.002;
/// The most shares that one request counts for.
pub(super) const MOST_SHARES_COUNTED: f32 = 64.0;
/// A remainder that no node has is worth this much more, and one in great surplus this much less.
pub(super) const SURPLUS_SWING: f32 = 0.035;
/// A remainder is neither short nor in surplus when one state for each this many addresses has it,
pub(super) const ADDRESSES_PER_USUAL_STATE: f32 = 600.0;
/// within these bounds.
pub(super) const USUAL_STATES: (f32, f32) = (2.0, 32.0);

// The terms of a placement's loss. That of the classes' use of the node weighs 1.

/// The weight of the fall in an address's price.
pub(super) const PRICE_WEIGHT: f32 = 24.0;
/// The weight of the primary that even lean requests could not use, for want of a secondary.
pub(super) const STRANDING_WEIGHT: f32 = 2.5;
/// The share of that weight that is earned back by putting such a primary to use.
pub(super) const RESCUE_SHARE: f32 = 0.5;
/// Tasks vary, so only this much of what the secondaries could serve is counted on.
pub(super) const SECONDARY_YIELD: f32 = 0.85;
/// A class weighs its count over the cube of the share of the cluster left to it, plus this.
pub(super) const SCARCITY_FLOOR: f32 = 0.032;
/// The loss for each other pool that a node has free, which keeps special nodes for last.
pub(super) const OTHER_POOL_LOSS: f32 = 0.02;
/// A search takes losses closer than this as equal, and the fuller node, which it meets first.
pub(super) const TIE: f32 = 2e-5;
/// Where every node is weighed, losses are rounded to one part in this many.
pub(super) const LOSS_RESOLUTION: f32 = 1e4;

// The pull to fuller nodes. It keeps some nodes free for large tasks while others leave.

/// The loss for each address free on a typical node, when tasks leave as fast as they come.
pub(super) const DRAINING_PULL: f32 = 0.15;
/// The classes then weigh this much more, or the pull would spend small nodes of a scarce model.
pub(super) const CLASS_WEIGHT_UNDER_TURNOVER: f32 = 0.7;
/// A small cluster is full before much of the mix is seen, so it is always pulled: for each address
/// free and each taken, by this over the cluster's addresses,
pub(super) const SMALL_CLUSTER_PULL: f32 = 6.0;
/// less this, which leaves none from 1,200 addresses on,
pub(super) const SMALL_CLUSTER_CUTOFF: f32 = 0.005;
/// and by no more than this.
pub(super) const MOST_SMALL_CLUSTER_PULL: f32 = 0.05;

// The effort of a search, which is bounded so that a decision costs the same at any size.

/// The fitting states that are valued in one bucket.
pub(super) const VALUED_PER_BUCKET: usize = 3;
/// The same for idle nodes and those without the primary, whose states are few or cheap to value.
pub(super) const VALUED_PER_SPECIAL_BUCKET: usize = 32;
/// Further states for a request without a share, when a secondary is as tight as the primary. Without
/// them, a search misses the nodes with cores to spare, and strands GPUs.
pub(super) const MORE_WHEN_TIGHT: f32 = 40.0;
/// They are phased in from this pressure on a secondary, over that on the primary,
pub(super) const TIGHT_FROM: f32 = 0.82;
/// and in full this much higher.
pub(super) const TIGHT_SPAN: f32 = 0.12;
/// A pass through the buckets ends after valuing or trying this many states.
pub(super) const MAX_EFFORT: usize = 384;
/// The entries that are looked at in one bucket in search of fitting ones.
pub(super) const MAX_LOOKS: usize = 512;
/// The nodes of one state that are tried, in case they differ in what its figures leave out.
pub(super) const MAX_TRIES: usize = 4;
/// The states of each bucket that a review reads to estimate the room left for each class.
pub(super) const SAMPLES_PER_BUCKET: usize = 64;

// Ending a search early, by the least loss that like requests have met.

/// The kinds of request for which that loss is remembered.
pub(super) const REMEMBERED_SEARCHES: usize = 512;
/// A search ends within this share of it.
pub(super) const GOOD_ENOUGH_MARGIN: f32 = 0.01;
/// It falls at once, and rises by this share of the way to a higher one.
pub(super) const BEST_LOSS_RISE: f32 = 0.1;
/// When it kept a search out of its buckets, it sinks by this share, so they are tried in the end.
pub(super) const BEST_LOSS_SINK: f32 = 0.02;

// Reading every node again, when roles or label conditions change. These bound time, and were not
// tuned for packing.

/// A sweep is paid for in advance, in nodes: each request earns this many,
pub(super) const CREDIT_PER_REQUEST: usize = 4;
/// and each node this many on joining, which is also the most that can be saved for it.
pub(super) const CREDIT_PER_NODE: usize = 16;
/// The nodes that a sweep reads at a time. It covers the trace's 1,213 at once.
pub(super) const SWEEP_BATCH: usize = 2048;

/// The untouched nodes that compete for each member of a planned gang. Not tuned.
pub(crate) const SAMPLE_FOR_A_PLAN: usize = 32;
