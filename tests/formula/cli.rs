//! `slotwise formula`, run as a process.

use std::process::Command;

use serde_json::json;

const DEFAULTS: &str =
    "$TargetDedicatedNodes=0;$TargetLowPriorityNodes=0;$NodeDeallocationOption=requeue";

#[derive(Debug)]
struct Output {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

/// Runs `pool.formula` in a folder that also holds `inputs.json`.
fn slotwise(formula: impl AsRef<[u8]>, inputs: &str, flags: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("pool.formula"), formula).unwrap();
    std::fs::write(folder.path().join("inputs.json"), inputs).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
    command.current_dir(&folder).args(["formula", "pool.formula"]).args(flags.split_whitespace());
    let output = command.output().unwrap();
    Output {
        succeeded: output.status.success(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[test]
fn pending_tasks_follow_from_the_active_and_the_running_ones() {
    let formula = "t = $PendingTasks.GetSample(3); s = $PendingTaskSlots.GetSample(1)";
    for (flags, expected) in [
        (
            "--samples ActiveTasks=1,,3 --value RunningTasks=5 --value ActiveTaskSlots=7",
            "s=[7];t=[6,8]",
        ),
        (
            "--value ActiveTasks=1 --samples PendingTasks=9 --value RunningTaskSlots=2",
            "s=[2];t=[9]",
        ),
    ] {
        let output = slotwise(formula, "", flags);
        assert_eq!(output.stdout, format!("{DEFAULTS};{expected}\n"));
        assert!(!output.stderr.contains("not given"), "{output:?}");
    }
}

#[test]
fn flags_give_values_and_histories_with_gaps() {
    let formula = "v = $ActiveTasks.GetSample(9); slots = $TaskSlotsPerNode; t = time();
                   p = $ActiveTasks.GetSamplePercent(2 * TimeInterval_Minute);
                   steady = $RunningTasks.GetSamplePercent(TimeInterval_Week) + $RunningTasks";
    let flags = "--samples ActiveTasks=1,,3, --value $TaskSlotsPerNode=4 --value runningtasks=7 \
                 --now 2025-06-11T16:20:45+02:00";
    let output = slotwise(formula, "", flags);
    let expected =
        format!("{DEFAULTS};p=50;slots=4;steady=107;t=2025-06-11T14:20:45.000Z;v=[1,3]\n");
    assert_eq!((output.succeeded, output.stdout, output.stderr), (true, expected, String::new()));
}

#[test]
fn flags_override_the_file() {
    let inputs = r#"{"now": "Wed, 11 Jun 2025 14:20:45 GMT",
        "variables": {"$TaskSlotsPerNode": 4, "$CurrentDedicatedNodes": 1},
        "samples": {"$ActiveTasks": [1, null, 3], "$RunningTasks": [1, 2, 3]}}"#;
    let formula = "v = vec(time().hour, $TaskSlotsPerNode, $CurrentDedicatedNodes,
                           $ActiveTasks.GetSample(9), $RunningTasks.GetSample(9))";
    let flags = "--inputs inputs.json --value CurrentDedicated=6 --samples RunningTasks=8";
    assert_eq!(slotwise(formula, inputs, flags).stdout, format!("{DEFAULTS};v=[14,4,6,1,3,8]\n"));
}

#[test]
fn bad_inputs_name_their_cause() {
    let too_many = format!(r#"{{"samples": {{"ActiveTasks": {:?}}}}}"#, vec![1; 40_321]);
    for (inputs, flags, cause) in [
        ("", "--value PendingTask=1", "did you mean `$PendingTasks`?"),
        ("", "--samples PendingTask=", "did you mean `$PendingTasks`?"),
        ("", "--value =1", "leave out its $"),
        ("", "--value PendingTasks=1,5", "decimal point"),
        ("", "--value PendingTasks=inf", "must be finite"),
        ("", "--samples PendingTasks=1,x", "\"x\" is not a number"),
        ("", "--samples TaskSlotsPerNode=1,2", "is not sampled"),
        ("", "--value PendingTasks=1 --samples $pendingtasks=1", "given twice"),
        ("", "--now 01/02/2025", "write the year first"),
        ("", "--now noon", "is not a date"),
        (r#"{"sample": {}}"#, "--inputs inputs.json", "unknown field `sample`"),
        ("ActiveTasks,1,2", "--inputs inputs.json", "cannot read inputs.json as JSON"),
        (&too_many, "--inputs inputs.json", "at most 40320"),
    ] {
        let output = slotwise("1", inputs, flags);
        assert!(!output.succeeded && output.stderr.contains(cause), "{flags}: {output:?}");
    }
}

#[test]
fn an_error_is_drawn_under_its_line() {
    let output = slotwise("a = 1\n$TargetDedicatedNodes = a;\n", "", "");
    let expected = "\
error: expected an operator or `;`, found `$TargetDedicatedNodes`
 --> pool.formula:2:1
  |
2 | $TargetDedicatedNodes = a;
  | ^^^^^^^^^^^^^^^^^^^^^
";
    assert_eq!((output.succeeded, &*output.stdout, &*output.stderr), (false, "", expected));
}

#[test]
fn warnings_and_truncation_do_not_fail_the_run() {
    let formula = "$TargetLowPriorityNode = 1;
                   $TargetDedicatedNodes = avg($NodesNeeded.GetSample(TimeInterval_Hour)) / 2";
    let output = slotwise(formula, "", "--value NodesNeeded=5");
    assert!(output.succeeded && output.stdout.starts_with("$TargetDedicatedNodes=2.5;"));
    for part in
        ["did you mean", "has no $NodesNeeded", "no guard", "2.5, which the pool takes as 2"]
    {
        assert!(output.stderr.contains(part), "{part}: {}", output.stderr);
    }
}

#[test]
fn an_empty_file_is_pointed_out() {
    let output = slotwise("", "", "");
    assert!(output.succeeded && output.stderr.contains("no statements"), "{output:?}");
}

#[test]
fn json_holds_results_or_the_error() {
    let report = |formula| {
        let output = slotwise(formula, "", "--json --value NodesNeeded=3");
        (output.succeeded, serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap())
    };
    let message = "Azure Batch has no $NodesNeeded, so this formula cannot be deployed there";
    let expected = json!({
        "results": DEFAULTS.replacen('0', "1.5", 1),
        "dedicated_nodes": 1, "low_priority_nodes": 0, "deallocation": "requeue", "error": null,
        "warnings": [{"kind": "not_in_azure", "message": message, "line": 1, "column": 20}],
    });
    assert_eq!(report("$TargetDedicated = $NodesNeeded / 2"), (true, expected));

    let (succeeded, failure) = report("a =\n ;");
    let error =
        json!({"kind": "syntax", "message": "expected a value, found `;`", "line": 2, "column": 2});
    assert_eq!((succeeded, &failure["error"], &failure["results"]), (false, &error, &json!(null)));
}

#[test]
fn files_from_other_editors_read_the_same() {
    let clean = "// café\na = 1;\nb = a + nope;\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = slotwise(clean, "", "").stderr;
    assert!(expected.contains("pool.formula:3:9"), "{expected}");
    for bytes in [windows.into_bytes(), utf16, clean.replace('\n', "\r").into_bytes()] {
        assert_eq!(slotwise(bytes, "", "").stderr, expected);
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let output = slotwise("a = \"\u{1b}[2J\u{9b}\u{202e}\"; b = 0 ? nope : 1", "", "");
    assert!(output.succeeded && output.stderr.contains("nope"), "{output:?}");
    assert!(!(output.stdout + &output.stderr).contains(['\u{1b}', '\u{9b}', '\u{202e}']));
}

#[test]
fn json_escapes_what_a_terminal_would_obey() {
    let obeyed = "\u{1b}\u{7f}\u{9b}\u{200f}\u{202e}\u{2066}";
    let stdout = slotwise(format!("a = \"é{obeyed}\""), "", "--json").stdout;
    assert!(!stdout.contains(|it| obeyed.contains(it)), "{stdout:?}");
    let report: serde_json::Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(report["results"], format!("{DEFAULTS};a=é{obeyed}"));
}

#[test]
fn a_variable_that_is_not_given_is_named() {
    let formula = "$TargetDedicatedNodes = max(0, $PendingTasks.GetSample(1))";
    let output = slotwise(formula, "", "--value FailedTasks=8");
    assert!(output.succeeded && output.stderr.contains("$PendingTasks is not given"), "{output:?}");
    assert!(slotwise(formula, "", "--json").stdout.contains("\"not_given\""));
    assert_eq!(slotwise(formula, "", "--samples PendingTasks=").stderr, "");
}

#[test]
fn the_time_of_a_run_is_spelt_as_in_a_replay() {
    for (now, meant) in [
        ("2025-06-30T14:05:00", "2025-06-30T14:05"),
        ("2025/06/30 16:05:00 +02:00", "2025-06-30T14:05"),
        ("30.06.2025 14:05", "2025-06-30T14:05"),
        ("1751292300", "2025-06-30T14:05"),
        ("2025-06-30", "2025-06-30T00:00"),
        ("1-02:00:00", "1970-01-02T02:00"),
    ] {
        let expected = format!("{DEFAULTS};t={meant}:00.000Z\n");
        let inputs = json!({"now": now}).to_string();
        assert_eq!(slotwise("t = time()", &inputs, "--inputs inputs.json").stdout, expected);
        if !now.contains(' ') {
            assert_eq!(slotwise("t = time()", "", &format!("--now {now}")).stdout, expected);
        }
    }
}
