//! Names: the rule for what is a valid one, and a resource name that is quick to compare.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

const MAX_BYTES: usize = 512;
const INLINE_BYTES: usize = 31;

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

/// A name in four words: its length, and then its bytes or, if it is long, a sample of them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(align(8))]
struct NameKey([u8; INLINE_BYTES + 1]);

impl NameKey {
    /// Loads that overlap take the place of a copy, which would be a call and then a stall.
    #[inline(always)]
    fn of(text: &str) -> Self {
        let (bytes, len) = (text.as_bytes(), text.len());
        let word = |at: usize| u64::from_le_bytes(bytes[at..].as_chunks().0[0]);
        let words = if len < 8 {
            [short_word(bytes) << 8 | len as u64, 0, 0, 0]
        } else {
            let first = word(0) << 8 | len.min(INLINE_BYTES + 1) as u64;
            let rest = word(len - 8) >> (8 * (7 - len % 8));
            match len {
                ..16 => [first, rest, 0, 0],
                16..24 => [first, word(7), rest, 0],
                _ => [first, word(7), word(15), rest],
            }
        };
        let mut key = Self::default();
        key.0.as_chunks_mut().0.copy_from_slice(&words.map(u64::to_le_bytes));
        key
    }

    /// The first word nearly always tells names apart, and it is all of a short one. `is_rest_equal`
    /// is asked only if the keys are equal and longer than that.
    #[inline(always)]
    fn matches(&self, other: &Self, is_rest_equal: impl FnOnce() -> bool) -> bool {
        let word = |key: &Self, at: usize| u64::from_le_bytes(key.0.as_chunks().0[at]);
        let differs = |at| word(self, at) ^ word(other, at);
        differs(0) == 0
            && (word(self, 0) as u8 <= 7
                || differs(1) | differs(2) | differs(3) == 0 && is_rest_equal())
    }

    fn bytes(&self) -> &[u8] {
        &self.0[1..][..self.0[0].into()]
    }
}

/// Fewer than eight bytes, as a word. What follows them in it depends on nothing but them.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    match (bytes.first_chunk(), bytes.last_chunk(), bytes) {
        (Some(&head), Some(&tail), _) => {
            let half = |four| u64::from(u32::from_le_bytes(four));
            half(head) | half(tail) << (8 * (len - 4))
        }
        (.., []) => 0,
        _ => u32::from_le_bytes([bytes[0], bytes[len / 2], bytes[len - 1], 0]).into(),
    }
}

/// A resource name that compares in a step or two, and clones without allocating.
#[derive(Clone, Default, Eq)]
pub(crate) struct Name {
    key: NameKey,
    /// `Arc<str>` would be twice as wide.
    long: Option<Arc<String>>,
}

impl Name {
    /// Inlined, so that a literal name becomes a constant.
    #[inline(always)]
    pub(crate) fn new(text: &str) -> Self {
        Self { key: NameKey::of(text), long: (text.len() > INLINE_BYTES).then(|| share(text)) }
    }

    /// The same with no call, unless it is too long for that.
    #[inline(always)]
    pub(crate) fn short(text: &str) -> Option<Self> {
        if text.len() > INLINE_BYTES {
            None
        } else {
            Some(Self { key: NameKey::of(text), long: None })
        }
    }

    /// Whether it owns no heap.
    pub(crate) fn is_short(&self) -> bool {
        self.long.is_none()
    }

    /// A test for the name that has this text. It allocates nothing, however long the text.
    #[inline(always)]
    pub(crate) fn spelt(text: &str) -> impl Fn(&Self) -> bool {
        let key = NameKey::of(text);
        move |name| key.matches(&name.key, || name.long.is_none() || name.is_long(text))
    }

    /// False if the names differ, unless both are long and much alike. It makes no call.
    #[inline(always)]
    pub(crate) fn may_equal(&self, other: &Self) -> bool {
        self.key.matches(&other.key, || true)
    }

    #[cold]
    fn is_long(&self, text: &str) -> bool {
        self.as_str() == text
    }

    pub(crate) fn as_str(&self) -> &str {
        match &self.long {
            Some(text) => text,
            None => str::from_utf8(self.key.bytes()).expect("it was a str"),
        }
    }
}

#[cold]
fn share(text: &str) -> Arc<String> {
    Arc::new(text.to_owned())
}

impl PartialEq for Name {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.key.matches(&other.key, || self.long.as_ref().is_none_or(|text| other.is_long(text)))
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.long {
            Some(text) => text.hash(state),
            None => state.write(self.key.bytes()),
        }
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

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn names_of_every_length_read_back_and_differ_by_any_one_byte() {
        for len in 0..70 {
            let text: String = ('0'..='z').take(len).collect();
            let name = Name::new(&text);
            assert!(name.as_str() == text && name == Name::new(&text) && Name::spelt(&text)(&name));
            let changed = (0..len).map(|at| format!("{}!{}", &text[..at], &text[at + 1..]));
            for other in changed.chain([format!("{text}\0")]) {
                assert!(name != Name::new(&other) && !Name::spelt(&other)(&name), "{other:?}");
            }
        }
    }
}
