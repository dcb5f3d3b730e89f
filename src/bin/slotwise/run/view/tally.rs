//! The notices so far, added up, and the time that is left.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use slotwise::Total;
use slotwise::machine::{Need, Share};

use crate::run::jobs::{JobNumber, ShellJob};
use crate::run::progress::{JobProgress, Notice, Peak, RunPhase};

pub(in crate::run) struct Scoreboard<'a> {
    pub(super) phase: RunPhase,
    /// By line, as is `waiting`.
    pub(super) running: BTreeMap<usize, Active<'a>>,
    pub(super) waiting: BTreeMap<usize, &'a ShellJob>,
    pub(super) finished: usize,
    pub(super) failed: Vec<JobNumber>,
    /// The share of each GPU that other runs hold. Empty until there is one.
    pub(super) held_by_others: Vec<Total>,
    pub(in crate::run) warnings: Vec<String>,
    paces: HashMap<Need, Pace>,
}

pub(super) struct Active<'a> {
    pub(super) job: &'a ShellJob,
    pub(super) gpus: Vec<Share>,
    pub(super) started: Instant,
    pub(super) peak: Option<Peak>,
}

/// How the jobs of one need are getting on.
#[derive(Default)]
struct Pace {
    /// How many an idle machine runs side by side.
    at_once: u64,
    unfinished: u32,
    succeeded: u32,
    /// The time that those took.
    time: Duration,
}

impl<'a> Scoreboard<'a> {
    pub(in crate::run) fn new(jobs: &'a [ShellJob], at_once: &HashMap<Need, u64>) -> Self {
        let mut paces = HashMap::<_, Pace>::new();
        for job in jobs {
            let pace = paces.entry(job.need).or_default();
            (pace.at_once, pace.unfinished) = (at_once[&job.need], pace.unfinished + 1);
        }
        Self {
            phase: RunPhase::Running,
            running: BTreeMap::new(),
            waiting: jobs.iter().map(|job| (job.line, job)).collect(),
            finished: 0,
            failed: Vec::new(),
            held_by_others: Vec::new(),
            warnings: Vec::new(),
            paces,
        }
    }

    pub(super) fn add(&mut self, notice: Notice<'a>) {
        match notice {
            Notice::Started(job, gpus, started) | Notice::Adopted(job, gpus, started) => {
                self.waiting.remove(&job.line);
                self.running.insert(job.line, Active { job, gpus, started, peak: None });
            }
            Notice::Grew(job, peak) => {
                self.running.entry(job.line).and_modify(|active| active.peak = Some(peak));
            }
            Notice::Requeued(JobProgress { job, .. }) => {
                self.running.remove(&job.line);
                self.waiting.insert(job.line, job);
            }
            Notice::Finished(record) => self.finish(&record),
            Notice::HeldByOthers(shares) => self.held_by_others = shares,
            Notice::Entered(phase) => self.phase = phase,
            Notice::Warning(text) => self.warnings.push(text),
        }
    }

    pub(in crate::run) fn finish(&mut self, record: &JobProgress<'_>) {
        self.running.remove(&record.job.line);
        self.waiting.remove(&record.job.line);
        self.finished += 1;
        self.failed.extend(record.outcome.status.is_failure().then_some(record.job.number));
        let pace = self.paces.entry(record.job.need).or_default();
        pace.unfinished -= 1;
        // A job that fails mostly does so early, and says little of the others.
        if let Some(time) = record.time.filter(|_| record.is_success()) {
            (pace.succeeded, pace.time) = (pace.succeeded + 1, pace.time.saturating_add(time));
        }
    }

    /// Each job is expected to take the mean time of the finished jobs of its need, or else of all. If
    /// four of a need run at once, each uses a quarter of that time of the machine. GPU work and other
    /// work overlap, so the longer of the two counts.
    pub(super) fn time_left(&self) -> Option<Duration> {
        let succeeded: u32 = self.paces.values().map(|pace| pace.succeeded).sum();
        if succeeded == 0 || self.phase != RunPhase::Running {
            return None;
        }
        let overall =
            self.paces.values().map(|it| it.time.as_secs_f64()).sum::<f64>() / f64::from(succeeded);
        let mean = |pace: &Pace| match pace.succeeded {
            0 => overall,
            count => pace.time.as_secs_f64() / f64::from(count),
        };
        // Seconds of the whole machine, for jobs without GPUs and with them.
        let mut work = [0.0; 2];
        for (need, pace) in &self.paces {
            work[usize::from(need.wants_gpus())] +=
                f64::from(pace.unfinished) * mean(pace) / pace.at_once as f64;
        }
        let mut longest: f64 = 0.0;
        for Active { job, started, .. } in self.running.values() {
            let pace = &self.paces[&job.need];
            let done = started.elapsed().as_secs_f64().min(mean(pace));
            work[usize::from(job.need.wants_gpus())] -= done / pace.at_once as f64;
            longest = longest.max(mean(pace) - done);
        }
        let last =
            self.waiting.values().next_back().map_or(0.0, |job| mean(&self.paces[&job.need]));
        let left = Duration::try_from_secs_f64(work.into_iter().fold(longest.max(last), f64::max));
        left.ok().filter(|left| *left >= Duration::from_millis(100))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::jobs;
    use crate::run::progress::{JobOutcome, JobStatus};

    #[test]
    fn the_time_left_follows_each_needs_pace_and_width() {
        let text = "[gpu=0.25] a\n".repeat(9) + &"[gpu=1] b\n".repeat(3) + "[cpu=1] c";
        let jobs = jobs::read(&text, "").unwrap();
        let at_once = [(jobs[0].need, 4), (jobs[9].need, 1), (jobs[12].need, 8)].into();
        let mut tally = Scoreboard::new(&jobs, &at_once);
        let mut finish = |at: usize, status, minutes| {
            let mut record = JobProgress::new(&jobs[at]);
            record.end_attempt(JobOutcome::new(status, None), Some(Duration::from_mins(minutes)));
            tally.finish(&record);
            tally.time_left().map(|left| left.as_secs() / 60)
        };
        assert_eq!(finish(12, JobStatus::Failed, 1), None);
        assert_eq!(finish(0, JobStatus::Succeeded, 10), Some(8 * 10 / 4 + 3 * 10));
        assert_eq!(finish(9, JobStatus::Succeeded, 60), Some(8 * 10 / 4 + 2 * 60));
    }
}
