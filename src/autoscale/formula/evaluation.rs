//! What a successful run decided.

use std::fmt;

use super::names::{DEALLOCATION, DEDICATED, LOW_PRIORITY};
use super::value::Value;

/// The targets and variables at the end of a run. `Display` gives Azure's results string.
#[derive(Clone, Debug, PartialEq)]
pub struct Evaluation {
    dedicated: f64,
    low_priority: f64,
    deallocation: Deallocation,
    /// In the order of the results string.
    variables: Vec<(String, Value)>,
}

impl Evaluation {
    pub(super) fn new(
        [dedicated, low_priority]: [f64; 2],
        deallocation: Deallocation,
        mut assigned: Vec<(String, Value)>,
    ) -> Self {
        let mut variables = vec![
            (DEDICATED.to_owned(), Value::number(dedicated)),
            (LOW_PRIORITY.to_owned(), Value::number(low_priority)),
            (DEALLOCATION.to_owned(), Value::text(deallocation.word())),
        ];
        // In byte order, `$` comes before every other character of a name.
        assigned.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        variables.append(&mut assigned);
        Self { dedicated, low_priority, deallocation, variables }
    }

    /// `$TargetDedicatedNodes` as the pool takes it: 2.9 is 2, and a negative target is 0.
    ///
    /// No quota is applied, so cap the count before starting nodes.
    pub fn dedicated_nodes(&self) -> u64 {
        self.dedicated as u64
    }

    /// `$TargetLowPriorityNodes`, truncated in the same way.
    pub fn low_priority_nodes(&self) -> u64 {
        self.low_priority as u64
    }

    /// `$NodeDeallocationOption`.
    pub fn deallocation(&self) -> Deallocation {
        self.deallocation
    }

    /// The final value of one of [`variables`](Self::variables), by its exact name.
    pub fn variable(&self, name: &str) -> Option<&Value> {
        self.variables().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// The two targets before truncation, the deallocation option, then the formula's own
    /// variables in byte order.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value))
    }
}

impl fmt::Display for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, value)) in self.variables().enumerate() {
            let separator = if index == 0 { "" } else { ";" };
            write!(f, "{separator}{name}={value}")?;
        }
        Ok(())
    }
}

/// What happens to the tasks on a node that is being removed. `Display` gives the formula's word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Deallocation {
    /// Kill them and queue them again.
    #[default]
    Requeue,
    /// Kill them for good.
    Terminate,
    /// Let them finish, and start no more.
    TaskCompletion,
    /// Let them finish, and also wait until their retained data is cleared.
    RetainedData,
}

impl Deallocation {
    pub(super) const ALL: [Self; 4] =
        [Self::Requeue, Self::Terminate, Self::TaskCompletion, Self::RetainedData];

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Requeue => "requeue",
            Self::Terminate => "terminate",
            Self::TaskCompletion => "taskcompletion",
            Self::RetainedData => "retaineddata",
        }
    }

    pub(super) fn from_word(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|option| option.word() == word)
    }
}

impl fmt::Display for Deallocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}
