//! Reads Spark's settings from wherever people keep them.
//!
//! A file's content decides how it is read, never its name. Each reader yields [`Group`]s, and a
//! file must come down to one: a file that says nothing, or several things, is an error and not a
//! guess.

mod dataproc;
mod group;
mod json;
mod markdown;
#[cfg(test)]
mod mutations;
mod script;
mod submit;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use slotwise::spark::Conf;

use super::shell::{self, Gaps};
use super::{CORES, MASTER, Settings};
use crate::text::{self, BYTE_ORDER_MARK};
pub(super) use group::Group;

/// Bounds time and memory where many commands each start from one large properties file.
const MAX_GROUP_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Reader {
    pick: Option<NonZeroUsize>,
    gaps: Gaps,
    /// By path, so that a file that many commands name is read once.
    properties_files: BTreeMap<PathBuf, Group>,
    group_bytes: usize,
    expanded_bytes: usize,
    /// Where the file that is being read lies, and what it has given so far.
    folder: PathBuf,
    groups: Vec<Group>,
    /// These are worth showing even if reading fails, since they may be the cause.
    pub(super) warnings: Vec<String>,
}

impl Reader {
    pub(super) fn new(pick: Option<NonZeroUsize>) -> Self {
        Self { pick, ..Self::default() }
    }

    /// `source` is the text of `path`, with its byte order mark.
    pub(super) fn read_file(&mut self, path: &Path, source: &str) -> Result<Group> {
        self.folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let text = source.trim_start_matches(BYTE_ORDER_MARK);
        if let Some(json) = json::below_comments(text) {
            self.read_json(&json, "")?;
        } else if markdown::is_markdown(text) {
            self.read_markdown(text)?;
        } else {
            if script::is_script(text) {
                self.read_script(text)?;
            }
            if self.groups.is_empty() {
                let group = properties(source)?;
                if content_lines(text).next().is_none() {
                    self.warnings.push(format!("{} has no settings", text::name_of(path)));
                    return Ok(group);
                }
                self.add(group)?;
            }
        }
        self.only_group()
    }

    /// A command whose words a shell has already expanded.
    pub(super) fn read_words(&mut self, words: &[String]) -> Result<Group> {
        self.folder = PathBuf::new();
        self.read_command(words, "the command")?;
        self.only_group()
    }

    fn add(&mut self, mut group: Group) -> Result<()> {
        let unknown_keys = group.settings.extract_if(.., |key, _| key.contains(shell::is_gap));
        group.unread.extend(unknown_keys.map(|(key, value)| format!("{key}={value}")));
        if group.is_empty() {
            return Ok(());
        }
        if let Some(path) = group.properties_file.take() {
            match shell::locate(&path, &self.folder) {
                Some(path) => {
                    let mut below = self.properties_file(path)?;
                    below.settings.append(&mut group.settings);
                    group.settings = below.settings;
                    group.warnings.extend(below.warnings);
                }
                None => group.unread.push(format!("the properties file {path}")),
            }
        }
        self.group_bytes += group.bytes();
        ensure!(self.group_bytes <= MAX_GROUP_BYTES, "the settings are over the limit of 64 MiB");
        self.groups.push(group);
        Ok(())
    }

    fn properties_file(&mut self, path: PathBuf) -> Result<Group> {
        if !self.properties_files.contains_key(&path) {
            let group = properties(&text::read_with_mark(&path)?);
            self.properties_files.insert(path.clone(), group.context(path.display().to_string())?);
        }
        Ok(self.properties_files[&path].clone())
    }

    fn only_group(&mut self) -> Result<Group> {
        let mut group = group::choose(std::mem::take(&mut self.groups), self.pick, &self.gaps)?;
        self.warnings.extend(group.warnings.drain(..).map(|it| self.gaps.spell_out(&it)));
        if group.has_spark_setting() {
            return Ok(group);
        }
        match group.unread.first() {
            Some(word) => bail!("there is no Spark setting outside {}", self.why_unread(word)),
            None => bail!(
                "there is no Spark setting in it; expected a spark-defaults.conf, a spark-submit \
                 command, Databricks or EMR JSON, or Dataproc properties"
            ),
        }
    }

    /// The settings as plain text, unless the answer depends on something that is not known.
    ///
    /// An unknown master or argument seldom matters once the cores are set, so then it only draws
    /// a warning.
    pub(super) fn settle(&mut self, group: Group) -> Result<Settings> {
        let Group { mut settings, unread, .. } = group;
        let mut doubts: Vec<_> = (unread.iter())
            .map(|word| format!("there may be more settings in {}", self.why_unread(word)))
            .collect();
        for (key, value) in &settings {
            let Some(gap) = self.gaps.explain(value) else { continue };
            let needs = format!("{key} needs {gap}");
            if group::is_count(key) || (key == MASTER && value.starts_with("local")) {
                bail!("{needs}; give it with --conf {key}=VALUE");
            } else if key == MASTER && value.starts_with(shell::is_gap) {
                doubts.push(needs);
            }
        }
        if let Some(doubt) = doubts.first().filter(|_| !settings.contains_key(CORES)) {
            bail!(
                "{doubt}; the executor's cores may depend on it, so give them with --executor-cores"
            );
        }
        self.warnings.extend(doubts.into_iter().map(|it| it + "; the answer is given without it"));
        settings.values_mut().for_each(|value| *value = self.gaps.spell_out(value));
        Ok(settings)
    }

    fn why_unread(&self, word: &str) -> String {
        let whole = self.gaps.explain(word).filter(|_| word.chars().all(shell::is_gap));
        whole.unwrap_or_else(|| format!("{}, which cannot be read", self.gaps.spell_out(word)))
    }
}

/// Reads a `spark-defaults.conf`, or Dataproc's properties.
fn properties(source: &str) -> Result<Group> {
    let conf = Conf::parse(source)?;
    let own = conf.settings().map(|(key, value)| (key.to_owned(), value.to_owned()));
    let mut settings: Settings = own.collect();
    let mut warnings: Vec<_> = conf.warnings().iter().map(ToString::to_string).collect();

    let prefixed = dataproc::read_lines(source.trim_start_matches(BYTE_ORDER_MARK));
    let is_one_list = settings.len() == 1 && settings.values().all(|it| it.contains(",spark."));
    if !prefixed.is_empty() {
        // The other lines belong to other files of the cluster, and Spark never reads this one.
        settings.retain(|key, _| group::is_spark_key(key));
        settings.extend(prefixed);
        warnings.clear();
    } else if is_one_list && let Some((key, value)) = settings.pop_first() {
        settings = dataproc::read_list(&format!("{key}={value}"));
    }
    Ok(Group { warnings, ..Group::defaults(settings) })
}

/// The lines that are neither blank nor comments, without their indent.
fn content_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(str::trim_start);
    // A `!` starts a comment among properties, but a command in a notebook.
    lines.filter(|line| {
        line.starts_with("!spark-submit") || !(line.is_empty() || line.starts_with(['#', '!']))
    })
}
