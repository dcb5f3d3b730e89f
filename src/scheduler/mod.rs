//! Jobs and tasks over a cluster: limits, quotas, dependencies, gangs, backfill and preemption.
//!
//! A [`Scheduler`] decides which task starts where. It runs nothing: the caller starts what
//! [`dispatch`](Scheduler::dispatch) returns, and reports back with [`finish`](Scheduler::finish).

// Start at `dispatch`, which is the one walk down the queue. `preempt` and the reports use it too.
//
//   calls/ ──> transitions ──> state: tasks, runs, accounts, order, shapes, nodes      what is known
//                 ^                        │        └──> ledger, snapshot, saved/
//                 └──── dispatch <─────────┘                                           who starts
//                         ├── kept                                          under limits and quotas
//                         ├── fit ──────────────────────────────┐                          on nodes
//                         ├── reserve ──> survey ───┐           v
//                         └── preempt ──> victims ──┴─> clearing ──> calendar, sites
//
// The terms:
//
// - A *charge* is what a task costs where it goes: an amount on each *meter*.
// - An *account* sums charges. Jobs, quotas and the root form a tree, and named limits stand beside it.
// - A *ceiling* is an account's limit and maxima, or its guarantee. A task's *terms* are what its
//   ceilings have left.
// - A task is *covered* if its guarantee has room for its charge, and otherwise *borrows*. Its *rank*
//   is cover and then priority.
// - A *shape* is what a task asks for, shared by the tasks that ask alike. Each alternative of it is a
//   *demand*: a request or a gang. Shapes that differ only in one *size* are a *family*.
// - A task that could not start on an idle cluster is *set aside*, and is not in the order.
// - A walk is one *sweep* of the order, or two if there are guarantees. A task's *turn* is when a sweep
//   comes to it.
// - A *holder* is a run, or a placement of the caller's that will end.
// - A *place* is exact room for a task on nodes. A *reservation* holds one for a task that waits, from
//   a known time or from when the tasks *in its way* have ended.
// - Room is *kept* under a ceiling by counting a task that waits as if it ran.
// - *Advice* is a reservation that `preempt` made. The tasks in its way are its *victims*. Other
//   reservations last for one walk.
//
// What is saved decides every start. Whatever else is stored only spares work, and changes no answer.

mod accounts;
#[cfg(any(test, feature = "audit"))]
mod audit;
mod calendar;
mod calls;
mod charge;
mod clearing;
mod counts;
mod dependencies;
mod dispatch;
mod error;
mod families;
mod fit;
mod ids;
mod kept;
mod ledger;
mod list;
mod nodes;
mod order;
mod preempt;
mod reports;
mod reserve;
mod runs;
#[cfg(feature = "serde")]
mod saved;
mod settings;
mod shapes;
mod sites;
mod snapshot;
mod sorted;
mod state;
mod store;
mod survey;
mod task;
mod tasks;
mod time;
mod transitions;
mod victims;

pub use counts::{Counts, SLOTS, Tally, slots};
pub use error::SchedulerError;
pub use ids::{AttemptId, JobId, TaskId};
pub use preempt::Preemption;
pub use reports::{TaskSnapshot, Wait};
pub use settings::{Allowance, Backfill, Job, Limit, Quota};
pub use snapshot::{JobSnapshot, LimitSnapshot, QuotaSnapshot, SchedulerSnapshot};
pub use state::Scheduler;
pub(crate) use task::Demand;
pub use task::{Dependency, Outcome, Started, Task, TaskState};
