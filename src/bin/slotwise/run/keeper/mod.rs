//! Keepers: small processes that each see one job at a time from its start to its last process.
//!
//! On Linux a keeper is a subreaper, so every process that its job starts stays below it, however
//! that process detaches itself. The job is over exactly when the keeper has no children. A keeper
//! outlives a killed runner until its job is over, and logs the end itself.
//!
//! Orders come on a keeper's standard input and reports leave on its standard output, each a line
//! of JSON. Keepers are reused, so a job costs one new process, as it would without them.

mod attempt;
mod crew;
mod messages;
mod serve;

pub(super) use attempt::{GRACE, KILL_PATIENCE};
pub(super) use crew::Crew;
pub(super) use messages::{Launch, Report};
pub(super) use serve::serve;
