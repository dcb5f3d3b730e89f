//! A list of Kubernetes pods. Each is placed afresh, wherever it runs now.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use slotwise::{Amount, Total};

use super::placement::{Rules, SelectorTerm, Toleration};
use super::{
    GPU_RESOURCE, MILLIGPU, Metadata, NVIDIA_GPU, ObjectTotals, Quantities, gpu_names, objects,
    placement,
};
use crate::replay::input::shape::{AcceptedLabels, LabelsId, RowAsk};
use crate::replay::input::table::excerpt;
use crate::replay::input::tasks::{Owner, Repeats, RowTimes, TaskKind, TaskList, TaskRow};
use crate::replay::input::values::NamedCopies;
use crate::replay::input::{
    GPU, ReadContext, ReadNotes, WorkloadFile, WorkloadNodes, WorkloadTasks, values,
};
use crate::times;

/// The resource that bounds the pods of a node.
const PODS: &str = "pods";
const INFEASIBLE: &str = "Infeasible";

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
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
    name: String,
    #[serde(default)]
    ports: Vec<Port>,
    #[serde(default)]
    resources: Requirements,
    restart_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    host_port: Option<u32>,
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
    node_selector_terms: Vec<SelectorTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<PodCondition>,
    /// Before Kubernetes 1.33, what is now a condition.
    resize: String,
    start_time: Option<String>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodCondition {
    r#type: String,
    reason: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    state: ContainerState,
    /// What it has, which differs from its spec during a resize.
    resources: Requirements,
    allocated_resources: Quantities,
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

pub(crate) fn read(
    sources: &[WorkloadFile],
    nodes: &mut WorkloadNodes,
    reading: &mut ReadContext,
) -> Result<WorkloadTasks> {
    let (mut pods, mut files) = (Vec::new(), Vec::new());
    for source in sources {
        pods.extend(objects::<Pod>(source, "Pod")?);
        files.resize(pods.len(), &source.name);
    }
    let (asked, asked_by_pod) = placement_labels(&pods, nodes, &mut reading.notes);
    let mut list = TaskList::new(nodes, pods.len() as u64, TaskKind::Pods, reading)?;
    // A manifest that was never applied has no time, and goes with the first pod that has one.
    let created = pods.iter().filter_map(|pod| moment(&pod.metadata.creation_timestamp).ok()?);
    let first_arrival = created.min().unwrap_or_default();
    // A pod that asks for what no node lists cannot run, unless a bound pod has been given some:
    // then something else hands that resource out, and we do not count it.
    let bound = pods.iter().filter(|pod| pod.is_bound()).filter_map(|pod| pod.totals().ok());
    let given: HashSet<String> = bound.flat_map(ObjectTotals::into_keys).collect();
    let is_needed = |name: &str| name == GPU || nodes.kubernetes.is_some() && !given.contains(name);
    let traits = nodes.kubernetes.iter().flatten();
    let sliced: HashSet<&str> = traits.filter_map(|node| node.sliced.as_deref()).collect();

    let (mut priorities, mut labels) = (Vec::new(), HashMap::<_, LabelsId>::new());
    for ((pod, position), file) in pods.iter().zip(asked_by_pod).zip(files) {
        let mut add = || -> Result<()> {
            let Some(times) = pod.times(first_arrival)? else {
                reading.notes.tally("pod", "had ended with no record of how long: left out");
                return Ok(());
            };
            let (mut totals, gpu_name) = (pod.totals()?, pod.spec.gpu_name());
            if reading.args.is_sizing() && pod.belongs_to_its_node() && gpu_name.is_none() {
                reading.notes.tally("pod", "came with a node, as a DaemonSet's do: left out");
                return Ok(());
            }
            totals.extend(nodes.has_resource(PODS).then(|| (PODS.into(), Total::ONE)));
            let mut amounts = list.logged_amounts(Vec::from_iter(totals), is_needed)?;
            if gpu_name.is_some_and(|name| sliced.contains(name)) {
                for (_, amount) in amounts.iter_mut().filter(|(name, _)| name == GPU) {
                    *amount = Amount::each(amount.whole_count(), Amount::units(1))?;
                }
            }
            let labels = labels.entry((position, gpu_name)).or_insert_with(|| {
                list.labels(with_gpu_name(asked[position].clone(), gpu_name, nodes))
            });
            let namespace = pod.metadata.namespace.as_deref();
            let account = namespace.map(|name| list.accounts.add(name)).transpose()?;
            let row = TaskRow {
                batch: NamedCopies::one(values::name(&pod.name())?),
                shape: list
                    .shape(RowAsk { amounts, labels: *labels, ..RowAsk::default() }, reading)?,
                times,
                owner: Owner { user: None, account },
                fails: false,
            };
            let repeats =
                if pod.metadata.uid.is_some() { Repeats::Anywhere } else { Repeats::Never };
            if list.add(row, repeats, reading)? {
                priorities.push(pod.spec.priority.unwrap_or(0));
                pod.spec.note_unreplayed(&mut reading.notes);
            }
            Ok(())
        };
        add().with_context(|| format!("{file}, pod `{}`", excerpt(&pod.name())))?;
    }
    let mut tasks = list.finish_log(reading)?;
    tasks.jobs.priorities = priorities;
    Ok(tasks)
}

/// Binds a pod to the GPUs that it names, if the nodes have any others.
fn with_gpu_name(
    mut labels: AcceptedLabels,
    name: Option<&str>,
    nodes: &WorkloadNodes,
) -> AcceptedLabels {
    let name = name.map(|name| if name == MILLIGPU { NVIDIA_GPU } else { name });
    let mut on_nodes = nodes.label_values.get(GPU_RESOURCE).into_iter().flatten();
    if let Some(name) = name.filter(|name| on_nodes.any(|other| other != name)) {
        labels.push((GPU_RESOURCE.into(), vec![name.into()]));
    }
    labels
}

/// The different labels that pods must ask for, and each pod's position among them.
fn placement_labels(
    pods: &[Pod],
    nodes: &mut WorkloadNodes,
    notes: &mut ReadNotes,
) -> (Vec<AcceptedLabels>, Vec<usize>) {
    let Some(traits) = &nodes.kubernetes else {
        for _ in pods.iter().filter(|pod| pod.rules().selects()) {
            notes.tally("pod", "selected nodes, which binds only if the nodes are kubectl's too");
        }
        return (vec![AcceptedLabels::new()], vec![0; pods.len()]);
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

    fn is_owned_by(&self, kind: &str) -> bool {
        self.metadata.owner_references.iter().any(|owner| owner.kind.as_deref() == Some(kind))
    }

    /// Whether it would go with its node, and so is no reason to keep that.
    fn belongs_to_its_node(&self) -> bool {
        self.is_owned_by("Node") || self.is_owned_by("DaemonSet")
    }

    fn rules(&self) -> Rules {
        let PodSpec { node_name, node_selector, affinity, tolerations, .. } = &self.spec;
        if let Some(node) = node_name.as_ref().filter(|_| self.is_owned_by("Node")) {
            return Rules::OnNode(node.clone());
        }
        let terms = affinity.node_affinity.rule.as_ref().map(|it| it.node_selector_terms.clone());
        Rules::Scheduled {
            selector: node_selector.clone(),
            terms,
            tolerations: tolerations.clone(),
        }
    }

    /// `None` for a pod that has ended, if it does not say when.
    fn times(&self, first_arrival: Duration) -> Result<Option<RowTimes>> {
        let status = &self.status;
        let arrival = moment(&self.metadata.creation_timestamp)?.unwrap_or(first_arrival);
        let limit =
            self.spec.active_deadline_seconds.map(|limit| Duration::from_secs(limit.into()));
        let start = moment(&status.start_time)?;
        let times = RowTimes { limit, ..RowTimes::of_job(Some(arrival), None, start) };
        if status.phase != "Succeeded" && status.phase != "Failed" {
            return Ok(Some(times));
        }
        let mut end = None;
        for container in status.container_statuses.iter().chain(&status.init_container_statuses) {
            if let Some(terminated) = &container.state.terminated {
                end = end.max(moment(&terminated.finished_at)?);
            }
        }
        let duration = end.map(|end| end.saturating_sub(start.unwrap_or(arrival)));
        Ok(duration.map(|_| RowTimes { duration, ..times }))
    }

    fn is_bound(&self) -> bool {
        self.spec.node_name.is_some() || !["", "Pending"].contains(&self.status.phase.as_str())
    }

    /// In a resize, a container holds the larger of what it asks for and what it has. If the resize
    /// cannot be made, it holds only what it has.
    fn held_by(&self, container: &Container) -> Result<ObjectTotals> {
        let (status, mut asked) = (&self.status, container.resources.totals()?);
        let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        let Some(own) = statuses.find(|it| it.name == container.name) else { return Ok(asked) };
        let mut had = super::totals(&own.resources.requests)?;
        raise(&mut had, &super::totals(&own.allocated_resources)?);
        let is_refusal =
            |it: &PodCondition| it.r#type == "PodResizePending" && it.reason == INFEASIBLE;
        if status.resize == INFEASIBLE || status.conditions.iter().any(is_refusal) {
            asked.extend(had);
        } else {
            raise(&mut asked, &had);
        }
        Ok(asked)
    }

    /// What the scheduler sets aside: the most that the pod's containers need at any one time.
    /// Init containers run one by one before the others, but one that restarts is a sidecar, and
    /// keeps running.
    fn totals(&self) -> Result<ObjectTotals> {
        let (mut running, mut peak) = (ObjectTotals::new(), ObjectTotals::new());
        for container in &self.spec.init_containers {
            let with_it = sum(running.clone(), self.held_by(container)?);
            raise(&mut peak, &with_it);
            if container.restart_policy.as_deref() == Some("Always") {
                running = with_it;
            }
        }
        for container in &self.spec.containers {
            running = sum(running, self.held_by(container)?);
        }
        raise(&mut peak, &running);
        peak.extend(super::totals(&self.spec.resources.requests)?);
        Ok(sum(peak, super::totals(&self.spec.overhead)?))
    }
}

impl PodSpec {
    fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(&self.init_containers)
    }

    /// The name under which it asks for GPUs.
    fn gpu_name(&self) -> Option<&str> {
        let lists =
            self.all_containers().flat_map(|it| [&it.resources.limits, &it.resources.requests]);
        lists.flat_map(gpu_names).next()
    }

    fn note_unreplayed(&self, notes: &mut ReadNotes) {
        let Affinity { pod_affinity, pod_anti_affinity, .. } = &self.affinity;
        if pod_affinity.rule.or(pod_anti_affinity.rule).is_some()
            || !self.topology_spread_constraints.is_empty()
        {
            let fact = "had rules about other pods (affinity or spread), which play no part";
            notes.tally("pod", fact);
        }
        let mut ports = self.all_containers().flat_map(|container| &container.ports);
        if ports.any(|port| port.host_port.is_some_and(|port| port > 0)) {
            notes.tally("pod", "asked for a `hostPort`, which plays no part");
        }
        if !self.resource_claims.is_empty() {
            notes.tally("pod", "claimed devices by `resourceClaims`, which are not counted");
        }
    }
}

impl Requirements {
    /// A limit with no request is the request too.
    fn totals(&self) -> Result<ObjectTotals> {
        let mut totals = super::totals(&self.limits)?;
        totals.extend(super::totals(&self.requests)?);
        Ok(totals)
    }
}

fn sum(mut totals: ObjectTotals, more: ObjectTotals) -> ObjectTotals {
    for (name, total) in more {
        *totals.entry(name).or_default() += total;
    }
    totals
}

fn raise(peak: &mut ObjectTotals, totals: &ObjectTotals) {
    for (name, total) in totals {
        let most = peak.entry(name.clone()).or_default();
        *most = (*most).max(*total);
    }
}
