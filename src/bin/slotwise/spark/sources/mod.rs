//! Reads Spark's settings from wherever people keep them.
//!
//! A file's content decides how it is read, never its name. Each reader yields [`Group`]s, and a
//! file must come down to one: a file that says nothing, or several things, is an error and not a
//! guess.

mod dataproc;
mod group;
mod json;
#[cfg(test)]
mod mutations;
mod script;
mod submit;
mod yaml;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::UTF_8;
use slotwise::spark::Conf;

use super::walk::{self, Gaps};
use super::{CORES, MASTER, SettingMap, TASK_CPUS};
use crate::text::{self, ByteOrderMark};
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

    pub(super) fn read_file(
        &mut self,
        path: &Path,
        text: &str,
        mark: ByteOrderMark,
    ) -> Result<Group> {
        self.folder = path.parent().unwrap_or(Path::new("")).to_owned();
        if let Some(json) = json::below_comments(text) {
            self.read_json(&json, "")?;
        } else if script::is_markdown(text) {
            self.read_markdown(text)?;
        } else {
            if script::is_script(text) && !yaml::is_manifest(text) {
                self.read_script(text)?;
            }
            if self.groups.is_empty() {
                let group = properties(text, mark)?;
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
        let unknown_keys = group.settings.extract_if(.., |key, _| key.contains(walk::is_gap));
        group.unread.extend(unknown_keys.map(|(key, value)| format!("{key}={value}")));
        if group.is_empty() {
            return Ok(());
        }
        if let Some(path) = group.properties_file.take() {
            match walk::locate(&path, &self.folder) {
                Some(path) => {
                    let mut below = self.properties_file(path)?;
                    below.settings.append(&mut group.settings);
                    group.settings = below.settings;
                }
                None => {
                    // The files given beside this one may stand in for it.
                    group.replaces_defaults = false;
                    group.unread.push(format!("the properties file {path}"));
                }
            }
        }
        self.group_bytes += group.bytes();
        ensure!(self.group_bytes <= MAX_GROUP_BYTES, "the settings are over the limit of 64 MiB");
        self.groups.push(group);
        Ok(())
    }

    fn properties_file(&mut self, path: PathBuf) -> Result<Group> {
        if !self.properties_files.contains_key(&path) {
            let (text, mark) = text::read_marked(&path)?;
            let group = conf(&text, mark).map(Group::defaults);
            self.properties_files.insert(path.clone(), group.context(path.display().to_string())?);
        }
        Ok(self.properties_files[&path].clone())
    }

    fn only_group(&mut self) -> Result<Group> {
        let mut group = group::choose(std::mem::take(&mut self.groups), self.pick, &self.gaps)?;
        self.warnings.extend(group.warnings.drain(..).map(|it| self.gaps.spell_out(&it)));
        if let Some(fault) = &group.fault {
            bail!(self.gaps.spell_out(fault));
        }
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

    /// The settings as plain text, with `stated` over them, unless the answer depends on something
    /// that is not known.
    ///
    /// An unknown master or argument could change any count, so the user must state them all. A
    /// variable that is not set adds nothing to a command, so there the cores are enough.
    pub(super) fn settle(&mut self, group: Group, stated: &SettingMap) -> Result<SettingMap> {
        let Group { mut settings, unread, warnings, .. } = group;
        self.warnings.extend(warnings.iter().map(|it| self.gaps.spell_out(it)));
        settings.extend(stated.clone());
        let mut doubts: Vec<_> = (unread.iter())
            .map(|word| (format!("there may be more settings in {}", self.why_unread(word)), word))
            .collect();
        for (key, value) in &settings {
            let Some(gap) = self.gaps.explain(value) else { continue };
            let needs = format!("{key} needs {gap}");
            let is_master = key == MASTER && value.starts_with(walk::is_gap);
            if is_master && self.gaps.is_blank(std::slice::from_ref(value)) {
                doubts.push((needs, value));
            } else if is_master
                || group::is_count(key)
                || (key == MASTER && value.starts_with("local"))
            {
                bail!("{needs}; give it with --conf {key}=VALUE");
            }
        }
        let flags = flags_to_state(&settings, stated);
        for (doubt, word) in doubts {
            let is_empty = self.gaps.is_blank(std::slice::from_ref(word));
            ensure!(
                flags.is_empty() || (is_empty && settings.contains_key(CORES)),
                "{doubt}; the answer may depend on it, so state the values that Spark gets:{flags}"
            );
            self.warnings.push(doubt + "; the answer is given without it");
        }
        settings.values_mut().for_each(|value| *value = self.gaps.spell_out(value));
        Ok(settings)
    }

    fn why_unread(&self, word: &str) -> String {
        let whole = self.gaps.explain(word).filter(|_| word.chars().all(walk::is_gap));
        whole.unwrap_or_else(|| format!("{}, which cannot be read", self.gaps.spell_out(word)))
    }
}

/// A `--conf` for each count that the user has yet to state, with its value as far as that is known.
fn flags_to_state(settings: &SettingMap, stated: &SettingMap) -> String {
    let mut counts = BTreeMap::from([(CORES, "NUMBER"), (TASK_CPUS, "1")]);
    counts.extend(settings.iter().map(|(key, value)| (key.as_str(), value.as_str())));
    counts.retain(|key, _| group::is_count(key) && !stated.contains_key(*key));
    let flag = |(key, value)| format!(" --conf {}", text::shell_word(&format!("{key}={value}")));
    counts.into_iter().map(flag).collect()
}

/// Reads a `spark-defaults.conf`, or Dataproc's properties.
fn properties(text: &str, mark: ByteOrderMark) -> Result<Group> {
    let prefixed = dataproc::read_lines(text);
    if let Some(fault) = yaml::fault(text).filter(|_| prefixed.is_empty()) {
        return Ok(Group::refused(fault));
    }
    // Spark never reads Dataproc's forms, so a mark does them no harm.
    let mut settings = conf(text, None)?;
    let is_one_list = settings.len() == 1 && settings.values().all(|it| it.contains(",spark."));
    if !prefixed.is_empty() {
        // The other lines belong to other files of the cluster.
        settings.retain(|key, _| group::is_spark_key(key));
        settings.extend(prefixed);
    } else if is_one_list && let Some((key, value)) = settings.pop_first() {
        settings = dataproc::read_list(&format!("{key}={value}"));
    } else if mark.is_some() {
        settings = conf(text, mark)?;
    }
    Ok(Group::defaults(settings))
}

/// Reads Java properties, unless their byte order mark would cost Spark a setting.
fn conf(text: &str, mark: ByteOrderMark) -> Result<SettingMap> {
    if let Some(other) = mark.filter(|&it| it != UTF_8) {
        bail!("it is saved as {}, in which Spark sees no setting; save it as UTF-8", other.name());
    }
    let conf = Conf::parse(&text::with_mark(text, mark))?;
    Ok(conf.settings().map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
}

/// The lines that are neither blank nor comments, without their indent.
fn content_lines(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().map(str::trim_start);
    // A `!` starts a comment among properties, but a command in a notebook.
    lines.filter(|line| {
        line.starts_with("!spark-submit") || !(line.is_empty() || line.starts_with(['#', '!']))
    })
}
