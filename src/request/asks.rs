//! A request's amounts. A GPU, cores and memory need no heap.
//!
//! A request is built by a chain of calls that each take it and give it back. If one of those wrote to
//! a place that depends on the length, the whole request would live in memory and be copied at each
//! link, which costs more than an acquire. So a new ask always goes last, and the others move up.

use std::fmt;
use std::hash::{Hash, Hasher};

use crate::amount::Amount;
use crate::name::Name;

const FEW: usize = 3;

/// One resource's part of a request.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ask {
    pub(crate) name: Name,
    pub(crate) amount: Amount,
}

/// No amount is zero, and no name repeats.
#[derive(Clone, Default)]
pub(super) struct Asks {
    len: usize,
    /// If there are few, they are the last of these. The others are blank.
    few: [Ask; FEW],
    /// All of them, if there are more.
    many: Vec<Ask>,
}

impl Asks {
    #[inline(always)]
    pub(super) fn as_slice(&self) -> &[Ask] {
        FEW.checked_sub(self.len).map_or(&self.many, |blank| &self.few[blank..])
    }

    #[inline(always)]
    pub(super) fn only(&self) -> Option<&Ask> {
        self.few.last().filter(|_| self.len == 1)
    }

    /// Adds an ask, or changes the amount of an earlier one. An amount of zero takes that out.
    #[inline(always)]
    pub(super) fn with(self, resource: &str, amount: Amount) -> Self {
        let Self { len, few: [first, second, third], many } = self;
        let is_new = |name: &Name| !second.name.may_equal(name) && !third.name.may_equal(name);
        if len < FEW
            && let Some(name) = Name::short(resource).filter(is_new)
        {
            if amount.is_zero() {
                return Self { len, few: [first, second, third], many };
            }
            // It is blank, and dropping it would still take a test and a place in memory.
            std::mem::forget(first);
            return Self { len: len + 1, few: [second, third, Ask { name, amount }], many };
        }
        // Taking it apart again keeps the caller's copy out of the call, and so out of memory.
        let Self { len, few: [first, second, third], many } =
            Self { len, few: [first, second, third], many }.with_any(resource, amount);
        Self { len, few: [first, second, third], many }
    }

    #[cold]
    fn with_any(self, resource: &str, amount: Amount) -> Self {
        let ask = Ask { name: Name::new(resource), amount };
        let mut all = self.many;
        if self.len <= FEW {
            all.reserve_exact(2 * FEW);
            all.extend(self.few.into_iter().skip(FEW - self.len));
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
        let (len, mut few) = (all.len(), <[Ask; FEW]>::default());
        if len > FEW {
            return Self { len, few, many: all };
        }
        few[FEW - len..].swap_with_slice(&mut all);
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
