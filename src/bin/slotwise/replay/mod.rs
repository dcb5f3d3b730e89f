//! `slotwise replay`: pushes a workload through a cluster and reports what became of it.

mod args;
mod chart;
mod format;
mod input;
mod memory;
mod meter;
mod misfits;
mod output;
mod placing;
mod queueing;
mod report;
mod sizing;
mod timeline;
mod waits;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use self::args::PolicyName;
pub(crate) use self::args::ReplayArgs;
use self::input::Workload;
use self::output::{OutputFile, Placements};
use self::queueing::QueueRules;
use self::report::{PolicyReport, ReplayFindings};
use crate::text;

pub(crate) fn run(args: ReplayArgs) -> Result<ExitCode> {
    check_paths(&args)?;
    let workload = read(&args)?;
    let queues = args.queueing.any() || (workload.tasks.kind.queues() && args.order.is_none());
    let rules = queues.then(|| QueueRules::new(&args, &workload)).transpose()?;
    // A file that cannot be written is refused before the replay, which may be long.
    let plot = args.plot.as_deref().map(OutputFile::create).transpose()?;
    match (&rules, args.queueing.target_wait) {
        (Some(rules), Some(target)) => {
            let sizing =
                sizing::size(&workload, rules, &args, target, progress_bar("sizing".into())?)?;
            plot.map(|file| file.commit_with(&sizing.plot()?)).transpose()?;
            print(&args, &Noted::new(&sizing, &workload), || sizing.text())?;
        }
        (Some(rules), None) => report(&args, &workload, plot, |policy, placements, progress| {
            queueing::replay(&workload, rules, policy, placements, progress)
        })?,
        (None, _) => report(&args, &workload, plot, |policy, placements, progress| {
            placing::replay(&workload, policy, placements, progress)
        })?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads the workload, and says what was left out of it or looks wrong.
fn read(args: &ReplayArgs) -> Result<Workload> {
    let mut workload = Workload::read(args)?;
    let backfill = args.queueing.backfill_for(workload.tasks.kind).filter(|_| args.order.is_none());
    ensure!(
        backfill.is_some() || args.queueing.estimates.is_none(),
        "--estimates is for backfill; add --backfill easy"
    );
    if args.order.is_none() {
        let estimates = args.queueing.estimates;
        workload.notes.extend(queueing::notes_on_limits(&workload.tasks.rows, backfill, estimates));
    } else if workload.tasks.kind.queues() {
        let note = "with --order no task waits, so jobs, limits and dependencies play no part";
        workload.notes.push(note.into());
    }
    workload.notes.iter().for_each(|note| text::tell("note", note));
    Ok(workload)
}

/// A report as `--json` gives it.
#[derive(Serialize)]
struct Noted<'a, R> {
    #[serde(flatten)]
    report: &'a R,
    notes: &'a [String],
    warnings: Vec<String>,
}

impl<'a, R> Noted<'a, R> {
    fn new(report: &'a R, workload: &'a Workload) -> Self {
        Noted { report, notes: &workload.notes, warnings: workload.warnings() }
    }
}

/// Replays under each policy asked for, then writes the files and the summary.
fn report<F: ReplayFindings>(
    args: &ReplayArgs,
    workload: &Workload,
    plot: Option<OutputFile>,
    replay: impl Fn(PolicyName, Option<&mut Placements>, &ProgressBar) -> Result<PolicyReport<F>>,
) -> Result<()> {
    let placements = args.placements.as_deref().map(|path| Placements::create(path, args.times));
    let mut placements = placements.transpose()?;
    let mut reports = Vec::new();
    for policy in args.policies() {
        reports.push(replay(*policy, placements.as_mut(), &progress_bar(policy.to_string())?)?);
    }
    plot.map(|file| file.commit_with(&F::plot(&reports)?)).transpose()?;
    placements.map(Placements::commit).transpose()?;
    let noted = Vec::from_iter(reports.iter().map(|report| Noted::new(report, workload)));
    let text = || report::text(&reports);
    if args.compare { print(args, &noted, text) } else { print(args, &noted[0], text) }
}

/// Prints the summary, unless a file has taken its place.
fn print(args: &ReplayArgs, json: &impl Serialize, words: impl Fn() -> String) -> Result<()> {
    match args.json {
        _ if args.outputs().any(output::is_standard_output) => Ok(()),
        true => text::print_json(json),
        false => Ok(write!(io::stdout(), "{}", words())?),
    }
}

/// Drawn only if standard error is a terminal.
fn progress_bar(message: String) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {elapsed}")?;
    let bar = ProgressBar::no_length().with_style(style).with_message(message);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

fn check_paths(args: &ReplayArgs) -> Result<()> {
    let mut taken: Vec<_> = args.inputs().map(output::resolve).collect();
    for path in args.outputs().filter(|path| !output::is_standard_output(path)) {
        let file = output::resolve(path);
        ensure!(
            !taken.contains(&file),
            "{} is named twice and would be overwritten; choose another name for the output",
            path.display()
        );
        taken.push(file);
    }
    let printed = args.outputs().filter(|path| output::is_standard_output(path)).count();
    ensure!(
        printed + usize::from(args.json) <= 1,
        "only one of --placements, --plot and --json can go to standard output"
    );
    Ok(())
}
