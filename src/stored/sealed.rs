//! What saving a scheduler and saving a cluster share: a checksum over a versioned record, and lists
//! in which like things are written once.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Serialize, de, ser};

use super::Fault;
use super::checksum::checksum;

/// The checksum to write beside `content`.
pub(crate) fn seal<E: ser::Error>(content: &impl Serialize) -> Result<String, E> {
    checksum(content).map_err(E::custom)
}

/// Refuses a saved `form` whose content is not as it was written.
pub(crate) fn check_seal<E: de::Error>(
    form: &str,
    content: &impl Serialize,
    written: &str,
) -> Result<(), E> {
    if checksum(content).map_err(E::custom)? == written {
        return Ok(());
    }
    Err(E::custom(format_args!(
        "this saved {form} was edited or damaged, as its checksum shows; load an earlier copy, and \
         make changes through the {form}'s calls"
    )))
}

/// The error for a saved `form` that has the right checksum, and cannot be built.
pub(crate) fn invalid<E: de::Error>(form: &str, fault: &Fault) -> E {
    E::custom(format_args!("this saved {form} is not valid: {fault}; load an earlier copy"))
}

/// Gives each distinct value a position, in the order that they first come.
pub(crate) struct Positions<T>(HashMap<T, usize>);

impl<T: Eq + Hash> Positions<T> {
    pub(crate) fn new() -> Self {
        Self(HashMap::new())
    }

    pub(crate) fn of(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }

    pub(crate) fn into_list(self) -> impl Iterator<Item = T> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|it| it.1);
        all.into_iter().map(|it| it.0)
    }
}
