//! Who starts next, and where.
//!
//! Jobs start in file order, except that one may pass those that it cannot delay. Only the first
//! job of each class can start, so a decision's cost does not grow with the queue.

use std::collections::{BTreeMap, HashMap, VecDeque};

use slotwise::GrantId;
use slotwise::internal::{GpuCondition, MachineRoom, Style, Waiting};
use slotwise::machine::{Need, Obstacle, Share};

use super::jobs::ShellJob;

/// How many different classes are looked at, of those with GPUs and again of those without.
const LOOK_AHEAD: usize = 32;

pub(super) struct JobQueue<'a> {
    /// Each in file order, and none empty.
    by_class: HashMap<JobClass, VecDeque<&'a ShellJob>>,
    /// The classes that want GPUs, by the line in the file of their first job.
    on_gpus: BTreeMap<usize, JobClass>,
    /// The same for the other classes.
    on_cpus: BTreeMap<usize, JobClass>,
    /// How many jobs of each need an idle machine runs side by side.
    at_once: HashMap<Need, u64>,
}

/// Jobs that can go to the same places.
#[derive(Clone, PartialEq, Eq, Hash)]
struct JobClass {
    need: Need,
    /// The GPUs on which its jobs have failed.
    failed_on: Vec<usize>,
}

/// What bears on a choice from outside the queue and the room.
#[derive(Default)]
pub(super) struct Restraints {
    /// Other processes' waiters that came before the queue's first job.
    pub(super) before_first: Vec<Waiting>,
    /// All of their waiters, since the other jobs come after them all.
    pub(super) before_rest: Vec<Waiting>,
    /// The GPUs on which everything has been failing.
    pub(super) resting: Vec<usize>,
    pub(super) are_gpus_closed: bool,
}

impl JobClass {
    /// The GPUs to keep off, as far as others can serve.
    fn avoided(&self, room: &MachineRoom<'_>, resting: &[usize]) -> Vec<usize> {
        let is_heeded = !resting.is_empty() && room.could_serve(self.need, resting);
        let resting = if is_heeded { resting } else { &[] };
        let mut both = resting.to_vec();
        both.extend(self.failed_on.iter().filter(|at| !resting.contains(at)));
        let can_go_elsewhere =
            !self.failed_on.is_empty() && !room.usable_gpus(self.need, &both).is_empty();
        if can_go_elsewhere { both } else { resting.to_vec() }
    }
}

impl<'a> JobQueue<'a> {
    /// An empty queue, to which any of `jobs` may be pushed.
    pub(super) fn new(jobs: &[ShellJob], idle: &MachineRoom<'_>) -> Self {
        let mut at_once = HashMap::new();
        for &ShellJob { need, .. } in jobs {
            let count = || idle.capacity_for(need).max(1);
            at_once.entry(need).or_insert_with(count);
        }
        Self {
            by_class: HashMap::new(),
            on_gpus: BTreeMap::new(),
            on_cpus: BTreeMap::new(),
            at_once,
        }
    }

