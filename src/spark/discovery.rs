//! Reads a discovery script's output and the resources file.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::conf::{ReadError, within_limit};
use super::error::Warning;

/// The addresses that a discovery script or a resources file reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Discovery {
    resources: Vec<DiscoveredResource>,
    warnings: Vec<Warning>,
}

/// One resource and its addresses, ready for a [`pool`](super::pool) or a
/// [`SlotAllocator`](super::SlotAllocator).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiscoveredResource {
    component: Option<String>,
    name: String,
    addresses: Vec<String>,
}

impl DiscoveredResource {
    /// Whose resource it is, such as `spark.executor`. A script does not say.
    pub fn component(&self) -> Option<&str> {
        self.component.as_deref()
    }

    /// The resource's name, such as `gpu`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The addresses as they were listed, repeats included.
    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }
}

impl Discovery {
    /// Reads what a discovery script prints, which is one resource.
    ///
    /// # Errors
    ///
    /// [`ReadError::BadJson`] or [`ReadError::TooLarge`].
    pub fn parse_script_output(text: &str) -> Result<Self, ReadError> {
        const SHAPE: &str = r#"{"name": "gpu", "addresses": ["0", "1"]}"#;
        let mut discovery = Self { resources: Vec::new(), warnings: Vec::new() };
        let output: ScriptOutput = first_value(text, SHAPE, &mut discovery.warnings)?;
        discovery.add(None, output.name, output.addresses, output.other_keys);
        Ok(discovery)
    }

    /// Reads a resources file, which lists the resources of each component.
    ///
    /// # Errors
    ///
    /// [`ReadError::BadJson`] or [`ReadError::TooLarge`].
    pub fn parse_resources_file(text: &str) -> Result<Self, ReadError> {
        const SHAPE: &str = concat!(
            r#"[{"id": {"componentName": "spark.executor", "resourceName": "gpu"}, "#,
            r#""addresses": ["0", "1"]}]"#
        );
        let mut discovery = Self { resources: Vec::new(), warnings: Vec::new() };
        let entries: Option<Vec<Option<FileEntry>>> =
            first_value(text, SHAPE, &mut discovery.warnings)?;
        if entries.as_ref().is_none_or(|entries| entries.iter().any(Option::is_none)) {
            discovery.warnings.push(Warning::NullEntry);
        }
        for FileEntry { id, addresses, other_keys } in entries.into_iter().flatten().flatten() {
            discovery.add(id.component_name.0, id.resource_name, addresses, other_keys);
        }
        Ok(discovery)
    }

    /// The resources, as they were listed.
    pub fn resources(&self) -> &[DiscoveredResource] {
        &self.resources
    }

    /// What Spark would pass over without a word, or trip on.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn add(
        &mut self,
        component: Option<String>,
        name: JsonText,
        listed: Option<Vec<JsonText>>,
        other_keys: OtherKeys,
    ) {
        let name = name.0.unwrap_or_default();
        if name.is_empty() {
            self.warnings.push(Warning::NoName);
        }
        if listed.is_none() {
            // One of them is likely to be `addresses`, misspelt.
            self.warnings.extend(other_keys.into_keys().map(|key| Warning::IgnoredKey { key }));
        }
        let listed = listed.unwrap_or_default();
        if listed.iter().any(|address| address.0.is_none()) {
            self.warnings.push(Warning::NullAddress { resource: name.clone() });
        }
        let addresses: Vec<_> = listed.into_iter().filter_map(|address| address.0).collect();
        if addresses.iter().all(String::is_empty) {
            self.warnings.push(Warning::NoAddresses { resource: name.clone() });
        }
        let mut seen = BTreeSet::new();
        if let Some(address) = addresses.iter().find(|&address| !seen.insert(address)).cloned() {
            self.warnings.push(Warning::RepeatedAddress { resource: name.clone(), address });
        }
        self.resources.push(DiscoveredResource { component, name, addresses });
    }
}

/// Reads the first JSON value, as Spark does; `shape` is an example of it for the error.
fn first_value<T: DeserializeOwned>(
    text: &str,
    shape: &str,
    warnings: &mut Vec<Warning>,
) -> Result<T, ReadError> {
    if text.starts_with('\u{feff}') {
        let message = "Spark refuses JSON with a byte order mark; save it as UTF-8 without one";
        return Err(ReadError::BadJson { message: message.to_owned() });
    }
    let mut json = serde_json::Deserializer::from_str(within_limit(text)?);
    let value = T::deserialize(&mut json).map_err(|error| {
        let (line, column, cause) = (error.line(), error.column(), error.to_string());
        let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
        // The cause quotes the text at fault, already escaped but of any length.
        let cause: String = cause.chars().take(160).collect();
        let message = format!("line {line}, column {column}: {cause}; Spark expects {shape}");
        ReadError::BadJson { message }
    })?;
    warnings.extend(json.end().err().map(|_| Warning::TrailingText));
    Ok(value)
}

/// Flattening this into a struct also stops serde from taking an array for the object.
type OtherKeys = BTreeMap<String, IgnoredAny>;

#[derive(serde::Deserialize)]
#[serde(expecting = "an object")]
struct ScriptOutput {
    name: JsonText,
    addresses: Option<Vec<JsonText>>,
    #[serde(flatten)]
    other_keys: OtherKeys,
}

#[derive(serde::Deserialize)]
#[serde(expecting = "an object")]
struct FileEntry {
    id: FileEntryId,
    addresses: Option<Vec<JsonText>>,
    #[serde(flatten)]
    other_keys: OtherKeys,
}

#[derive(serde::Deserialize)]
#[serde(expecting = "an object", rename_all = "camelCase")]
struct FileEntryId {
    component_name: JsonText,
    resource_name: JsonText,
    #[serde(flatten)]
    _other_keys: OtherKeys,
}

/// What Spark takes for a string: a string, a number or `null`.
#[derive(serde::Deserialize)]
#[serde(try_from = "Value")]
struct JsonText(Option<String>);

impl TryFrom<Value> for JsonText {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Null => Ok(Self(None)),
            Value::String(text) => Ok(Self(Some(text))),
            // This keeps the point in 1.0, as Java does.
            Value::Number(number) => Ok(Self(Some(number.to_string()))),
            _ => Err("expected a string or a number"),
        }
    }
}
