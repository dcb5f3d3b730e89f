//! Showing a run while it goes: a live view on a terminal, plain lines elsewhere.
//!
//! This has its own thread and reads only the supervisor's notices, so a slow or closed terminal
//! holds up no job.

mod screen;

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::io::{self, Stdout, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::execute;
use ratatui::crossterm::terminal::{EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::widgets::Widget;
use rustix::process::getpgrp;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use slotwise::Total;
use slotwise::internal::Inventory;
use slotwise::machine::{Need, Share};

use super::jobs::{JobNumber, ShellJob};
use super::progress::{JobProgress, JobStatus, Notice, Peak, RunPhase};
use super::report::{gpu_list, warning};
use crate::text::printable;
use crate::times;
use screen::Screen;

const FRAME: Duration = Duration::from_millis(200);

/// Returns when the supervisor has finished, or when there is nowhere left to write.
pub(super) fn show<'a>(scene: Scene<'a>, notices: Receiver<Notice<'a>>, spares_stdout: bool) {
    // The summary is saved whatever happens to the output.
    let _ = if spares_stdout {
        plain(scene, io::stderr(), notices)
    } else if let Some(terminal) = FullScreen::enter() {
        live(scene, terminal, &notices)
    } else {
        plain(scene, io::stdout(), notices)
    };
}

fn live<'a>(
    mut scene: Scene<'a>,
    mut terminal: FullScreen,
    notices: &Receiver<Notice<'a>>,
) -> io::Result<()> {
    let began = Instant::now();
    loop {
        terminal.draw(Screen { scene: &scene, elapsed: began.elapsed() })?;
        let next_frame = Instant::now() + FRAME;
        while let Some(patience) = next_frame.checked_duration_since(Instant::now()) {
            match notices.recv_timeout(patience) {
                Ok(notice) => scene.tally.add(notice),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }
}

fn plain<'a>(
    mut scene: Scene<'a>,
    mut out: impl Write,
    notices: Receiver<Notice<'a>>,
) -> io::Result<()> {
    writeln!(out, "{}", scene.heading)?;
    let mut next_estimate = Instant::now();
    for notice in notices {
        let mut line = match &notice {
            Notice::Started(job, gpus, _) => began(job, "started", gpus),
            Notice::Adopted(job, gpus, _) => began(job, "is still running", gpus),
            Notice::Requeued(record) => format!("{}; it will run again", ended(record)),
            Notice::Finished(record) => {
                format!("{} ({}/{})", ended(record), scene.tally.finished + 1, scene.jobs.len())
            }
            Notice::Entered(phase) => advice(*phase).to_owned(),
            Notice::Warning(text) => {
                let _ = io::stderr().write_all(warning(text).as_bytes());
                continue;
            }
            Notice::Grew(..) | Notice::HeldByOthers(_) => continue,
        };
        let is_finish = matches!(notice, Notice::Finished(_));
        scene.tally.add(notice);
        // An estimate looks at every need, so a burst of ends shares one.
        if is_finish && Instant::now() >= next_estimate {
            line.extend(scene.time_left());
            next_estimate = Instant::now() + FRAME;
        }
        out.write_all((line + "\n").as_bytes())?;
    }
    Ok(())
}

fn began(job: &ShellJob, verb: &str, gpus: &[Share]) -> String {
    let place = if gpus.is_empty() { String::new() } else { format!(" on GPU {}", gpu_list(gpus)) };
    format!("job {} {verb}{place} [{}] {}", job.number, job.need, printable(&job.command))
}

fn ended(JobProgress { job, time, outcome, peak, .. }: &JobProgress<'_>) -> String {
    if outcome.status == JobStatus::Lost {
        return format!("job {} ended unseen", job.number);
    }
    let peak = peak.map(|peak| format!(", peak {}", peak.mib)).unwrap_or_default();
    let time = times::shown(time.unwrap_or_default());
    format!("job {} ended after {time}: {outcome}{peak}", job.number)
}

/// The value that switches a special key off.
const NO_KEY: u8 = if cfg!(target_os = "linux") { 0 } else { 0xff };

/// The alternate screen, with typing hidden. It is not raw mode: Ctrl-C stays a signal, so it
/// works however this thread fares.
struct FullScreen {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    original: Termios,
}

impl FullScreen {
    /// Gives `None` unless output is a capable terminal with this process in its foreground.
    fn enter() -> Option<Self> {
        let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
        if is_dumb || termios::tcgetpgrp(io::stdout()).ok()? != getpgrp() {
            return None;
        }
        termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 0)?;
        let original = termios::tcgetattr(io::stdout()).ok()?;
        let mut quiet = original.clone();
        quiet.local_modes.remove(LocalModes::ECHO);
        // Otherwise Ctrl-C would discard a frame that is half written.
        quiet.local_modes.insert(LocalModes::NOFLSH);
        // Ctrl-Z would suspend the runner but none of its jobs, and leave this screen up.
        quiet.special_codes[SpecialCodeIndex::VSUSP] = NO_KEY;

        let terminal = Terminal::new(CrosstermBackend::new(io::stdout())).ok()?;
        let screen = Self { terminal, original };
        termios::tcsetattr(io::stdout(), OptionalActions::Now, &quiet).ok()?;
        execute!(io::stdout(), EnterAlternateScreen).ok()?;
        Some(screen)
    }

    fn draw(&mut self, screen: impl Widget) -> io::Result<()> {
        self.terminal.draw(|frame| frame.render_widget(screen, frame.area())).map(drop)
    }
}

impl Drop for FullScreen {
    fn drop(&mut self) {
        // Errors mean that the terminal has gone. `Flush` keeps unseen typing from the shell.
        let _ = execute!(io::stdout(), LeaveAlternateScreen);
        let _ = termios::tcsetattr(io::stdout(), OptionalActions::Flush, &self.original);
    }
}

pub(super) struct Scene<'a> {
    pub(super) heading: String,
    pub(super) jobs: &'a [ShellJob],
    pub(super) inventory: &'a Inventory,
    pub(super) tally: Scoreboard<'a>,
}

impl Scene<'_> {
    /// The end of a line of progress, if there is an estimate.
    fn time_left(&self) -> Option<String> {
        self.tally.time_left().map(|left| format!(", about {} left", times::shown(left)))
    }
}

fn advice(phase: RunPhase) -> &'static str {
    match phase {
        RunPhase::Running => "Ctrl-C stops starting jobs.",
        RunPhase::Draining => "No more jobs will start. Ctrl-C now ends those that are running.",
        RunPhase::Ending => "Ending the running jobs. Ctrl-C now kills them.",
        RunPhase::Killing => "Killing the running jobs.",
    }
}

pub(super) struct Scoreboard<'a> {
    phase: RunPhase,
    /// By line, as is `waiting`.
    running: BTreeMap<usize, Active<'a>>,
    waiting: BTreeMap<usize, &'a ShellJob>,
    finished: usize,
    failed: Vec<JobNumber>,
    /// The share of each GPU that other runs hold. Empty until there is one.
    held_by_others: Vec<Total>,
    pub(super) warnings: Vec<String>,
    paces: HashMap<Need, Pace>,
}

struct Active<'a> {
    job: &'a ShellJob,
    gpus: Vec<Share>,
    started: Instant,
    peak: Option<Peak>,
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
    pub(super) fn new(jobs: &'a [ShellJob], at_once: &HashMap<Need, u64>) -> Self {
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

    fn add(&mut self, notice: Notice<'a>) {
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

    pub(super) fn finish(&mut self, record: &JobProgress<'_>) {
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
    fn time_left(&self) -> Option<Duration> {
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
