//! What a placement asked for, which is needed to place it again elsewhere.
//!
//! Most grants show it, so nothing is kept for them. A request is kept only if it has a node or
//! labels, limits its groups, or lies on a node that may charge it other than as asked.

use std::collections::BTreeMap;

use crate::allocator::{Allocator, Grant, GrantId};
use crate::request::Request;

/// The requests kept for one node's placements.
#[derive(Debug, Clone, Default)]
pub(crate) struct Requests(BTreeMap<GrantId, Box<Request>>);

impl Requests {
    /// `grants_show_amounts` is so of the node.
    #[inline]
    pub(super) fn placed(&mut self, grant: GrantId, request: &Request, grants_show_amounts: bool) {
        if request.is_restricted() || request.max_groups().is_some() || !grants_show_amounts {
            self.keep(grant, request);
        }
    }

    pub(super) fn keep(&mut self, grant: GrantId, request: &Request) {
        self.0.insert(grant, Box::new(request.untagged()));
    }

    /// A resize changes the amounts, and leaves the rules.
    pub(super) fn resized(&mut self, grant: GrantId, request: &Request, grants_show_amounts: bool) {
        let old = self.0.remove(&grant).unwrap_or_default();
        self.placed(grant, &request.with_rules_of(&old), grants_show_amounts);
    }

    #[inline]
    pub(super) fn released(&mut self, grant: GrantId) {
        if !self.0.is_empty() {
            self.0.remove(&grant);
        }
    }

    pub(crate) fn of(&self, grant: Grant<'_>) -> Request {
        let request =
            self.0.get(&grant.id()).map_or_else(|| grant.to_request(), |it| (**it).clone());
        grant.tag().into_iter().fold(request, Request::tagged)
    }

    pub(super) fn audit(&self, host: &Allocator) {
        assert!(self.0.keys().all(|&id| host.grant(id).is_ok()), "a request outlives its grant");
    }
}
