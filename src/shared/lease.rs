//! A grant that releases itself.

use std::fmt;

use super::handle::Shared;
use crate::{Allocator, Grant, GrantId, Holding, Total};

/// A grant that is released when this is dropped, also by a panic.
///
/// If the grant is released some other way, by its id or its tag, the lease holds nothing from
/// then on and dropping it does nothing.
#[must_use = "dropping a lease releases it at once"]
pub struct Lease {
    /// `None` only while a detached lease is being dropped.
    host: Option<Shared<Allocator>>,
    id: GrantId,
}

impl Lease {
    #[inline]
    pub(super) fn new(host: &Shared<Allocator>, id: GrantId) -> Self {
        Self { host: Some(host.clone()), id }
    }

    /// The id under which snapshots show this grant, and by which it can be resized.
    pub fn id(&self) -> GrantId {
        self.id
    }

    /// The addresses held of one resource.
    pub fn addresses(&self, resource: &str) -> Vec<String> {
        self.read(|grant| grant.addresses(resource).map(str::to_owned).collect())
    }

    /// The addresses held of one resource, each with the share held on it.
    pub fn shares(&self, resource: &str) -> Vec<(String, Total)> {
        self.read(|grant| {
            grant.shares(resource).map(|(at, share)| (at.to_owned(), share)).collect()
        })
    }

    /// Copies all that is held, in the form that [`restore`](crate::Shared::restore) takes.
    pub fn to_holding(&self) -> Holding {
        self.read(|grant| grant.to_holding())
    }

    /// Looks at the grant under the lock. One that was released some other way holds nothing.
    fn read<T: Default>(&self, look: impl FnOnce(Grant<'_>) -> T) -> T {
        let state = self.host.as_ref().map(|host| host.lock());
        state.and_then(|state| state.value.grant(self.id).ok().map(look)).unwrap_or_default()
    }

    /// Keeps the grant past this lease. Give the id to [`release`](crate::Shared::release) later.
    #[must_use = "without its id the grant can be released only by tag"]
    pub fn detach(mut self) -> GrantId {
        self.host = None;
        self.id
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        if let Some(host) = &self.host {
            // An error means that it was already released by id or by tag.
            let _ = host.release(self.id);
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Lease").field(&self.id).finish()
    }
}
