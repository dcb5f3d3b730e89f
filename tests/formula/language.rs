//! Syntax, types, functions, targets and the results string.

use std::time::Duration;

use slotwise::autoscale::formula::{Deallocation, ErrorKind, Formula, Metrics};

use crate::{assert_outcomes, now, run};

#[track_caller]
fn check(table: &[(&str, &str)]) {
    assert_outcomes(&Metrics::new(), table);
}

#[track_caller]
fn all_fail(kind: ErrorKind, sources: &[&str]) {
    for source in sources {
        let outcome = run(source, &Metrics::new()).map_err(|error| error.kind());
        assert_eq!(outcome, Err(kind), "{source}");
    }
}

#[test]
fn numbers_print_like_percent_g() {
    check(&[
        (".5", "0.5"),
        ("600.0", "600"),
        ("1e3", "1000"),
        ("100000", "100000"),
        ("999999.5", "1e+06"),
        ("1234567", "1.23457e+06"),
        ("0.0001", "0.0001"),
        ("1.5E-5", "1.5e-05"),
        ("-1e100", "-1e+100"),
        ("2900 / 30", "96.6667"),
        ("-1 / 0", "-inf"),
        ("0 / 0", "nan"),
    ]);
}

#[test]
fn what_the_grammar_lacks_is_a_syntax_error() {
    #[rustfmt::skip]
    all_fail(ErrorKind::Syntax, &[
        "a = +1", "a = 1; a += 1", "/* c */ a = 1", "a = [1, 2]", "a = b = 1", "a = 1 ? 2", "a =",
        "a = 1 : 2", "a = (1, 2)", "a = ()", "a = max(1,)", "a = 1)", "a = \"x\ny\"", "a = 'x'",
        "$ = 1", "1 = a", "a = 1 & 2", "a = time().", "a = (1 ? 2) : 3", "é = 1", "a = 2x",
    ]);
}

#[test]
fn empty_statements_and_bare_expressions_are_allowed() {
    for source in ["", ";;", "// nothing", "1 + 1", "a = \"//;\";; a"] {
        assert_eq!(run(source, &Metrics::new()).unwrap().dedicated_nodes(), 0, "{source}");
    }
}

#[test]
fn errors_count_lines_and_characters_from_one() {
    for newline in ["\n", "\r\n", "\r"] {
        let source = format!("// é{newline}{newline}a = \"éé\"; b = nope;");
        let error = run(&source, &Metrics::new()).unwrap_err();
        assert_eq!(error.to_string(), "line 3, column 15: `nope` is read before it is assigned");
        assert_eq!(&source[error.location().bytes()], "nope");
    }
}

#[test]
fn unlisted_pairs_of_types_fail() {
    #[rustfmt::skip]
    all_fail(ErrorKind::Type, &[
        "2 * vec(1, 2)", "-vec(1)", "!vec(1)", "vec(1) == vec(1)", "vec(1) ? 1 : 0", "1 && \"a\"",
        "TimeInterval_Hour / TimeInterval_Minute", "1 / TimeInterval_Hour", "time() + time()",
        "TimeInterval_Hour + 1", "TimeInterval_Hour > 0", "\"a\" + \"b\"", "max(time())",
        "val(1, 0)", "percentile(vec(1))", "rand(1)", "stop(1)", "time(1)", "(1).hour",
        "$ActiveTasks.hour", "$CurrentDedicatedNodes.GetSample(1)", "$NodeDeallocationOption = 1",
    ]);
}

#[test]
fn unknown_names_fail_only_where_they_run() {
    let unknown = ["Max(1)", "$max(1)", "time().week", "time().hour()", "$ActiveTasks.Last()"];
    all_fail(ErrorKind::UnknownName, &unknown);
    check(&[("1 ? 2 : sqrt(nope)", "2"), ("1 || nope", "1"), ("0 && nope", "0")]);
}

#[test]
fn metrics_and_constants_are_read_only() {
    let sources = ["$PendingTasks = 1", "$NodesNeeded = 1", "TimeInterval_Day = 1", "requeue = 1"];
    all_fail(ErrorKind::ReadOnly, &sources);
}

#[test]
fn functions_at_their_edges() {
    check(&[
        ("sum()", "0"),
        ("norm(vec())", "0"),
        ("len(vec(), vec())", "0"),
        ("avg(vec())", "bad_value"),
        ("range()", "bad_value"),
        ("std(1)", "bad_value"),
        ("ceil(vec(0.5))", "[1]"),
        ("round(0.5, -1.5)", "[1,-2]"),
        ("val(vec(4, 5), 1.9)", "5"),
        ("val(vec(4, 5), -1)", "bad_value"),
        ("val(vec(4, 5), 0 / 0)", "bad_value"),
        ("percentile(vec(4, 1, 3, 2), 0)", "1"),
        ("percentile(vec(4, 1, 3, 2), 50)", "2"),
        ("percentile(vec(4, 1, 3, 2), 51)", "3"),
        ("percentile(vec(1), 101)", "bad_value"),
        ("percentile(vec(), 50)", "bad_value"),
        ("vec(1, 2) + vec(1)", "bad_value"),
        ("min(0 / 0, 100)", "nan"),
        ("max(1, 0 / 0, 2)", "nan"),
    ]);
}

