//! The sizes that a host may have. The types in `part` are as narrow as these allow.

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
