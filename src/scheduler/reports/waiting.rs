//! Why a task has not started.

use std::fmt;
use std::time::Duration;

use crate::allocator::{Reason, Refusal};
use crate::amount::Total;
use crate::scheduler::accounts::root;
use crate::scheduler::dispatch::{Purpose, Verdict, Walk};
use crate::scheduler::error::SchedulerError;
use crate::scheduler::ids::{AttemptId, TaskId};
use crate::scheduler::kept::{Excess, Kept};
use crate::scheduler::settings::Backfill;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::{AccountKey, ShapeKey, TaskKey};
use crate::scheduler::task::Demand;
use crate::scheduler::tasks::{Phase, TaskRecord};
use crate::support::digest::KeyMap;

/// What an active task is waiting for. If several things apply, it is the first in this list.
///
/// It serialises as a `cause` in snake case, a `message`, and the `task` that it names, if any.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// It will never run: a task that it depends on, directly or not, failed or was cancelled.
    #[non_exhaustive]
    FailedDependency {
        /// The task that failed or was cancelled.
        task: TaskId,
    },
    /// A dependency has not finished.
    #[non_exhaustive]
    Dependency {
        /// The oldest such dependency.
        task: TaskId,
    },
    /// It is [paused](crate::scheduler::Task::paused).
    Paused,
    /// Its [time](crate::scheduler::Task::not_before) has not come.
    #[non_exhaustive]
    NotBefore {
        /// That time.
        time: Duration,
    },
    /// No present node could hold it, even if idle.
    #[non_exhaustive]
    Unschedulable {
        /// What is lacking.
        refusal: Refusal,
    },
    /// Its job's own limit is reached.
    #[non_exhaustive]
    JobLimit {
        /// The limit.
        max: u64,
    },
    /// A named limit over its job is reached.
    #[non_exhaustive]
    NamedLimit {
        /// The limit's name.
        name: String,
        /// The limit.
        max: u64,
    },
    /// The limit across all jobs is reached.
    #[non_exhaustive]
    GlobalLimit {
        /// The limit.
        max: u64,
    },
    /// Starting it would take one of its quotas above a maximum.
    #[non_exhaustive]
    Quota {
        /// The quota's name.
        name: String,
        /// The resource.
        resource: String,
        /// Its maximum.
        max: Total,
        /// Whether that is in units.
        in_units: bool,
    },
    /// It is [protected](crate::scheduler::Task::protected), and its guarantee has no room for it.
    #[non_exhaustive]
    Cover {
        /// The name of the quota that has the guarantee.
        name: String,
    },
    /// [Preemption](Scheduler::preempt) has named victims for it, and they have not all stopped.
    #[non_exhaustive]
    Victim {
        /// One that is still running.
        attempt: AttemptId,
    },
    /// No open node has room for it now.
    #[non_exhaustive]
    NoRoom {
        /// What is lacking.
        refusal: Refusal,
    },
    /// The only room for it, on nodes or under a limit or quota, is being kept for an earlier task.
    #[non_exhaustive]
    Reserved {
        /// The earlier task.
        task: TaskId,
    },
    /// The only room for it is on nodes with a [window](Scheduler::set_windows) that it would reach into.
    #[non_exhaustive]
    Window {
        /// One such node.
        node: String,
    },
    /// There is room for it, and the next dispatch will start it unless something changes first.
    Turn,
    /// It would fit, but tasks that are ahead of it come first.
    Behind,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FailedDependency { task } => {
                write!(f, "it depends on task {task}, which failed or was cancelled")
            }
            Self::Dependency { task } => {
                write!(f, "it depends on task {task}, which has not finished")
            }
            Self::Paused => f.write_str("it is paused"),
            Self::NotBefore { time } => {
                write!(f, "it may not start before the clock reads {time:?}")
            }
            Self::Cover { name } => {
                write!(f, "it is protected, and the guarantee of {name:?} has no room for it")
            }
            Self::Window { node } => {
                write!(f, "it would run into a time at which node {node:?} is closed")
            }
            Self::Unschedulable { refusal } => write!(f, "no node can hold it: {refusal}"),
            Self::JobLimit { max } => write!(f, "its job's limit of {max} is reached"),
            Self::NamedLimit { name, max } => write!(f, "the limit {name:?} of {max} is reached"),
            Self::GlobalLimit { max } => write!(f, "the global limit of {max} is reached"),
            Self::Quota { name, resource, max, in_units } => {
                let units = if *in_units { " units of" } else { "" };
                write!(
                    f,
                    "it would take the quota {name:?} above its maximum of {max}{units} {resource:?}"
                )
            }
            Self::Victim { attempt } => {
                write!(f, "attempt {attempt} has yet to stop and make room")
            }
            Self::Reserved { task } => write!(f, "the room for it is being kept for task {task}"),
            Self::NoRoom { refusal } => write!(f, "no node has room for it now: {refusal}"),
            Self::Turn => f.write_str("there is room for it, and it is waiting for its turn"),
            Self::Behind => f.write_str("tasks that are ahead of it come first"),
        }
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Wait {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let (cause, task) = match *self {
            Self::FailedDependency { task } => ("failed_dependency", Some(task)),
            Self::Dependency { task } => ("dependency", Some(task)),
            Self::Paused => ("paused", None),
            Self::NotBefore { .. } => ("not_before", None),
            Self::Cover { .. } => ("cover", None),
            Self::Window { .. } => ("window", None),
            Self::Unschedulable { .. } => ("unschedulable", None),
            Self::JobLimit { .. } => ("job_limit", None),
            Self::NamedLimit { .. } => ("named_limit", None),
            Self::GlobalLimit { .. } => ("global_limit", None),
            Self::Quota { .. } => ("quota", None),
            Self::Victim { attempt } => ("victim", Some(attempt.task())),
            Self::Reserved { task } => ("reserved", Some(task)),
            Self::NoRoom { .. } => ("no_room", None),
            Self::Turn => ("turn", None),
            Self::Behind => ("behind", None),
        };
        let mut fields = serializer.serialize_struct("Wait", 3)?;
        fields.serialize_field("cause", cause)?;
        fields.serialize_field("message", &self.to_string())?;
        fields.serialize_field("task", &task)?;
        fields.end()
    }
}

