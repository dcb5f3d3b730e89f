//! `slotwise spark`, run as a user runs it.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};
use slotwise::spark::{Profile, Version};

use crate::{CORES, CPUS, GPUS, SHARE};

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) succeeded: bool,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Outcome {
    /// The count in the headline, if there is one.
    pub(crate) fn tasks(&self) -> Option<u64> {
        self.out.strip_prefix("Each executor runs ")?.split(' ').next()?.parse().ok()
    }

    pub(crate) fn is_refused_for(&self, cause: &str) -> bool {
        !self.succeeded && self.out.is_empty() && self.err.contains(cause)
    }
}

/// Runs in a folder that holds `files`, of which one named `-` is standard input. The
/// environment has only `INHERITED=8`.
pub(crate) fn run_among(files: &[(&str, &str)], arguments: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("-", "")].iter().chain(files) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    command.arg("spark").args(arguments).current_dir(&folder).env_clear().env("INHERITED", "8");
    let output = command.stdin(File::open(folder.path().join("-")).unwrap()).output().unwrap();
    assert_eq!(
        fs::read_dir(&folder).unwrap().count(),
        1 + files.iter().filter(|it| it.0 != "-").count()
    );
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(!err.contains("panicked"), "{err}");
    Outcome { succeeded: output.status.success(), out, err }
}

pub(crate) fn run_on(text: &str) -> Outcome {
    run_among(&[("-", text)], &["-"])
}

fn run(arguments: &[&str], conf: &[(&str, &str)]) -> Outcome {
    let conf: Vec<_> = conf.iter().map(|(key, value)| format!("--conf={key}={value}")).collect();
    let conf = conf.iter().map(String::as_str);
    run_among(&[], &arguments.iter().copied().chain(conf).collect::<Vec<_>>())
}

fn report([cores, gpus, share]: [&str; 3]) -> String {
    run(&[], &[(CORES, cores), (GPUS, gpus), (SHARE, share)]).out
}

fn answer(conf: &[(&str, &str)]) -> Value {
    serde_json::from_str(&run(&["--json"], conf).out).unwrap()
}

#[test]
fn the_spark_page_is_true() {
    crate::console::check(include_str!("../../docs/spark.md"), tempfile::tempdir().unwrap().path());
}

#[test]
fn points_out_rounding_only_where_it_costs_a_task() {
    let rounded = report(["6", "1", "0.167"]);
    assert!(rounded.contains("0.167 is 1/6 rounded up"), "{rounded}");
    assert!(rounded.contains("The rounding costs a task. To run 6 tasks"), "{rounded}");
    assert!(rounded.contains("gpu.amount=0.166\n"), "{rounded}");
    assert!(report(["48", "2", "0.042"]).contains("The rounding costs 2 tasks"));
    for harmless in [["5", "1", "0.167"], ["6", "1", "0.2"], ["6", "1", "0.33"]] {
        assert!(!report(harmless).contains("round"), "{harmless:?}");
    }
}

#[test]
fn a_tiny_share_is_harmless_unless_it_idles_a_gpu() {
    let (one, two) = (report(["16", "1", "0.001"]), report(["16", "2", "0.001"]));
    assert!(one.contains("harmless") && !one.contains("Wasted"), "{one}");
    assert!(two.contains("1 of 2 gpu addresses idle") && two.contains("=0.125\n"), "{two}");
}

#[test]
fn json_has_the_answer() {
    let throttled = answer(&[(CORES, "16"), (GPUS, "1"), (SHARE, "0.25")]);
    let fields = ["max_tasks", "limiting", "wasted"].map(|field| throttled[field].clone());
    assert_eq!(fields, [json!(4), json!("gpu"), json!(["cpus"])]);
    assert_eq!(answer(&[])["limiting"], "");
}

#[test]
fn every_suggestion_does_what_it_says() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..40 {
        let conf = [
            (CORES, random.choice(["4", "6", "7", "16", "93", "3125"]).unwrap()),
            (CPUS, random.choice(["1", "1", "3", "0.3"]).unwrap()),
            (GPUS, random.choice(["2", "3", "8"]).unwrap()),
            (SHARE, random.choice(["2", "1", "0.5", "0.167", "0.001"]).unwrap()),
        ];
        let answer = answer(&conf);
        let suggestions = answer["suggestions"].as_array().unwrap();
        if answer["wasted"] == json!(["cpus"]) {
            let by_cores = Profile::new(Version::Spark4, conf[..2].to_vec()).unwrap().max_tasks();
            assert_eq!(suggestions[0]["max_tasks"], by_cores, "{conf:?}");
        }
        for suggestion in suggestions {
            let changes = suggestion["conf"].as_object().unwrap().iter();
            let changes = changes.map(|(key, value)| (key.as_str(), value.as_str().unwrap()));
            let profile = Profile::new(Version::Spark4, conf.into_iter().chain(changes)).unwrap();
            assert_eq!(suggestion["max_tasks"], profile.max_tasks());
            assert_eq!(suggestion["wasted"], json!(profile.wasted()));
            assert!(profile.max_tasks() >= answer["max_tasks"].as_u64().unwrap(), "{conf:?}");
            assert_eq!(profile.warnings(), [], "{conf:?}");
        }
    }
}

