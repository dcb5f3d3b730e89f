//! GPU memory: what jobs are told, what they are seen to hold, and what other programs leave.

use super::*;

const CARD: &str = "0 40400 0";

/// A command that takes some of card 0.
pub(super) fn holds(mib: u32) -> String {
    format!("echo $$ 0 {mib} >> processes")
}

/// A command that waits until a whole reading, begun after it, has reached the runner.
pub(super) const UNTIL_MEASURED: &str = "measured() { n=0; while read -r _; do n=$((n+1)); done < readings; }; \
     touch readings; measured; first=$n; until [ $n -ge $((first+2)) ]; do sleep 0.05; measured; done";

#[test]
fn usable_memory_leaves_out_the_driver_the_process_and_other_programs() {
    let usable = |cards, need| {
        let machine = Machine::with_cards(cards);
        machine
            .run(&format!("--each {need}"), "echo $SLOTWISE_GPU_MIB $SLOTWISE_GPU_USABLE_MIB")
            .succeeded();
        machine.log(1)
    };
    assert_eq!(usable(CARD, "gpu=0.25"), format!("10100 {}", 40_000 / 4 - 768));
    // A desktop comes off every share. What others use beyond that leaves room for fewer shares.
    assert_eq!(usable("0 40400 400", "gpu=0.25"), format!("10100 {}", 39_600 / 4 - 768));
    assert_eq!(usable("0 40400 8000", "gpu=0.25"), format!("10100 {}", (40_000 - 1024) / 4 - 768));
    assert_eq!(usable("0 40400 8000", "gpu=10100MiB"), format!("10100 {}", 10_000 - 768));
    assert_eq!(usable("0 40400 0\n1 40400 0", "gpu=1.5"), "40400,20200 39232,19232");
}

#[test]
fn peaks_are_summed_over_a_jobs_processes_and_lead_to_advice() {
    let machine = Machine::with_cards(CARD);
    let worker =
        format!("env -i PATH=$PATH setsid sh -c '{}; {}'", holds(6000), until_exists("done"));
    let jobs = format!(
        "{}; {worker} & {}; {UNTIL_MEASURED}; touch done; wait\n[cpu=0] {}; {UNTIL_MEASURED}\ntrue",
        holds(7000),
        "until [[ $(cat processes) = *6000* ]]; do sleep 0.02; done",
        holds(2000),
    );
    let run = machine.run("--each gpu=0.25,cpu=1 --cpus 3 --no-enforce", jobs).succeeded();
    let peaks: Vec<_> = run.table().iter().map(|row| row[4]).collect();
    assert_eq!(peaks, ["13000MiB (over)", "2000MiB", "-"]);
    for words in [
        "job 1: it held 13000MiB of GPU memory, over its share of 10100MiB; ask for [gpu=14336MiB,cpu=1]",
        "job 2: at most 2000MiB of 10100MiB seen in use; [gpu=2560MiB] would fit more",
    ] {
        assert!(run.out.contains(words), "{}", run.out);
    }
}

#[test]
fn only_the_job_that_goes_over_is_ended() {
    let machine = Machine::with_cards(CARD);
    let jobs = format!(
        "trap 'touch ended; exit 0' TERM; {}; sleep 60 & wait\n{}; {}",
        holds(10_101),
        holds(10_100),
        until_exists("ended")
    );
    let run = machine.run("--each gpu=0.25 --json", jobs).failed_saying("over its memory");
    let result = |at: usize| {
        ["status", "over_share", "suggested_need"].map(|it| run.json()["jobs"][at][it].clone())
    };
    assert_eq!(result(0), [json!("over_memory"), json!(true), json!("gpu=11264MiB")]);
    assert_eq!(result(1)[..2], [json!("succeeded"), json!(false)]);
}

#[test]
fn a_job_that_is_over_and_alone_goes_on_and_keeps_its_card_unless_enforced() {
    let machine = Machine::with_cards(CARD);
    let hog = format!("{}; {UNTIL_MEASURED}; touch over; {}", holds(30_000), until_exists("go"));
    let first = start(&mut machine.command("--each gpu=0.25"), format!("{hog}; echo hog >> order"));
    wait_until(|| machine.path("over").exists());
    let mut second = start(&mut machine.command("--each gpu=0.25"), "echo next >> order");
    wait_for_line(&mut second.stderr, WAITS);
    machine.write("go", "");
    assert!(finish(first).succeeded().out.contains("over its share of 10100MiB"));
    finish(second).succeeded();
    assert_eq!(machine.read("order"), "hog\nnext\n");

    let run = machine.run("--each gpu=0.25 --enforce", format!("{}; sleep 60", holds(30_000)));
    run.failed_saying("over its memory");
}

#[test]
fn of_two_jobs_that_are_both_over_the_greedier_is_ended() {
    let machine = Machine::with_cards(CARD);
    let job = |own| {
        let both =
            "echo $(cat 1) 0 20000 > both; echo $(cat 2) 0 11000 >> both; cat both > processes";
        let report = if own == 1 {
            format!("{}; {both}", until_exists("ready"))
        } else {
            "touch ready".into()
        };
        format!(
            "trap 'touch ended; exit' TERM; echo $$ > {own}; {report}; {}\n",
            until_exists("ended")
        )
    };
    let run = machine.run("--each gpu=0.25", job(1) + &job(2));
    let statuses: Vec<_> = run.table().iter().map(|row| row[1]).collect();
    assert_eq!(statuses, ["over its memory", "exit 0"]);
}

