//! Scripts with a `spark-submit` command, which are read and never run.

use crate::command::{run_among, run_on};

/// Under bash, each of these gives `spark-submit` 8 cores.
const EIGHT_CORES: &[&str] = &[
    "spark-submit \\\n  --conf spark.executor.cores=8 \\\n  app.py",
    "spark-submit --executor-cores=8 --conf spark.executor.cores=2 app.py",
    "spark-submit -v -c spark.executor.cores=2 --name '--conf' --conf=\"spark.executor.cores\"='8' a.py",
    "#!/bin/bash\nset -e # it's strict\ncd . && nohup spark-submit --executor-cores 8 a.py >log 2>&1 &",
    "spark-submit 2>log --conf spark.a='b c' `# a note` --executor-cores 8 \"$@\" $APP --own 1 | cat",
    "N=4; export N=$((N * (3 - 1))) M=1\nspark-submit --executor-cores \"${N}\" a.py",
    "spark-submit --executor-cores $INHERITED --executor-memory ${MEMORY:-4g} $JARS/a.jar",
    "N=${1:-${OTHER:-8}}\nspark-submit --executor-cores $N ${DEBUG:+--executor-cores 1} a.py",
    ": ${N:=8}\nN=2 true\nspark-submit --executor-cores $N a.py\nN=3",
    "if [ -z \"$N\" ]; then N=8; fi\n[ -z \"$N\" ] && N=2\nspark-submit --executor-cores $N a.py",
    "OPTS=\"--name a\"\nOPTS+=\" --conf spark.executor.cores=8\"\nspark-submit $OPTS a.py",
    "A=(--name 'a b' # why\n --conf)\nA+=(spark.executor.cores=8)\nspark-submit \"${A[@]}\" a.py",
    "go() {\n  local cores=$1; shift\n  spark-submit --executor-cores $((cores * K)) \"$@\"\n}\nK=2\ngo 4 a.py",
    "N=2\ncase a in\n b) N=4;;\n a) spark-submit --executor-cores $((N * 4)) a.py;;\nesac",
    "CMD=\"spark-submit --conf 'spark.executor.cores=8' a.py\"\necho \"$CMD\"\neval $CMD",
    "bash -c 'spark-submit --executor-cores 8 a.py'",
    "set -e\nset -- 8 a.py\nspark-submit --executor-cores ${1:-2} $2",
    "go() { spark-submit --executor-cores ${N:-2} a.py; }\nN=8 go",
    "N=2\nN=8 bash -c 'spark-submit --executor-cores $N a.py'",
    "N=8\nN=2 spark-submit --executor-cores $N a.py",
    "N=$1\nif [ -z \"$N\" ]; then N=4; fi\nK=$2\nspark-submit --executor-cores $((N * ${K:-2})) a.py",
    "N=8\nf() { local N=2; }\ng() { declare N; N=3; }\nf; g\nspark-submit --executor-cores $N a.py",
    "f() { declare -g N=4; K=2; }\nf\nspark-submit --executor-cores $((N * K)) a.py",
    "N=8\n(N=2; echo)\nM=$(N=3)\nsh -c 'N=4; echo'\n((N >= 2)) && spark-submit --executor-cores $N a.py",
    "cat <<-'END'\n\tIt's not spark-submit --executor-cores 2\n\tEND\nout=$(spark-submit --executor-cores 8 a.py)",
    "OPTS=$(cat <<EOF\n--name a \\\n--executor-cores 8\nEOF\n)\nspark-submit --version\nspark-submit $OPTS a.py",
];

#[test]
fn a_script_is_read_as_a_shell_would() {
    for script in EIGHT_CORES {
        for saved in [(*script).to_owned(), script.replace('\n', "\r\n")] {
            let outcome = run_on(&saved);
            assert_eq!((outcome.tasks(), &*outcome.err), (Some(8), ""), "{saved}");
        }
    }
}

