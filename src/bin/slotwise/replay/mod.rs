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
use self::input::{Files, ReadOptions, Workload};
use self::memory::MemoryBudget;
use self::output::{OutputFile, Placements};
use self::queueing::QueueRules;
use self::report::{PolicyReport, ReplayFindings};
use self::waits::WaitTarget;
use crate::text;

pub(crate) fn run(args: ReplayArgs) -> Result<ExitCode> {
    check_paths(&args)?;
    let workload = read(&args)?;
    if let Some(target) = args.queueing.target_wait {
        size(&args, &workload, target)?;
    } else if args.queueing.any() || (workload.tasks.kind.queues() && args.order.is_none()) {
        let rules = QueueRules::new(&args, &workload)?;
        report(&args, &workload, |policy, placements, progress| {
            queueing::replay(&workload, &rules, policy, placements, progress)
        })?;
    } else {
        report(&args, &workload, |policy, placements, progress| {
            placing::replay(&workload, policy, placements, progress)
        })?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads the workload, and says what was left out of it or looks wrong.
fn read(args: &ReplayArgs) -> Result<Workload> {
    let budget = MemoryBudget::new(args.max_memory);
    let mut workload = if args.tasks.is_empty() {
        Workload::generated(budget)?
    } else {
        let (nodes, order) = (args.nodes.as_deref(), args.order.as_deref());
        let options = ReadOptions {
            pools: &args.pool,
            renames: &args.column,
            share_by: &args.share_by,
            spans_nodes: args.span_nodes,
            has_order: order.is_some(),
            adds_nodes: args.queueing.adds_nodes(),
            is_sizing: args.queueing.target_wait.is_some(),
        };
        Workload::read(&Files { nodes, tasks: &args.tasks, order }, options, budget)?
    };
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
    for resource in workload.unknown_resources() {
        workload.warn(&format!(
            "tasks ask for `{resource}`, which the node file does not list, so they fit nowhere"
        ));
    }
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
    replay: impl Fn(PolicyName, Option<&mut Placements>, &ProgressBar) -> Result<PolicyReport<F>>,
) -> Result<()> {
    let placements = args.placements.as_deref().map(|path| Placements::create(path, args.times));
    let mut placements = placements.transpose()?;
    let mut plot = args.plot.as_deref().map(OutputFile::create).transpose()?;
    let mut reports = Vec::new();
    for policy in args.policies() {
        reports.push(replay(*policy, placements.as_mut(), &progress_bar(policy.to_string())?)?);
    }
    if let Some(plot) = &mut plot {
        plot.write_all(F::plot(&reports)?.as_bytes())?;
    }
    placements.map(Placements::commit).transpose()?;
    plot.map(OutputFile::commit).transpose()?;

    if args.outputs().any(output::is_standard_output) {
        return Ok(());
    }
    let noted = |report| Noted::new(report, workload);
    match (args.json, args.compare) {
        (true, true) => text::print_json(&reports.iter().map(noted).collect::<Vec<_>>()),
        (true, false) => text::print_json(&noted(&reports[0])),
        (false, _) => Ok(write!(io::stdout(), "{}", report::text(&reports))?),
    }
}

/// Finds the fewest nodes for a target, then writes the plot and the table.
fn size(args: &ReplayArgs, workload: &Workload, target: WaitTarget) -> Result<()> {
    let rules = QueueRules::new(args, workload)?;
    let plot = args.plot.as_deref().map(OutputFile::create).transpose()?;
    let sizing = sizing::size(workload, &rules, args, target, progress_bar("sizing".into())?)?;
    if let Some(mut plot) = plot {
        plot.write_all(sizing.plot()?.as_bytes())?;
        plot.commit()?;
    }
    match args.json {
        _ if args.outputs().any(output::is_standard_output) => Ok(()),
        true => text::print_json(&Noted::new(&sizing, workload)),
        false => Ok(write!(io::stdout(), "{}", sizing.text())?),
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
