//! The words that a run's messages share.

use std::fmt::Display;

use slotwise::machine::Share;

use crate::text::{printable, tell};

/// How many of a list's entries a message spells out.
const MAX_LISTED: usize = 10;

/// Such as `job 3` or `jobs 3, 4`, and `None` for no job.
pub(super) fn some_jobs(mut jobs: impl Iterator<Item = impl Display>) -> Option<String> {
    let first: Vec<_> = jobs.by_ref().take(MAX_LISTED).map(|job| job.to_string()).collect();
    match (first.len(), jobs.count()) {
        (0, _) => None,
        (1, _) => Some(format!("job {}", first[0])),
        (_, 0) => Some(format!("jobs {}", first.join(", "))),
        (_, more) => Some(format!("jobs {} and {more} more", first.join(", "))),
    }
}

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