#[test]
fn other_ways_to_keep_the_options_are_read() {
    for text in [
        "$SPARK_HOME/bin/spark-submit --master spark://$HOST:7077 --executor-cores 8 a.py",
        "$SUBMIT --executor-cores 8 a.py",
        "pyspark --master local[8]",
        "!spark-submit --master local[8] a.py",
        "spark-sql -f a.sql --executor-cores 8",
        "--executor-cores 16\n--conf spark.task.cpus=2\n",
        "export ARGS=(\"--conf\" \"spark.executor.cores=8\")",
        "bin\\spark-submit.cmd ^\r\n --executor-cores 8 ^\r\n a.py",
        "spark-submit `\n --executor-cores 8 `\n a.py",
        "function main {\n  spark-submit --class <main class> --executor-cores 8 <jar>\n}",
    ] {
        let outcome = run_on(text);
        assert_eq!((outcome.tasks(), &*outcome.err), (Some(8), ""), "{text}");
    }
}

#[test]
fn files_that_a_script_names_are_read_beside_it() {
    let script = ". \"$(dirname \"$0\")/env.sh\"\nspark-submit --executor-cores $N --properties-file a.conf a.py";
    let files = [
        ("submit.sh", script),
        ("env.sh", "source env.sh\nN=16"),
        ("a.conf", "spark.executor.cores 2\nspark.task.cpus 2"),
    ];
    assert_eq!(run_among(&files, &["submit.sh"]).tasks(), Some(8));
    let without_conf = run_among(&files[..2], &["submit.sh"]);
    assert!(without_conf.is_refused_for("a.conf, which cannot be read"));
    assert!(run_among(&files[..1], &["submit.sh"]).is_refused_for("env.sh are left out"));
}

#[test]
fn a_file_that_is_sourced_again_sets_its_variables_again() {
    for before in [". ./env.sh; N=2", "N=2; (. ./env.sh)"] {
        let script = format!("{before}\n. ./env.sh\nspark-submit --executor-cores $N a.py");
        let files = [("submit.sh", script.as_str()), ("env.sh", "N=8")];
        assert_eq!(run_among(&files, &["submit.sh"]).tasks(), Some(8), "{before}");
    }
    let guarded = |between| {
        let script =
            format!(". ./env.sh\n{between}\n. ./env.sh\nspark-submit --executor-cores $N a.py");
        let env = "[ -n \"$LOADED\" ] && return\nLOADED=1 N=8";
        run_among(&[("submit.sh", &script), ("env.sh", env)], &["submit.sh"])
    };
    assert_eq!(guarded("").tasks(), Some(8));
    assert!(guarded("N=2").is_refused_for("depends on the branch"));
}

#[test]
fn a_needed_value_that_only_a_run_would_tell_is_an_error() {
    for (start, cause) in [
        ("", "spark.executor.cores needs $N, which is not set"),
        ("N=8; unset N", "$N, which is not set"),
        ("N=$1", "$1, which is not set"),
        ("N=$(touch made; nproc)", "$(touch ...), which is known only once the script runs"),
        ("N=`nproc`", "$(nproc ...)"),
        ("N=$((M / 2))", "$((M / 2))"),
        ("N=$((8 / 0))", "$((8 / 0))"),
        ("M=8g; N=${M%g}", "${M...}"),
        ("N=8; read N", "$N, which is known only"),
        ("N=8; ((N -= 1))", "$N, which is known only"),
        ("N=8; let K=1 N=N/2", "$N, which is known only"),
        ("N=8; : $((++N))", "$N, which is known only"),
        ("for N in 4 8; do", "$N, which is known only"),
        ("N=4; if big; then N=48; fi", "$N, which depends on the branch"),
        ("N=4; big && { N=8; }", "$N, which depends on the branch"),
    ] {
        let script = format!("{start}\nspark-submit --conf spark.executor.cores=$N a.py");
        assert!(run_on(&script).is_refused_for(cause), "{script}: {:?}", run_on(&script));
        let given = run_among(&[("-", &script)], &["-", "--conf", "spark.executor.cores=8"]);
        assert_eq!((given.tasks(), &*given.err), (Some(8), ""), "{script}");
    }
    let local = run_on("spark-submit --master local[$N] --executor-cores 2 a.py");
    assert!(local.is_refused_for("spark.master needs $N"), "{local:?}");
}

