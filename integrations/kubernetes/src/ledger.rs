//! Which pod is charged for which GPUs.
//!
//! Only the watches add and remove pods. A bind charges a pod *at one version*, and its Binding is
//! valid for that version alone. So the next version that the watch shows settles the charge,
//! whatever became of the call: either the pod is bound, or that Binding can never be written.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use slotwise::{Cluster, Refusal, Request, Shared};

use crate::annotation::Annotations;
use crate::node::{Gpus, NVIDIA_GPU, NodeFacts};
use crate::pod::{PodFacts, Usage};
use crate::site::{CLOSED, Claim, Site};

/// How long the ledger is trusted after a watch was last known to work.
pub const STALE_AFTER: Duration = Duration::from_secs(25);

pub struct Ledger {
    cluster: Shared<Cluster>,
    /// Every pod that has not ended, by UID.
    pods: HashMap<String, PodFacts>,
    /// The node on which each pod with a claim has it, by UID.
    claimed: HashMap<String, String>,
    /// By node name.
    sites: HashMap<String, Site>,
    /// When each watch was last known to work, from its first list on.
    pub pods_heard: Option<Instant>,
    pub nodes_heard: Option<Instant>,
}

/// What a Binding must carry.
pub struct Charge {
    pub version: String,
    pub annotations: Annotations,
}

impl Ledger {
    pub fn new(cluster: Shared<Cluster>) -> Self {
        let (pods, claimed, sites) = Default::default();
        Self { cluster, pods, claimed, sites, pods_heard: None, nodes_heard: None }
    }

