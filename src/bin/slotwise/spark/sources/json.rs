//! The settings in JSON: the clusters and jobs of Databricks, EMR and Dataproc.
//!
//! Their APIs and tools wrap the same few shapes in many envelopes, so the shapes are looked for
//! at any depth: an object of Spark's keys, and a list or string of `spark-submit`'s arguments.

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::group::Group;
use super::{Reader, dataproc, submit, yaml};
use crate::spark::SettingMap;
use crate::spark::walk::is_gap;

/// A place shows no more of each key than this.
const MAX_KEY_CHARACTERS: usize = 40;

/// A script may start with `{` or `[` too.
pub(super) fn is_json(text: &str) -> bool {
    let mut start = text.chars().filter(|it| !it.is_whitespace());
    match (start.next(), start.next(), start.next()) {
        (Some('{'), Some('"' | '\'' | '}'), _) | (Some('['), Some('{' | ']'), _) => true,
        (Some('['), Some('"'), third) => third != Some('$'),
        _ => false,
    }
}

/// The file if it is JSON, with any comment lines above that left blank.
pub(super) fn below_comments(text: &str) -> Option<String> {
    let is_comment =
        |line: &&str| line.trim().is_empty() || line.starts_with('#') || line.starts_with("//");
    let above = text.split_inclusive('\n').take_while(is_comment);
    let (lines, bytes) = above.fold((0, 0), |(lines, bytes), line| (lines + 1, bytes + line.len()));
    is_json(&text[bytes..]).then(|| "\n".repeat(lines) + &text[bytes..])
}

impl Reader {
    /// `place` says where the text stands in its file, unless it is the whole file.
    pub(super) fn read_json(&mut self, text: &str, place: &str) -> Result<()> {
        let value =
            serde_json::from_str(&with_gaps_quoted(text)).context("this is not valid JSON")?;
        self.search(&value, place)
    }

    fn search(&mut self, value: &Value, place: &str) -> Result<()> {
        match value {
            Value::Object(fields) => self.search_object(fields, place),
            Value::Array(items) => {
                let words: Option<Vec<_>> = items.iter().map(scalar_text).collect();
                match words {
                    Some(words) if goes_to_submit(&words, place) => {
                        self.add(submit::read_arguments(&words).at(place))
                    }
                    Some(_) => Ok(()),
                    None => (items.iter().enumerate()).try_for_each(|(index, item)| {
                        self.search(item, &format!("{place}[{index}]"))
                    }),
                }
            }
            _ => Ok(()),
        }
    }

    fn search_object(&mut self, fields: &Map<String, Value>, place: &str) -> Result<()> {
        let field = |name: &str| {
            let found = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.and_then(|(_, value)| value.as_str())
        };
        if let Some(fault) = field("kind").and_then(yaml::fault_of_kind) {
            return self.add(Group::refused(fault).at(place));
        }
        // EMR's classification names the file that the properties go into.
        if field("classification").is_some_and(|file| file != "spark-defaults") {
            return Ok(());
        }
        let setting = |(key, value): (&String, &Value)| {
            Some((dataproc::spark_key(key)?.to_owned(), scalar_text(value)?))
        };
        let settings: SettingMap = fields.iter().filter_map(setting).collect();
        self.add(Group::defaults(settings).at(place))?;
        if let Some(arguments) = field("sparkSubmitParameters") {
            let script = self.walk_script(&format!("spark-submit {arguments}"))?;
            for invocation in script.invocations {
                self.add(submit::read(&invocation.words).at(place))?;
            }
        }
        for (key, value) in fields.iter().filter(|(_, it)| it.is_object() || it.is_array()) {
            self.search(value, &format!("{place}.{key:.MAX_KEY_CHARACTERS$}"))?;
        }
        Ok(())
    }
}

/// Other lists of arguments are the application's own, whatever they look like.
fn goes_to_submit(words: &[String], place: &str) -> bool {
    let is_emr_step = place.ends_with(".Args") && submit::starts_with_option(words);
    is_emr_step
        || place.ends_with(".spark_submit_task.parameters")
        || words.iter().any(|word| submit::is_submit(word))
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

/// Makes a string of each gap that stands for a bare value, as in `"num_workers": $WORKERS`.
fn with_gaps_quoted(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let (mut is_in_string, mut is_escaped) = (false, false);
    for character in text.chars() {
        if is_gap(character) && !is_in_string {
            quoted.extend(['"', character, '"']);
        } else {
            quoted.push(character);
        }
        is_in_string ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
    }
    quoted
}