#[test]
fn an_unset_master_or_option_is_an_error_only_while_the_cores_are_unknown() {
    for unknown in ["--master $X", "$X", "--conf $X"] {
        let without = run_on(&format!("spark-submit --executor-memory 4g {unknown} a.py"));
        assert!(without.is_refused_for("$X, which is not set"), "{without:?}");
        let with = run_on(&format!("spark-submit {unknown} --executor-cores 8 a.py"));
        assert!(with.tasks() == Some(8) && with.err.contains("$X, which is not set"), "{with:?}");
    }
}

#[test]
fn options_that_cannot_be_read_are_an_error_until_every_count_is_stated() {
    for (options, cause) in [
        ("$X", "$X, which depends on the branch"),
        ("$(cat options)", "$(cat ...)"),
        ("--properties-file a.conf", "the properties file a.conf"),
        ("--extra-properties-file b.conf", "the extra properties file b.conf"),
    ] {
        let script = format!("a && X=-v\nspark-submit --executor-cores 8 {options} a.py");
        let refused = run_on(&script);
        assert!(refused.is_refused_for(cause), "{refused:?}");
        let (_, flags) = refused.err.split_once("Spark gets:").unwrap();
        let stated =
            run_among(&[("-", &script)], &Vec::from_iter(flags.split_whitespace().chain(["-"])));
        assert!(stated.tasks() == Some(8) && stated.err.contains(cause), "{stated:?}");
    }
    let master = run_on("spark-submit --master $(pick) --executor-cores 8 a.py");
    assert!(master.is_refused_for("give it with --conf spark.master="), "{master:?}");
}

#[test]
fn a_properties_file_takes_the_place_of_the_clusters_defaults() {
    for (switch, tasks) in [("", 8), ("--load-spark-defaults", 4)] {
        let script = format!("spark-submit --properties-file job.conf {switch} a.py");
        let files = [
            ("defaults", "spark.task.cpus 2"),
            ("job.conf", "spark.executor.cores 8"),
            ("-", &script),
        ];
        let outcome = run_among(&files, &["defaults", "-"]);
        assert_eq!(outcome.tasks(), Some(tasks));
        assert_eq!(outcome.err.contains("spark.task.cpus and the cluster's"), tasks == 8);
    }
}

#[test]
fn a_key_that_only_a_run_would_tell_is_not_passed_over() {
    for script in [
        "spark-submit --conf spark.a=1 --conf spark.executor.$WHAT=8 a.py",
        "gcloud dataproc jobs submit spark --properties spark.a=1,spark.executor.$WHAT=8",
        "cat <<EOF\nspark.a 1\nspark.executor.$WHAT 8\nEOF",
        "cat <<EOF\n{\"spark.a\": 1, \"spark.executor.$WHAT\": 8}\nEOF",
    ] {
        let outcome = run_on(script);
        assert!(outcome.is_refused_for("more settings in spark.executor.$WHAT=8"), "{outcome:?}");
    }
}

#[test]
fn what_spark_never_sees_does_not_count() {
    let late = run_on("spark-submit --executor-cores 8 a.py --conf spark.task.cpus=2");
    assert!(late.tasks() == Some(8) && late.err.contains("is set after a.py"), "{late:?}");
    for harmless in [
        "docker run \\ \n --rm a\nspark-submit --executor-cores 8 a.py",
        "spark-submit --executor-cores 8 a.py \\ \n --input b",
        "```\nspark-submit a.py\n```\nAdd:\n```\n--executor-cores 8\n```",
        "My options\n--executor-cores 16\n-c spark.task.cpus=2",
    ] {
        assert_eq!(run_on(harmless).tasks(), Some(8), "{harmless}");
    }
    let second = "spark-submit --executor-core 2 a.py\nspark-submit --executor-cores 8 a.py";
    assert_eq!(run_among(&[("-", second)], &["-", "--pick", "2"]).tasks(), Some(8));
}

