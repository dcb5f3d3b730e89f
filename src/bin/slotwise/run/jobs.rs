//! The job file: one shell command per line, optionally after `[its need]`.
//!
//! Reading and writing it come first, then the lines that belong in a script, and last what a run
//! records so that its jobs mean the same when they run again.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use slotwise::internal::{DEVICE_VARIABLES, Lists, Stated, VISIBLE_DEVICES};
use slotwise::machine::Need;

use super::report::abridged;
use crate::shell::Statement::Function;
use crate::shell::{Assignment, Line, ShellFlaw, is_in_name};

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

/// Commands whose whole effect is on the shell that runs them.
const SETUP_COMMANDS: [&str; 18] = [
    "cd",
    "pushd",
    "popd",
    "export",
    "unset",
    "set",
    "shopt",
    "ulimit",
    "umask",
    "alias",
    "module",
    "ml",
    "declare",
    "typeset",
    "readonly",
    "trap",
    "deactivate",
    "workon",
];
/// The endings of files that are sourced for their variables. Any other may be the job's work.
const SETUP_FILES: [&str; 9] =
    ["activate", "rc", "env", "env.sh", "conda.sh", "profile", "setup.sh", "setup.bash", "vars.sh"];

pub(super) const PICKS_ITS_OWN_GPUS: &str = "it changes CUDA_VISIBLE_DEVICES (or AMD's list), \
    and so could run on a GPU that it was not given; remove that, and name the GPUs with --gpus";

pub(super) fn check_is_no_script(jobs: &[&ShellJob]) -> Result<()> {
    let problem =
        |job: &&ShellJob| Some(format!("  line {}: {}\n", job.line, why_no_job(&job.command)?));
    let problems: Vec<_> = jobs.iter().filter_map(problem).collect();
    ensure!(
        problems.is_empty(),
        "each line is a job with a shell of its own, so nothing was started:\n{}",
        abridged(&problems).trim_end()
    );
    Ok(())
}

fn why_no_job(command: &str) -> Option<String> {
    let line = Line::read(command);
    Some(match &line.flaw {
        Some(flaw @ (ShellFlaw::Unclosed(_) | ShellFlaw::Unopened(_))) => {
            format!("{flaw}; put the whole of it on one line, or in a script that a line runs")
        }
        Some(
            flaw @ (ShellFlaw::EndsIn(_) | ShellFlaw::BrokenContinuation | ShellFlaw::Stray(_)),
        ) => flaw.to_string(),
        _ if line.ends_in_background => "it ends in &, which hides its result; remove the &".into(),
        _ if command.contains("_VISIBLE_DEVICES") && sets_a_list(&line) => {
            PICKS_ITS_OWN_GPUS.into()
        }
        None if only_sets_up(&line, command) || defines_only_a_function(command) => {
            "it only sets up its own shell; do that before `slotwise run`, or join it to each \
             command with &&"
                .into()
        }
        _ => return None,
    })
}

/// Whether a line does nothing but change its own shell, as `cd data || exit` and `RATE=0.1` do.
fn only_sets_up(line: &Line<'_>, text: &str) -> bool {
    let sets_up = |words: &Vec<&str>| match words[..] {
        [first, ..] if SETUP_COMMANDS.contains(&first) => true,
        ["conda" | "mamba" | "micromamba" | "pyenv" | "source", "activate" | "deactivate", ..] => {
            true
        }
        ["spack", "load" | "env", ..] | ["exec"] => true,
        ["eval", printed] => {
            ["hook", "init", "env"].iter().any(|word| printed.contains(word))
                && printed.trim_start_matches('"').starts_with("$(")
        }
        ["source" | ".", file, ..] => {
            SETUP_FILES.iter().any(|ending| file.trim_end_matches(['"', '\'']).ends_with(ending))
        }
        _ => words.iter().all(|word| Assignment::read(word).is_some()),
    };
    // What follows `||` only handles a failure, and a folder may be made to be entered.
    let handlers = text.split_once("||").map_or(0, |(_, rest)| Line::read(rest).commands.len());
    let (own, handlers) = line.commands.split_at(line.commands.len().saturating_sub(handlers));
    let gives_up = |words: &Vec<&str>| matches!(words[0], "exit" | "return" | "echo" | "true");
    own.last().is_some_and(sets_up)
        && own.iter().all(|words| sets_up(words) || words[0] == "mkdir")
        && handlers.iter().all(|words| sets_up(words) || gives_up(words))
}

fn defines_only_a_function(text: &str) -> bool {
    let statements = text.contains('{').then(|| crate::shell::parse(text, None).ok()).flatten();
    statements.is_some_and(|all| all.iter().all(|it| matches!(it, Function { .. })))
}

/// Whether a command sets a variable that names GPUs, other than from the one that it was given.
pub(super) fn picks_its_own_gpus(command: &str) -> bool {
    sets_a_list(&Line::read(command))
}

