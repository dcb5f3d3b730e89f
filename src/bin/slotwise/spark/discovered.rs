//! Applies what a discovery script printed, or a resources file, to the executor's amounts.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use slotwise::spark::{Discovery, ReadError};

use super::{MASTER, SettingMap, executor_key};
use crate::text::{ByteOrderMark, with_mark};

/// How many distinct addresses the executor finds, by resource.
#[derive(Default)]
pub(super) struct Discovered(BTreeMap<String, usize>);

impl Discovered {
    /// Whether a file that was given among the settings is one of these instead.
    pub(super) fn recognises(text: &str) -> bool {
        text.contains("\"addresses\"")
            && parse(text).is_ok_and(|found| {
                found.resources().iter().any(|resource| !resource.addresses().is_empty())
            })
    }

    pub(super) fn read(
        &mut self,
        text: &str,
        mark: ByteOrderMark,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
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
    pub(super) fn decides(&self, key: &str, settings: &SettingMap) -> bool {
        !is_standalone(settings) && self.0.keys().any(|name| executor_key(name) == key)
    }

    /// Gives an amount to each resource that has none, as a platform that runs the script does.
    pub(super) fn fill_in(&self, settings: &mut SettingMap, warnings: &mut Vec<String>) {
        for (name, found) in &self.0 {
            settings.entry(executor_key(name)).or_insert_with_key(|key| {
                warnings
                    .push(format!("{key} is not set, so it is taken to be the {found} discovered"));
                found.to_string()
            });
        }
    }

    /// An executor registers every address that it finds, and needs at least its amount of them.
    pub(super) fn replace_amounts(
        &self,
        settings: &mut SettingMap,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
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
