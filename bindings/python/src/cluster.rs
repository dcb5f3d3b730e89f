//! Many hosts, and plans that name victims.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pythonize::pythonize;
use slotwise::cluster::{Node, NodeError, NodeView, PlacementId};
use slotwise::plan::Harm;
use slotwise::{Policy, Shared};

use crate::arguments::{Object, integer, list, pairs, text, type_error, value_error};
use crate::change::Change;
use crate::descriptions::{self, named};
use crate::grant::Placement;
use crate::process::Local;
use crate::results::{StalePlan, refused};

type SharedCluster = Shared<slotwise::Cluster>;

/// The accounts of many hosts, and a policy that chooses among them. It is thread-safe.
///
/// `policy` is `"first-fit"`, `"fair"` (the least used node), `"bin-packing"` (the most used) or
/// `"least-waste"` (which learns the mix of requests). `weights` says how much each resource counts
/// as use. With `prefer_one_group`, nodes where one group can serve the whole request come first.
#[pyclass(module = "slotwise", frozen)]
pub(crate) struct Cluster(Local<SharedCluster>);

#[pymethods]
impl Cluster {
    #[new]
    #[pyo3(signature = (policy, *, weights = None, prefer_one_group = false))]
    fn new(policy: &str, weights: Option<&Object>, prefer_one_group: bool) -> PyResult<Self> {
        let policies: [(_, fn() -> Policy); _] = [
            ("first-fit", Policy::first_fit),
            ("fair", Policy::fair),
            ("bin-packing", Policy::bin_packing),
            ("least-waste", Policy::least_waste),
        ];
        let mut policy = named(policy, "policy", &policies)?();
        if let Some(weights) = weights {
            let weight = |(name, weight): &(Object, Object)| {
                Ok((text(name, "a resource's name")?.to_owned(), weight.extract::<f64>()?))
            };
            let weights: PyResult<Vec<_>> = pairs(weights, "weights")?.iter().map(weight).collect();
            policy = policy.with_weights(weights?).map_err(value_error)?;
        }
        if prefer_one_group {
            policy = policy.preferring_one_group();
        }
        Ok(Self(Local::new(Shared::new(slotwise::Cluster::new(policy)))))
    }

    /// Add a node, with resources as for `Allocator` and labels for requests and gangs to match.
    #[pyo3(signature = (name, resources, *, labels = None))]
    fn add_node(&self, name: &str, resources: &Object, labels: Option<&Object>) -> PyResult<()> {
        let mut node = Node::new(descriptions::host(resources)?);
        for (key, value) in labels.map(descriptions::labels).transpose()?.unwrap_or_default() {
            node = node.label(key, value);
        }
        self.change(|cluster| cluster.add_node(name, node))
    }

    /// Remove a node, and return the placements that were lost with it, oldest first.
    fn remove_node(&self, py: Python<'_>, name: &str) -> PyResult<Vec<Py<Placement>>> {
        let lost = self.change(|cluster| {
            let lost = placements_on(cluster.node(name));
            cluster.remove_node(name).map(|_| lost)
        })?;
        handles(py, self.0.get()?, lost)
    }

    /// Close a node to new placements. It keeps those that it has.
    fn drain(&self, name: &str) -> PyResult<()> {
        self.change(|cluster| cluster.drain(name))
    }

    /// Open a drained node again.
    fn resume(&self, name: &str) -> PyResult<()> {
        self.change(|cluster| cluster.resume(name))
    }

    /// Replace all of a node's labels. Its placements stay, even those that no longer match.
    fn set_labels(&self, name: &str, labels: &Object) -> PyResult<()> {
        let labels = descriptions::labels(labels)?;
        self.change(|cluster| cluster.set_labels(name, labels))
    }

    /// Make a `Change` to a node's devices or capacity.
    fn apply(&self, name: &str, change: &Change) -> PyResult<()> {
        self.change(|cluster| cluster.apply(name, &change.0))
    }

    /// Return a `Placement` on the node that the policy prefers, or raise `Refusal`. It never waits.
    ///
    /// Pass `retry=True` for a task that was refused before, so that `"least-waste"` counts it once.
    #[pyo3(signature = (request, *, retry = false))]
    fn place(&self, request: &Object, retry: bool) -> PyResult<Py<Placement>> {
        let (py, request) = (request.py(), descriptions::request(request)?);
        let placed = self.0.get()?.update(|cluster| {
            let id = if retry { cluster.retry(&request) } else { cluster.place(&request) };
            id.map(|id| live(cluster, id))
        });
        placed.map_err(refused)?.in_cluster(py, self.0.get()?)
    }

    /// Return a placement for each member of a list or a `Gang`, or raise `Refusal` and place none.
    fn place_all(&self, gang: &Object) -> PyResult<Vec<Py<Placement>>> {
        let (py, shared, gang) = (gang.py(), self.0.get()?, descriptions::gang(gang)?);
        let placed = py.detach(|| {
            shared.update(|cluster| cluster.place_gang(&gang).map(|ids| all_live(cluster, &ids)))
        });
        handles(py, self.0.get()?, placed.map_err(refused)?)
    }