fn sets_a_list(line: &Line<'_>) -> bool {
    let picks = |word: &str| {
        let value = |name| word.strip_prefix(name)?.strip_prefix('=');
        DEVICE_VARIABLES.into_iter().filter_map(value).any(|value| {
            let hides_all = matches!(value.trim_matches(['"', '\'']), "" | "-1");
            !hides_all && !value.contains("_VISIBLE_DEVICES")
        })
    };
    // The words of `bash -c 'cd x; CUDA_VISIBLE_DEVICES=0 train'` too.
    let words = at_work(line).flatten().flat_map(|word| word.split([' ', ';', '&', '(']));
    let words: Vec<_> = words.map(|word| word.trim_start_matches(['"', '\''])).collect();
    // With no list, a program sees every GPU.
    let unsets = |pair: &[&str]| matches!(pair[0], "unset" | "-u") && pair[1] == VISIBLE_DEVICES;
    words.windows(2).any(unsets) || words.into_iter().any(picks)
}

/// The command, with the hook that caps its frameworks put back in front of each `PYTHONPATH` that it
/// sets. A job that is capped has that hook first on the path among its `variables`.
pub(super) fn keeping_the_hook(command: &str, variables: &[(String, String)]) -> String {
    const PATH: &str = "PYTHONPATH";
    let path = variables.iter().find(|(name, _)| name == PATH && command.contains(PATH));
    let Some(hook) = path.and_then(|(_, path)| path.split(':').next()) else {
        return command.into();
    };
    let (line, hook) = (Line::read(command), hook.replace('\'', r"'\''"));
    let runs = at_work(&line).flat_map(|words| words.split(|it| matches!(*it, "env" | "export")));
    let settings = runs.flat_map(|run| run.iter().map_while(|word| Assignment::read(word)));
    let (mut kept, mut rest) = (String::new(), command);
    for Assignment { value, .. } in settings.filter(|it| it.name == PATH && !it.appends) {
        // The value is a slice of the command. An empty entry would mean the current folder.
        let (before, after) = rest.split_at(value.as_ptr().addr() - rest.as_ptr().addr());
        let colon = if value.trim_matches(['"', '\'']).is_empty() { "" } else { ":" };
        kept += &format!("{before}'{hook}'{colon}");
        rest = after;
    }
    kept + rest
}

/// A line's commands, but for those that only print their words.
fn at_work<'a, 'b>(line: &'b Line<'a>) -> impl Iterator<Item = &'b Vec<&'a str>> {
    line.commands.iter().filter(|words| !matches!(words[0], "echo" | "printf"))
}

/// A shell sets these for itself.
const SHELLS_OWN: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Origin {
    /// Where the jobs run.
    pub(super) directory: PathBuf,
    /// The value of `--gpus`.
    pub(super) gpus: Option<String>,
    pub(super) lists: Lists,
    /// The names of the variables that the commands mention and that were set. Their values may be
    /// secrets.
    pub(super) variables: BTreeSet<String>,
}

impl Origin {
    pub(super) fn of(jobs: &[ShellJob], gpus: Option<String>, lists: Lists) -> Self {
        let mut variables = mentioned(jobs);
        variables.retain(|name| env::var_os(name).is_some());
        let variables = variables.into_iter().map(str::to_owned).collect();
        Self { directory: env::current_dir().unwrap_or_default(), gpus, lists, variables }
    }

    /// Refuses if one of these jobs would now find a variable unset.
    pub(super) fn check_variables<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a ShellJob>,
    ) -> Result<()> {
        let is_lost = |name: &&str| self.variables.contains(*name) && env::var_os(name).is_none();
        let lost: Vec<_> = mentioned(jobs).into_iter().filter(is_lost).collect();
        ensure!(
            lost.is_empty(),
            "the jobs use ${}, set when they first ran and not now; set it again, as in {}=... \
             slotwise run ...",
            lost.join(" and $"),
            lost[0]
        );
        Ok(())
    }
}

/// Moves to the folder that `--directory` names, or else to that of the first run.
pub(super) fn enter_directory(given: Option<&Path>, first: Option<&Origin>) -> Result<()> {
    if let Some(given) = given {
        let context = || format!("--directory: cannot enter {}", given.display());
        return env::set_current_dir(given).with_context(context);
    }
    let Some(Origin { directory, .. }) = first else { return Ok(()) };
    env::set_current_dir(directory).with_context(|| {
        format!(
            "these jobs ran in {}; if that has moved, name it with --directory",
            directory.display()
        )
    })
}

/// The name in each `$NAME` and `${NAME...}`, in quotes too, since those may be for an inner shell.
fn mentioned<'a>(jobs: impl IntoIterator<Item = &'a ShellJob>) -> BTreeSet<&'a str> {
    let after_dollars = jobs.into_iter().flat_map(|job| job.command.split('$').skip(1));
    let names = after_dollars.filter_map(|rest| {
        rest.trim_start_matches(['{', '#', '!']).split(|it| !is_in_name(it)).next()
    });
    let is_given = |name: &str| {
        name.starts_with("SLOTWISE_")
            || DEVICE_VARIABLES.contains(&name)
            || SHELLS_OWN.contains(&name)
    };
    names.filter(|name| !name.is_empty() && !is_given(name)).collect()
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
