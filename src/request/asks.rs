//! A request's amounts. A GPU, cores and memory need no heap.
//!
//! A request is built by a chain of calls that each take it and give it back. If one of those indexed
//! an array by the length, the whole request would live in memory and be copied at each link, which
//! costs more than an acquire. So [`Asks::with`] takes the array apart, and names each place.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;

use crate::amount::Amount;
use crate::name::Name;

const FEW: usize = 3;
/// In place of a length, where the asks are on the heap.
const MANY: usize = usize::MAX;

/// One resource's part of a request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ask {
    pub(crate) name: Name,
    pub(crate) amount: Amount,
}

/// No amount is zero, and no name repeats.
#[derive(Clone, Default)]
pub(super) struct Asks {
    /// How many of `few` are in use, or [`MANY`].
    len: usize,
    /// The others are blank. Their names are short and own nothing, so there is nothing to drop.
    few: ManuallyDrop<[Ask; FEW]>,
    /// All of them, if there are more or if a name is long.
    many: Vec<Ask>,
}

impl Asks {
    #[inline(always)]
    pub(super) fn as_slice(&self) -> &[Ask] {
        self.few.get(..self.len).unwrap_or(&self.many)
    }

    #[inline(always)]
    pub(super) fn only(&self) -> Option<&Ask> {
        self.few.first().filter(|_| self.len == 1)
    }

    /// Adds an ask, or changes the amount of an earlier one. An amount of zero takes that out.
    #[inline(always)]
    pub(super) fn with(self, resource: &str, amount: Amount) -> Self {
        let Self { len, few, many } = self;
        let [first, second, third] = ManuallyDrop::into_inner(few).map(ManuallyDrop::new);
        // A third name is in use only when `few` is full, so two are enough to compare.
        let is_new = |name: &Name| !first.name.may_equal(name) && !second.name.may_equal(name);
        let of = |len, few: [_; FEW], many| Self {
            len,
            few: ManuallyDrop::new(few.map(ManuallyDrop::into_inner)),
            many,
        };
        if len < FEW
            && let Some(name) = Name::short(resource).filter(is_new)
        {
            let new = ManuallyDrop::new(Ask { name, amount });
            return match len {
                _ if amount.is_zero() => of(len, [first, second, third], many),
                0 => of(1, [new, second, third], many),
                1 => of(2, [first, new, third], many),
                _ => of(3, [first, second, new], many),
            };
        }
        // Taking it apart again keeps the caller's copy out of the call, and so out of memory.
        let Self { len, few, many } =
            of(len, [first, second, third], many).with_any(resource, amount);
        of(len, ManuallyDrop::into_inner(few).map(ManuallyDrop::new), many)
    }

    #[cold]
    fn with_any(self, resource: &str, amount: Amount) -> Self {
        let ask = Ask { name: Name::new(resource), amount };
        let mut all = self.many;
        if let Some(few) = self.few.get(..self.len) {
            all.reserve_exact(2 * FEW);
            all.extend_from_slice(few);
        }
        match all.iter().position(|earlier| earlier.name == ask.name) {
            Some(at) if ask.amount.is_zero() => drop(all.remove(at)),
            Some(at) => all[at] = ask,
            None if ask.amount.is_zero() => {}
            None => all.push(ask),
        }
        all.into()
    }
}

impl From<Vec<Ask>> for Asks {
    fn from(mut all: Vec<Ask>) -> Self {
        let (len, mut few) = (all.len(), ManuallyDrop::<[Ask; FEW]>::default());
        if len > FEW || all.iter().any(|ask| !ask.name.is_short()) {
            return Self { len: MANY, few, many: all };
        }
        few[..len].swap_with_slice(&mut all);
        Self { len, few, many: Vec::new() }
    }
}

impl PartialEq for Asks {
    fn eq(&self, other: &Self) -> bool {
        self.as_slice() == other.as_slice()
    }
}

impl Eq for Asks {}

impl Hash for Asks {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_slice().hash(state);
    }
}

impl fmt::Debug for Asks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_slice().fmt(f)
    }
}
