//! The job log, `--resume` and `rerun.txt`.

use super::*;

const RESUME: &str = "--resume slotwise-logs/run-001";
const LOG: &str = "slotwise-logs/run-001/joblog.jsonl";
const NOTE: &str = "echo $SLOTWISE_JOB >> ran";

/// Starts four jobs on one GPU, and returns while the third waits for a file `go`.
fn start_four(machine: &Machine, third_ends: &str) -> Child {
    let third =
        format!("{NOTE}; echo $PPID > keeper; echo $$ > pid; {}; {third_ends}", until_exists("go"));
    let jobs = format!("{NOTE}\n{NOTE}; false\n{third}\n{NOTE}");
    let runner = start(&mut machine.command("--gpus 0 --each gpu=1 --ignore-others"), jobs);
    machine.pid_in("pid");
    runner
}

fn ran(machine: &Machine) -> String {
    machine.read("ran").replace('\n', " ")
}

#[test]
fn each_start_and_end_is_a_line_of_the_job_log() {
    let machine = Machine::new();
    machine.run("--gpus 3 --each gpu=1/3", "\nexit 7").failed_saying("1 failed");
    let lines: Vec<Value> =
        machine.read(LOG).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [run, start, end] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!(
        [&run["event"], &run["version"], &run["options"]["gpus"]],
        [&json!("run"), &json!(1), &json!("3")]
    );
    assert_eq!(
        [&start["event"], &start["job"], &start["gpus"][0]["share"]],
        [&json!("start"), &json!(2), &json!("1/3")]
    );
    assert_eq!(
        [&end["event"], &end["status"], &end["exit_code"]],
        [&json!("end"), &json!("failed"), &json!(7)]
    );
}

#[test]
fn a_job_that_outlives_its_runner_is_waited_for_and_keeps_its_gpu_and_result() {
    let machine = Machine::new();
    let runner = start_four(&machine, "echo over >> ran; exit 5");
    machine.run(RESUME, "").failed_saying("is still going");
    kill(runner);
    let mut resumed = start(&mut machine.command(RESUME), "");
    wait_for_line(&mut resumed.stdout, "job 3 is still running on GPU 0");
    machine.write("go", "");
    finish(resumed).failed_saying("4 jobs: 2 succeeded, 2 failed.").failed_saying("job 3: exit 5");
    assert_eq!(ran(&machine), "1 2 3 over 4 ");
}

#[test]
fn a_job_that_ends_while_there_is_no_runner_is_not_repeated() {
    let machine = Machine::new();
    kill(start_four(&machine, "true"));
    machine.write("go", "");
    wait_until(|| machine.read(LOG).matches("\"end\"").count() == 3);
    let plan = machine.run(&format!("{RESUME} --dry-run --json"), "").json();
    assert_eq!((plan["jobs"].as_array().unwrap().len(), &plan["jobs"][0]["job"]), (1, &json!(4)));
    // Half a line, as a full disk leaves it, hides none that follows.
    machine.write(LOG, &machine.read(LOG).replace("\n{", "\n{\"event\":\"st{"));
    machine.run(RESUME, "").failed_saying("3 succeeded, 1 failed");
    machine.run(RESUME, "").failed_saying("3 succeeded, 1 failed");
    assert_eq!(ran(&machine), "1 2 3 4 ");
}

#[test]
fn a_job_that_died_with_the_run_is_run_again_even_after_a_torn_line() {
    for kills_keeper in [true, false] {
        let machine = Machine::new();
        kill(start_four(&machine, "true"));
        if kills_keeper {
            kill_process(machine.pid_in("keeper"), Signal::KILL).unwrap();
            machine.write(LOG, &(machine.read(LOG) + "{\"event\":\"end\",\"jo"));
        }
        kill_process(machine.pid_in("pid"), Signal::KILL).unwrap();
        machine.write("go", "");
        let elsewhere =
            machine.command("--resume run-001").current_dir(machine.path("slotwise-logs")).spawn();
        finish(elsewhere.unwrap()).failed_saying("3 succeeded, 1 failed");
        assert_eq!(ran(&machine), "1 2 3 3 4 ");
    }
}

