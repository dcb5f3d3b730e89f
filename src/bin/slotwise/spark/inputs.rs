//! The command's arguments, and the settings that they come to.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::discovered::Discovered;
use super::sources::{Group, Reader};
use super::{CORES, MASTER, SettingMap, TASK_CPUS};
use crate::text;

#[derive(clap::Args)]
pub(super) struct SparkInputs {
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
    pub(super) pick: Option<NonZeroUsize>,
}

impl SparkInputs {
    pub(super) fn gather(self, reader: &mut Reader) -> Result<(SettingMap, Discovered)> {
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
