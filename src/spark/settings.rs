//! Picks the resource settings out of an application's keys and values.

use std::collections::BTreeMap;

use super::error::{ErrorKind, Excerpt, SettingError, Warning};
use super::number;
use super::requirement::{LARGEST_CONF_SHARE, Requirement, Version};

pub(super) const CPUS: &str = "cpus";
pub(super) const EXECUTOR_CORES: &str = "spark.executor.cores";
pub(super) const TASK_CPUS: &str = "spark.task.cpus";
pub(super) const EXECUTOR_PREFIX: &str = "spark.executor.resource.";
const TASK_PREFIX: &str = "spark.task.resource.";
const DRIVER_PREFIX: &str = "spark.driver.resource.";

/// Spark keeps these beside an executor's other resources, so no task can ask for one.
const BUILT_IN: [&str; 3] = ["memory", "memoryOverhead", "offHeap"];

/// Ends a circle of `${...}`. A number needs far fewer.
const MAX_REFERENCES: usize = 32;

/// One setting, as it was written.
#[derive(Clone, Copy)]
pub(super) struct Setting<'a> {
    pub(super) key: &'a str,
    pub(super) value: &'a str,
}

impl Setting<'_> {
    pub(super) fn refuse(self, kind: ErrorKind, advice: String) -> SettingError {
        SettingError::new(kind, self.value, advice).at(self.key)
    }

    fn ignored(self) -> Warning {
        Warning::IgnoredAmount { key: self.key.to_owned(), value: self.value.to_owned() }
    }
}

