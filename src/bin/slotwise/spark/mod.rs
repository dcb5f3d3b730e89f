//! `slotwise spark`: how many tasks run at once, what limits them and what is wasted.

mod advice;
mod discovered;
mod inputs;
mod report;
mod shell;
mod sources;

use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use slotwise::spark::{ErrorKind, Profile, SettingError, Version, Warning};

use crate::text;
use discovered::Discovered;
use sources::Reader;

const MASTER: &str = "spark.master";
const CORES: &str = "spark.executor.cores";
const TASK_CPUS: &str = "spark.task.cpus";

/// The most that go to standard error: a file that is no conf at all draws one on every line.
const MAX_SHOWN_WARNINGS: usize = 20;

/// Say how many Spark tasks run at once on an executor, what limits them and what is wasted.
///
/// Follows Spark 4's rules, and warns if Spark 3 would refuse the settings.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  slotwise spark spark-defaults.conf submit.sh
  slotwise spark --executor-cores 16 \\
    --conf spark.executor.resource.gpu.amount=1 --conf spark.task.resource.gpu.amount=0.25")]
pub(crate) struct SparkArgs {
    #[command(flatten)]
    inputs: inputs::SparkInputs,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

type SettingMap = BTreeMap<String, String>;

#[derive(serde::Serialize)]
struct SparkAnswer<'a> {
    max_tasks: u64,
    /// Empty, as in Spark, when nothing limits the tasks.
    limiting: &'a str,
    wasted: Vec<&'a str>,
    unused: Vec<&'a str>,
    cores_known: bool,
    suggestions: &'a [advice::Suggestion],
    warnings: &'a [String],
}

pub(crate) fn run(args: SparkArgs) -> Result<ExitCode> {
    let mut reader = Reader::new(args.inputs.pick);
    let gathered = args.inputs.gather(&mut reader);
    let mut warnings = reader.warnings;
    let judged = gathered.and_then(|(mut settings, discovered)| {
        Ok((judge(&mut settings, &discovered, &mut warnings)?, settings, discovered))
    });
    // They come before an error too, since they may be its cause.
    for warning in warnings.iter().take(MAX_SHOWN_WARNINGS) {
        text::tell("warning", &text::printable(warning));
    }
    if warnings.len() > MAX_SHOWN_WARNINGS {
        text::tell("warning", &format!("there are {} warnings in all", warnings.len()));
    }
    let (profile, settings, discovered) = judged?;

    let mut suggestions = advice::suggestions(&profile, &settings);
    suggestions.retain(|it| !it.conf.keys().any(|key| discovered.decides(key, &settings)));
    if args.json {
        text::print_json(&SparkAnswer {
            max_tasks: profile.max_tasks(),
            limiting: profile.limiting().unwrap_or_default(),
            wasted: profile.wasted(),
            unused: profile.unused(),
            cores_known: profile.cores().is_some(),
            suggestions: &suggestions,
            warnings: &warnings,
        })?;
    } else {
        let rounding = advice::rounding(&profile, &settings);
        report::write(&mut io::stdout().lock(), &profile, rounding.as_ref(), &suggestions)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The profile that Spark arrives at, once the executor has found its addresses.
fn judge(
    settings: &mut SettingMap,
    discovered: &Discovered,
    warnings: &mut Vec<String>,
) -> Result<Profile> {
    // Spark checks the amounts as they are written, before any executor looks for addresses.
    Profile::new(Version::Spark4, &*settings).map_err(with_hint)?;
    discovered.replace_amounts(settings, warnings)?;

    let profile = Profile::new(Version::Spark4, &*settings)?;
    // Counting cpus, a host has at most 256 resources.
    ensure!(profile.resources().len() < 256, "the executor is over the limit of 256 resources");
    if let Err(error) = Profile::new(Version::Spark3, &*settings) {
        warnings.push(format!("Spark 3 would refuse these settings: {error}"));
    }
    if profile.cores().is_some() && !profile.is_local() && !settings.contains_key(CORES) {
        warnings.push(format!(
            "{CORES} is not set, so it is Spark's default of 1; if the cluster's \
             spark-defaults.conf sets it, give that file too"
        ));
    }
    // Ignored keys go last, so that many of them hide nothing else.
    let mut found: Vec<_> = profile.warnings().iter().collect();
    found.sort_by_key(|warning| matches!(warning, Warning::IgnoredKey { .. }));
    warnings.extend(found.iter().map(ToString::to_string));
    Ok(profile)
}

fn with_hint(error: SettingError) -> anyhow::Error {
    match error.key().filter(|_| error.kind() == ErrorKind::NoExecutorResource) {
        Some(task_key) => {
            let key = task_key.replacen("spark.task.", "spark.executor.", 1);
            anyhow!(
                "{error}\nDatabricks and other platforms set the executor's amount themselves; \
                 there, pass it with --conf {}",
                text::shell_word(&format!("{key}=NUMBER"))
            )
        }
        None => error.into(),
    }
}

fn executor_key(resource: &str) -> String {
    format!("spark.executor.resource.{resource}.amount")
}
