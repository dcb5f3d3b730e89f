//! What a placement was asked with, which moves and resizes keep to.
//!
//! Most grants show all of it, so nothing is kept for them. A request is kept only if it has rules,
//! limits its groups, or lies on a node that may charge it other than as asked.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::node::{Placement, PlacementId};
use super::state::Cluster;
use crate::allocator::{Allocator, GrantId};
use crate::gang::Gang;
use crate::request::{Request, Rule, Subject};

/// What a placement's grant does not show.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Asked {
    /// Without its tag. `None` if the grant shows it, or nobody knows it.
    pub(crate) request: Option<Request>,
    /// It came as a bare holding, so nobody knows which labels it needs.
    pub(crate) has_unknown_rules: bool,
    /// The [rules](Gang::rules) of its gang. The members of one gang, and no others, share one `Arc`.
    pub(crate) gang: Option<Arc<Gang>>,
}

static BARE_HOLDING: Asked = Asked { request: None, has_unknown_rules: true, gang: None };

/// The records of one node's placements, but for those that have the default. `None` stands for a
/// [`BARE_HOLDING`], of which a host may bring very many.
#[derive(Debug, Clone, Default)]
pub(crate) struct Requests(BTreeMap<GrantId, Option<Box<Asked>>>);

fn needs_keeping(request: &Request, grants_show_amounts: bool) -> bool {
    request.is_restricted() || request.max_groups().is_some() || !grants_show_amounts
}

impl Requests {
    /// For a host that joins with the grants that it has.
    pub(super) fn of(host: &Allocator) -> Self {
        Self(host.grants_in_any_order().map(|grant| (grant.id(), None)).collect())
    }

    fn get(&self, grant: GrantId) -> Option<&Asked> {
        Some(self.0.get(&grant)?.as_deref().unwrap_or(&BARE_HOLDING))
    }

    /// `grants_show_amounts` is so of the node.
    #[inline]
    pub(super) fn placed(&mut self, grant: GrantId, request: &Request, grants_show_amounts: bool) {
        if needs_keeping(request, grants_show_amounts) {
            self.set(grant, Asked { request: Some(request.untagged()), ..Asked::default() });
        }
    }

    pub(super) fn restored(&mut self, grant: GrantId) {
        self.0.insert(grant, None);
    }

    /// What a resize asks: new amounts under the old terms. Of the new rules, those about the host's
    /// addresses hold as well, and a new limit on groups replaces the old.
    pub(super) fn for_resize(&self, grant: GrantId, new: &Request, host: &Allocator) -> Request {
        let none = Request::new();
        let old = self.get(grant).and_then(|it| it.request.as_ref()).unwrap_or(&none);
        let groups = new.max_groups().or(old.max_groups()).unwrap_or(0);
        let add = |all: Request, rule: &Rule| {
            let before = old.rules().iter().find(|it| it.subject == rule.subject && !it.avoids);
            let is_kept = |it: &&String| rule.avoids || before.is_none_or(|b| b.allows(Some(it)));
            all.with_rule(rule.subject.clone(), rule.avoids, rule.values.iter().filter(is_kept))
        };
        let about_addresses = new.rules().iter().filter(|rule| host.stock().heeds(rule));
        about_addresses.fold(new.with_rules_of(old).within_groups(groups), add)
    }

    pub(super) fn resized(&mut self, grant: GrantId, request: &Request, grants_show_amounts: bool) {
        let old = self.get(grant).cloned().unwrap_or_default();
        let request = needs_keeping(request, grants_show_amounts).then(|| request.untagged());
        self.set(grant, Asked { request, ..old });
    }

    #[inline]
    pub(super) fn released(&mut self, grant: GrantId) {
        if !self.0.is_empty() {
            self.0.remove(&grant);
        }
    }

    fn set(&mut self, grant: GrantId, asked: Asked) {
        match asked == Asked::default() {
            true => self.0.remove(&grant),
            false => self.0.insert(grant, (asked != BARE_HOLDING).then(|| Box::new(asked))),
        };
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, host: &Allocator) {
        assert!(self.0.keys().all(|&id| host.grant(id).is_ok()), "a request outlives its grant");
    }
}