#[test]
fn a_file_saved_on_windows_is_read_and_flags_override_it() {
    let text = format!("\u{feff}# Ours\r\n{SHARE} 0.25\r\n{GPUS}=1\r\n{CORES} 16\r\n");
    for name in ["spark.conf", "-"] {
        let outcome = run_among(&[(name, &text)], &[name, "--conf", &format!("{GPUS}=2")]);
        assert_eq!((outcome.tasks(), &*outcome.err), (Some(8), ""));
    }
}

#[test]
fn a_byte_order_mark_that_spark_would_trip_on_is_refused() {
    let files = [
        ("a.conf", "\u{feff}spark.task.cpus 4\nspark.executor.cores 8"),
        ("a.sh", "spark-submit --properties-file a.conf a.py"),
        ("found", "\u{feff}{\"name\": \"gpu\", \"addresses\": [\"0\"]}"),
    ];
    for name in ["a.conf", "a.sh"] {
        assert!(
            run_among(&files, &[name]).is_refused_for("mark, so Spark never sees spark.task.cpus")
        );
    }
    assert!(run_among(&files, &["found"]).is_refused_for("byte order mark"));

    let utf16 = tempfile::NamedTempFile::new().unwrap();
    let units = "\u{feff}# Ours\nspark.executor.cores 8".encode_utf16();
    fs::write(&utf16, Vec::from_iter(units.flat_map(u16::to_le_bytes))).unwrap();
    assert!(run(&[utf16.path().to_str().unwrap()], &[]).is_refused_for("saved as UTF-16"));
}

#[test]
fn a_share_that_spark_miscounts_is_refused_where_that_changes_the_answer() {
    let with = |cores, gpus, share| run(&[], &[(CORES, cores), (GPUS, gpus), (SHARE, share)]);
    for (outcome, spark_tasks) in [
        (with("4000", "1", "0.00032"), 3124),
        (with("93", "1", "0.010752688172043012"), 92),
        (with("400", "1", "0.0028328611898017"), 352),
        (with("16", "2", "1e-10"), -2),
    ] {
        assert!(outcome.is_refused_for(&format!("room for {spark_tasks} tasks")), "{outcome:?}");
    }
    assert_eq!(with("16", "1", "0.00032").tasks(), Some(16));
    assert!(run(&[], &[(CORES, "3"), (CPUS, "1e-9")]).is_refused_for("cannot count 3000000000"));
}

