//! `slotwise spark`: how many tasks run at once, what limits them and what is wasted.

mod advice;
mod report;
mod sources;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use slotwise::spark::{Discovery, ErrorKind, Profile, ReadError, SettingError, Version, Warning};

use crate::text::{self, ByteOrderMark, with_mark};
use sources::{Group, Reader};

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
    inputs: SparkInputs,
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

#[derive(clap::Args)]
struct SparkInputs {
    /// A spark-defaults.conf, a script with a spark-submit command (it is never run), Databricks
    /// or EMR JSON, or Dataproc properties; - is standard input. A later file overrides an earlier
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A whole spark-submit command, which overrides the files
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// A setting as spark-submit takes it; overrides the files
    #[arg(short, long = "conf", value_name = "KEY=VALUE", value_parser = key_and_value)]
    conf: Vec<(String, String)>,
    /// Sets spark.master, such as yarn or local[8]
    #[arg(long, value_name = "URL", overrides_with = "master")]
    master: Option<String>,
    /// Sets spark.executor.cores
    #[arg(long, value_name = "NUMBER", overrides_with = "executor_cores")]
    executor_cores: Option<String>,
    /// Settings that all the others override
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
    /// spark-submit's other resource flags are taken too, and do not change the answer:
    /// --executor-memory, --total-executor-cores, --driver-cores, --driver-memory, --deploy-mode
    #[arg(long, value_name = "NUMBER", aliases = [
        "executor-memory", "total-executor-cores", "driver-cores", "driver-memory", "deploy-mode",
    ])]
    num_executors: Vec<String>,
    /// What a discovery script printed, or a resources file: the addresses that an executor finds
    #[arg(long, value_name = "FILE")]
    discovery: Vec<PathBuf>,
    /// Which to take, from 1, if a file has several commands or clusters that differ
    #[arg(long, value_name = "NUMBER")]
    pick: Option<NonZeroUsize>,
}

impl SparkInputs {
    fn gather(self, reader: &mut Reader) -> Result<(SettingMap, Discovered)> {
        let files = || self.properties_file.iter().chain(&self.files);
        let piped = files().chain(&self.discovery).filter(|path| *path == Path::new("-"));
        ensure!(piped.count() <= 1, "only one file can come from standard input");

        let (mut all, mut discovered) = (Group::default(), Discovered::default());
        let settings_files = files().map(|path| (path, false));
        for (path, is_discovery) in settings_files.chain(self.discovery.iter().map(|it| (it, true)))
        {
            let (source, mark) = text::read_marked(path)?;
            let read = if is_discovery || Discovered::recognises(&source) {
                discovered.read(&source, mark, &mut reader.warnings)
            } else {
                reader.read_file(path, &source, mark).map(|group| all.extend(group))
            };
            read.with_context(|| text::name_of(path))?;
        }
        if !self.command.is_empty() {
            all.extend(reader.read_words(&self.command).context("the command after --")?);
        }
        let mut stated: SettingMap = self.conf.into_iter().collect();
        for (key, value) in [(MASTER, self.master), (CORES, self.executor_cores)] {
            stated.extend(value.map(|value| (key.to_owned(), value)));
        }

        let mut settings = reader.settle(all, &stated)?;
        for key in [CORES, TASK_CPUS] {
            settings.entry(key.to_owned()).and_modify(put_in_environment);
        }
        discovered.fill_in(&mut settings, &mut reader.warnings);
        Ok((settings, discovered))
    }
}

fn key_and_value(argument: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        argument.split_once('=').ok_or("expected KEY=VALUE, such as spark.executor.cores=8")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Spark takes `${env:NAME}` from the driver's environment, for which ours stands in.
fn put_in_environment(value: &mut String) {
    let name = value.trim().strip_prefix("${env:").and_then(|rest| rest.strip_suffix('}'));
    if let Some(found) = name.and_then(|name| std::env::var(name).ok()) {
        *value = found;
    }
}

/// How many distinct addresses the executor finds, by resource.
#[derive(Default)]
struct Discovered(BTreeMap<String, usize>);

impl Discovered {
    /// Whether a file that was given among the settings is one of these instead.
    fn recognises(text: &str) -> bool {
        text.contains("\"addresses\"")
            && parse(text).is_ok_and(|found| {
                found.resources().iter().any(|resource| !resource.addresses().is_empty())
            })
    }

    fn read(&mut self, text: &str, mark: ByteOrderMark, warnings: &mut Vec<String>) -> Result<()> {
        if text.starts_with("#!") {
            bail!("this is a script, which slotwise never runs; give what it prints");
        }
        let found = parse(&with_mark(text, mark))?;
        warnings.extend(found.warnings().iter().map(ToString::to_string));
        for resource in found.resources() {
            if resource.component().is_none_or(|component| component == "spark.executor") {
                let distinct: BTreeSet<_> = resource.addresses().iter().collect();
                self.0.insert(resource.name().to_owned(), distinct.len());
            } else {
                warnings.push(format!(
                    "only the executor's addresses count, not those of {}",
                    resource.component().unwrap_or_default()
                ));
            }
        }
        Ok(())
    }

    /// Whether the executor's amount under `key` comes from here, so that setting it does nothing.
    fn decides(&self, key: &str, settings: &SettingMap) -> bool {
        !is_standalone(settings) && self.0.keys().any(|name| executor_key(name) == key)
    }

    /// Gives an amount to each resource that has none, as a platform that runs the script does.
    fn fill_in(&self, settings: &mut SettingMap, warnings: &mut Vec<String>) {
        for (name, found) in &self.0 {
            settings.entry(executor_key(name)).or_insert_with_key(|key| {
                warnings
                    .push(format!("{key} is not set, so it is taken to be the {found} discovered"));
                found.to_string()
            });
        }
    }

    /// An executor registers every address that it finds, and needs at least its amount of them.
    fn replace_amounts(&self, settings: &mut SettingMap, warnings: &mut Vec<String>) -> Result<()> {
        let is_standalone = is_standalone(settings);
        for (name, &found) in &self.0 {
            let key = executor_key(name);
            let Some(amount @ 1..) = settings.get(&key).and_then(|it| it.parse::<usize>().ok())
            else {
                continue;
            };
            if found < amount {
                bail!(
                    "{key} is {amount}, but discovery finds {found}; Spark starts no executor \
                     with fewer"
                );
            }
            if found > amount && !is_standalone {
                warnings.push(format!(
                    "{key} is {amount}, but discovery finds {found}, and an executor that runs the \
                     script uses them all; only a standalone worker holds it to {amount}"
                ));
                settings.insert(key, found.to_string());
            }
        }
        Ok(())
    }
}

/// There the worker runs the script, and hands each executor its amount.
fn is_standalone(settings: &SettingMap) -> bool {
    settings
        .get(MASTER)
        .is_some_and(|it| it.starts_with("spark://") || it.starts_with("local-cluster"))
}

fn parse(text: &str) -> Result<Discovery, ReadError> {
    if text.trim_start().starts_with('[') {
        Discovery::parse_resources_file(text)
    } else {
        Discovery::parse_script_output(text)
    }
}
