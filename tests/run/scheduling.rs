use std::collections::BTreeMap;

use super::*;

#[test]
fn each_job_gets_its_devices_and_share() {
    let machine = Machine::new();
    let jobs = ["", "[gpu=2,cpu=1]", "[gpu=0,cpu=0.5]", "[gpu=1/3,cpu=0]", "[gpu=0,cpu=0]"]
        .map(|need| format!("{need} {SHOW}\n"));
    let mut command = machine.command("--gpus 4,6,7 --cpus 8 --each gpu=0.25,cpu=2");
    finish(start(command.env("CUDA_VISIBLE_DEVICES", "4,5,6,7"), jobs.concat())).succeeded();
    assert_eq!(
        [1, 2, 3, 4, 5].map(|line| machine.log(line)),
        ["4|0.25||2", "6,7|1,1||1", "|||0.5", "4|0.333333333||0", "|||1"]
    );
}

#[test]
fn a_job_that_states_no_need_takes_one_of_the_processs_cpus() {
    let cpus = thread::available_parallelism().unwrap().get();
    let machine = Machine::new();
    let plan = machine.run("--dry-run", "true\n".repeat(cpus + 1)).succeeded();
    assert_eq!(plan.table().iter().filter(|row| row[0] == "1").count(), cpus);
    machine.run("", SHOW).succeeded();
    assert_eq!(machine.log(1), "|||1");
}

#[test]
fn mixed_jobs_never_overfill_a_gpu_or_the_cpus() {
    let machine = Machine::new();
    let note = |sign| {
        format!("echo {sign} $CUDA_VISIBLE_DEVICES $SLOTWISE_GPU_SHARE $SLOTWISE_CPUS >> events")
    };
    let needs = ["", "", "[gpu=0.5,cpu=3]", "", "[gpu=2]", "", "[gpu=1.5]", "", "[gpu=2x0.5]", ""];
    let job = |need| format!("{need} {}; sleep 0.03; {}\n", note("1"), note("-1"));
    machine
        .run("--gpus 0,1 --cpus 5 --each gpu=0.25,cpu=1", needs.map(job).concat().repeat(3))
        .succeeded();

    let (events, mut held) = (machine.read("events"), BTreeMap::<&str, f64>::new());
    assert_eq!(events.lines().count(), 60);
    for event in events.lines() {
        let [sign, gpus, shares, cpus] = event.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        for (name, share) in gpus.split(',').zip(shares.split(',')).chain([("cpu", cpus)]) {
            let sum = held.entry(name).or_default();
            *sum += sign.parse::<f64>().unwrap() * share.parse::<f64>().unwrap();
            assert!(*sum <= if name == "cpu" { 5.0 } else { 1.0 }, "{name} in\n{events}");
        }
    }
}

#[test]
fn four_quarters_run_at_once_on_one_gpu() {
    let all_there = [1, 2, 3, 4].map(|job| until_exists(&job.to_string())).join("; ");
    let jobs = format!("touch $SLOTWISE_JOB; {all_there}\n").repeat(4);
    Machine::new().run("--gpus 0 --each gpu=0.25", jobs).succeeded();
}

#[test]
fn a_whole_gpu_job_is_passed_by_cpu_work_but_not_by_quarters() {
    let machine = Machine::new();
    let jobs = format!(
        "[gpu=1/8] {}; echo eighth >> order\n[gpu=1] echo whole >> order\n\
         [gpu=1/4] echo quarter >> order\n[cpu=1] echo cpu >> order; touch passed",
        until_exists("passed")
    );
    machine.run("--gpus 0", jobs).succeeded();
    assert_eq!(machine.read("order"), "cpu\neighth\nwhole\nquarter\n");
}

#[test]
fn jobs_that_can_never_fit_are_reported_before_anything_starts() {
    let machine = Machine::new();
    machine
        .run("--gpus 0,1 --cpus 4", "touch ran\n[gpu=3] true\n[cpu=5] true")
        .failed_saying("line 2 needs gpu=3, but the number of GPUs is 2")
        .failed_saying("line 3 needs cpu=5, but the number of CPUs is 4");
    assert!(!machine.path("ran").exists() && !machine.path("slotwise-logs").exists());
}

#[test]
fn a_dry_run_shows_the_plan_and_touches_nothing() {
    let machine = Machine::new();
    let jobs = "touch a\ntouch b\ntouch c\n[gpu=2] touch d\ntouch e\n[gpu=0] touch f";
    let plan = machine.run("--gpus 0,1 --each gpu=0.5 --dry-run", jobs).succeeded();
    let rows: Vec<_> = plan.table().iter().map(|row| row[..4].join(" ")).collect();
    assert_eq!(
        rows,
        [
            "1 1 0 gpu=0.5",
            "1 2 0 gpu=0.5",
            "1 3 1 gpu=0.5",
            "1 6 - cpu=1",
            "2 4 0,1 gpu=2",
            "3 5 0 gpu=0.5"
        ]
    );
    assert!(!machine.path("a").exists() && !machine.path("slotwise-logs").exists());
}

#[test]
fn failures_are_summarised_and_can_be_run_again_without_losing_logs() {
    let machine = Machine::new();
    let flaky = format!("{SHOW}; echo oops >&2; [ -e fixed ] || exit 3");
    let jobs = format!("true\n{flaky}\n[gpu=0] [ -e fixed ] || kill -KILL $$");
    let first = machine
        .run("--gpus 5 --each gpu=1/3", jobs)
        .failed_saying("3 jobs: 1 succeeded, 2 failed.")
        .failed_saying("job 2: exit 3; see slotwise-logs/run-001/job-2.log\n    oops\n")
        .failed_saying("slotwise run slotwise-logs/run-001/rerun.txt\n");
    let rows: Vec<_> = first.table().iter().map(|row| [row[0], row[1], row[3]]).collect();
    assert_eq!(rows, [["1", "exit 0", "5"], ["2", "exit 3", "5"], ["3", "SIGKILL", "-"]]);
    assert!(first.out.ends_with(&machine.read("slotwise-logs/run-001/summary.txt")));

    fs::write(machine.path("fixed"), "").unwrap();
    let again = machine.run("slotwise-logs/run-001/rerun.txt --gpus 6", "").succeeded();
    assert_eq!(again.table().len(), 2);
    assert_eq!(machine.read("slotwise-logs/run-002/job-2.log"), "6|0.333333333||0\noops\n");
    assert_eq!(machine.log(2), "5|0.333333333||0\noops");
    assert!(!machine.path("slotwise-logs/run-002/rerun.txt").exists());
}

#[test]
fn a_job_that_cannot_start_fails_alone() {
    let machine = Machine::new();
    let jobs = "echo mine > slotwise-logs/run-001/job-2.log\necho lost\necho third";
    machine.run("--cpus 1", jobs).failed_saying("job 2: cannot create");
    assert_eq!([machine.log(2), machine.log(3)], ["mine", "third"]);
}

#[test]
fn a_closed_pipe_neither_stops_the_run_nor_hides_a_failure() {
    let machine = Machine::new();
    let jobs = format!("{}\ntouch ran; false", until_exists("closed"));
    let mut runner = start(&mut machine.command("--cpus 1"), jobs);
    drop(runner.stdout.take());
    fs::write(machine.path("closed"), "").unwrap();
    let end = finish(runner);
    assert_eq!((end.code, end.err.as_str()), (Some(1), ""));
    assert!(machine.path("ran").exists());
}