#[test]
fn json_carries_every_warning() {
    assert_eq!(answer(&[(CORES, "4")])["warnings"], json!([]));
    let junk: String = (0..30).map(|number| format!("junk{number} 1\n")).collect();
    let files = [
        ("a.conf", &*format!("{junk}spark.task.resources.gpu.amount 0.25")),
        ("a.sh", "spark-submit --executor-cores 4 a.py -c spark.task.cpus=2"),
        ("found", r#"{"name": "gpu", "addresses": ["0", "0"]}"#),
    ];
    let outcome = run_among(&files, &["a.conf", "a.sh", "found", "--json"]);
    let warnings = serde_json::from_str::<Value>(&outcome.out).unwrap()["warnings"].to_string();
    for words in ["spark.task.resources", "set after a.py", "more than once", "1 discovered"] {
        assert!(warnings.contains(words), "{words}: {warnings}");
    }
    assert!(outcome.err.ends_with("there are 34 warnings in all\n"), "{outcome:?}");
}

#[test]
fn spark_submits_flags_have_its_precedence() {
    let files = [
        ("a.conf", "spark.executor.cores 2\nspark.task.cpus 2"),
        ("b.conf", "spark.executor.cores 4"),
    ];
    for (arguments, tasks) in [
        ("--properties-file a.conf", 1),
        ("b.conf --properties-file a.conf", 2),
        ("a.conf b.conf -c spark.executor.cores=6", 3),
        ("--executor-cores 1 --executor-cores 8 --conf spark.executor.cores=2", 8),
        ("--master local[8] --conf spark.master=yarn", 8),
        ("--executor-cores=8 --num-executors 3 --executor-memory 4g --deploy-mode cluster", 8),
        ("a.conf -- spark-submit --class Main --executor-cores 8 app.jar", 4),
    ] {
        let outcome = run_among(&files, &arguments.split(' ').collect::<Vec<_>>());
        assert_eq!((outcome.tasks(), &*outcome.err), (Some(tasks), ""), "{arguments}");
    }
}

#[test]
fn unknown_cores_come_first_and_a_default_is_pointed_out() {
    for conf in
        [&[][..], &[(GPUS, "1"), (SHARE, "0.001")], &[("spark.master", "local[*]"), (CORES, "2")]]
    {
        let out = run(&[], conf).out;
        assert!(
            out.starts_with("The executor's cores are unknown") && !out.contains("1 task"),
            "{out}"
        );
    }
    assert!(run(&["--master", "local[*]"], &[]).out.contains("--master 'local[N]'"));
    let on_yarn = run(&["--master", "yarn"], &[]);
    assert!(on_yarn.tasks() == Some(1) && on_yarn.err.contains("default of 1"), "{on_yarn:?}");
}

#[test]
fn a_platforms_missing_amount_comes_with_the_flag_that_gives_it() {
    let outcome = run(&[], &[(CORES, "8"), (SHARE, "0.125")]);
    assert!(outcome.is_refused_for(&format!("pass it with --conf {GPUS}=NUMBER")), "{outcome:?}");
}

#[test]
fn the_drivers_environment_is_taken_to_be_ours() {
    assert_eq!(run(&[], &[(CORES, "${env:INHERITED}")]).tasks(), Some(8));
    assert!(run(&[], &[(CORES, "${env:OTHER}")]).is_refused_for("environment"));
}

#[test]
fn an_executor_uses_every_address_that_it_discovers() {
    let file = r#"[{"id": {"componentName": "spark.executor", "resourceName": "gpu"}, "addresses": [0, 1, 2]}]"#;
    for found in [r#"{"name": "gpu", "addresses": ["0", "1", "2", "2"]}"#, file] {
        let with = |arguments: &str| {
            let all = format!("--executor-cores 8 --conf {SHARE}=0.5 {arguments}");
            run_among(&[("found", found)], &all.split(' ').collect::<Vec<_>>())
        };
        let more = with(&format!("--discovery found --master yarn --conf {GPUS}=1"));
        assert!(more.tasks() == Some(6) && more.err.contains("discovery finds 3"), "{more:?}");
        assert_eq!(
            with(&format!("found --master spark://a:7077 --conf {GPUS}=1")).tasks(),
            Some(2)
        );
        assert_eq!(with("found").tasks(), Some(6));
        assert!(with(&format!("--discovery found --conf {GPUS}=4")).is_refused_for("finds 3"));
        // Lowering the amount would not give up an address.
        let idle = with(&format!("found --executor-cores 2 --conf {GPUS}=3"));
        assert!(
            idle.out.contains("2 of 3 gpu addresses idle") && !idle.out.contains(GPUS),
            "{idle:?}"
        );
    }
    let script = run_among(&[("gpus.sh", "#!/bin/sh\necho")], &["--discovery", "gpus.sh"]);
    assert!(script.is_refused_for("never runs"), "{script:?}");
}

#[test]
fn errors_and_warnings_go_to_standard_error() {
    let refused = run(&["--json"], &[(GPUS, "1"), (SHARE, "0.6")]);
    assert!(!refused.succeeded && refused.out.is_empty());
    assert!(refused.err.contains(&format!("{SHARE} is \"0.6\": Spark accepts")), "{}", refused.err);
    assert!(run(&["--conf", CORES], &[]).err.contains("KEY=VALUE"));

    let warned = run(&[], &[(CORES, "4"), (CPUS, "0.5"), (SHARE, "0")]);
    assert!(warned.succeeded && warned.out.contains("8 tasks"));
    assert!(warned.err.contains("Spark ignores") && warned.err.contains("Spark 3 would refuse"));
}

#[test]
fn a_resources_name_stays_text() {
    let [executor, task] = [GPUS, SHARE].map(|key| key.replace("gpu", "a\u{1b}[2J;$b"));
    let out = run(&[], &[(CORES, "8"), (&executor, "1"), (&task, "1")]).out;
    assert!(!out.contains('\u{1b}') && out.contains("--conf 'spark.task.resource.a"), "{out}");
}
