//! Names: the rule for what is a valid one, and a resource name that is quick to compare.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

const MAX_BYTES: usize = 512;
const INLINE_BYTES: usize = 15;

/// A name that is empty or over the limit of 512 bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameError {
    kind: &'static str,
    start: String,
    bytes: usize,
}

impl fmt::Display for NameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, start, bytes } = self;
        match bytes {
            0 => write!(f, "the {kind} name is empty; give it 1 to {MAX_BYTES} bytes"),
            _ => write!(
                f,
                "the {kind} name that starts {start:?} has {bytes} bytes; the limit is {MAX_BYTES}"
            ),
        }
    }
}

impl std::error::Error for NameError {}

/// Checks the name of a resource, address, node or job; `kind` says which.
pub(crate) fn check(kind: &'static str, name: &str) -> Result<(), NameError> {
    if (1..=MAX_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(NameError { kind, start: name.chars().take(24).collect(), bytes: name.len() })
}

/// A resource name that compares in one step and clones without allocating.
#[derive(Clone, Default)]
pub(crate) struct Name {
    /// A short name's bytes, with its length last; for a long name, its hash and `u8::MAX`.
    key: [u8; INLINE_BYTES + 1],
    /// `Arc<str>` would be twice as wide.
    long: Option<Arc<String>>,
}

impl Name {
    /// Inlined, so that a literal name becomes a constant.
    #[inline(always)]
    pub(crate) fn new(text: &str) -> Self {
        if text.len() > INLINE_BYTES {
            return Self::long(text);
        }
        let mut key = [0; INLINE_BYTES + 1];
        key[..text.len()].copy_from_slice(text.as_bytes());
        key[INLINE_BYTES] = text.len() as u8;
        Self { key, long: None }
    }

    fn long(text: &str) -> Self {
        let mut key = [0; INLINE_BYTES + 1];
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        key[..8].copy_from_slice(&hasher.finish().to_le_bytes());
        key[INLINE_BYTES] = u8::MAX;
        Self { key, long: Some(Arc::new(text.to_owned())) }
    }

    /// Whether both are the same short name. This makes no call.
    #[inline(always)]
    pub(crate) fn is_short_and_equals(&self, other: &Self) -> bool {
        self.key == other.key && self.long.is_none()
    }

    /// The position of this name among others.
    #[inline(always)]
    pub(crate) fn position_in<T>(&self, items: &[T], name: impl Fn(&T) -> &Self) -> Option<usize> {
        if self.long.is_some() {
            return self.long_position_in(items, name);
        }
        items.iter().position(|item| name(item).key == self.key)
    }

    /// Out of line, so that the loop over short names makes no call.
    #[inline(never)]
    fn long_position_in<T>(&self, items: &[T], name: impl Fn(&T) -> &Self) -> Option<usize> {
        items.iter().position(|item| name(item) == self)
    }

    pub(crate) fn as_str(&self) -> &str {
        match &self.long {
            Some(text) => text,
            None => str::from_utf8(&self.key[..usize::from(self.key[INLINE_BYTES])])
                .expect("copied from a str"),
        }
    }
}

impl PartialEq for Name {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && (self.long.is_none() || self.long == other.long)
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.key);
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