/// An application's settings. Each reader checks its own values; the profile compares them.
pub(super) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub(super) fn new<K: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let owned = |(key, value): (K, V)| (key.as_ref().to_owned(), value.as_ref().to_owned());
        Self(pairs.into_iter().map(owned).collect())
    }

    /// The text of a setting whose default is 1.
    pub(super) fn or_one(&self, key: &'static str) -> Setting<'_> {
        Setting { key, value: self.0.get(key).map_or("1", String::as_str) }
    }

    /// The value of a setting whose default is 1, with each `${spark.KEY}` replaced by that
    /// setting's. If that cannot be done the value stays as it is, and so is no number.
    pub(super) fn substituted(&self, key: &'static str) -> String {
        let written = self.or_one(key).value;
        let (mut done, mut pending) = (String::new(), vec![written]);
        let mut references = 0..MAX_REFERENCES;
        while let Some(text) = pending.pop() {
            let Some((before, reference)) = text.split_once("${") else {
                done.push_str(text);
                continue;
            };
            let found = reference
                .split_once('}')
                .and_then(|(key, after)| Some([after, self.referred(key)?]));
            let (Some(texts), Some(_)) = (found, references.next()) else {
                return written.to_owned();
            };
            done.push_str(before);
            pending.extend(texts);
        }
        done
    }

    fn referred(&self, key: &str) -> Option<&str> {
        let default =
            [EXECUTOR_CORES, TASK_CPUS, "spark.driver.cores"].contains(&key).then_some("1");
        self.0.get(key).map(String::as_str).filter(|_| key.starts_with("spark.")).or(default)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn master(&self) -> Result<Master, SettingError> {
        Master::parse(self.0.get(MASTER).map_or("", String::as_str))
    }

    /// The value of `spark.executor.cores`. Only YARN and Kubernetes give it a default.
    pub(super) fn cores(&self, master: Master) -> Result<Option<i32>, SettingError> {
        if !matches!(master, Master::Yarn | Master::Kubernetes) && !self.has(EXECUTOR_CORES) {
            return Ok(None);
        }
        let value = self.substituted(EXECUTOR_CORES);
        let refuse =
            |_| number::not_a_number(&value, "a 32-bit integer, such as 8").at(EXECUTOR_CORES);
        number::trim(&value).parse().map(Some).map_err(refuse)
    }

    pub(super) fn task_cpu_nanos(&self, version: Version) -> Result<u64, SettingError> {
        let setting = Setting { key: TASK_CPUS, value: &self.substituted(TASK_CPUS) };
        let (nanos, accepted) = match version {
            Version::Spark3 => {
                let is_integer = number::trim(setting.value).parse::<i32>().is_ok();
                let nanos = if is_integer {
                    number::nanos(setting.value)
                } else {
                    Err(ErrorKind::NotANumber)
                };
                (nanos, "an integer from 1 to 2147483647 (decimals need Spark 4)")
            }
            Version::Spark4 => (
                number::nanos(setting.value),
                "a number above 0 and up to 2147483647, with at most 9 decimal places",
            ),
        };
        nanos.map_err(|kind| match kind {
            ErrorKind::NotANumber => number::not_a_number(setting.value, accepted).at(setting.key),
            _ => setting.refuse(kind, format!("Spark accepts {accepted}")),
        })
    }

    /// What a task needs, by resource.
    pub(super) fn task_amounts(
        &self,
        version: Version,
        warnings: &mut Vec<Warning>,
    ) -> Result<BTreeMap<&str, (Requirement, Setting<'_>)>, SettingError> {
        let mut requirements = BTreeMap::new();
        for (name, setting) in self.amounts(TASK_PREFIX)? {
            let parsed = Requirement::parse_up_to(version, setting.value, LARGEST_CONF_SHARE);
            match parsed.map_err(|error| error.at(setting.key))? {
                Some(_) if BUILT_IN.contains(&name) => {
                    let advice = format!("Spark keeps the name {name} for itself; choose another");
                    return Err(setting.refuse(ErrorKind::BadName, advice));
                }
                Some(requirement) => _ = requirements.insert(name, (requirement, setting)),
                None => warnings.push(setting.ignored()),
            }
        }
        Ok(requirements)
    }

    /// The driver's resources limit no task, but Spark does not start with a bad one.
    pub(super) fn check_driver(&self, warnings: &mut Vec<Warning>) -> Result<(), SettingError> {
        let counts = self.address_counts(DRIVER_PREFIX, warnings)?;
        // Only a warning, since in cluster mode a standalone worker hands the driver its addresses.
        let missing = counts.keys().filter_map(|name| self.missing_script(DRIVER_PREFIX, name));
        warnings.extend(missing.map(|key| Warning::NoDiscoveryScript { key }));
        Ok(())
    }

    /// Checks that the executor can come by this resource. A standalone worker hands it over.
    pub(super) fn check_discovery(
        &self,
        master: Master,
        name: &str,
    ) -> Result<Option<Warning>, SettingError> {
        let script = self.missing_script(EXECUTOR_PREFIX, name);
        match master {
            // A YARN cluster's own defaults commonly name the script.
            Master::Yarn => Ok(script.map(|key| Warning::NoDiscoveryScript { key })),
            Master::Kubernetes => {
                let vendor =
                    Some(format!("{EXECUTOR_PREFIX}{name}.vendor")).filter(|key| !self.has(key));
                let missing: Vec<_> =
                    vendor.iter().chain(&script).map(|key| Excerpt(key).to_string()).collect();
                if missing.is_empty() {
                    return Ok(None);
                }
                let key = format!("{EXECUTOR_PREFIX}{name}.amount");
                let advice = format!("on Kubernetes, Spark also needs {}", missing.join(" and "));
                Err(Setting { key: &key, value: &self.0[&key] }
                    .refuse(ErrorKind::MissingSetting, advice))
            }
            Master::Local { .. } | Master::Other => Ok(None),
        }
    }

    /// The key of the resource's discovery script, if neither that nor a plugin is set.
    fn missing_script(&self, prefix: &str, name: &str) -> Option<String> {
        let key = format!("{prefix}{name}.discoveryScript");
        (!self.has(&key) && !self.has("spark.resources.discoveryPlugin")).then_some(key)
    }

    /// How many addresses there are of each resource under `prefix`.
    pub(super) fn address_counts(
        &self,
        prefix: &str,
        warnings: &mut Vec<Warning>,
    ) -> Result<BTreeMap<&str, u32>, SettingError> {
        const ACCEPTED: &str = "a 32-bit integer with no point or blanks, such as 1";
        let mut counts = BTreeMap::new();
        for (name, setting) in self.amounts(prefix)? {
            match setting.value.parse::<i32>() {
                Ok(count @ 1..) => _ = counts.insert(name, count.unsigned_abs()),
                Ok(_) => warnings.push(setting.ignored()),
                Err(_) => return Err(number::not_a_number(setting.value, ACCEPTED).at(setting.key)),
            }
        }
        Ok(counts)
    }

    /// The `amount` setting of every resource that is mentioned under `prefix`.
    fn amounts(&self, prefix: &str) -> Result<BTreeMap<&str, Setting<'_>>, SettingError> {
        let mut amounts = BTreeMap::new();
        for (key, value) in &self.0 {
            let Some(rest) = key.strip_prefix(prefix) else { continue };
            let mention = Setting { key, value };
            let name = rest.split_once('.').map_or(rest, |(name, _)| name);
            if let Err(error) = crate::name::check("resource", name) {
                return Err(mention.refuse(ErrorKind::BadName, error.to_string()));
            }
            if prefix != DRIVER_PREFIX && (name == CPUS || name == "cores") {
                let advice = format!("Spark takes cpus from {EXECUTOR_CORES} and {TASK_CPUS}");
                return Err(mention.refuse(ErrorKind::BadName, advice));
            }
            let wanted = format!("{prefix}{name}.amount");
            match self.0.get_key_value(&wanted) {
                Some((key, value)) if name != rest => amounts.insert(name, Setting { key, value }),
                _ => {
                    let advice = format!("Spark needs the amount under {}", Excerpt(&wanted));
                    return Err(mention.refuse(ErrorKind::MissingAmount, advice));
                }
            };
        }
        Ok(amounts)
    }

    /// Keys that have no effect, though they were probably meant to.
    pub(super) fn ignored_keys(&self) -> impl Iterator<Item = Warning> {
        let ignored = self.0.keys().filter(|key| is_ignored(key));
        ignored.map(|key| Warning::IgnoredKey { key: key.clone() })
    }
}

