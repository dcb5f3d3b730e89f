use super::*;

/// Each job's need and command.
fn plan(jobs: impl AsRef<[u8]>) -> Vec<String> {
    let run =
        Machine::with_cards("0 24000 0").run("--each cpu=1 --cpus 8 --dry-run", jobs).succeeded();
    run.table().iter().map(|row| row[3..].join(" ")).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_typed() {
    let clean = "[gpu=0.5,cpu=2] train --seed 1\nevaluate\n";
    let utf16: Vec<_> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected = ["gpu=0.5,cpu=2 train --seed 1", "cpu=1 evaluate"];
    assert_eq!(plan(utf16), expected);
    for text in [
        clean,
        "\u{feff}[gpu=0.5,cpu=2] train --seed 1\r\nevaluate\r\n",
        "[gpu=0.5,cpu=2] train --seed 1\revaluate",
        "#!/bin/bash\n\n \t\n  [ CPUs = 2; GPU = 50% ]\ttrain --seed 1\n  # a comment \\\nevaluate",
        "[gpu=1/2,cpu=2,]train \\\r\n--seed \\\r\n1\r\nevaluate",
    ] {
        assert_eq!(plan(text), expected, "{text:?}");
    }
}

#[test]
fn shell_syntax_is_not_taken_for_a_need() {
    for command in
        ["[ -f done ] || train", "[[ a = b ]] || train", "GPU=0 train", r"echo \&", "a & wait"]
    {
        assert_eq!(plan(command), [format!("cpu=1 {command}")]);
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_starts() {
    let machine = Machine::new();
    for (line, words) in [
        ("[gpu=1 train", "closing ]"),
        ("[gpu=1]", "no command"),
        ("[gpu=0,25] train", "\"25\" is not NAME=AMOUNT"),
        ("[gpu=1 cpu=2] train", "lacks a comma"),
        ("[gpu=-1] train", "gpu=-1"),
        ("[gpu=500m] train", "gpu=500m"),
        ("[cpu=2x0.5] train", "cpu=2x0.5"),
        ("[gpu=1,gpu=2] train", "named twice"),
        ("[mem=8] train", "needs a unit"),
        ("[job=1] train", "there is a job 1 already"),
        ("[job=x] train", "whole number"),
        ("[tpu=1] train", "\"tpu\" is not a resource"),
        ("gpu=0.5 train", "put a need in brackets"),
        ("train &", "remove the &"),
        ("train &  # seed 1", "remove the &"),
        ("cd data &&", "ends in &&"),
        ("tr\0ain", "NUL"),
    ] {
        let jobs = format!("touch ran\n{line}\n");
        machine.run("--gpus 0", jobs).failed_saying("line 2").failed_saying(words);
    }
    machine.run("", "# nothing\n").failed_saying("no commands");
    machine.run("missing.txt", "").failed_saying("missing.txt");
    machine.run("--each gpu", "touch ran").failed_saying("NAME=AMOUNT");
    assert!(!machine.path("ran").exists());
}

#[test]
fn the_limit_is_a_hundred_thousand_jobs() {
    let machine = Machine::new();
    let jobs = |count: usize| "a\n".repeat(count - 1) + "[cpu=2] a";
    machine.run("--cpus 1", jobs(100_000)).failed_saying("line 100000 needs cpu=2");
    machine.run("--cpus 1", jobs(100_001)).failed_saying("the limit of 100000");
}

#[test]
fn a_command_reaches_the_shell_unchanged_and_the_terminal_as_text() {
    let machine = Machine::new();
    let run = machine.run("--cpus 1", "echo '\x1b[2J  é'; cat\necho second").succeeded();
    assert_eq!([machine.log(1), machine.log(2)], ["\x1b[2J  é", "second"]);
    assert!(!run.out.contains('\x1b'), "{:?}", run.out);
}

#[test]
fn a_backslash_continues_a_line_only_where_the_shell_would() {
    for (text, expected) in [
        ("a # was --resume \\\nb", vec![r"a # was --resume \", "b"]),
        ("[cpu=1] a;# x \\\nb", vec![r"a;# x \", "b"]),
        ("a \\\n# --old \\\nb", vec![r"a # --old \", "b"]),
        ("a '# x' \"#\" b#c \\# $# \\\nd", vec![r##"a '# x' "#" b#c \# $# d"##]),
        ("a \"x \\\n# y\" \\\nb", vec![r#"a "x # y" b"#]),
    ] {
        let expected: Vec<_> = expected.iter().map(|command| format!("cpu=1 {command}")).collect();
        assert_eq!(plan(text), expected, "{text:?}");
    }
}

#[test]
fn a_file_that_is_really_a_script_starts_nothing() {
    let machine = Machine::new();
    let refuses = |lines: &str, words: &str| {
        let run = machine.run("--gpus 0", format!("touch ran\n{lines}"));
        run.failed_saying("line 2: ").failed_saying(words);
    };
    for line in [
        "cd /tmp",
        "cd data || exit 1",
        "cd data || { echo no data; exit 1; }",
        "mkdir -p out && cd out",
        "export RATE='0.1; x'  # note",
        "RATE=0.1",
        "SEEDS=(1 2 3)",
        "cd x && source .venv/bin/activate",
        "conda activate x",
        "module load cuda",
        r#"eval "$(conda shell.bash hook)""#,
        "exec > log",
        "set -euo pipefail",
        "train() { python train.py $1; }",
    ] {
        refuses(line, "it only sets up its own shell");
    }
    for lines in [
        "if [ -e start-over ]; then\n  rm result\nfi",
        "for seed in 1 2; do\n  train $seed\ndone",
        "cat > config <<END\nrm = yes\nEND",
        "python -c 'a\nb'",
        "{\n  a\n} > log",
    ] {
        refuses(lines, "never closed");
    }
    refuses("train >\n  log", "this > is out of place");
    refuses("train (1)", "this ( is out of place");
    refuses("train \\ \n  --seed 1", "a blank follows the final \\");
    for line in [
        "CUDA_VISIBLE_DEVICES=0 a",
        "cd x; export HIP_VISIBLE_DEVICES=$n; a",
        "env CUDA_VISIBLE_DEVICES=1 a",
        "unset CUDA_VISIBLE_DEVICES; a",
        "bash -c 'cd x; CUDA_VISIBLE_DEVICES=1 a'",
    ] {
        refuses(line, "it changes CUDA_VISIBLE_DEVICES");
    }
    assert!(!machine.path("ran").exists());
    for line in [
        "cd x && a",
        "cd x || a",
        "a || cd x",
        "mkdir out",
        "[[ $a =~ ^(b|c)$ ]] && a",
        r#"echo "on CUDA_VISIBLE_DEVICES=0""#,
        "RATE=0.1 a",
        "source train.sh",
        "if a; then b; fi",
        "f() { a; }; f",
        "a # CUDA_VISIBLE_DEVICES=0",
        "docker run -e CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES a",
    ] {
        machine.run("--gpus 0 --dry-run", line).succeeded().without_warning();
    }
}

#[test]
fn only_its_owner_can_open_a_runs_folder() {
    let machine = Machine::new();
    machine.run("", "TOKEN=secret false").failed_saying("1 failed");
    let folder = fs::metadata(machine.path("slotwise-logs/run-001")).unwrap();
    assert_eq!(folder.permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_line_may_state_its_number_and_a_later_version_is_refused() {
    let machine = Machine::new();
    let run =
        machine.run("--each cpu=0.5 --dry-run", "[job=17] a\n[JOB = 4, cpu=1] b\nc").succeeded();
    let mut rows: Vec<_> =
        run.table().iter().map(|row| [row[4], row[1], row[3]].join(" ")).collect();
    rows.sort();
    assert_eq!(rows, ["a 17 cpu=0.5", "b 4 cpu=1", "c 3 cpu=0.5"]);
    machine.run("", "# slotwise jobs, version 3\ntrue").failed_saying("version 3");
}

#[test]
fn the_manuals_first_example_runs() {
    let page = include_str!("../../docs/run.md");
    let (_, example) = page.split_once("$ cat jobs.txt\n").unwrap();
    let (jobs, rest) = example.split_once("$ slotwise run ").unwrap();
    let machine = Machine::with_cards("0 40400 0\n1 40400 0");
    machine.write("jobs.txt", jobs);
    machine.install("python", "#!/bin/sh\necho $SLOTWISE_GPU_MIB $SLOTWISE_CPUS");
    let arguments = format!("{} --cpus 8 --memory 64GiB", rest.lines().next().unwrap());
    machine.run(&arguments, "").succeeded().without_warning();
    assert_eq!([1, 3, 4].map(|job| machine.log(job)), ["10100 2", "40400,40400 8", "6000 2"]);
}