    /// Every live placement, node by node and oldest first.
    fn placements(&self, py: Python<'_>) -> PyResult<Vec<Py<Placement>>> {
        handles(py, self.0.get()?, self.0.get()?.query(|cluster| placements_on(cluster.nodes())))
    }

    /// Return a `Plan` that says which placements to stop so that a request or a gang fits.
    ///
    /// `candidates` maps each placement that may be stopped to its `(priority, cost)`, both ints.
    /// The plan has the lowest highest priority, and then the least cost. It raises `Refusal` if no
    /// set of them would make room.
    fn plan_victims(&self, gang: &Object, candidates: &Object) -> PyResult<Plan> {
        let (py, shared, gang) = (gang.py(), self.0.get()?, descriptions::gang(gang)?);
        let harms: HashMap<_, _> =
            pairs(candidates, "candidates")?.iter().map(candidate).collect::<PyResult<_>>()?;
        let planned = py.detach(|| {
            shared.query(|cluster| {
                let plan = cluster.plan_victims(&gang, |it| harms.get(&it.id()).copied());
                plan.map(|plan| (all_live(cluster, plan.victims()), plan))
            })
        });
        let (victims, plan) = planned.map_err(refused)?;
        Ok(Plan {
            victims: handles(py, self.0.get()?, victims)?,
            nodes: plan.places().iter().filter_map(|it| it.node()).map(str::to_owned).collect(),
            cost: plan.cost(),
            is_proven_best: plan.is_proven_best(),
            cluster: self.0.clone(),
            unused: Mutex::new(Some(plan)),
        })
    }

    /// Copy the totals and every node into plain dictionaries and lists, as `Allocator` does.
    fn snapshot<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        Ok(pythonize(py, &self.0.get()?.snapshot())?)
    }
}

impl Cluster {
    fn change<T>(
        &self,
        change: impl FnOnce(&mut slotwise::Cluster) -> Result<T, NodeError>,
    ) -> PyResult<T> {
        self.0.get()?.update(change).map_err(value_error)
    }
}

/// Which placements to stop so that a gang fits. Nothing has changed, and no room is kept for it.
#[pyclass(module = "slotwise", frozen)]
pub(crate) struct Plan {
    /// The placements that must stop. It is empty if the gang fits already.
    #[pyo3(get)]
    victims: Vec<Py<Placement>>,
    /// The node that each member of the gang would go to.
    #[pyo3(get)]
    nodes: Vec<String>,
    /// The sum of the victims' costs.
    #[pyo3(get)]
    cost: u128,
    /// Whether the search showed that no plan does less harm.
    #[pyo3(get)]
    is_proven_best: bool,
    cluster: Local<SharedCluster>,
    unused: Mutex<Option<slotwise::plan::Plan<PlacementId>>>,
}

#[pymethods]
impl Plan {
    /// Release the victims and return a placement for each member of the gang, all or nothing.
    ///
    /// Stop the victims' work first, and leave releasing them to this call. It raises `StalePlan` if
    /// a victim has ended, the room is gone, or it has been called before.
    fn commit(&self, py: Python<'_>) -> PyResult<Vec<Py<Placement>>> {
        let plan = self.unused.lock().unwrap_or_else(PoisonError::into_inner).take();
        let plan = plan.ok_or_else(|| StalePlan::new_err("this plan has been used; plan again"))?;
        let placed = self
            .cluster
            .get()?
            .update(|cluster| cluster.commit_plan(plan).map(|it| all_live(cluster, it.members())));
        handles(
            py,
            self.cluster.get()?,
            placed.map_err(|stale| StalePlan::new_err(stale.to_string()))?,
        )
    }

    fn __repr__(&self) -> String {
        format!("<Plan: stop {} at a cost of {}>", self.victims.len(), self.cost)
    }
}

fn candidate((placement, harm): &(Object, Object)) -> PyResult<(PlacementId, Harm)> {
    let placement = placement
        .cast::<Placement>()
        .map_err(|_| type_error("a candidate", "a Placement", placement))?;
    let [priority, cost] = &*list(harm, "a candidate's priority and cost", |it| Ok(it.clone()))?
    else {
        return Err(value_error("a candidate needs two ints: (priority, cost)"));
    };
    Ok((placement.get().id, Harm::new(integer(priority, "a priority")?, integer(cost, "a cost")?)))
}

/// `id` must have come from the cluster under this same hold of its lock.
fn live(cluster: &slotwise::Cluster, id: PlacementId) -> Placement {
    Placement::of(cluster.placement(id).expect("the cluster has just named it"))
}

fn all_live(cluster: &slotwise::Cluster, ids: &[PlacementId]) -> Vec<Placement> {
    ids.iter().map(|&id| live(cluster, id)).collect()
}

fn placements_on<'a>(nodes: impl IntoIterator<Item = NodeView<'a>>) -> Vec<Placement> {
    nodes.into_iter().flat_map(NodeView::placements).map(Placement::of).collect()
}

fn handles(
    py: Python<'_>,
    cluster: &SharedCluster,
    placements: Vec<Placement>,
) -> PyResult<Vec<Py<Placement>>> {
    placements.into_iter().map(|placement| placement.in_cluster(py, cluster)).collect()
}