fn is_ignored(key: &str) -> bool {
    const STEMS: [&str; 8] = [
        "executor.core",
        "executor.cpu",
        "executor.resource",
        "executors.",
        "task.core",
        "task.cpu",
        "task.resource",
        "tasks.",
    ];
    if let Some(rest) = key.strip_prefix(EXECUTOR_PREFIX).or(key.strip_prefix(TASK_PREFIX)) {
        return !matches!(rest.split_once('.'), Some((_, "amount" | "discoveryScript" | "vendor")));
    }
    let Some(rest) = key.strip_prefix("spark.") else { return true };
    let rest = rest.to_ascii_lowercase();
    let is_near = rest == "master" || STEMS.iter().any(|stem| rest.starts_with(stem));
    is_near && ![EXECUTOR_CORES, TASK_CPUS, MASTER].contains(&key)
}

pub(super) const MASTER: &str = "spark.master";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Master {
    /// Tasks run in the driver. `local[*]` has as many threads as its machine has cores.
    Local {
        threads: Option<i32>,
    },
    Yarn,
    Kubernetes,
    /// Standalone, a platform's own, or not given.
    Other,
}

impl Master {
    pub(super) fn parse(url: &str) -> Result<Self, SettingError> {
        Ok(if url == "local" {
            Self::Local { threads: Some(1) }
        } else if url.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("local[")) {
            Self::local(url).ok_or_else(|| {
                let advice = "Spark accepts local[N] for N threads, local[*] or local[N,FAILURES]";
                SettingError::new(ErrorKind::NotANumber, url, advice).at(MASTER)
            })?
        } else if url.eq_ignore_ascii_case("yarn") {
            Self::Yarn
        } else if url.starts_with("k8s") {
            Self::Kubernetes
        } else {
            Self::Other
        })
    }

    fn local(url: &str) -> Option<Self> {
        let count = |text: &str| {
            text.parse::<i32>().ok().filter(|_| text.bytes().all(|it| it.is_ascii_digit()))
        };
        let inside = url.strip_prefix("local[")?.strip_suffix(']')?;
        let threads = match inside.split_once(',') {
            Some((threads, failures)) => {
                count(failures.trim_start()).map(|_| threads.trim_end())?
            }
            None => inside,
        };
        Some(Self::Local { threads: if threads == "*" { None } else { Some(count(threads)?) } })
    }
}
