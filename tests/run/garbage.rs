//! Seeded damage to all that a run reads. Each gives a result or a message, and never a panic.
//! The job file has its own test, beside its parser.

use super::*;

const CASES: usize = 40;

/// Copies of a text, each with one or two of its words replaced, or its end cut off.
fn damaged(text: &str) -> impl Iterator<Item = String> {
    const JUNK: &str =
        "|0|-1|1|7|1/0|3/2|1e300|4294967296|18446744073709551615|null|[N/A]|é\x1b[2J|\n|\"|,|MIG-";
    let junk: Vec<_> = JUNK.split('|').collect();
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || "./_".contains(it);
    let mut random = fastrand::Rng::with_seed(17);
    (0..CASES).map(move |case| {
        let mut pieces: Vec<_> =
            text.split_inclusive(|it| !is_in_word(it)).map(String::from).collect();
        for _ in 0..=case % 2 {
            // Numbers, since they are what is reckoned with.
            let numbers =
                pieces.iter_mut().filter(|it| it.contains(|it: char| it.is_ascii_digit()));
            let piece = random.choice(numbers.collect::<Vec<_>>()).unwrap();
            *piece = format!(
                "{}{}",
                random.choice(&junk).unwrap(),
                piece.trim_start_matches(is_in_word)
            );
        }
        if case % 8 == 0 {
            pieces.truncate(random.usize(..pieces.len()));
        }
        pieces.concat()
    })
}

#[track_caller]
fn assert_survived(run: &Finished, input: &str) {
    let has_answered = run.out.ends_with("}\n") || run.err.contains("error: ");
    let is_clean = !run.err.contains("panicked") && !run.err.contains('\x1b');
    assert!(matches!(run.code, Some(0 | 1)) && has_answered && is_clean, "{input}\n{}", run.err);
}

#[test]
fn a_damaged_job_log() {
    let machine = Machine::with_cards("0 40400 0");
    damaged(stored::JOB_LOG).for_each(|log| assert_survived(&stored::resume(&machine, &log), &log));
}

#[test]
fn a_damaged_claim() {
    let machine = Machine::new();
    let samples = [stored::CLAIM, stored::CLAIM_V2];
    for claim in samples.into_iter().flat_map(|sample| damaged(sample).step_by(2)) {
        let _held = stored::hold(&machine, &claim.replace("GPU-card0", "0"));
        machine.status(&[]);
        // One that cannot be read is waited for.
        if machine.status(&["--json"]).json()["unreadable"] == json!([]) {
            assert_survived(
                &machine.run("--gpus 2,1,0 --each gpu=1 --json", "true").succeeded(),
                &claim,
            );
        }
    }
}

#[test]
fn damaged_answers_of_nvidia_smi() {
    let machine = Machine::new();
    machine.install("nvidia-smi", "#!/bin/sh\ncat answers\n");
    // Each reader has to pass over the lines that are the others'.
    let answers = "0, GPU-a0, 24000, 100, 23500, Disabled\n1, GPU-b1, 24000, 0, 23600, [N/A]\n\
                   2, GPU-c2, 40000, 0, 39600, Enabled\n\
                   GPU 2: A100 (UUID: GPU-c2)\n  MIG 1g.5gb Device 0: (UUID: MIG-d3)\n";
    for answers in damaged(answers) {
        machine.write("answers", &answers);
        let run = machine.run("--dry-run --json", "[gpu=6000MiB] a\n[gpu=0.5] b\n[gpu=2] c");
        assert_survived(&run, &answers);
    }
    for processes in damaged("4242, GPU-a0, 500\n77, GPU-a0, 9000\n") {
        machine.write("answers", &format!("0, GPU-a0, 24000, 100, 23500\n{processes}"));
        let run = machine.run("--dry-run --json --enforce --gpus 0", "[gpu=0.5] /no/python");
        assert_survived(&run, &processes);
    }
}

#[test]
fn a_damaged_list_of_gpus() {
    let machine = Machine::new();
    for list in damaged("0,2-5,GPU-3f1a,MIG-GPU-3f1a/1/0,7") {
        for variable in ["CUDA_VISIBLE_DEVICES", ""] {
            let mut command = machine.command("--each gpu=1 --dry-run --json");
            match variable {
                "" => command.arg(format!("--gpus={list}")),
                _ => command.env(variable, &list),
            };
            assert_survived(&finish(start(&mut command, "a")), &list);
        }
    }
}