    /// The time since each watch was last known to work. Fails until both have listed.
    pub fn ages(&self) -> anyhow::Result<[(&'static str, Duration); 2]> {
        let heard = self.pods_heard.zip(self.nodes_heard);
        let (pods, nodes) = heard.context("still reading pods and nodes")?;
        Ok([("pods", pods.elapsed()), ("nodes", nodes.elapsed())])
    }

    pub fn ensure_ready(&self) -> anyhow::Result<()> {
        for (watched, age) in self.ages()? {
            ensure!(
                age < STALE_AFTER,
                "the watch of {watched} has not worked for over {STALE_AFTER:?}; see the extender's log"
            );
        }
        Ok(())
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.pods.contains_key(uid)
    }

    /// Fails while an earlier Binding for the pod may yet be written.
    pub fn ensure_settled(&self, uid: &str) -> anyhow::Result<()> {
        match (self.pods.get(uid), self.claimed.get(uid)) {
            (Some(PodFacts { node: Some(node), .. }), _) => bail!("the pod is already on {node}"),
            (Some(PodFacts { version, .. }), Some(node)) => {
                bail!("waiting to hear whether version {version} of the pod was bound to {node}")
            }
            _ => Ok(()),
        }
    }

    /// Acquires the pod's GPUs on that node, ahead of its Binding.
    pub fn charge(&mut self, uid: &str, node: &str) -> anyhow::Result<Charge> {
        self.ensure_ready()?;
        self.ensure_settled(uid)?;
        let pod = self.pods.get(uid).context("the pod has ended, or has not been seen yet")?;
        let version = pod.version.clone();
        let Some(request) = pod.request()? else {
            return Ok(Charge { version, annotations: Annotations::default() });
        };
        let node_gpus = self.sites.get(node).map_or(0, |site| site.gpus.count);
        let (placement, annotations) = self.cluster.update(|cluster| {
            check(cluster, node, &request)?;
            let id = cluster.place(&request.on_node(node))?;
            anyhow::Ok((id, Annotations::of(cluster.placement(id)?.grant(), node_gpus)))
        })?;
        let claim = Claim { usage: pod.usage_by(&annotations), placement: Some(placement) };
        self.sites.entry(node.to_owned()).or_default().claims.insert(uid.to_owned(), claim);
        self.claimed.insert(uid.to_owned(), node.to_owned());
        Ok(Charge { version, annotations })
    }

    /// Undoes a charge whose Binding surely failed, unless the watch has settled it already.
    pub fn refund(&mut self, uid: &str, charge: &Charge) {
        if self.pods.get(uid).is_some_and(|pod| pod.version == charge.version) {
            self.set_claim(uid, None);
        }
    }

    pub fn pod_changed(&mut self, pod: PodFacts) {
        if self.pods.get(&pod.uid).is_none_or(|known| known.version != pod.version) {
            let claim = pod.node.as_deref().and_then(|node| Some((node, pod.usage()?)));
            self.set_claim(&pod.uid, claim);
            self.pods.insert(pod.uid.clone(), pod);
        }
    }

    pub fn pod_ended(&mut self, uid: &str) {
        self.set_claim(uid, None);
        self.pods.remove(uid);
    }

    /// Takes a full list. A pod that it lacks ended while nobody was watching.
    pub fn pods_listed(&mut self, pods: Vec<PodFacts>) {
        let listed: HashSet<_> = pods.iter().map(|pod| &pod.uid).collect();
        let ended: Vec<_> = self.pods.keys().filter(|uid| !listed.contains(uid)).cloned().collect();
        ended.iter().for_each(|uid| self.pod_ended(uid));
        pods.into_iter().for_each(|pod| self.pod_changed(pod));
    }

    pub fn node_changed(&mut self, node: NodeFacts) {
        self.set_gpus(&node.name, node.gpus);
    }

    /// Its pods keep their claims, since the node may return.
    pub fn node_left(&mut self, name: &str) {
        self.set_gpus(name, Gpus::default());
    }

    pub fn nodes_listed(&mut self, nodes: Vec<NodeFacts>) {
        let listed: HashSet<_> = nodes.iter().map(|node| &node.name).collect();
        let left: Vec<_> = self.sites.keys().filter(|it| !listed.contains(it)).cloned().collect();
        left.iter().for_each(|name| self.node_left(name));
        nodes.into_iter().for_each(|node| self.node_changed(node));
    }

    fn set_gpus(&mut self, node: &str, gpus: Gpus) {
        if *self.sites.get(node).map_or(&Gpus::default(), |site| &site.gpus) != gpus {
            self.edit(node, |site, _| site.gpus = gpus);
        }
    }

    fn set_claim(&mut self, uid: &str, new: Option<(&str, Usage)>) {
        let old = self.claimed.get(uid).map(|node| (&**node, &self.sites[node].claims[uid].usage));
        if old == new.as_ref().map(|(node, usage)| (*node, usage)) {
            return;
        }
        if let Some(node) = self.claimed.remove(uid) {
            self.edit(&node, |site, cluster| {
                if let Some(id) = site.claims.remove(uid).and_then(|claim| claim.placement) {
                    cluster.release(id).expect("a claim's placement is live");
                }
            });
        }
        if let Some((node, usage)) = new {
            self.claimed.insert(uid.to_owned(), node.to_owned());
            self.edit(node, |site, _| {
                site.claims.insert(uid.to_owned(), Claim { usage, placement: None });
            });
        }
    }

    /// Changes a node and its mirror in one step, so that no snapshot shows half of it.
    fn edit(&mut self, node: &str, change: impl FnOnce(&mut Site, &mut Cluster)) {
        let site = self.sites.entry(node.to_owned()).or_default();
        self.cluster.update(|cluster| {
            change(site, cluster);
            site.mirror(node, cluster)
                .expect("a node's name and GPUs are within slotwise's limits");
        });
        if site.is_empty() {
            self.sites.remove(node);
        }
    }
}

/// Why a node does not take a pod.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Other(String),
}

/// Whether the node could take the request now.
pub fn check(cluster: &Cluster, node: &str, request: &Request) -> Result<(), Objection> {
    let Some(node) = cluster.node(node) else {
        return Err(Objection::Other(format!("the node has no {NVIDIA_GPU}")));
    };
    match node.label(CLOSED) {
        Some(reason) => Err(Objection::Other(reason.to_owned())),
        None => Ok(node.host().check(request)?),
    }
}