#[test]
fn a_command_that_would_not_run_as_it_was_meant_is_refused() {
    for (script, cause) in [
        ("spark-submit --executor-core 2 --executor-cores 8 a.py", "has no option --executor-core"),
        ("spark-submit --executor-cores 8 –conf spark.task.cpus=2 a.py", "has no option –conf"),
        ("spark-submit --executor-cores 8 --conf spark.task.cpus = 2 a.py", "write KEY=VALUE"),
        ("spark-submit --executor-cores 8 --conf \\ \n spark.task.cpus=2 a.py", "before line 2"),
        ("spark-submit \\ \n --executor-cores 8 \\\n a.py", "before line 2"),
        ("spark-submit \\\n # --verbose \\\n --executor-cores 8 a.py", "before line 3"),
        ("spark-submit --executor-cores 8 \\ # all\n -c spark.task.cpus=2 a.py", "before line 2"),
        ("pyspark --executor-cores 8\n --conf spark.task.cpus=2", "before line 2"),
        ("spark-submit --class \\ \n Main --executor-cores 8 a.py", "before line 2"),
        ("spark-submit \\ \n --name $(date) --executor-cores 8 a.py", "before line 2"),
        ("./submit.sh \\ \n --executor-cores 8", "before line 2"),
        ("gcloud dataproc jobs submit spark \\ \n --properties spark.task.cpus=2", "before line 2"),
        (
            "gcloud dataproc jobs submit spark --properties spark.a=1,\\\n spark.b=2",
            "after a comma",
        ),
    ] {
        assert!(run_on(script).is_refused_for(cause), "{script}: {:?}", run_on(script));
    }
    assert!(
        run_on("\nspark-submit --name Bob's --executor-cores 8")
            .is_refused_for("line 2: this ' is never")
    );
}

#[test]
fn a_script_past_a_limit_is_refused() {
    let calls: String = (0..30).map(|n| format!("f{n}() {{ f{0}; f{0}; }}\n", n + 1)).collect();
    for (start, cause) in [
        ("#".repeat(1 << 20), "limit of 1 MiB"),
        (format!("a=word\n{}", "a=$a$a\n".repeat(40)), "limit of 16 MiB"),
        (format!("a={}\nf30() {{ b=$a; }}\n{calls}f0", "a".repeat(9999)), "limit of 16 MiB"),
        ("$(".repeat(9999), "nested over 32"),
        ("${a:-".repeat(9999), "nested over 32"),
        ("a='eval $a'; eval $a".to_owned(), "nested over 32"),
    ] {
        let outcome = run_on(&format!("{start}\nspark-submit --executor-cores 8 a.py"));
        assert!(outcome.is_refused_for(cause), "{start:.40}: {outcome:?}");
    }
}

#[test]
fn a_script_nests_thirty_two_deep_and_no_deeper() {
    let refused = [32, 33].map(|depth| {
        let nested = format!("{}true{}", "( ".repeat(depth), " )".repeat(depth));
        run_on(&format!("{nested}\nspark-submit --executor-cores 8 a.py"))
            .is_refused_for("nested over 32")
    });
    assert_eq!(refused, [false, true]);
}

#[test]
fn many_commands_on_one_large_properties_file_are_refused() {
    let conf = format!("spark.app.name {}", "a".repeat(1 << 20));
    let script = "spark-submit --properties-file a.conf a.py\n".repeat(65);
    let outcome = run_among(&[("a.conf", &conf), ("-", &script)], &["-"]);
    assert!(outcome.is_refused_for("limit of 64 MiB"), "{outcome:?}");
}
