//! Jobs and tasks over a cluster: limits, quotas, dependencies, gangs, backfill and preemption.
//!
//! A [`Scheduler`] decides which task starts where. It runs nothing: the caller starts what
//! [`dispatch`](Scheduler::dispatch) returns, and reports back with [`finish`](Scheduler::finish).

// Start at `dispatch`, which is the one walk down the queue. `preempt` and the reports use it too.
//
//   What is known   calls/ ──> transitions ──> state ──> snapshot, saved/
//                                   ^            ├── tasks, dependencies, runs, nodes, accounts, ledger
//                                   │            └── order ──> list ──> families ──> shapes
//   Who starts      reports/ ──> dispatch
//                                   ├── kept                      room under limits and quotas
//                                   ├── fit ─────────────────────────────────┐
//                                   ├── reserve ──> survey ───┐              v
//                                   └── preempt ──> victims ──┴─> clearing ──> calendar, sites
//
// What a task asks for:
//
// - A *shape* is all that a task asks for, shared by the tasks that ask alike. Each alternative of it is
//   a *demand*: a request or a gang. A gang's equal members are of one *kind*.
// - Shapes that differ only in one large amount, their *size*, are a *family*. A family *sleeps* while
//   its smallest shape has no room on any node.
// - A task's *length* is its time limit, and is endless if it has none.
// - A *place* is exact room for a task on nodes: a *spot* for each member.
// - A *charge* is what a task costs in a place: an amount on each *meter*.
//
// What it may take:
//
// - An *account* sums charges. Jobs, quotas and the root form a tree, and named limits stand beside it.
// - A *ceiling* is an account's limit and maxima, or its guarantee. A task's *terms* are what its
//   ceilings have left.
// - A task is *covered* if its guarantee has room for its charge, and otherwise *borrows*. Its *rank*
//   is cover and then priority.
// - A task that could not start on an idle cluster is *set aside*, and is not in the order.
//
// When it is judged:
//
// - A *tick* numbers an arrival or a start. An account's *turn* is the tick of its last start.
// - A *walk* is one *sweep* of the order. If there are guarantees, another goes before it, in which
//   tasks are tried only *as covered*.
// - The oldest task of a priority goes to the *front* of it once many starts have passed it. If many
//   more pass it there, it *gives up* the front and its reservation, which is a *setback*.
//
// What is held for it while it waits:
//
// - A *run* is an attempt that holds room. An *occupant* is a run, or the work that was restored on a
//   node before that joined. Each placement of an occupant is a *tenant* of its node.
// - A *reservation* holds a place. A *timed* one begins at a known time, and an *untimed* one whenever
//   the occupants *in its way* have ended. A *survey* ranks the nodes for reservations.
// - Room is *kept* under a ceiling by counting a task that waits as if it ran.
// - *Advice* is an untimed reservation that `preempt` made, and the runs in its way are its *victims*.
//   It stands until its task starts or its reason goes. Other reservations last for one walk.
//
// What is saved decides every start. Whatever else is stored only spares work, and must change no answer.
// Loading gives out keys afresh and reorders each node's tenants, so neither order may decide anything.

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
