//! A list of Kubernetes pods. Each is placed afresh, wherever it runs now.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use slotwise::Total;

use super::placement::{Rules, Term, Toleration};
use super::{Metadata, Quantities, Totals, objects, placement};
use crate::replay::input::jobs::Jobs;
use crate::replay::input::shape::Labels;
use crate::replay::input::table::excerpt;
use crate::replay::input::tasks::{LabelsId, Owner, Record, TaskList, Times};
use crate::replay::input::{GPU, MEMORY, Nodes, Notes, Reading, Source, Tasks, values};
use crate::times;

/// The resource that bounds the pods of a node.
const PODS: &str = "pods";

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    containers: Vec<Container>,
    #[serde(default)]
    init_containers: Vec<Container>,
    /// Of the pod as a whole, in place of its containers'.
    #[serde(default)]
    resources: Requirements,
    #[serde(default)]
    overhead: Quantities,
    priority: Option<i32>,
    active_deadline_seconds: Option<u32>,
    node_name: Option<String>,
    #[serde(default)]
    node_selector: BTreeMap<String, String>,
    #[serde(default)]
    affinity: Affinity,
    #[serde(default)]
    tolerations: Vec<Toleration>,
    #[serde(default)]
    topology_spread_constraints: Vec<IgnoredAny>,
    #[serde(default)]
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Container {
    #[serde(default)]
    resources: Requirements,
    restart_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirements {
    requests: Quantities,
    limits: Quantities,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Required<NodeSelector>,
    pod_affinity: Required<IgnoredAny>,
    pod_anti_affinity: Required<IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct Required<T> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    rule: Option<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<String>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<String>,
}

pub(crate) fn read(source: &Source, nodes: &mut Nodes, reading: &mut Reading) -> Result<Tasks> {
    let pods = objects::<Pod>(source, "Pod")?;
    let (asked, asked_by_pod) = placement_labels(&pods, nodes, &mut reading.notes);
    let mut list = TaskList::new(nodes, pods.len() as u64, reading)?;
    let asked: Vec<LabelsId> = asked.into_iter().map(|labels| list.labels(labels)).collect();
    // A manifest that was never applied has no time, and goes with the first pod that has one.
    let created = pods.iter().filter_map(|pod| moment(&pod.metadata.creation_timestamp).ok()?);
    let first_arrival = created.min().unwrap_or_default();

    let mut priorities = Vec::new();
    for (pod, position) in pods.iter().zip(asked_by_pod) {
        let mut add = || -> Result<()> {
            let Some(times) = pod.times(first_arrival)? else {
                reading.notes.tally("pod", "had ended with no record of how long: left out");
                return Ok(());
            };
            let mut totals = pod.spec.totals()?;
            if nodes.has_resource(PODS) {
                totals.insert(PODS.into(), Total::ONE);
            }
            // A Kubernetes node lists all that it has.
            let is_needed = |resource: &str| resource == GPU || nodes.kubernetes.is_some();
            let record = Record {
                amounts: list.logged_amounts(Vec::from_iter(totals), is_needed)?,
                labels: asked[position],
                times,
                owner: Owner { user: None, account: pod.metadata.namespace.clone() },
                ..Record::named(values::name(&pod.name())?)
            };
            priorities.push((list.rows().len(), pod.spec.priority.unwrap_or(0)));
            pod.spec.note_unreplayed(&mut reading.notes);
            list.add(record, reading)
        };
        add().with_context(|| format!("{}, pod `{}`", source.name, excerpt(&pod.name())))?;
    }
    list.note_logged_size(MEMORY, reading);
    let mut jobs = Jobs::independent(list.rows().len());
    jobs.set_priorities(&priorities);
    Ok(list.finish(jobs, false, reading))
}

/// The different labels that pods must ask for, and each pod's position among them.
fn placement_labels(
    pods: &[Pod],
    nodes: &mut Nodes,
    notes: &mut Notes,
) -> (Vec<Labels>, Vec<usize>) {
    let Some(traits) = &nodes.kubernetes else {
        for _ in pods.iter().filter(|pod| pod.rules().selects()) {
            notes.tally("pod", "selected nodes, which binds only if the nodes are kubectl's too");
        }
        return (vec![Labels::new()], vec![0; pods.len()]);
    };
    let (mut distinct, mut positions) = (Vec::new(), HashMap::new());
    let position = |pod: &Pod| {
        *positions.entry(pod.rules()).or_insert_with_key(|rules| {
            distinct.push(rules.clone());
            distinct.len() - 1
        })
    };
    let of_pods = pods.iter().map(position).collect();
    (placement::label(&distinct, traits, &mut nodes.rows), of_pods)
}

fn moment(text: &Option<String>) -> Result<Option<Duration>> {
    text.as_deref().map(|text| times::moment(text, None)).transpose()
}

impl Pod {
    fn name(&self) -> String {
        let Metadata { name, namespace, .. } = &self.metadata;
        namespace.as_ref().map_or(name.clone(), |namespace| format!("{namespace}/{name}"))
    }

    fn rules(&self) -> Rules {
        let mut owners = self.metadata.owner_references.iter();
        let is_static = owners.any(|owner| owner.kind.as_deref() == Some("Node"));
        let spec = &self.spec;
        match spec.node_name.as_ref().filter(|_| is_static) {
            Some(node) => Rules::OnNode(node.clone()),
            None => Rules::Scheduled {
                selector: spec.node_selector.clone(),
                terms: spec
                    .affinity
                    .node_affinity
                    .rule
                    .as_ref()
                    .map(|it| it.node_selector_terms.clone()),
                tolerations: spec.tolerations.clone(),
            },
        }
    }

    /// `None` for a pod that has ended, if it does not say when.
    fn times(&self, first_arrival: Duration) -> Result<Option<Times>> {
        let status = &self.status;
        let arrival = moment(&self.metadata.creation_timestamp)?.unwrap_or(first_arrival);
        let limit =
            self.spec.active_deadline_seconds.map(|limit| Duration::from_secs(limit.into()));
        if status.phase != "Succeeded" && status.phase != "Failed" {
            return Ok(Some(Times { arrival, duration: None, limit }));
        }
        let mut end = None;
        for container in status.container_statuses.iter().chain(&status.init_container_statuses) {
            if let Some(terminated) = &container.state.terminated {
                end = end.max(moment(&terminated.finished_at)?);
            }
        }
        let start = moment(&status.start_time)?.unwrap_or(arrival);
        Ok(end.map(|end| Times { arrival, duration: Some(end.saturating_sub(start)), limit }))
    }
}

impl Spec {
    /// What the scheduler sets aside: the most that the pod's containers need at any one time.
    /// Init containers run one by one before the others, but one that restarts is a sidecar, and
    /// keeps running.
    fn totals(&self) -> Result<Totals> {
        let (mut running, mut peak) = (Totals::new(), Totals::new());
        for container in &self.init_containers {
            let with_it = sum(running.clone(), container.resources.totals()?);
            raise(&mut peak, &with_it);
            if container.restart_policy.as_deref() == Some("Always") {
                running = with_it;
            }
        }
        for container in &self.containers {
            running = sum(running, container.resources.totals()?);
        }
        raise(&mut peak, &running);
        peak.extend(super::totals(&self.resources.requests)?);
        Ok(sum(peak, super::totals(&self.overhead)?))
    }

    fn note_unreplayed(&self, notes: &mut Notes) {
        let Affinity { pod_affinity, pod_anti_affinity, .. } = &self.affinity;
        if pod_affinity.rule.or(pod_anti_affinity.rule).is_some()
            || !self.topology_spread_constraints.is_empty()
        {
            notes.tally(
                "pod",
                "had rules about other pods (affinity or spread), which play no part",
            );
        }
        if !self.resource_claims.is_empty() {
            notes.tally("pod", "claimed devices by `resourceClaims`, which are not counted");
        }
    }
}

impl Requirements {
    /// A limit with no request is the request too.
    fn totals(&self) -> Result<Totals> {
        let mut totals = super::totals(&self.limits)?;
        totals.extend(super::totals(&self.requests)?);
        Ok(totals)
    }
}

fn sum(mut totals: Totals, more: Totals) -> Totals {
    for (name, total) in more {
        *totals.entry(name).or_default() += total;
    }
    totals
}

fn raise(peak: &mut Totals, totals: &Totals) {
    for (name, total) in totals {
        let most = peak.entry(name.clone()).or_default();
        *most = (*most).max(*total);
    }
}
