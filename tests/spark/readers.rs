//! Spark's files, beyond the recorded cases.

use slotwise::spark::{Conf, Discovery, ReadError, SlotAllocator, Warning};

fn settings(text: &str) -> Vec<String> {
    Conf::parse(text).unwrap().settings().map(|(key, value)| format!("{key}={value}")).collect()
}

#[test]
fn a_byte_order_mark_is_refused_only_where_it_costs_spark_a_setting() {
    let error = Conf::parse("\u{feff}spark.a 1\r\nspark.b 2").unwrap_err();
    assert!(matches!(error, ReadError::LostSetting { key, .. } if key == "spark.a"));
    assert_eq!(settings("\u{feff}# Ours\r\nspark.b 2"), ["spark.b=2"]);
    assert_eq!(settings("\u{feff}spark.b 1\r\nspark.b 2"), ["spark.b=2"]);
}

#[test]
fn a_comment_may_hold_a_windows_path() {
    assert_eq!(settings("# see C:\\users\\me \\\na 1"), ["a=1"]);
    let error = Conf::parse("# note\r\n\r\na C:\\users").unwrap_err();
    assert!(matches!(error, ReadError::BadEscape { line: 3, .. }), "{error}");
}

#[test]
fn escaped_surrogate_pairs_are_one_character() {
    assert_eq!(settings(r"a \uD83D\uDE00\u0041\u0042"), ["a=\u{1f600}AB"]);
    assert_eq!(settings(r"a \\uD83D\\uDE00"), [r"a=\uD83D\uDE00"]);
}

#[test]
fn a_misspelt_addresses_key_is_named() {
    let found = Discovery::parse_script_output(r#"{"name":"gpu","adresses":["0"]}"#).unwrap();
    assert!(matches!(
        found.warnings(),
        [Warning::IgnoredKey { key, .. }, Warning::NoAddresses { .. }] if key == "adresses"
    ));
}

#[test]
fn discovered_addresses_make_an_allocator() {
    let found = Discovery::parse_script_output(r#"{"name":"gpu","addresses":[2,"10",2]} ok"#);
    let found = found.unwrap();
    assert!(matches!(found.warnings(), [Warning::TrailingText, Warning::RepeatedAddress { .. }]));
    let slots = SlotAllocator::new(found.resources()[0].addresses(), 2).unwrap();
    assert_eq!(slots.available().collect::<Vec<_>>(), ["10", "10", "2", "2"]);
}

#[test]
fn bad_json_is_located_and_shown_the_right_shape() {
    let message = Discovery::parse_script_output("\n[\"gpu\", [\"0\"]]").unwrap_err().to_string();
    assert!(message.starts_with("line 2") && message.contains(r#"{"name": "gpu""#), "{message}");
    let deep = format!(r#"{{"name":"gpu","other":{}}}"#, "[".repeat(100_000));
    assert!(Discovery::parse_script_output(&deep).is_err());
}

#[test]
fn files_are_limited_to_16_mib() {
    let mut conf = format!("#{}", " ".repeat((16 << 20) - 1));
    assert_eq!(Conf::parse(&conf).unwrap().settings().count(), 0);
    conf.push(' ');
    assert!(matches!(Conf::parse(&conf), Err(ReadError::TooLarge { .. })));
    assert!(matches!(Discovery::parse_resources_file(&conf), Err(ReadError::TooLarge { .. })));
}

#[test]
fn continued_lines_are_joined_as_java_joins_them() {
    assert_eq!(
        settings("a 1\\\n \u{a0}2\\\n#3\\\n\nb\\ c=:4\\\\\nd 5\\"),
        ["a=1\u{a0}2#3", r"b c=:4\", "d=5"]
    );
    assert!(matches!(Conf::parse(r"a \uD83D"), Err(ReadError::BadEscape { line: 1, .. })));
    assert!(matches!(Conf::parse("\na \\\n\\u+041"), Err(ReadError::BadEscape { line: 2, .. })));
}
