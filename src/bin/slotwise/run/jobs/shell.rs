//! Lines that are valid shell, but do not do in a job file what they did in a script.

use crate::run::gpus::variables::DEVICE_VARIABLES;
use crate::shell::{Flaw, Line, is_in_name};

/// Commands whose whole effect is on the shell that runs them.
const SETUP_COMMANDS: [&str; 11] = [
    "cd", "pushd", "popd", "export", "unset", "set", "shopt", "ulimit", "umask", "alias", "module",
];

/// Whether blanks keep a final backslash from joining the line to the next.
pub(super) fn has_broken_continuation(line: &str) -> bool {
    Line::read(line).flaw == Some(Flaw::BrokenContinuation)
}

/// Whether a line does nothing but change its own shell, as `cd data` and `RATE=0.1` do.
pub(super) fn only_sets_up(line: &str) -> bool {
    let sets_up = |words: &Vec<&str>| match words[..] {
        [first, ..] if SETUP_COMMANDS.contains(&first) => true,
        ["conda" | "mamba" | "micromamba" | "source", "activate" | "deactivate", ..] => true,
        // Any other file that is sourced may be the job's work.
        ["source" | ".", file] => ["activate", "rc", "env", "env.sh", "conda.sh", "profile"]
            .iter()
            .any(|ending| file.trim_end_matches(['"', '\'']).ends_with(ending)),
        _ => words.iter().all(|word| assignment(word).is_some()),
    };
    Line::read(line).commands.iter().all(sets_up)
}

/// Whether a line sets a variable that names GPUs, other than from the one that it was given.
pub(super) fn picks_its_own_gpus(line: &str) -> bool {
    let picks = |(name, value): (&str, &str)| {
        let hides_all = matches!(value.trim_matches(['"', '\'']), "" | "-1");
        DEVICE_VARIABLES.contains(&name) && !hides_all && !value.contains("_VISIBLE_DEVICES")
    };
    let words = Line::read(line).commands.into_iter().flatten();
    words.filter_map(|word| assignment(word.trim_start_matches(['"', '\'']))).any(picks)
}

fn assignment(word: &str) -> Option<(&str, &str)> {
    let is_name = |name: &str| name.chars().all(is_in_name);
    word.split_once('=').filter(|(name, _)| !name.is_empty() && is_name(name))
}