/// What the cluster says of each shape: nothing if it has room, or else the refusal that says most. A
/// listing asks only once for each.
pub(super) type Refusals = KeyMap<ShapeKey, Option<Refusal>>;

/// The reasons that a walk found. A task that has none here lacks room, or is only behind others.
pub(super) type Waits = KeyMap<TaskKey, Wait>;

impl Scheduler {
    /// What a task is waiting for; `None` if it is running or has ended.
    ///
    /// The answer may take a dispatch on a copy of the scheduler. That is done once after each change,
    /// however many tasks you ask about.
    ///
    /// # Errors
    /// If the task is unknown.
    pub fn why_waiting(&self, task: TaskId) -> Result<Option<Wait>, SchedulerError> {
        Ok(self.wait_of(self.tasks.get(task)?, &mut Refusals::default()))
    }

    /// The tasks, oldest first, whose dependencies are met but which no present node could hold
    /// even if idle. They stay queued, hold nobody up, and start if a suitable node joins.
    pub fn unschedulable(&self) -> Vec<TaskId> {
        // Until the next walk, a task that a lost node could hold is still in the order.
        let ready =
            self.aside.iter().copied().chain(self.order.tasks().take_while(|_| self.stale.queued));
        let mut refusals = Refusals::default();
        let mut is_never = |shape| {
            self.refusal(shape, &mut refusals).is_some_and(|it| it.reason() == Reason::Never)
        };
        let mut tasks: Vec<_> = ready
            .map(|it| &self.tasks[it])
            .filter(|it| is_never(it.shape))
            .map(|it| it.id)
            .collect();
        tasks.sort_unstable();
        tasks
    }

