//! Settings that stand together in a file, and the choice among a file's groups.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, bail};

use crate::spark::walk::Gaps;
use crate::spark::{CORES, MASTER, SettingMap, TASK_CPUS};

const MAX_LISTED_GROUPS: usize = 20;

/// The settings of one command, or of one cluster.
#[derive(Clone, Default)]
pub(crate) struct Group {
    /// Where it stands, such as `line 12`.
    pub(super) place: String,
    /// Whether these are a cluster's defaults, which its applications start from.
    pub(super) is_defaults: bool,
    pub(crate) settings: SettingMap,
    /// Arguments that may hold more settings, but whose text is not known.
    pub(crate) unread: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// Why Spark would not run with these settings as they are written.
    pub(super) fault: Option<String>,
    pub(super) properties_file: Option<String>,
    /// Whether the properties file takes the place of the cluster's `spark-defaults.conf`.
    pub(super) replaces_defaults: bool,
}

impl Group {
    pub(super) fn defaults(settings: SettingMap) -> Self {
        Self { is_defaults: true, settings, ..Self::default() }
    }

    pub(super) fn refused(fault: String) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    pub(super) fn at(self, place: &str) -> Self {
        Self { place: place.to_owned(), ..self }
    }

    pub(super) fn has_spark_setting(&self) -> bool {
        self.settings.keys().any(|key| is_spark_key(key))
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_spark_setting()
            && self.unread.is_empty()
            && self.warnings.is_empty()
            && self.fault.is_none()
            && self.properties_file.is_none()
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let settings =
            self.settings.iter().map(|(key, value)| key.len() + value.len() + size_of::<usize>());
        self.place.len() + settings.sum::<usize>()
    }

    /// Lays `later` over this group.
    pub(crate) fn extend(&mut self, later: Self) {
        if later.replaces_defaults {
            let lost =
                self.deciding().into_iter().find(|(key, _)| !later.settings.contains_key(*key));
            let warning = lost.map(|(key, _)| {
                format!(
                    "{key} and the cluster's other defaults are left out: with --properties-file, \
                     spark-submit reads spark-defaults.conf only if given --load-spark-defaults"
                )
            });
            self.warnings.extend(warning);
            self.settings.clear();
            self.replaces_defaults = true;
        }
        self.fault = self.fault.take().or(later.fault);
        self.settings.extend(later.settings);
        self.unread.extend(later.unread);
        self.warnings.extend(later.warnings);
    }

    /// The settings that the answer depends on.
    fn deciding(&self) -> Vec<(&String, &String)> {
        let decides = |key: &str| key == MASTER || is_count(key);
        let refers = self.settings.iter().any(|(key, value)| decides(key) && value.contains("${"));
        self.settings.iter().filter(|(key, _)| refers || decides(key)).collect()
    }
}

/// Code such as `spark.stop()` is no key.
pub(super) fn is_spark_key(key: &str) -> bool {
    key.starts_with("spark.") && !key.contains(['(', '"', '\''])
}

/// Whether the setting is one of the numbers that tasks are counted from.
pub(crate) fn is_count(key: &str) -> bool {
    let is_amount = ["spark.executor.resource.", "spark.task.resource."]
        .iter()
        .any(|prefix| key.starts_with(prefix) && key.ends_with(".amount"));
    is_amount || key == CORES || key == TASK_CPUS
}

/// The one group that a file describes. The applications of a single cluster start from its
/// defaults, and groups that would get the same answer count as one.
pub(super) fn choose(groups: Vec<Group>, pick: Option<NonZeroUsize>, gaps: &Gaps) -> Result<Group> {
    let (clusters, applications): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| group.is_defaults);
    let (mut clusters, applications) = (distinct(clusters), distinct(applications));
    // A cluster that says nothing of resources is not worth a --pick. After `distinct`, there is at
    // most one.
    if clusters.len() > 1
        && let Some(at) = clusters
            .iter()
            .position(|it| it.deciding().is_empty() && it.unread.is_empty() && it.fault.is_none())
    {
        let warning = format!(
            "the settings at {} name no resources, and are passed over",
            clusters.remove(at).place
        );
        clusters.iter_mut().for_each(|cluster| cluster.warnings.push(warning.clone()));
    }
    let (mut chosen, mut candidates) = match clusters.len() {
        1 => (clusters.remove(0), applications),
        _ => (Group::default(), clusters.into_iter().chain(applications).collect()),
    };
    let index = match (candidates.len(), pick) {
        (0, _) => return Ok(chosen),
        (1, _) => 0,
        (_, Some(number)) => number.get() - 1,
        (count, None) => bail!(
            "there are {count} different sets of settings; choose one with --pick NUMBER{}",
            listing(&candidates, gaps)
        ),
    };
    let count = candidates.len();
    let picked = candidates.drain(..).nth(index);
    chosen.extend(picked.with_context(|| format!("--pick must be from 1 to {count}"))?);
    Ok(chosen)
}

fn distinct(groups: Vec<Group>) -> Vec<Group> {
    let mut seen = BTreeSet::new();
    let is_first: Vec<_> =
        groups.iter().map(|it| seen.insert((it.deciding(), &it.unread, &it.fault))).collect();
    groups.into_iter().zip(is_first).filter_map(|(it, is_first)| is_first.then_some(it)).collect()
}

fn listing(groups: &[Group], gaps: &Gaps) -> String {
    let mut listing = String::new();
    for (number, group) in (1..).zip(groups).take(MAX_LISTED_GROUPS) {
        _ = write!(listing, "\n  {number}. {}:", group.place);
        for (key, value) in group.deciding() {
            _ = write!(listing, " {key}={value}");
        }
        group.unread.iter().for_each(|word| _ = write!(listing, " {word}"));
        group.fault.iter().for_each(|fault| _ = write!(listing, " ({fault})"));
    }
    gaps.spell_out(&listing)
}
