//! The text of `/metrics`.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use slotwise::cluster::ClusterSnapshot;

use crate::GPU;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How a bind ended. kube-scheduler tries the pod again after any but the first.
#[derive(Clone, Copy)]
pub enum Outcome {
    Bound,
    Refused,
    Failed,
    Unknown,
}

/// In the order of [`Outcome`].
const OUTCOMES: [&str; 4] = ["bound", "refused", "failed", "unknown"];

#[derive(Default)]
pub struct Binds([Counter; OUTCOMES.len()]);

impl Binds {
    pub fn count(&self, outcome: Outcome) {
        self.0[outcome as usize].inc();
    }
}

/// Label values need no escaping: Kubernetes allows only DNS names for nodes.
pub fn render(
    cluster: &ClusterSnapshot,
    binds: &Binds,
    ages: &[(&'static str, Duration)],
) -> String {
    let held = Family::<[(&str, String); 2], Gauge<f64, AtomicU64>>::default();
    let closed = Family::<[(&str, String); 1], Gauge>::default();
    for node in cluster.nodes() {
        let name = || ("node", node.name().to_owned());
        closed.get_or_create(&[name()]).set(node.is_drained().into());
        for gpu in node.host().resource(GPU).iter().flat_map(|pool| pool.addresses()) {
            held.get_or_create(&[name(), ("gpu", gpu.name().to_owned())]).set(gpu.held().to_f64());
        }
    }
    let outcomes = Family::<[(&str, &str); 1], Counter>::default();
    for (outcome, count) in OUTCOMES.into_iter().zip(&binds.0) {
        outcomes.get_or_create(&[("outcome", outcome)]).inc_by(count.get());
    }
    let watches = Family::<[(&str, &str); 1], Gauge<f64, AtomicU64>>::default();
    for &(resource, age) in ages {
        watches.get_or_create(&[("resource", resource)]).set(age.as_secs_f64());
    }

    let mut registry = Registry::with_prefix("slotwise");
    registry.register("gpu_held", "The share of a GPU that is held, from 0 to 1", held);
    registry.register("node_closed", "1 if the node takes no new pods", closed);
    registry.register("binds", "Bind calls, by how they ended", outcomes);
    registry.register("watch_age_seconds", "Time since the watch was last known to work", watches);
    let mut text = String::new();
    encode(&mut text, &registry).expect("a String takes any text");
    text
}