#[test]
fn a_share_that_leaves_nothing_to_allocate_is_refused_unless_shares_are_only_counted() {
    let machine = Machine::with_cards(CARD);
    machine.run("--each gpu=0.01", "true").failed_saying("ask for more, or pass --no-enforce");
    machine.run("--each gpu=0.01 --no-enforce", "true").succeeded().without_warning();
}

#[test]
fn a_run_says_when_it_cannot_hold_jobs_to_their_shares_and_goes_on() {
    let run = |arguments| Machine::new().run(arguments, "true").succeeded();
    run("--gpus 0 --each gpu=0.5").warned("will not be seen: nvidia-smi is not on PATH");
    run("--gpus 0 --each gpu=0.5 --no-enforce").without_warning();
}

#[test]
fn enforce_says_before_anything_starts_if_it_cannot_work() {
    let refuses = |machine: Machine, need: &str, words| {
        let arguments = format!("--enforce --gpus 0 --each {need}");
        machine
            .run(&arguments, "touch ran")
            .failed_saying("--enforce cannot work")
            .failed_saying(words);
        assert!(!machine.path("ran").exists());
    };
    refuses(Machine::new(), "gpu=0.5", "nvidia-smi is not on PATH");
    refuses(Machine::with_nvidia_smi("0, GPU-a, 24000", 0), "gpu=0.5", "lists no processes");
}

#[test]
fn emptier_cards_go_first_and_one_that_others_fill_gets_no_job() {
    let machine = Machine::with_cards("0 40400 9000\n1 40400 600\n2 40400 20");
    let gpus = |arguments: &str| {
        let plan = machine.run(&format!("--dry-run {arguments}"), "a\nb\nc").without_warning();
        plan.table().iter().map(|row| row[2]).collect::<String>()
    };
    assert_eq!(gpus("--each gpu=1"), "212");
    assert_eq!(gpus("--each gpu=0.75"), "210");
    assert_eq!(gpus("--ignore-others"), "012");
    machine.run("--gpus 0 --dry-run", "a").warned("GPU 0, of which other programs use 9000MiB");
}

#[test]
fn a_share_waits_while_other_programs_fill_its_card() {
    let machine = Machine::with_cards("0 40400 30000");
    let mut runner = start(&mut machine.command("--each gpu=0.5"), "cat cards > seen");
    wait_for_line(&mut runner.stderr, "waits for GPU 0, of which other programs use 30000MiB");
    machine.write("cards", "0 40400 19000\n");
    finish(runner).succeeded();
    assert_eq!(machine.read("seen"), "0 40400 19000\n");
}

#[test]
fn memory_that_the_kernel_keeps_on_a_coherent_gpu_is_no_other_programs() {
    let machine = Machine::with_cards("0 97000 70000 Disabled Default NVIDIA GH200 480GB");
    machine.run("--each gpu=40GiB --dry-run", "a").succeeded().without_warning();
    machine.write("processes", &format!("{} 0 60000\n", std::process::id()));
    machine.run("--each gpu=40GiB --dry-run", "a").warned("other programs use 60000MiB");
}

#[test]
fn a_job_waits_while_other_programs_leave_less_than_its_mib() {
    let machine = Machine::with_cards("0 40400 30000");
    machine.run("--each gpu=20000MiB --ignore-others", "true").succeeded();
    // Inside a job, that memory may be the job's own.
    machine.run_with(&[("SLOTWISE_GPU_SHARE", "1")], "--each gpu=20000MiB", "true").succeeded();
    let mut runner = start(&mut machine.command(""), "[gpu=20000MiB] cat cards > seen");
    wait_for_line(&mut runner.stderr, "other programs use 30000MiB");
    // With the driver's 400 MiB, this still leaves too little.
    machine.write("cards", "0 40400 20400\n");
    machine.wait_for_a_reading();
    machine.write("cards", "0 40400 20000\n");
    finish(runner).succeeded();
    assert_eq!(machine.read("seen"), "0 40400 20000\n");
}

#[test]
fn a_runs_own_jobs_are_not_taken_for_other_programs_even_in_a_container() {
    let machine = Machine::with_cards(CARD);
    machine.write("container", "");
    let jobs = format!(
        "{}; touch held; {}\n{}; {UNTIL_MEASURED}\ntouch last",
        holds(20_000),
        until_exists("last"),
        until_exists("held")
    );
    let run = machine.run("--each gpu=20200MiB", jobs).succeeded();
    assert!(!run.err.contains("other programs"), "{}", run.err);
}

#[test]
fn a_run_says_when_a_container_hides_its_jobs_processes() {
    let machine = Machine::with_cards(CARD);
    machine.write("container", "");
    let job = format!("{}; {}", holds(9000), until_exists("go"));
    let mut runner = start(&mut machine.command("--each gpu=0.25"), job);
    wait_for_line(&mut runner.stderr, "--pid=host");
    machine.write("go", "");
    finish(runner).succeeded();
}

#[test]
fn a_run_says_when_it_can_no_longer_measure_and_goes_on() {
    let machine = Machine::with_cards(CARD);
    let (hog, end) = (holds(30_000), until_exists("go"));
    let jobs = format!("{hog}; {UNTIL_MEASURED}; echo Driver mismatch > failure; {end}\ntrue");
    let mut runner = start(&mut machine.command("--each gpu=0.6"), jobs);
    wait_for_line(&mut runner.stderr, "neither measured nor enforced");
    machine.write("go", "");
    finish(runner).succeeded();
}
