//! Who starts next, and where.
//!
//! Jobs start in file order, except that one may pass those that it cannot delay. Jobs of one kind
//! form a line and only its first can start, so a decision's cost does not grow with the queue.

use std::collections::{BTreeMap, HashMap, VecDeque};

use slotwise::GrantId;
use slotwise::internal::{GpuCondition, MachineRoom, Style, Waiting};
use slotwise::machine::{Need, Obstacle, Share};

use super::jobs::Job;

/// How many different kinds are looked at, of those with GPUs and again of those without.
const LOOK_AHEAD: usize = 32;

pub(super) struct JobQueue<'a> {
    /// Each in file order, and none empty.
    lines: HashMap<Kind, VecDeque<&'a Job>>,
    /// The kinds that want GPUs, by the line in the file of their first job.
    on_gpus: BTreeMap<usize, Kind>,
    /// The same for the other kinds.
    on_cpus: BTreeMap<usize, Kind>,
    /// How many jobs of each need an idle machine runs side by side.
    at_once: HashMap<Need, u64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Kind {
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
    pub(super) benched: Vec<usize>,
    pub(super) are_gpus_closed: bool,
}

impl Kind {
    /// The GPUs to keep off, as far as others can serve.
    fn avoided(&self, room: &MachineRoom<'_>, benched: &[usize]) -> Vec<usize> {
        let is_heeded = !benched.is_empty() && room.could_serve(self.need, benched);
        let benched = if is_heeded { benched } else { &[] };
        let mut both = benched.to_vec();
        both.extend(self.failed_on.iter().filter(|at| !benched.contains(at)));
        let can_go_elsewhere =
            !self.failed_on.is_empty() && !room.usable_gpus(self.need, &both).is_empty();
        if can_go_elsewhere { both } else { benched.to_vec() }
    }
}

impl<'a> JobQueue<'a> {
    /// An empty queue, to which any of `jobs` may be pushed.
    pub(super) fn new(jobs: &[Job], idle: &MachineRoom<'_>) -> Self {
        let mut at_once = HashMap::new();
        for &Job { need, .. } in jobs {
            let count = || idle.capacity_for(need).max(1);
            at_once.entry(need).or_insert_with(count);
        }
        Self { lines: HashMap::new(), on_gpus: BTreeMap::new(), on_cpus: BTreeMap::new(), at_once }
    }

    /// Puts a job in its place in file order, also for another attempt.
    pub(super) fn push(&mut self, job: &'a Job, failed_on: Vec<usize>) {
        self.change_line(Kind { need: job.need, failed_on }, |jobs| {
            jobs.insert(jobs.partition_point(|other| other.line < job.line), job);
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// The first job, and the GPUs that it keeps off.
    pub(super) fn first(
        &self,
        room: &MachineRoom<'_>,
        benched: &[usize],
    ) -> Option<(&'a Job, Vec<usize>)> {
        let (_, kind) =
            self.on_gpus.iter().take(1).chain(self.on_cpus.iter().take(1)).min_by_key(|it| it.0)?;
        Some((self.lines[kind][0], kind.avoided(room, benched)))
    }

    pub(super) fn at_once(&self) -> &HashMap<Need, u64> {
        &self.at_once
    }

    /// The needs of which enough is free, whatever else may keep them waiting.
    pub(super) fn needs_with_room(&self, room: &MachineRoom<'_>) -> impl Iterator<Item = Need> {
        let needs = self.firsts().map(|(_, kind)| kind.need);
        needs.filter(|&need| room.has_free(need))
    }

    /// Takes out the next job that may start now, with its grant.
    pub(super) fn pop(
        &mut self,
        room: &mut MachineRoom<'_>,
        restraints: &Restraints,
    ) -> Option<(&'a Job, GrantId)> {
        let mut firsts: Vec<_> = self.firsts().collect();
        firsts.sort_by_key(|(line, _)| **line);
        let with_avoided = |(_, kind): (_, &'_ Kind)| kind.avoided(room, &restraints.benched);
        let avoided: Vec<_> = firsts.iter().copied().map(with_avoided).collect();
        let firsts: Vec<_> = firsts.into_iter().map(|(_, kind)| kind).zip(avoided).collect();
        let placed =
            |at: usize| Some((firsts[at].0.clone(), self.place(at, &firsts, room, restraints)?));
        let (kind, grant) = (0..firsts.len()).find_map(placed)?;
        let job = self.lines[&kind][0];
        self.change_line(kind, |jobs| _ = jobs.pop_front());
        Some((job, grant))
    }

    fn firsts(&self) -> impl Iterator<Item = (&usize, &Kind)> {
        self.on_gpus.iter().take(LOOK_AHEAD).chain(self.on_cpus.iter().take(LOOK_AHEAD))
    }

    /// Grants the need of `firsts[at]`, each of which is a kind and the GPUs that it keeps off.
    fn place(
        &self,
        at: usize,
        firsts: &[(&Kind, Vec<usize>)],
        room: &mut MachineRoom<'_>,
        restraints: &Restraints,
    ) -> Option<GrantId> {
        let (kind, avoided) = &firsts[at];
        let (need, line) = (kind.need, self.lines[*kind][0].line);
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
        firsts: &[(&Kind, Vec<usize>)],
        count: impl Fn(&VecDeque<&'a Job>) -> usize,
    ) -> Vec<Waiting> {
        let of_line = |(kind, avoided): &(&Kind, Vec<usize>)| {
            let count = (count(&self.lines[*kind]) as u64).min(self.at_once[&kind.need]);
            (count > 0).then(|| Waiting { need: kind.need, count, avoided: avoided.clone() })
        };
        firsts.iter().filter_map(of_line).collect()
    }

    fn change_line(&mut self, kind: Kind, change: impl FnOnce(&mut VecDeque<&'a Job>)) {
        let mut jobs = self.lines.remove(&kind).unwrap_or_default();
        let firsts = if kind.need.wants_gpus() { &mut self.on_gpus } else { &mut self.on_cpus };
        if let Some(first) = jobs.front() {
            firsts.remove(&first.line);
        }
        change(&mut jobs);
        if let Some(first) = jobs.front() {
            firsts.insert(first.line, kind.clone());
            self.lines.insert(kind, jobs);
        }
    }
}

/// A job's place in a dry run.
pub(super) struct Planned<'a> {
    pub(super) round: usize,
    pub(super) job: &'a Job,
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
