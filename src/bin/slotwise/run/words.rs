//! The words that a run's messages share.

use slotwise::machine::Share;

use crate::text::{printable, tell};

/// How many of a list's entries a message spells out.
const MAX_LISTED: usize = 10;

/// Joins the first few of some indented lines, and counts the rest.
pub(super) fn abridged(lines: &[String]) -> String {
    match lines.split_at_checked(MAX_LISTED) {
        Some((first, rest @ [_, ..])) => format!("{}  and {} more\n", first.concat(), rest.len()),
        _ => lines.concat(),
    }
}

pub(super) fn warning(text: &str) -> String {
    format!("warning: {}\n", printable(text))
}

pub(super) fn warn_of(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell("warning", warning));
}

pub(super) fn gpu_list(gpus: &[Share]) -> String {
    if gpus.is_empty() { "-".to_owned() } else { printable(&gpu_names(gpus).join(",")) }
}

pub(super) fn gpu_names(gpus: &[Share]) -> Vec<&str> {
    gpus.iter().map(|share| share.name.as_str()).collect()
}
