//! Which nodes a pod may run on, by its selector, its required node affinity and its tolerations.
//!
//! A request can only ask that a label has one of some values, and these rules say more than
//! that. So each different set of rules is tried on every node once. Nodes that pass the same sets
//! get the same value of a label of our own, and a pod accepts the values that passed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Deserialize;

use crate::replay::input::NodeRow;
use crate::replay::input::shape::AcceptedLabels;

// No heading's key has a space in it, so these are nobody else's.
const CLASS_LABEL: &str = "kubernetes class";
/// For rules that one node passes, as a DaemonSet's do, which would else make each node a class.
const ONLY_NODE_LABEL: &str = "kubernetes node";

/// How the keys begin that Kubernetes, its clouds and its autoscalers use for a node's states.
const TEMPORARY_TAINTS: [&str; 4] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupt",
];

/// Whether a label stands for Kubernetes' rules, and means nothing to a user.
pub(crate) fn is_placement_label(key: &str) -> bool {
    key == CLASS_LABEL || key == ONLY_NODE_LABEL
}

pub(crate) struct NodeTraits {
    name: String,
    labels: BTreeMap<String, String>,
    /// Those that keep pods off for good.
    taints: Vec<Taint>,
    /// The resource, if any, that counts time slices of its GPUs.
    pub(super) sliced: Option<String>,
}

impl NodeTraits {
    pub(super) fn new(
        name: String,
        labels: BTreeMap<String, String>,
        all: Vec<Taint>,
        sliced: Option<String>,
    ) -> Self {
        let is_binding =
            |taint: &Taint| taint.effect != "PreferNoSchedule" && !taint.is_temporary();
        NodeTraits { name, labels, taints: all.into_iter().filter(is_binding).collect(), sliced }
    }

    pub(crate) fn is_tainted(&self) -> bool {
        !self.taints.is_empty()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Taint {
    key: String,
    value: String,
    effect: String,
}

impl Taint {
    /// Whether it was set for a state of the node, such as cordoned or about to be removed.
    pub(super) fn is_temporary(&self) -> bool {
        TEMPORARY_TAINTS.iter().any(|start| self.key.starts_with(start))
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

/// Requirements that must all hold.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SelectorTerm {
    match_expressions: Vec<SelectorRule>,
    /// The only field that Kubernetes allows here is the node's name.
    match_fields: Vec<SelectorRule>,
}

impl SelectorTerm {
    fn holds(&self, node: &NodeTraits) -> bool {
        let is_empty = self.match_expressions.is_empty() && self.match_fields.is_empty();
        !is_empty
            && self.match_fields.iter().all(|it| it.holds(Some(&node.name)))
            && self.match_expressions.iter().all(|it| it.holds(node.labels.get(&it.key)))
    }
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
struct SelectorRule {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl SelectorRule {
    fn holds(&self, value: Option<&String>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = || number(value).zip(number(self.values.first()));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Rules {
    /// A static pod, which its node runs whatever the scheduler would say.
    OnNode(String),
    Scheduled {
        selector: BTreeMap<String, String>,
        /// One must hold, if there is a list.
        terms: Option<Vec<SelectorTerm>>,
        tolerations: Vec<Toleration>,
    },
}

impl Rules {
    /// Whether they ask for some nodes, and do not merely put up with them.
    pub(super) fn selects(&self) -> bool {
        !matches!(self, Rules::Scheduled { selector, terms: None, .. } if selector.is_empty())
    }

    fn allow(&self, node: &NodeTraits) -> bool {
        match self {
            Rules::OnNode(name) => *name == node.name,
            Rules::Scheduled { selector, terms, tolerations } => {
                terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.holds(node)))
                    && selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
                    && node.taints.iter().all(|taint| tolerations.iter().any(|it| it.covers(taint)))
            }
        }
    }
}

/// Labels the nodes, and gives what a pod with each of the `rules` must ask for.
pub(super) fn label(
    rules: &[Rules],
    traits: &[NodeTraits],
    rows: &mut [NodeRow],
) -> Vec<AcceptedLabels> {
    let mut asked = vec![AcceptedLabels::new(); rules.len()];
    // For each node, the rules that it passes among those that part the nodes into classes.
    let mut passed = vec![Vec::new(); traits.len()];
    for (position, rules) in rules.iter().enumerate() {
        let allowed: Vec<usize> =
            (0..traits.len()).filter(|it| rules.allow(&traits[*it])).collect();
        match allowed[..] {
            _ if allowed.len() == traits.len() => {}
            [] => asked[position].push((ONLY_NODE_LABEL.into(), vec!["none".into()])),
            [only] => asked[position].push((ONLY_NODE_LABEL.into(), vec![only.to_string()])),
            _ => allowed.iter().for_each(|node| passed[*node].push(position)),
        }
    }
    let mut classes = HashMap::new();
    let mut classes_passing: BTreeMap<usize, BTreeSet<String>> = BTreeMap::new();
    for (node, (row, passed)) in rows.iter_mut().zip(&passed).enumerate() {
        let class = classes.entry(passed).or_insert_with(|| {
            for rules in passed {
                classes_passing.entry(*rules).or_default().insert(node.to_string());
            }
            node.to_string()
        });
        row.labels.push((CLASS_LABEL.into(), class.clone()));
        row.labels.push((ONLY_NODE_LABEL.into(), node.to_string()));
    }
    for (rules, classes) in classes_passing {
        asked[rules].push((CLASS_LABEL.into(), classes.into_iter().collect()));
    }
    asked
}
