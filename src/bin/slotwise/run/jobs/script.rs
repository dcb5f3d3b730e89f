//! Lines that were written for a script, and would not do in a job file what they did there.

use anyhow::{Result, ensure};
use slotwise::internal::{DEVICE_VARIABLES, VISIBLE_DEVICES};

use super::ShellJob;
use crate::run::words::abridged;
use crate::shell::Statement::Function;
use crate::shell::{Assignment, Line, ShellFlaw};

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

pub(in crate::run) const PICKS_ITS_OWN_GPUS: &str = "it changes CUDA_VISIBLE_DEVICES (or AMD's list), \
    and so could run on a GPU that it was not given; remove that, and name the GPUs with --gpus";

pub(in crate::run) fn check_is_no_script(jobs: &[&ShellJob]) -> Result<()> {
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
pub(in crate::run) fn picks_its_own_gpus(command: &str) -> bool {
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
pub(in crate::run) fn keeping_the_hook(command: &str, variables: &[(String, String)]) -> String {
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