#[test]
fn every_job_runs_once_at_whatever_moments_its_runners_are_killed() {
    const JOBS: u32 = 60;
    let (machine, mut random) = (Machine::new(), fastrand::Rng::with_seed(1));
    let jobs = format!("{NOTE}; sleep 0.01\n").repeat(JOBS as usize);
    let mut runner = start(&mut machine.command("--gpus 0 --each gpu=1/3"), jobs);
    for runs in 1..=10 {
        wait_until(|| machine.read(LOG).matches(r#""event":"run""#).count() == runs);
        thread::sleep(Duration::from_micros(random.u64(..30_000)));
        kill(runner);
        runner = start(&mut machine.command(RESUME), "");
    }
    finish(runner).succeeded();
    let mut ran: Vec<u32> = machine.read("ran").lines().map(|job| job.parse().unwrap()).collect();
    ran.sort();
    assert_eq!(ran, Vec::from_iter(1..=JOBS));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_leaves_the_earlier_files_whole_and_the_summary_is_still_printed() {
    let machine = Machine::new();
    machine.run("", "[ -e fixed ]\nfalse").failed_saying("2 failed");
    let names = ["summary.txt", "rerun.txt"];
    let files = || names.map(|name| machine.read(&format!("slotwise-logs/run-001/{name}")));
    let before = files();
    for name in names {
        symlink("/dev/full", machine.path(&format!("slotwise-logs/run-001/.{name}.draft")))
            .unwrap();
    }
    machine.write("fixed", "");
    let run = machine.run(&format!("{RESUME} --retries 1"), "");
    let run = run.failed_saying("1 succeeded, 1 failed");
    run.failed_saying("summary.txt: No space left").failed_saying("rerun.txt: No space left");
    assert_eq!(files(), before);
}

#[test]
fn a_job_whose_keeper_is_killed_too_is_not_doubled() {
    let machine = Machine::new();
    kill(start_four(&machine, "echo over >> ran"));
    kill_process(machine.pid_in("keeper"), Signal::KILL).unwrap();
    let mut resumed = start(&mut machine.command(RESUME), "");
    wait_for_line(&mut resumed.stdout, "job 3 is still running");
    machine.write("go", "");
    finish(resumed).failed_saying("3 succeeded, 1 failed");
    assert_eq!(ran(&machine), "1 2 3 over 3 over 4 ");
}

#[test]
fn a_keeper_that_is_killed_alone_loses_the_result_but_not_the_share() {
    let machine = Machine::new();
    let runner = start_four(&machine, "echo over >> ran");
    kill_process(machine.pid_in("keeper"), Signal::KILL).unwrap();
    machine.write("go", "");
    finish(runner).failed_saying("job 3: its keeper was killed");
    assert_eq!(ran(&machine), "1 2 3 over 4 ");
    assert_eq!(machine.read(LOG).matches(r#""status":"lost""#).count(), 1);
    machine.run(RESUME, "").failed_saying("3 succeeded, 1 failed");
}

#[cfg(target_os = "linux")]
#[test]
fn stopping_a_resumed_run_ends_the_jobs_that_it_took_over() {
    let machine = Machine::new();
    kill(start_four(&machine, "true"));
    let mut resumed = start(&mut machine.command(RESUME), "");
    wait_for_line(&mut resumed.stdout, "job 3 is still running");
    send(&resumed, Signal::TERM);
    finish(resumed).failed_saying("1 stopped, 1 not started").failed_saying("To carry on");
    assert!(is_gone(machine.pid_in("pid")));
}

#[test]
fn a_start_that_a_killed_runners_keeper_logs_late_counts_for_nothing() {
    let machine = Machine::new();
    machine.run("", format!("{NOTE}; false")).failed_saying("1 failed");
    let late = machine.read(LOG).lines().nth(1).unwrap().replace(".1.1\"", ".1.2\"");
    machine.run(&format!("{RESUME} --retries 1"), "").failed_saying("1 failed");
    machine.write(LOG, &format!("{}{late}\n", machine.read(LOG)));
    machine.run(RESUME, "").failed_saying("1 failed");
    assert_eq!(ran(&machine), "1 1 ");
}

#[test]
fn more_retries_can_be_given_on_resuming() {
    let machine = Machine::new();
    machine.run("", "echo try; [ -e fixed ]").failed_saying("1 failed");
    machine.write("fixed", "");
    machine.run(&format!("{RESUME} --retries 1"), "").succeeded();
    assert_eq!(machine.log(1), "try\n\n--- slotwise: attempt 2 ---\ntry");
    assert!(!machine.path("slotwise-logs/run-001/rerun.txt").exists());
}

#[test]
fn a_folder_that_cannot_be_resumed_says_why() {
    let machine = Machine::new();
    machine.run("--resume bin", "").failed_saying("joblog.jsonl");
    machine.run("", "true").succeeded();
    machine.write(LOG, "{\"event\":\"run\",\"version\":2}\n");
    machine.run(RESUME, "").failed_saying("version 2");
}

#[test]
fn a_job_keeps_its_number_however_often_it_is_run_again() {
    let machine = Machine::new();
    machine
        .run("--cpus 1", format!("true\n\n{NOTE}; false # \\\n{NOTE}; [ -e fixed ]"))
        .failed_saying("2 failed");
    machine.write("fixed", "");
    machine.run("slotwise-logs/run-001/rerun.txt --cpus 1", "").failed_saying("job 3: exit 1");
    machine.run("slotwise-logs/run-002/rerun.txt", "").failed_saying("run-003/job-3.log");
    assert_eq!(ran(&machine), "3 4 3 4 3 ");
}

#[test]
fn jobs_run_again_where_they_first_ran_or_not_at_all() {
    let machine = Machine::new();
    fs::create_dir(machine.path("project")).unwrap();
    let first = machine.command("").current_dir(machine.path("project")).spawn().unwrap();
    writeln!(first.stdin.as_ref().unwrap(), "echo >> ran; false").unwrap();
    finish(first).failed_saying("1 failed");
    let rerun = "project/slotwise-logs/run-001/rerun.txt";
    machine.run(rerun, "").failed_saying("project/slotwise-logs/run-002/job-1.log");
    machine.run("--logs mine", machine.read(rerun)).failed_saying("1 failed");
    assert!(machine.read("project/ran").len() == 3 && machine.path("mine/run-001").exists());

    fs::rename(machine.path("project"), machine.path("moved")).unwrap();
    let resume = "--resume moved/slotwise-logs/run-001 --retries 1";
    for arguments in [resume, "moved/slotwise-logs/run-001/rerun.txt"] {
        machine.run(arguments, "").failed_saying("name it with --directory");
    }
    machine.run(&format!("{resume} --directory moved"), "").failed_saying("1 failed");
    assert!(machine.read("moved/ran").len() == 4 && !machine.path("ran").exists());
}

#[test]
fn jobs_run_again_on_their_first_gpus_and_only_with_their_variables() {
    for again in [RESUME, "slotwise-logs/run-001/rerun.txt"] {
        let machine = Machine::with_cards("0 24000 0\n1 24000 0");
        let jobs = "[ -e fixed ]\necho $CUDA_VISIBLE_DEVICES ${RATE}$NEVER_SET > got";
        let first = [("CUDA_VISIBLE_DEVICES", "1"), ("RATE", "secret")];
        machine.run_with(&first, "--max-failures 1", jobs).failed_saying("1 not started");
        assert!(!machine.read(LOG).contains("secret"));
        machine.write("fixed", "");
        machine.run(again, "").failed_saying("the jobs use $RATE,");
        let in_batch_job = [("RATE", "2"), ("SLURM_JOB_ID", "5")];
        machine.run_with(&in_batch_job, again, "").failed_saying("was given no GPU");
        machine.run_with(&[("RATE", "2")], again, "");
        assert_eq!(machine.read("got"), "1 2\n");
    }
}

#[test]
fn a_lock_that_a_killed_runners_child_still_holds_is_waited_for() {
    let machine = Machine::new();
    machine.run("", "true").succeeded();
    let log = fs::File::open(machine.path(LOG)).unwrap();
    log.lock().unwrap();
    let resumed = start(&mut machine.command(RESUME), "");
    thread::sleep(Duration::from_millis(300));
    drop(log);
    finish(resumed).succeeded();
}