#[test]
fn dates_in_each_documented_form() {
    for (text, expected) in [
        ("", "2025-06-11T14:20:45.000Z"),
        ("2024", "2024-01-01T00:00:00.000Z"),
        ("2024-02", "2024-02-01T00:00:00.000Z"),
        ("2024-02-29", "2024-02-29T00:00:00.000Z"),
        ("2024-02-29T23:30-01:00", "2024-03-01T00:30:00.000Z"),
        ("2016-10-13T19:18:47.8059999Z", "2016-10-13T19:18:47.805Z"),
        ("1969-12-31T23:59:59.5Z", "1969-12-31T23:59:59.500Z"),
        ("0001-01-01", "0001-01-01T00:00:00.000Z"),
        ("9999-12-31T23:59:59Z", "9999-12-31T23:59:59.000Z"),
        ("Sun, 15 Jun 2025 01:02:03 GMT", "2025-06-15T01:02:03.000Z"),
        ("2025-02-29", "bad_value"),
        ("2025-06-11T14:20:45", "bad_value"),
        ("2025-06-11T24:00Z", "bad_value"),
        ("2025-06-11T14:20:45.12345678Z", "bad_value"),
        ("06/11/2025", "bad_value"),
    ] {
        check(&[(&format!("time(\"{text}\")"), expected)]);
    }
}

#[test]
fn time_arithmetic_is_exact_and_bounded() {
    check(&[
        ("time(\"2025-06-15\").weekday", "0"),
        ("0.1 * TimeInterval_Minute", "PT6S"),
        ("time(\"2025-06-11T14:00Z\") - time()", "-PT20M45S"),
        ("TimeInterval_Year + time()", "2026-06-11T14:20:45.000Z"),
        ("time() + TimeInterval_100ns > time()", "1"),
        ("time() + 8000 * TimeInterval_Year", "bad_value"),
        ("TimeInterval_Year * 1e9", "bad_value"),
        ("TimeInterval_Zero / 0", "bad_value"),
    ]);
}

#[test]
fn rand_varies_by_call_and_by_time_but_repeats() {
    let formula: Formula = "r = vec(rand(), rand())".parse().unwrap();
    let draw = |seconds| {
        let run = formula.evaluate(&Metrics::new(), now() + Duration::from_secs(seconds)).unwrap();
        run.variable("r").unwrap().as_vector().unwrap().to_vec()
    };
    assert_eq!(draw(0), draw(0));
    assert_ne!(draw(0)[0], draw(0)[1]);
    let low = (0..1000).filter(|step| draw(step * 900)[0] < 0.25).count();
    assert!((200..300).contains(&low), "{low} of 1000 draws were in the lowest quarter");
}

#[test]
fn targets_keep_fractions_until_the_pool_takes_them() {
    let source = "$TargetDedicated = 1; $TargetDedicated = 2.9; $TargetLowPriorityNodes = -3;
                  seen = $TargetDedicatedNodes";
    let evaluation = run(source, &Metrics::new()).unwrap();
    assert_eq!((evaluation.dedicated_nodes(), evaluation.low_priority_nodes()), (2, 0));
    assert_eq!(evaluation.variable("seen").unwrap().as_number(), Some(2.9));
}

#[test]
fn deallocation_takes_only_its_four_words() {
    let chosen = run("$NodeDeallocationOption = 0 ? requeue : terminate", &Metrics::new());
    assert_eq!(chosen.unwrap().deallocation(), Deallocation::Terminate);
    let unknown = [
        "$NodeDeallocationOption = later",
        "$NodeDeallocationOption = \"later\"",
        "$NodeDeallocationOption = 1 ? TaskCompletion : requeue",
    ];
    all_fail(ErrorKind::BadValue, &unknown);
}

#[test]
fn results_list_only_what_was_assigned_before_stop() {
    let source = "x = 1; $x = vec(1, 2.5); Z = \"text\"; _ = 0; y = 1 + stop(); z = 1";
    assert_eq!(
        run(source, &Metrics::new()).unwrap().to_string(),
        "$TargetDedicatedNodes=0;$TargetLowPriorityNodes=0;$NodeDeallocationOption=requeue;\
         $x=[1,2.5];Z=text;_=0;x=1"
    );
}

#[test]
fn reads_covers_branches_that_do_not_run() {
    let formula: Formula = "a = 0 ? $NodesNeeded.Count() : $TargetDedicated".parse().unwrap();
    assert!(formula.reads("$NodesNeeded") && formula.reads("$TargetDedicatedNodes"));
    assert!(!formula.reads("$PendingTasks") && !formula.reads("a"));
}

#[test]
fn a_formula_says_whether_it_reads_the_clock() {
    let reads_clock = |text: &str| text.parse::<Formula>().unwrap().reads_clock();
    assert!(reads_clock("a = 1 ? 2 : time ().hour"));
    assert!(!reads_clock("uptime = (1); a = \"time()\" // time()"));
}
