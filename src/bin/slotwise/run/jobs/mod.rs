//! The job file: one shell command per line, optionally after `[its need]`.

mod shell;

use std::collections::HashSet;
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::gpus::variables::VISIBLE_DEVICES;
use super::need::{self, Need};
use super::words::some_jobs;
use crate::shell::{Flaw, Line};

const MAX_JOBS: usize = 100_000;
/// Opens a file that a run wrote. Version 1 had no such line and no `job=`.
const HEADER: &str = "# slotwise jobs, version ";
const VERSION: u32 = 2;

/// Names a job everywhere. It is the line on which the job starts, unless that line says `job=N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct JobNumber(usize);

impl JobNumber {
    pub(super) fn get(self) -> usize {
        self.0
    }
}

impl fmt::Display for JobNumber {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Debug)]
pub(super) struct Job {
    /// The line on which it starts, which orders the queue.
    pub(super) line: usize,
    pub(super) number: JobNumber,
    pub(super) need: Need,
    pub(super) command: String,
}

/// Returns the jobs in file order.
pub(super) fn parse(text: &str, default: Need) -> Result<Vec<Job>> {
    check_version(text)?;
    let (mut jobs, mut numbers) = (Vec::new(), HashSet::new());
    for (line, whole) in crate::shell::lines(text) {
        let whole = whole.trim_start();
        if whole.is_empty() || whole.starts_with('#') {
            continue;
        }
        ensure!(
            jobs.len() < MAX_JOBS,
            "there are more jobs than the limit of {MAX_JOBS}; split the file"
        );
        let job = read_job(whole, line, default).with_context(|| format!("line {line}"))?;
        ensure!(
            numbers.insert(job.number),
            "line {line}: there is a job {} already; give one of the two another job=NUMBER",
            job.number
        );
        jobs.push(job);
    }
    ensure!(!jobs.is_empty(), "there are no commands; write one shell command per line");
    Ok(jobs)
}

/// A file that [`parse`] reads back as these jobs, whatever `--each` says.
pub(super) fn to_file<'a>(jobs: impl IntoIterator<Item = &'a Job>) -> String {
    let line = |job: &Job| format!("[job={},{}] {}\n", job.number, job.need, job.command);
    [format!("{HEADER}{VERSION}\n")].into_iter().chain(jobs.into_iter().map(line)).collect()
}

/// Points out lines that were written for a script, and will not do here what they did there.
pub(super) fn warnings(jobs: &[Job]) -> Vec<String> {
    let matching = |test: &dyn Fn(&str) -> bool| {
        some_jobs(jobs.iter().filter(|job| test(&job.command)).map(|job| job.number))
    };
    let setup = matching(&shell::only_sets_up).map(|which| {
        format!(
            "{which}: each line has a shell of its own, so a line such as `cd` or `export` does \
             nothing for later ones; do it before `slotwise run`, or join it to each command with &&"
        )
    });
    let pinned = matching(&shell::picks_its_own_gpus).map(|which| {
        format!(
            "{which}: a line that sets {VISIBLE_DEVICES} (or AMD's list) can run on GPUs that \
             it was not given; remove that, and ask with [gpu=1] or --each gpu=1"
        )
    });
    let cut = matching(&shell::has_broken_continuation).map(|which| {
        format!(
            "{which}: a blank follows the final \\, so the next line is a job of its own; remove \
             the blank"
        )
    });
    [setup, pinned, cut].into_iter().flatten().collect()
}

fn check_version(text: &str) -> Result<()> {
    let stated = text.lines().next().and_then(|first| first.strip_prefix(HEADER));
    match stated.and_then(|version| version.trim().parse::<u32>().ok()) {
        Some(version) if version > VERSION => {
            bail!("it is of version {version}, and this slotwise reads up to {VERSION}; upgrade it")
        }
        _ => Ok(()),
    }
}

