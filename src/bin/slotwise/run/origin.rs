//! What a run's jobs rely on besides their own text, so that running them again means the same.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use slotwise::internal::{DEVICE_VARIABLES, Lists};

use super::jobs::ShellJob;
use crate::shell::is_in_name;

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
pub(super) fn enter(given: Option<&Path>, first: Option<&Origin>) -> Result<()> {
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
