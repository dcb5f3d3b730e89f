//! Finding what there is to hand out, and refusing what cannot work before anything starts.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use slotwise::internal::{
    Enforcement, Gpus, HostBudgets, Inventory, Lists, MachineRoom, Stated, gpu_processes,
};
use slotwise::machine::Need;

use super::args::Options;
use super::jobs::ShellJob;
use super::mps;
use super::report::abridged;
use crate::text::counted;

pub(super) const NO_MPS: &str = "--mps cannot work here, so nothing was started";

/// Finds GPUs if any job may want one, and gives each job its need.
pub(super) fn resolve(
    stated: &[Stated],
    options: &Options,
    lists: Lists,
    warnings: &mut Vec<String>,
) -> Result<(Gpus, Vec<Need>)> {
    let needs = |has_gpus| stated.iter().map(move |stated| stated.of_job(has_gpus));
    let mut gpus = Gpus::default();
    if needs(true).any(Need::wants_gpus) {
        let needs_sizes =
            options.enforce || options.mps || needs(true).any(|need| need.gpu_memory().is_some());
        let is_asked_for = options.gpus.is_some() || needs(false).any(Need::wants_gpus);
        match Gpus::discover(options.gpus.as_deref(), lists, needs_sizes, warnings) {
            Ok(found) => gpus = found,
            Err(error) if is_asked_for => return Err(error.into()),
            Err(error) if error.is_absence() => {}
            Err(error) => bail!("{error}\nto run on CPUs instead, pass --each cpu=1"),
        }
    }
    let needs: Vec<_> = needs(!gpus.list.is_empty()).collect();
    if needs.iter().any(|need| need.gpu_count() > 1)
        && let Some(cause) = gpus.read_links()
    {
        warnings.push(format!("jobs of several GPUs may not get the best links: {cause}"));
    }
    Ok((gpus, needs))
}

pub(super) fn check_gpus_are_used(options: &Options, needs: &[Need]) -> Result<()> {
    ensure!(
        options.gpus.is_none() || needs.iter().any(|need| need.wants_gpus()),
        "--gpus is given, but every job asks for CPUs alone; ask for a GPU, as in --each gpu=1, or \
         leave --gpus out"
    );
    Ok(())
}

/// A dry run touches nothing, so it passes false for `may_open_account`.
pub(super) fn inventory(
    gpus: Gpus,
    needs: &[Need],
    options: &Options,
    may_open_account: bool,
    warnings: &mut Vec<String>,
) -> Result<Inventory> {
    let host = HostBudgets::new(options.cpus.map(|count| count.get().into()), options.memory);
    let is_counted = needs.iter().any(|&need| host.needs_account(need));
    let inventory =
        Inventory::new(gpus, host, may_open_account && is_counted && !options.ignore_others);
    let mut inventory = inventory.context("nothing was started (see --ignore-others)")?;
    inventory.enforcement = options.enforcement();
    inventory.minds_other_programs &= !options.ignore_others;
    if !needs.iter().any(|need| need.shares_a_gpu()) {
        return Ok(inventory);
    }
    match (inventory.enforcement, why_unmeasured(&inventory.gpus)) {
        (Enforcement::Strict, cause) => {
            let checked = cause.map_or_else(check_processes, |cause| bail!("{cause}"));
            warnings.extend(checked.context("--enforce cannot work here, so nothing was started")?);
        }
        (Enforcement::BesideOthers, Some(cause)) => warnings.push(not_held(cause)),
        _ => {}
    }
    if options.mps {
        check_mps(&inventory.gpus).context(NO_MPS)?;
        inventory.is_under_mps = true;
    }
    Ok(inventory)
}

pub(super) fn not_held(cause: &str) -> String {
    format!("a job that goes over its share of GPU memory will not be seen: {cause}")
}

pub(super) const HIDDEN_PROCESSES: &str =
    "nvidia-smi does not show this system's processes, as in a container without --pid=host";

fn why_unmeasured(gpus: &Gpus) -> Option<&str> {
    let elsewhere = "it takes Linux to tell whose a process is";
    gpus.why_unsized().or((!cfg!(target_os = "linux")).then_some(elsewhere))
}

/// Returns any doubt.
fn check_processes() -> Result<Option<String>> {
    let processes = gpu_processes()?;
    ensure!(
        processes.iter().all(|process| process.used.is_some()),
        "nvidia-smi gives no memory figure for processes"
    );
    Ok(processes.iter().any(|process| !process.id.exists()).then(|| not_held(HIDDEN_PROCESSES)))
}

/// All that can be known about `--mps` without starting its daemon.
fn check_mps(gpus: &Gpus) -> Result<()> {
    ensure!(mps::is_installed(), "{} is not on PATH", mps::CONTROL);
    gpus.why_unsized().map_or(Ok(()), |cause| bail!("{cause}"))
}

pub(super) fn check_all_can_fit(jobs: &[&ShellJob], inventory: &Inventory) -> Result<()> {
    let (mut idle, mut limits) = (MachineRoom::new(inventory)?, HashMap::new());
    let problem = |&&ShellJob { line, need, .. }: &&ShellJob| {
        let limit = limits.entry(need).or_insert_with(|| idle.limit_on(need, &[])).as_ref()?;
        Some(format!("  line {line} needs {need}, but {limit}\n"))
    };
    let problems: Vec<_> = jobs.iter().filter_map(problem).collect();
    ensure!(
        problems.is_empty(),
        "{} can never fit, so nothing was started (see --gpus, --cpus and --memory):\n{}",
        counted(problems.len(), "job"),
        abridged(&problems).trim_end()
    );
    Ok(())
}
