//! Tells YAML from properties, to refuse it by name.
//!
//! Much YAML also reads as properties, but wrongly: its quotes stay in the values, several clusters
//! run together, and a SparkApplication's `executor.cores` is lost.

const WAY_OUT: &str = "in its place, give the settings with --executor-cores and --conf";

/// Why the text is not read, if it is YAML with Spark's settings.
pub(super) fn fault(text: &str) -> Option<String> {
    let kind = |line| entry(line).filter(|(key, _)| *key == "kind").map(|(_, kind)| kind);
    text.lines().filter_map(kind).find_map(fault_of_kind).or_else(|| {
        let has_mapping = text.lines().any(|line| entry(line).is_some_and(|it| it.1.is_empty()));
        let is_nested_setting = |line: &str| {
            line.starts_with(' ') && entry(line).is_some_and(|(key, _)| key.starts_with("spark."))
        };
        (has_mapping && text.lines().any(is_nested_setting))
            .then(|| format!("this is YAML, which slotwise does not read; {WAY_OUT}"))
    })
}

/// For a Kubernetes object of this kind, in YAML or JSON.
pub(super) fn fault_of_kind(kind: &str) -> Option<String> {
    matches!(kind, "SparkApplication" | "ScheduledSparkApplication")
        .then(|| format!("this is a {kind}, whose YAML or JSON slotwise does not read; {WAY_OUT}"))
}

/// Whether the whole text is such YAML, and not a script that holds some.
pub(super) fn is_manifest(text: &str) -> bool {
    let first = super::content_lines(text).find(|line| !line.starts_with(['-', '{']));
    first.and_then(entry).is_some_and(|(key, _)| !key.contains(' ')) && fault(text).is_some()
}

/// The key and value of `key: value`, without quotes or a comment.
fn entry(line: &str) -> Option<(&str, &str)> {
    let line = line.split(" #").next()?.trim().trim_start_matches("- ");
    let (key, value) = line.split_once(": ").or_else(|| Some((line.strip_suffix(':')?, "")))?;
    let [key, value] = [key, value].map(|it| it.trim().trim_matches(['"', '\'']));
    (!key.starts_with('#')).then_some((key, value))
}
