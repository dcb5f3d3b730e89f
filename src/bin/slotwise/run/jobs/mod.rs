//! The job file: one shell command per line, optionally after `[its need]`.

mod script;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use slotwise::internal::{Lists, Stated};
use slotwise::machine::Need;

use super::origin::Origin;
pub(super) use script::{
    PICKS_ITS_OWN_GPUS, check_is_no_script, keeping_the_hook, picks_its_own_gpus,
};

const MAX_JOBS: usize = 100_000;
/// Opens a file that a run wrote. Version 1 had no such line and no `job=`.
const HEADER: &str = "# slotwise jobs, version ";
const VERSION: u32 = 2;
/// Begins the comment below that, so that a copy of the file still runs as the first did.
const ORIGIN: &str = "# first run: ";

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
pub(super) struct ShellJob<N = Need> {
    /// The line on which it starts, which orders the queue.
    pub(super) line: usize,
    pub(super) number: JobNumber,
    pub(super) need: N,
    pub(super) command: String,
}

impl ShellJob<Stated> {
    pub(super) fn with(self, need: Need) -> ShellJob {
        ShellJob { line: self.line, number: self.number, need, command: self.command }
    }
}

pub(super) struct JobFile {
    /// In file order.
    pub(super) jobs: Vec<ShellJob<Stated>>,
    /// Whether a run wrote it.
    pub(super) is_stored: bool,
    pub(super) origin: Option<Origin>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct OriginV1 {
    version: u32,
    directory: String,
    gpus: Option<String>,
    gpu_lists: BTreeMap<String, String>,
    variables: BTreeSet<String>,
}

/// `each` is for what a line's brackets leave out.
pub(super) fn parse(text: &str, each: Stated) -> Result<JobFile> {
    let is_stored = is_stored(text)?;
    let no_cpu: Stated = "cpu=0".parse()?;
    // In a stored file a need is whole, and means no GPU unless it names one.
    let complete = |own: Option<Stated>| match is_stored {
        true => own.unwrap_or(each).or(no_cpu),
        false => own.unwrap_or_default().or(each),
    };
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
        let job = read_job(whole, line, complete).with_context(|| format!("line {line}"))?;
        ensure!(
            numbers.insert(job.number),
            "line {line}: there is a job {} already; give one of the two another job=NUMBER",
            job.number
        );
        jobs.push(job);
    }
    ensure!(!jobs.is_empty(), "there are no commands; write one shell command per line");
    let origin = text.lines().take(2).find_map(|line| line.strip_prefix(ORIGIN));
    let origin = origin.map(read_origin).transpose().context("the line on its first run")?;
    Ok(JobFile { jobs, is_stored, origin })
}

/// A file that [`parse`] reads back as these jobs, whatever `--each` says.
pub(super) fn to_file<'a>(jobs: impl IntoIterator<Item = &'a ShellJob>, origin: &Origin) -> String {
    let Origin { directory, gpus, lists, variables } = origin.clone();
    let directory = directory.to_string_lossy().into_owned();
    let origin = OriginV1 { version: 1, directory, gpus, gpu_lists: lists.0, variables };
    let origin = serde_json::to_string(&origin).expect("its keys are text");
    let head = format!("{HEADER}{VERSION}\n{ORIGIN}{origin}\n");
    let line = |job: &ShellJob| format!("[job={},{}] {}\n", job.number, job.need, job.command);
    [head].into_iter().chain(jobs.into_iter().map(line)).collect()
}

fn read_origin(json: &str) -> Result<Origin> {
    let OriginV1 { version, directory, gpus, gpu_lists, variables } = serde_json::from_str(json)?;
    ensure!(version == 1, "it is of version {version}, and this slotwise reads 1; upgrade it");
    Ok(Origin { directory: directory.into(), gpus, lists: Lists(gpu_lists), variables })
}

fn is_stored(text: &str) -> Result<bool> {
    let stated = text.lines().next().and_then(|first| first.strip_prefix(HEADER));
    match stated.and_then(|version| version.trim().parse::<u32>().ok()) {
        Some(version) if version > VERSION => {
            bail!("it is of version {version}, and this slotwise reads up to {VERSION}; upgrade it")
        }
        version => Ok(version == Some(VERSION)),
    }
}

/// `complete` makes a need of what the line states, if it states any.
fn read_job(
    text: &str,
    line: usize,
    complete: impl Fn(Option<Stated>) -> Stated,
) -> Result<ShellJob<Stated>> {
    let Some(rest) = text.strip_prefix('[').filter(|rest| opens_need(rest)) else {
        if let Some((name @ ("gpu" | "cpu"), _)) = text.split_once('=') {
            bail!(
                "{name}= would set a shell variable; put a need in brackets, as in \
                 [{name}=1] COMMAND, or write env {name}=... for a variable"
            );
        }
        return Ok(ShellJob {
            line,
            number: JobNumber(line),
            need: complete(None),
            command: command(text)?,
        });
    };
    let (brackets, rest) = rest.split_once(']').context("the need lacks its closing ]")?;
    let (numbers, amounts): (Vec<_>, Vec<_>) =
        Stated::entries(brackets).partition(|entry| stated_number(entry).is_some());
    let number = match numbers[..] {
        [] => line,
        [entry] => stated_number(entry)
            .and_then(|number| number.parse().ok())
            .with_context(|| format!("{entry:?} does not give a whole number"))?,
        _ => bail!("job is named twice; give it one number"),
    };
    let is_only_numbered = amounts.is_empty() && !numbers.is_empty();
    let own = Stated::from_entries(amounts.into_iter())?;
    let need = complete((!is_only_numbered).then_some(own));
    Ok(ShellJob { line, number: JobNumber(number), need, command: command(rest)? })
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
    Ok(text.to_owned())
}

/// Tells `[gpu=1]` and `[ gpu=1 ]` from the shell's `[ -f done ]` and `[[ -f done ]]`.
fn opens_need(after_bracket: &str) -> bool {
    let names_resource = |(name, _)| Stated::is_resource(name);
    !after_bracket.starts_with([' ', '\t', '['])
        || after_bracket.split_once('=').is_some_and(names_resource)
}

/// The jobs of a file, on a machine with no GPUs.
#[cfg(test)]
pub(super) fn read(text: &str, each: &str) -> Result<Vec<ShellJob>> {
    let resolve = |job: ShellJob<Stated>| {
        let need = job.need.of_job(false);
        job.with(need)
    };
    Ok(parse(text, each.parse()?)?.jobs.into_iter().map(resolve).collect())
}

#[cfg(test)]
mod tests {
    use slotwise::internal::{Gpus, HostBudgets, Inventory, MachineRoom};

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
        let inventory =
            Inventory::new(Gpus::default(), HostBudgets::new(None, None), false).unwrap();
        let room = MachineRoom::new(&inventory).unwrap();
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
            let Ok(jobs) = read(&text, "gpu=1/7") else { continue };
            if check_is_no_script(&Vec::from_iter(&jobs)).is_err() {
                continue;
            }
            accepted += 1;
            jobs.iter().for_each(|job| _ = room.has_free(job.need));
            let again = read(&to_file(&jobs, &Origin::default()), "cpu=9,mem=1GiB");
            let again = again.unwrap_or_else(|error| panic!("{text:?}: {error:#}"));
            let contents = |job: &ShellJob| (job.number, job.need, job.command.clone());
            assert!(
                jobs.iter().map(contents).eq(again.iter().map(contents)),
                "{text:?}: {again:?}"
            );
        }
        assert!((2000..15_000).contains(&accepted), "{accepted}");
    }
}
