//! The public calls that change a scheduler, other than dispatch and preemption. Each checks its
//! arguments first, so that a failed call changes nothing.

mod accounts;
mod nodes;
mod tasks;