impl<'a> Placement<'a> {
    /// `None` if its grant shows all that it was asked with.
    pub(crate) fn asked(self) -> Option<&'a Asked> {
        self.node.member.requests.get(self.grant.id())
    }

    /// The rules of the gang that it came with.
    pub(crate) fn gang(self) -> Option<&'a Arc<Gang>> {
        self.asked()?.gang.as_ref()
    }
}

/// The live placements of a gang with rules.
#[derive(Debug)]
pub(crate) struct PlacedGang {
    pub(crate) rules: Arc<Gang>,
    pub(crate) members: Vec<PlacementId>,
}

impl Cluster {
    /// Replaces the record of a live placement.
    pub(crate) fn set_asked(&mut self, id: PlacementId, asked: Asked) {
        self.nodes.requests_mut(id.node.key()).set(id.grant, asked);
    }

    /// Tells a restored placement its request, and leaves it in no gang.
    pub(crate) fn set_request(&mut self, id: PlacementId, request: &Request) {
        self.set_asked(id, Asked { request: Some(request.untagged()), ..Asked::default() });
    }

    /// Makes live placements one gang, if the gang has rules. Its own members play no part.
    pub(crate) fn set_gang(&mut self, ids: &[PlacementId], gang: &Gang) {
        if gang.has_rules() {
            let rules = Arc::new(gang.rules());
            ids.iter().for_each(|&id| self.join_gang(id, &rules));
        }
    }

    pub(crate) fn join_gang(&mut self, id: PlacementId, rules: &Arc<Gang>) {
        let records = self.nodes.requests_mut(id.node.key());
        let old = records.get(id.grant).cloned().unwrap_or_default();
        records.set(id.grant, Asked { gang: Some(Arc::clone(rules)), ..old });
    }

    /// Every gang with rules, in the order of its first member among the nodes. It reads every node.
    pub(crate) fn placed_gangs(&self) -> Vec<PlacedGang> {
        let (mut gangs, mut positions) = (Vec::new(), HashMap::new());
        for node in self.nodes() {
            for (&grant, asked) in &node.member.requests.0 {
                let Some(rules) = asked.as_ref().and_then(|it| it.gang.as_ref()) else { continue };
                let at = *positions.entry(Arc::as_ptr(rules)).or_insert_with(|| {
                    gangs.push(PlacedGang { rules: Arc::clone(rules), members: Vec::new() });
                    gangs.len() - 1
                });
                gangs[at].members.push(PlacementId { node: node.id(), grant });
            }
        }
        gangs
    }

    /// The request with which a placement would start again elsewhere.
    pub(crate) fn request_of(&self, placement: Placement<'_>) -> Request {
        let (asked, grant) = (placement.asked(), placement.grant);
        let request = asked.and_then(|it| it.request.clone()).unwrap_or_else(|| grant.to_request());
        let request = grant.tag().into_iter().fold(request, Request::tagged);
        match asked.is_some_and(|it| it.has_unknown_rules) {
            true => self.on_same_labels(request, placement),
            false => request,
        }
    }

    /// It may have asked for any label that it has now, and avoided any that it lacks.
    fn on_same_labels(
        &self,
        request: Request,
        Placement { node, grant }: Placement<'_>,
    ) -> Request {
        let held = grant.labels();
        self.nodes.label_keys().fold(request, |request, key| {
            let of_key = |(label, value)| (label == key).then_some(value);
            let mut values: Vec<_> = held.iter().copied().filter_map(of_key).collect();
            if values.is_empty() {
                values.extend(node.stock().labels().filter_map(of_key));
            }
            if values.is_empty() {
                values.extend(node.label(key));
            }
            let subject = Subject::Label(key.to_owned());
            match values.is_empty() {
                true => request.with_rule(subject, true, self.nodes.label_values(key)),
                false => request.with_rule(subject, false, values),
            }
        })
    }
}