    fn refusal<'a>(&self, shape: ShapeKey, known: &'a mut Refusals) -> Option<&'a Refusal> {
        let refusal = |demand: &Demand| match demand {
            Demand::One(request) => self.cluster.check(request).err(),
            Demand::Gang(gang) => self.cluster.check_gang(gang).err(),
        };
        let of_all = || self.shapes.demands(shape).iter().map(refusal).collect::<Option<Vec<_>>>();
        known.entry(shape).or_insert_with(|| of_all().map(Refusal::of_alternatives)).as_ref()
    }

    pub(super) fn wait_of(&self, task: &TaskRecord, refusals: &mut Refusals) -> Option<Wait> {
        match (task.phase, task.failed()) {
            (Phase::Blocked, Some(task)) => Some(Wait::FailedDependency { task }),
            (Phase::Blocked, None) => {
                self.tasks.awaited_by(task).next().map(|(task, _)| Wait::Dependency { task })
            }
            (Phase::Deferred, _) if task.settings.is_paused => Some(Wait::Paused),
            (Phase::Deferred, _) => {
                Some(Wait::NotBefore { time: task.extras().not_before.duration() })
            }
            (Phase::Aside | Phase::Queued, _) => {
                Some(self.queue_wait(task, self.refusal(task.shape, refusals)))
            }
            _ => None,
        }
    }

    fn queue_wait(&self, task: &TaskRecord, refusal: Option<&Refusal>) -> Wait {
        let mut over = self.accounts.over(self.jobs[task.job].account);
        if let Some(refusal) = refusal.filter(|it| it.reason() == Reason::Never) {
            return Wait::Unschedulable { refusal: refusal.clone() };
        } else if let Some(reached) = over.find(|&it| self.accounts[it].is_at_limit()) {
            return self.limit_wait(reached);
        }
        match (
            self.reports().waits.get_or_init(|| self.clone().waits()).get(&task.id.key()),
            refusal,
        ) {
            (Some(wait @ (Wait::Quota { .. } | Wait::Cover { .. } | Wait::Victim { .. })), _) => {
                wait.clone()
            }
            (_, Some(refusal)) => Wait::NoRoom { refusal: refusal.clone() },
            (wait, None) => wait.cloned().unwrap_or(Wait::Behind),
        }
    }

    fn limit_wait(&self, key: AccountKey) -> Wait {
        let account = &self.accounts[key];
        let max = account.limit.unwrap_or(0);
        match account.parent {
            Some(_) => Wait::JobLimit { max },
            None if key == root() => Wait::GlobalLimit { max },
            None => Wait::NamedLimit { name: account.name.to_string(), max },
        }
    }

    /// Dispatches on this copy, and then walks the queue once more to hear why the rest wait.
    fn waits(mut self) -> Waits {
        let mut waits: Waits =
            self.dispatch().iter().map(|it| (it.task().key(), Wait::Turn)).collect();
        let (mut walk, mut blockers) = (self.begin_walk(Purpose::Report), KeyMap::default());
        while let Some(task) = walk.next(&mut self) {
            let wait = match walk.judge(&mut self, task) {
                Verdict::Start(_) => None,
                Verdict::AwaitsVictims => self.victim_of(task),
                Verdict::OverCeiling(excess) => self.excess_wait(excess),
                Verdict::LacksCover => self.cover_wait(task).filter(|_| !walk.as_covered),
                Verdict::ShutOut => self.idle_wait(task),
                Verdict::LacksRoom if Backfill::depth(self.backfill) == 0 => {
                    for other in self.order.tasks().filter(|&it| it != task) {
                        waits.entry(other).or_insert(Wait::Reserved { task: self.tasks[task].id });
                    }
                    self.blocker(task, &walk)
                }
                Verdict::LacksRoom => {
                    // Like tasks meet the same blocker until another reservation is planned.
                    let TaskRecord { id, shape, settings, .. } = self.tasks[task];
                    let key = (shape, settings.time_limit, walk.reservations.planned);
                    let blocker = blockers.entry(key).or_insert_with(|| self.blocker(task, &walk));
                    blocker.clone().filter(|it| *it != Wait::Reserved { task: id })
                }
            };
            waits.extend(wait.filter(|_| !waits.contains_key(&task)).map(|wait| (task, wait)));
        }
        for task in self.aside.iter().copied().collect::<Vec<_>>() {
            waits.extend(self.idle_wait(task).map(|wait| (task, wait)));
        }
        waits
    }

    /// Why a task could not start even if the nodes were idle: a ceiling, or else a window.
    fn idle_wait(&mut self, task: TaskKey) -> Option<Wait> {
        let mut kept = Kept::default();
        let is_over = self.idle_charge(task, &kept.terms(self, task, false, &[])).is_none();
        let Some(charge) = self.idle_charge(task, &Default::default()).filter(|_| is_over) else {
            return self.window_wait(task);
        };
        match kept.hold_back(self, task, &charge) {
            Some(excess) => self.excess_wait(excess),
            None => self.cover_wait(task),
        }
    }

    fn victim_of(&self, task: TaskKey) -> Option<Wait> {
        let victims = self.advice.get(task)?.runs();
        Some(Wait::Victim { attempt: victims.map(|run| self.runs[run].attempt).min()? })
    }

    /// `None` for a limit that only the next dispatch will reach.
    fn excess_wait(&self, Excess { account, meter, kept_for }: Excess) -> Option<Wait> {
        if let Some(task) = kept_for {
            return Some(Wait::Reserved { task: self.tasks[task].id });
        }
        let (account, resource) = (&self.accounts[account], self.nodes.meters.name(meter)?);
        let (name, resource) = (account.name.to_string(), resource.as_str().to_owned());
        Some(Wait::Quota {
            name,
            resource,
            max: account.max.get(meter)?,
            in_units: meter.is_in_units(),
        })
    }

    fn cover_wait(&self, task: TaskKey) -> Option<Wait> {
        let quota = self.accounts.guarantee(self.account_of(task))?;
        Some(Wait::Cover { name: self.accounts[quota].name.to_string() })
    }

    /// What stands on a node that has room for a task now.
    fn blocker(&self, task: TaskKey, walk: &Walk) -> Option<Wait> {
        let (record, ground, calendars) =
            (&self.tasks[task], self.ground(), &walk.reservations.calendars);
        let demands = self.shapes.demands(record.shape);
        (!self.families.is_asleep(record.shape)).then_some(())?;
        let has_room = |&node: &_| {
            !self.is_closed_to(task, node)
                && demands.iter().any(|it| ground.serves(node, ground.node(node).stock(), it))
        };
        match calendars.reserved().find(has_room) {
            Some(node) => Some(Wait::Reserved { task: self.tasks[calendars.get(node)?.first?].id }),
            None => self.window_wait(task),
        }
    }

    fn window_wait(&self, task: TaskKey) -> Option<Wait> {
        (self.nodes.windowed > 0).then_some(())?;
        let kinds = self.shapes.demands(self.tasks[task].shape).iter().flat_map(Demand::kinds);
        let mut serving = kinds.flat_map(|it| self.cluster.serving(it));
        let closed = serving.find(|it| self.is_closed_to(task, it.id()))?;
        Some(Wait::Window { node: closed.name().to_owned() })
    }
}