    /// Puts a job in its place in file order, also for another attempt.
    pub(super) fn push(&mut self, job: &'a ShellJob, failed_on: Vec<usize>) {
        self.change_class(JobClass { need: job.need, failed_on }, |jobs| {
            jobs.insert(jobs.partition_point(|other| other.line < job.line), job);
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_class.is_empty()
    }

    /// The first job, and the GPUs that it keeps off.
    pub(super) fn first(
        &self,
        room: &MachineRoom<'_>,
        resting: &[usize],
    ) -> Option<(&'a ShellJob, Vec<usize>)> {
        let (_, class) =
            self.on_gpus.iter().take(1).chain(self.on_cpus.iter().take(1)).min_by_key(|it| it.0)?;
        Some((self.by_class[class][0], class.avoided(room, resting)))
    }

    pub(super) fn at_once(&self) -> &HashMap<Need, u64> {
        &self.at_once
    }

    /// The needs of which enough is free, whatever else may keep them waiting.
    pub(super) fn needs_with_room(&self, room: &MachineRoom<'_>) -> impl Iterator<Item = Need> {
        let needs = self.firsts().map(|(_, class)| class.need);
        needs.filter(|&need| room.has_free(need))
    }

    /// Takes out the next job that may start now, with its grant.
    pub(super) fn pop(
        &mut self,
        room: &mut MachineRoom<'_>,
        restraints: &Restraints,
    ) -> Option<(&'a ShellJob, GrantId)> {
        let mut firsts: Vec<_> = self.firsts().collect();
        firsts.sort_by_key(|(line, _)| **line);
        let with_avoided = |(_, class): (_, &'_ JobClass)| class.avoided(room, &restraints.resting);
        let avoided: Vec<_> = firsts.iter().copied().map(with_avoided).collect();
        let firsts: Vec<_> = firsts.into_iter().map(|(_, class)| class).zip(avoided).collect();
        let placed =
            |at: usize| Some((firsts[at].0.clone(), self.place(at, &firsts, room, restraints)?));
        let (class, grant) = (0..firsts.len()).find_map(placed)?;
        let job = self.by_class[&class][0];
        self.change_class(class, |jobs| _ = jobs.pop_front());
        Some((job, grant))
    }

    fn firsts(&self) -> impl Iterator<Item = (&usize, &JobClass)> {
        self.on_gpus.iter().take(LOOK_AHEAD).chain(self.on_cpus.iter().take(LOOK_AHEAD))
    }

    /// Grants the need of `firsts[at]`, each of which is a class and the GPUs that it keeps off.
    fn place(
        &self,
        at: usize,
        firsts: &[(&JobClass, Vec<usize>)],
        room: &mut MachineRoom<'_>,
        restraints: &Restraints,
    ) -> Option<GrantId> {
        let (class, avoided) = &firsts[at];
        let (need, line) = (class.need, self.by_class[*class][0].line);
        if need.wants_gpus() && restraints.are_gpus_closed || !room.has_free(need) {
            return None;
        }
        let mut ahead = self.waiting(firsts, |jobs| jobs.partition_point(|it| it.line < line));
        ahead.extend_from_slice(if at == 0 {
            &restraints.before_first
        } else {
            &restraints.before_rest
        });
        let take =
            |room: &mut MachineRoom<'_>, style| room.take_behind(need, avoided, &ahead, style);
        let size = room.largest_piece(need);
        if !need.shares_a_gpu() || firsts.iter().all(|(it, _)| room.largest_piece(it.need) <= size)
        {
            return take(room, Style::Spread);
        }
        // A larger job waits, so spreading has to leave GPUs for everything that could run beside it.
        let mut others = self.waiting(firsts, VecDeque::len);
        others[at].count -= 1;
        let spread = take(room, Style::Spread);
        spread
            .and_then(|grant| room.keep_if_gpus_suffice(grant, &others))
            .or_else(|| take(room, Style::Pack))
    }

    fn waiting(
        &self,
        firsts: &[(&JobClass, Vec<usize>)],
        count: impl Fn(&VecDeque<&'a ShellJob>) -> usize,
    ) -> Vec<Waiting> {
        let of_class = |(class, avoided): &(&JobClass, Vec<usize>)| {
            let count = (count(&self.by_class[*class]) as u64).min(self.at_once[&class.need]);
            (count > 0).then(|| Waiting { need: class.need, count, avoided: avoided.clone() })
        };
        firsts.iter().filter_map(of_class).collect()
    }

    fn change_class(&mut self, class: JobClass, change: impl FnOnce(&mut VecDeque<&'a ShellJob>)) {
        let mut jobs = self.by_class.remove(&class).unwrap_or_default();
        let firsts = if class.need.wants_gpus() { &mut self.on_gpus } else { &mut self.on_cpus };
        if let Some(first) = jobs.front() {
            firsts.remove(&first.line);
        }
        change(&mut jobs);
        if let Some(first) = jobs.front() {
            firsts.insert(first.line, class.clone());
            self.by_class.insert(class, jobs);
        }
    }
}

/// A job's place in a dry run.
pub(super) struct Planned<'a> {
    pub(super) round: usize,
    pub(super) job: &'a ShellJob,
    pub(super) gpus: Vec<Share>,
}

/// Plays the run through as if every job took equally long. Also returns what it would wait for.
pub(super) fn rehearse<'a>(
    mut queue: JobQueue<'a>,
    mut room: MachineRoom<'_>,
) -> (Vec<Planned<'a>>, Option<Obstacle>) {
    let (mut plan, mut round, mut obstacle) = (Vec::new(), 1, None);
    while let Some((first, _)) = queue.first(&room, &[]) {
        let unrestrained = Restraints::default();
        let started: Vec<_> = std::iter::from_fn(|| queue.pop(&mut room, &unrestrained)).collect();
        if started.is_empty() {
            // The rest wait for other programs, which have to go at some time.
            assert!(obstacle.is_none(), "every job fits");
            obstacle = Some(room.obstacle(first.need, &[]));
            room.conditions.fill(GpuCondition::default());
            continue;
        }
        for (job, grant) in started {
            plan.push(Planned { round, job, gpus: room.shares(grant) });
            room.release(grant);
        }
        round += 1;
    }
    (plan, obstacle)
}
