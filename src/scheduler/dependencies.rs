//! Which tasks wait for which, and what follows when one ends.
//!
//! A task depends only on earlier ones, so there is no cycle. Both ends of a dependency hold an
//! edge, and either task may end and be forgotten first, so an edge is checked before it is followed.

use std::num::NonZeroU64;

use smallvec::SmallVec;

use super::ids::TaskId;
use super::store::TaskKey;
use super::task::Dependency;
use super::tasks::{Phase, TaskRecord, Tasks};

/// A task's dependencies and dependants.
#[derive(Clone, Default)]
pub(super) struct Ties {
    /// Those that had not ended when it was submitted, oldest first.
    dependencies: SmallVec<[Edge; 1]>,
    /// How many of them are not met.
    unmet: u32,
    /// The failed or cancelled task that keeps it from ever running.
    failed: Option<TaskId>,
    dependants: SmallVec<[Edge; 1]>,
    /// How many of them have ended.
    ended_dependants: u32,
}

/// One end of a dependency. The task may have been forgotten since.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Edge {
    serial: NonZeroU64,
    key: TaskKey,
    kind: Dependency,
}

/// What is to become of a blocked task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Wait,
    Queue,
    End(Phase),
}

/// The blocked tasks whose wait is over, oldest first.
pub(super) type Fates = SmallVec<[(TaskKey, Fate); 2]>;

fn edge(task: TaskId, kind: Dependency) -> Edge {
    Edge { serial: task.0.serial, key: task.key(), kind }
}

impl Tasks {
    /// Makes a new task wait for others, all of which are known.
    pub(super) fn link(
        &mut self,
        task: TaskId,
        dependencies: impl IntoIterator<Item = (TaskId, Dependency)>,
    ) -> Fate {
        let (mut unmet, mut failed) = (SmallVec::<[Edge; 1]>::new(), None);
        for (dependency, kind) in dependencies {
            let record = &self[dependency.key()];
            match (record.phase, kind) {
                (Phase::Succeeded, _) | (Phase::Failed | Phase::Cancelled, Dependency::End) => {}
                (Phase::Failed | Phase::Cancelled, Dependency::Cascade) => {
                    return Fate::End(record.phase);
                }
                (Phase::Failed | Phase::Cancelled, _) => failed = failed.or(Some(dependency)),
                _ => {
                    failed = failed.or(record.failed().filter(|_| kind != Dependency::End));
                    unmet.push(edge(dependency, kind));
                }
            }
        }
        if unmet.is_empty() && failed.is_none() {
            return Fate::Queue;
        }
        unmet.sort_unstable();
        unmet.dedup();
        unmet.shrink_to_fit();
        for dependency in &unmet {
            self.ties(dependency.key).dependants.push(edge(task, dependency.kind));
        }
        let ties = self.ties(task.key());
        (ties.unmet, ties.dependencies, ties.failed) = (unmet.len() as u32, unmet, failed);
        Fate::Wait
    }

    /// Must follow the end of a task. Adds the dependants whose wait it ends to `fates`.
    pub(super) fn unlink(&mut self, task: TaskKey, fates: &mut Fates) {
        let Some(ties) = self[task].ties.take() else { return };
        for &dependency in &ties.dependencies {
            self.drop_dependant(dependency);
        }
        let (id, end) = (self[task].id, self[task].phase);
        for &dependant in &ties.dependants {
            if !self.is_blocked(dependant) {
                continue;
            }
            match (end, dependant.kind) {
                (Phase::Succeeded, _) | (_, Dependency::End) => {
                    let ties = self.ties(dependant.key);
                    ties.unmet -= 1;
                    if ties.unmet == 0 && ties.failed.is_none() {
                        ties.dependencies = SmallVec::new();
                        fates.push((dependant.key, Fate::Queue));
                    }
                }
                (_, Dependency::Cascade) => fates.push((dependant.key, Fate::End(end))),
                _ => self.block_for_good(dependant.key, id),
            }
        }
    }

    /// Frees the edges to a task's ended dependants once they are half of all.
    fn drop_dependant(&mut self, dependency: Edge) {
        if self.at(dependency).is_none_or(TaskRecord::has_ended) {
            return;
        }
        let ties = self.ties(dependency.key);
        ties.ended_dependants += 1;
        if 2 * ties.ended_dependants as usize >= ties.dependants.len() {
            ties.ended_dependants = 0;
            let mut dependants = std::mem::take(&mut ties.dependants);
            dependants.retain(|dependant| self.is_blocked(*dependant));
            dependants.shrink_to_fit();
            self.ties(dependency.key).dependants = dependants;
        }
    }

    /// Marks a task, and all that need its success, as never going to run.
    fn block_for_good(&mut self, task: TaskKey, cause: TaskId) {
        let mut unmarked = vec![task];
        while let Some(task) = unmarked.pop() {
            if self[task].failed().is_none() {
                self.ties(task).failed = Some(cause);
                let dependants = self[task].ties.iter().flat_map(|ties| &ties.dependants);
                let follows = |it: &&Edge| it.kind != Dependency::End && self.is_blocked(**it);
                unmarked.extend(dependants.filter(follows).map(|dependant| dependant.key));
            }
        }
    }

    #[cfg(feature = "serde")]
    pub(super) fn set_failed(&mut self, task: TaskKey, cause: TaskId) {
        self.ties(task).failed = Some(cause);
    }

    /// The tasks that one is still waiting for, oldest first.
    pub(super) fn awaited_by(
        &self,
        task: &TaskRecord,
    ) -> impl Iterator<Item = (TaskId, Dependency)> {
        let edges = task.ties.iter().flat_map(|ties| &ties.dependencies);
        edges.filter_map(|&edge| Some((self.at(edge).filter(|it| !it.has_ended())?.id, edge.kind)))
    }

    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit_dependencies(&self) {
        for task in self.iter() {
            let awaited = self.awaited_by(task).count();
            let is_blocked = awaited > 0 || task.failed().is_some();
            assert_eq!(task.phase == Phase::Blocked, is_blocked, "task {} waits", task.id);
            if let Some(ties) = task.ties.as_ref().filter(|it| it.failed.is_none()) {
                assert_eq!(
                    ties.unmet as usize, awaited,
                    "task {} counts its dependencies",
                    task.id
                );
            }
            for (dependency, kind) in self.awaited_by(task) {
                let dependants = self[dependency.key()].ties.as_ref().map(|it| &it.dependants);
                assert!(dependants.is_some_and(|all| all.contains(&edge(task.id, kind))));
            }
        }
    }

    fn at(&self, edge: Edge) -> Option<&TaskRecord> {
        self.records.get(edge.key).filter(|task| task.id.0.serial == edge.serial)
    }

    fn is_blocked(&self, edge: Edge) -> bool {
        self.at(edge).is_some_and(|task| task.phase == Phase::Blocked)
    }

    fn ties(&mut self, task: TaskKey) -> &mut Ties {
        self[task].ties.get_or_insert_default()
    }
}

impl TaskRecord {
    /// The failed or cancelled task that keeps this one from ever running.
    pub(super) fn failed(&self) -> Option<TaskId> {
        self.ties.as_ref()?.failed
    }
}
