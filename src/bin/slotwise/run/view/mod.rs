//! Showing a run while it goes: a live view on a terminal, plain lines elsewhere.
//!
//! This has its own thread and reads only the supervisor's notices, so a slow or closed terminal
//! holds up no job.

mod bars;
mod screen;
mod tally;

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
use slotwise::internal::Inventory;
use slotwise::machine::Share;

use super::jobs::ShellJob;
use super::progress::{JobProgress, JobStatus, Notice, RunPhase};
use super::words::{gpu_list, warning};
use crate::text::printable;
use crate::times;
use screen::Screen;
pub(super) use tally::Scoreboard;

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