fn read_job(text: &str, line: usize, default: Need) -> Result<Job> {
    let Some(rest) = text.strip_prefix('[').filter(|rest| opens_need(rest)) else {
        if let Some((name @ (need::GPU | need::CPU), _)) = text.split_once('=') {
            bail!(
                "{name}= would set a shell variable; put a need in brackets, as in \
                 [{name}=1] COMMAND, or write env {name}=... for a variable"
            );
        }
        return Ok(Job { line, number: JobNumber(line), need: default, command: command(text)? });
    };
    let (brackets, rest) = rest.split_once(']').context("the need lacks its closing ]")?;
    let (numbers, amounts): (Vec<_>, Vec<_>) =
        need::entries(brackets).partition(|entry| stated_number(entry).is_some());
    let number = match numbers[..] {
        [] => line,
        [entry] => stated_number(entry)
            .and_then(|number| number.parse().ok())
            .with_context(|| format!("{entry:?} does not give a whole number"))?,
        _ => bail!("job is named twice; give it one number"),
    };
    let is_only_numbered = amounts.is_empty() && !numbers.is_empty();
    let need = if is_only_numbered { default } else { Need::from_entries(amounts.into_iter())? };
    Ok(Job { line, number: JobNumber(number), need, command: command(rest)? })
}

/// The value of an entry such as `job=17`.
fn stated_number(entry: &str) -> Option<&str> {
    let (name, value) = entry.split_once('=')?;
    name.trim().eq_ignore_ascii_case("job").then(|| value.trim())
}

fn command(text: &str) -> Result<String> {
    let text = text.trim_start();
    ensure!(!text.is_empty() && !text.starts_with('#'), "there is no command to run");
    ensure!(!text.contains('\0'), "it holds a NUL byte; save the file as UTF-8 text");
    let line = Line::read(text);
    if let Some(flaw @ Flaw::EndsIn(_)) = line.flaw {
        bail!(flaw);
    }
    if line.ends_in_background {
        bail!("it ends in &, so the job would be over at once; remove the &");
    }
    Ok(text.to_owned())
}

/// Tells `[gpu=1]` and `[ gpu=1 ]` from the shell's `[ -f done ]` and `[[ -f done ]]`.
fn opens_need(after_bracket: &str) -> bool {
    let names_resource = |(name, _)| need::resource(name).is_some();
    !after_bracket.starts_with([' ', '\t', '['])
        || after_bracket.split_once('=').is_some_and(names_resource)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `--resume` and `rerun.txt` rest on this.
    #[test]
    fn garbage_is_refused_or_is_stored_as_the_same_jobs() {
        let names = ["gpu=", "gpu=", "cpu=", "mem=", "job=", " GPUs = ", ""];
        let amounts: Vec<_> =
            "0 1 2 0.25 1/3 1/0 50% 1.5 2x 0x 6000MiB 1.5GiB 0MiB 1e-9 1e30 - . é \
                               4294967296 18446744073709551615"
                .split(' ')
                .collect();
        let words = ["a", "a", " ", "\t", "\\", "\\\n", "\n", "#", "'", "\"", "&", ";", "[", "]"];
        let words = [&words[..], &["=", "é", "\u{a0}", "cd ", "CUDA_VISIBLE_DEVICES="]].concat();
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
        let mut some = |pieces: &[&str], most| -> String {
            (0..random.usize(1..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
        };
        for case in 0..20_000 {
            let need: Vec<_> =
                (0..case % 3).map(|_| some(&names, 1) + &some(&amounts, 2)).collect();
            let need =
                if need.is_empty() { String::new() } else { format!("[{}]", need.join(",")) };
            let text = need + &some(&words, 8);
            let Ok(jobs) = parse(&text, "gpu=1/7".parse().unwrap()) else { continue };
            accepted += 1;
            warnings(&jobs);
            jobs.iter().for_each(|job| drop(job.need.request()));
            let again = parse(&to_file(&jobs), "cpu=9".parse().unwrap());
            let again = again.unwrap_or_else(|error| panic!("{text:?}: {error:#}"));
            let contents = |job: &Job| (job.number, job.need, job.command.clone());
            assert!(
                jobs.iter().map(contents).eq(again.iter().map(contents)),
                "{text:?}: {again:?}"
            );
        }
        assert!((5000..15_000).contains(&accepted), "{accepted}");
    }
}
