//! Showing a run while it goes: a live view on a terminal, plain lines elsewhere.
//!
//! This has its own thread and reads only the supervisor's notices, so a slow or closed terminal
//! holds up no job.

mod bars;
mod scene;
mod screen;
mod tally;
mod terminal;

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use slotwise::machine::Share;

use super::jobs::Job;
use super::progress::{Notice, Record, Status};
use super::words::{gpu_list, warning};
use crate::text::printable;
use crate::times;
pub(super) use scene::Scene;
use scene::advice;
use screen::Screen;
use terminal::FullScreen;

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
            Notice::Started { job, gpus, .. } => began(job, "started", gpus),
            Notice::Adopted { job, gpus, .. } => began(job, "is still running", gpus),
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

fn began(job: &Job, verb: &str, gpus: &[Share]) -> String {
    let place = if gpus.is_empty() { String::new() } else { format!(" on GPU {}", gpu_list(gpus)) };
    format!("job {} {verb}{place} [{}] {}", job.number, job.need, printable(&job.command))
}

fn ended(Record { job, time, outcome, peak, .. }: &Record<'_>) -> String {
    if outcome.status == Status::Lost {
        return format!("job {} ended unseen", job.number);
    }
    let peak = peak.map(|peak| format!(", peak {}", peak.mib)).unwrap_or_default();
    format!(
        "job {} ended after {}: {outcome}{peak}",
        job.number,
        times::shown(time.unwrap_or_default())
    )
}
