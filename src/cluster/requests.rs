//! What a placement was asked with, which moves and resizes keep to.
//!
//! Most grants show all of it, so nothing is kept for them. A request is kept only if it has rules,
//! limits its groups, or lies on a node that may charge it other than as asked.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use super::index::marks::{digest_of_amounts, has_same_terms, signature_of_rules};
use super::members::Member;
use super::node::{NodeView, Placement, PlacementId};
use super::state::Cluster;
use crate::allocator::{Allocator, GrantId, ResizeError};
use crate::gang::Gang;
use crate::request::{Request, Rule, Subject};
use crate::support::digest::KeyMap;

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

/// The record of every bare holding, of which a host may bring very many.
pub(super) static BARE_HOLDING: LazyLock<Arc<Asked>> =
    LazyLock::new(|| Arc::new(Asked { has_unknown_rules: true, ..Asked::default() }));

/// The records of recent requests, by a digest. Placements share them, since a copy for each would
/// take more memory than all else that a busy node has.
#[derive(Debug, Clone, Default)]
pub(super) struct RecentRequests(KeyMap<u64, Arc<Asked>>);

impl RecentRequests {
    const MOST: usize = 1024;

    pub(super) fn record_of(&mut self, request: &Request) -> Arc<Asked> {
        let digest = digest_of_amounts(request.asks()) ^ signature_of_rules(request);
        let is_same = |it: &Request| it.asks() == request.asks() && has_same_terms(it, request);
        if let Some(known) =
            self.0.get(&digest).filter(|it| it.request.as_ref().is_some_and(is_same))
        {
            return Arc::clone(known);
        }
        if self.0.len() == Self::MOST {
            self.0.clear();
        }
        let record = Arc::new(Asked { request: Some(request.untagged()), ..Asked::default() });
        self.0.insert(digest, Arc::clone(&record));
        record
    }
}

/// The records of one node's placements, by the [slots](GrantId::slot) of their grants.
#[derive(Debug, Clone, Default)]
pub(crate) struct Requests(Vec<Option<Arc<Asked>>>);

impl Member {
    /// Whether a grant on this node would not show all of the request.
    #[inline]
    pub(super) fn needs_record_of(&self, request: &Request) -> bool {
        request.is_restricted()
            || request.max_groups().is_some()
            || !self.profile.grants_show_amounts
    }

    /// Resizes a grant, and keeps its record up.
    pub(super) fn resize(&mut self, grant: GrantId, new: &Request) -> Result<(), ResizeError> {
        let old = self.requests.get(grant).cloned().unwrap_or_default();
        let request = self.under_old_terms(new, old.request.as_ref().unwrap_or(&Request::new()));
        self.host.resize(grant, &request)?;
        let request = self.needs_record_of(&request).then(|| request.untagged());
        self.requests.set(grant, Asked { request, ..old });
        Ok(())
    }

    /// What a resize asks: new amounts under the old terms. Of the new rules, those about the host's
    /// addresses hold as well, and a new limit on groups replaces the old.
    fn under_old_terms(&self, new: &Request, old: &Request) -> Request {
        let groups = new.max_groups().or(old.max_groups()).unwrap_or(0);
        let add = |all: Request, rule: &Rule| {
            let before = old.rules().iter().find(|it| it.subject == rule.subject && !it.avoids);
            let is_kept = |it: &&String| rule.avoids || before.is_none_or(|b| b.allows(Some(it)));
            all.with_rule(rule.subject.clone(), rule.avoids, rule.values.iter().filter(is_kept))
        };
        let about_addresses = new.rules().iter().filter(|rule| self.stock().heeds(rule));
        about_addresses.fold(new.with_rules_of(old).within_groups(groups), add)
    }
}

impl Requests {
    /// For a host that joins with the grants that it has.
    pub(super) fn of(host: &Allocator) -> Self {
        let mut requests = Self::default();
        host.grants_in_any_order()
            .for_each(|it| requests.share(it.id(), Arc::clone(&BARE_HOLDING)));
        requests
    }

    fn get(&self, grant: GrantId) -> Option<&Asked> {
        self.0.get(grant.slot())?.as_deref()
    }

    #[inline]
    pub(super) fn share(&mut self, grant: GrantId, record: Arc<Asked>) {
        if self.0.len() <= grant.slot() {
            self.0.resize(grant.slot() + 1, None);
        }
        self.0[grant.slot()] = Some(record);
    }

    #[inline]
    pub(super) fn remove(&mut self, grant: GrantId) {
        self.0.get_mut(grant.slot()).map(Option::take);
    }

    fn set(&mut self, grant: GrantId, asked: Asked) {
        match asked {
            _ if asked == Asked::default() => self.remove(grant),
            _ if asked == **BARE_HOLDING => self.share(grant, Arc::clone(&BARE_HOLDING)),
            _ => self.share(grant, Arc::new(asked)),
        }
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, host: &Allocator) {
        let live = host.grants_in_any_order().filter_map(|grant| self.get(grant.id()));
        assert_eq!(live.count(), self.0.iter().flatten().count(), "a record outlives its grant");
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
    #[cfg(feature = "serde")]
    pub(crate) fn set_asked(&mut self, id: PlacementId, asked: Asked) {
        self.nodes.members[id.node.key()].requests.set(id.grant, asked);
    }

    /// Tells a restored placement its request, and leaves it in no gang.
    pub(crate) fn set_request(&mut self, id: PlacementId, request: &Request) {
        let record = self.recent_requests.record_of(request);
        self.nodes.members[id.node.key()].requests.share(id.grant, record);
    }

    /// Makes live placements one gang, if the gang has rules. Its own members play no part.
    pub(crate) fn set_gang(&mut self, ids: &[PlacementId], gang: &Gang) {
        if gang.has_rules() {
            let rules = Arc::new(gang.rules());
            ids.iter().for_each(|&id| self.join_gang(id, &rules));
        }
    }

    pub(crate) fn join_gang(&mut self, id: PlacementId, rules: &Arc<Gang>) {
        let records = &mut self.nodes.members[id.node.key()].requests;
        let old = records.get(id.grant).cloned().unwrap_or_default();
        records.set(id.grant, Asked { gang: Some(Arc::clone(rules)), ..old });
    }

    /// Every gang with rules, in the order of its first member among the nodes. It reads every node.
    pub(crate) fn placed_gangs(&self) -> Vec<PlacedGang> {
        let (mut gangs, mut positions) = (Vec::new(), HashMap::new());
        let has_gang = |node: &NodeView<'_>| {
            node.member.requests.0.iter().flatten().any(|it| it.gang.is_some())
        };
        for placement in self.nodes().filter(has_gang).flat_map(NodeView::placements) {
            let Some(rules) = placement.gang() else { continue };
            let at = *positions.entry(Arc::as_ptr(rules)).or_insert_with(|| {
                gangs.push(PlacedGang { rules: Arc::clone(rules), members: Vec::new() });
                gangs.len() - 1
            });
            gangs[at].members.push(placement.id());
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
