//! Dataproc's properties: lists of `spark:KEY=VALUE` for a cluster, and of `KEY=VALUE` for a job.

use super::group::{Group, is_spark_key};
use crate::spark::SettingMap;
use crate::spark::walk::is_gap;

/// Spark's key, without the prefix that names `spark-defaults.conf` among a cluster's files.
pub(super) fn spark_key(key: &str) -> Option<&str> {
    Some(key.strip_prefix("spark:").unwrap_or(key)).filter(|key| is_spark_key(key))
}

/// The settings of a `gcloud dataproc` command, or `None` for any other.
pub(super) fn read_command(words: &[String]) -> Option<Group> {
    let start = words.windows(2).position(|pair| {
        pair[0] == "dataproc"
            && ["clusters", "jobs", "batches", "workflow-templates"].contains(&&*pair[1])
    })?;
    let is_defaults =
        words[start + 1] == "clusters" || words.iter().any(|it| it == "set-managed-cluster");
    let mut group = Group { is_defaults, ..Group::default() };
    let mut words = words[start..].iter().map(String::as_str).take_while(|word| *word != "--");
    while let Some(word) = words.next() {
        let (name, attached) = word.split_once('=').map_or((word, None), |it| (it.0, Some(it.1)));
        if name == "--properties-file" {
            group.properties_file = attached.or_else(|| words.next()).map(str::to_owned);
        } else if name == "--properties" {
            let list = attached.or_else(|| words.next()).unwrap_or_default();
            if list.ends_with(',') && words.clone().next().is_some_and(|it| !it.starts_with('-')) {
                let fault = "a blank after a comma ends the list of --properties; remove it, and \
                             indent no line that continues the list";
                group.fault = Some(fault.to_owned());
            }
            group.settings.extend(read_list(list));
            let is_unknown = |item: &&str| item.starts_with(is_gap);
            group.unread.extend(items(list).filter(is_unknown).map(str::to_owned));
        }
    }
    Some(group)
}

/// The lines that have the `spark:` prefix: lists, or the YAML that `clusters describe` prints.
pub(super) fn read_lines(text: &str) -> SettingMap {
    let lines = text.lines().map(str::trim);
    let prefixed = lines.filter(|line| !line.starts_with('#') && line.contains("spark:spark."));
    prefixed.flat_map(|line| read_list(line.trim_end_matches('\\'))).collect()
}

pub(super) fn read_list(list: &str) -> SettingMap {
    let setting = |item: &str| {
        let item = unquoted(item.trim_start_matches("- "));
        let item = item.strip_prefix("spark:").unwrap_or(item);
        let (key, value) = item.split_once(['=', ':', ' ', '\t'])?;
        let (key, value) = (unquoted(key), value.trim_start_matches(['=', ':', ' ', '\t']));
        is_spark_key(key).then(|| (key.to_owned(), unquoted(value).to_owned()))
    };
    items(unquoted(list)).filter_map(setting).collect()
}

/// A list's items, which commas separate unless it starts with another separator, as in `^#^`.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let own = list.strip_prefix('^').and_then(|rest| rest.split_once('^'));
    let (separator, list) = own.filter(|(it, _)| !it.is_empty()).unwrap_or((",", list));
    list.split(separator).map(str::trim)
}

fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}
