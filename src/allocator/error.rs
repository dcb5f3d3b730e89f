//! A host's limits, and its errors other than a refusal.

use super::grant::{GrantId, UnknownGrant};
use super::refusal::Refusal;
use crate::amount::Total;
use crate::name::NameError;

/// A host that cannot be built, or a [`Change`](crate::Change) that cannot be made.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum HostError {
    /// A resource or address name is empty or too long.
    #[error(transparent)]
    Name(#[from] NameError),
    /// A resource is declared twice.
    #[error("resource {resource:?} is declared twice; give each resource one pool or quantity")]
    #[non_exhaustive]
    DuplicateResource { resource: String },
    /// A pool lists an address twice.
    #[error("pool {resource:?} has address {address:?} twice; list each address once")]
    #[non_exhaustive]
    DuplicateAddress { resource: String, address: String },
    /// The host has no such pool, or the pool no such address.
    #[error("this host has no pool {resource:?} with address {address:?}; a snapshot lists them")]
    #[non_exhaustive]
    UnknownAddress { resource: String, address: String },
    /// An address cannot be removed while grants hold some of it.
    #[error("address {address:?} of pool {resource:?} is held; disable it until it is released")]
    #[non_exhaustive]
    AddressHeld { resource: String, address: String },
    /// More than 256 resources.
    #[error("resource {resource:?} is one too many; the limit is {MAX_RESOURCES} on a host")]
    #[non_exhaustive]
    TooManyResources { resource: String },
    /// More than 65,536 addresses in a pool.
    #[error("pool {resource:?} is over the limit of {MAX_ADDRESSES} addresses; use a quantity")]
    #[non_exhaustive]
    TooManyAddresses { resource: String },
    /// The slots per address are not from 1 to 2²⁴.
    #[error("pool {resource:?} has {slots} slots per address; give 1 to {MAX_PARTS}")]
    #[non_exhaustive]
    BadSlots { resource: String, slots: u32 },
    /// An address's size is not from 1 to 2²⁴.
    #[error(
        "address {address:?} of pool {resource:?} has size {size}; give 1 to {MAX_PARTS}, \
         in a unit such as MiB"
    )]
    #[non_exhaustive]
    BadSize { resource: String, address: String, size: u32 },
    /// The group numbers are not one for each address, each below 65,536.
    #[error("pool {resource:?} needs one group number below {MAX_ADDRESSES} for each address")]
    #[non_exhaustive]
    BadGroups { resource: String },
    /// A change treats a pool as a quantity or the reverse, or adds addresses unlike the others.
    #[error("resource {resource:?} was declared with other {what}; declare the change alike")]
    #[non_exhaustive]
    Mismatch { resource: String, what: &'static str },
    /// A pool's further capacities, partitions, links, labels or cores cannot be used.
    #[error("pool {resource:?} has bad {what}: {fault}")]
    #[non_exhaustive]
    BadDevices { resource: String, what: &'static str, fault: String },
}

/// Why [`Allocator::resize`](crate::Allocator::resize) left a grant as it was.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ResizeError {
    /// The grant is not live.
    #[error(transparent)]
    UnknownGrant(#[from] UnknownGrant),
    /// The new request does not fit where the grant is. What it holds is counted as free.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Why [`Allocator::restore`](crate::Allocator::restore) took nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum RestoreError {
    /// The host has no such quantity, or no such pool with that address.
    #[error("this host has no {}; add it before restoring", place(resource, address))]
    #[non_exhaustive]
    Missing { resource: String, address: Option<String> },
    /// Other grants hold what is claimed.
    #[error(
        "cannot restore {claimed} of {}: only {free} is free; release what conflicts first",
        place(resource, address)
    )]
    #[non_exhaustive]
    Conflict { resource: String, address: Option<String>, claimed: Total, free: Total },
    /// The holding has more units than the address now has in all.
    #[error(
        "cannot restore {units} units of address {address:?} in pool {resource:?}: it has only {size}; \
         stop the task, or give the pool the size that it had"
    )]
    #[non_exhaustive]
    TooSmall { resource: String, address: String, units: u64, size: u32 },
    /// The holding is [tagged uniquely](crate::Holding::tagged_uniquely), and a grant has its tag.
    #[error("the grant tagged {tag:?} is already here, as grant {grant}; restore it only once")]
    #[non_exhaustive]
    AlreadyRestored { tag: String, grant: GrantId },
    /// A partition is not in the pool's table or overlaps another, or a share of a partitioned
    /// address does not say which partition it is.
    #[error("cannot restore address {address:?} in pool {resource:?}: {fault}")]
    #[non_exhaustive]
    BadPartition { resource: String, address: String, fault: String },
}

fn place(resource: &str, address: &Option<String>) -> String {
    match address {
        Some(address) => format!("address {address:?} in pool {resource:?}"),
        None => format!("quantity {resource:?}"),
    }
}

pub(crate) const MAX_ADDRESSES: usize = 1 << u16::BITS;
pub(crate) const MAX_RESOURCES: usize = 1 << u8::BITS;
/// Of an address's slots or units. It keeps the rounding of all its shares below one of them.
pub(crate) const MAX_PARTS: u32 = 1 << 24;
/// A set of linked addresses is one word.
pub(super) const MAX_LINKED: usize = u64::BITS as usize;
/// Of a request with a limit on groups. Every set of that many can be tried.
pub(super) const MAX_LIMITED_GROUPS: usize = 16;
/// A set of an address's slices is one byte, so a table can hold an answer for each.
pub(super) const MAX_SLICES: u32 = u8::BITS;
pub(super) const MAX_PROFILES: usize = 32;
pub(super) const MAX_LABELS: usize = 64;
