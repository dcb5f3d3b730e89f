//! Telling a forked child from its parent, more cheaply than by asking for the process's id.

use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// How many forks lie between this process and the one that loaded the module.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// Python calls this in each forked child.
#[pyfunction]
pub(crate) fn note_fork() {
    FORKS.fetch_add(1, Ordering::Relaxed);
}

/// Something that keeps accounts in the memory of the process that made it.
#[derive(Clone)]
pub(crate) struct Local<T> {
    value: T,
    forks: u64,
}

impl<T> Local<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value, forks: FORKS.load(Ordering::Relaxed) }
    }

    pub(crate) fn get(&self) -> PyResult<&T> {
        self.at_home().ok_or_else(|| {
            PyRuntimeError::new_err(
                "this was made in another process, and a forked child has only a copy of its \
                 accounts; to share GPUs among processes, use slotwise.lease",
            )
        })
    }

    pub(crate) fn at_home(&self) -> Option<&T> {
        (self.forks == FORKS.load(Ordering::Relaxed)).then_some(&self.value)
    }

    /// In a forked child, as it was at the fork.
    pub(crate) fn for_reading(&self) -> &T {
        &self.value
    }
}
