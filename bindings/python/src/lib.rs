//! The compiled part of the `slotwise` Python package. It converts, and holds no rules.
//!
//! No Python code may run while a lock of the library is held: any allocation in Python can start
//! the collector, and a collected lease takes its allocator's lock. So each call reads its
//! arguments, then calls the library, and only then builds Python objects.

mod arguments;
mod change;
mod cluster;
mod descriptions;
mod grant;
mod host;
#[cfg(unix)]
mod machine;
mod process;
mod results;
mod waiting;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        change::Change,
        cluster::{Cluster, Plan},
        grant::{Grant, Lease, Placement},
        host::Host,
        process::note_fork,
        waiting::Turn,
    };

    #[cfg(unix)]
    #[pymodule_export]
    use crate::machine::{Claim, Machine};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
