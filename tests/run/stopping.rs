use rustix::process::getpgid;

use super::*;

/// Presses Ctrl-C and waits until the runner has heard it.
fn interrupt(runner: &mut Child) {
    send(runner, Signal::INT);
    wait_for_line(&mut runner.stdout, "No more jobs will start");
}

#[test]
fn one_ctrl_c_lets_running_jobs_finish_and_starts_no_more() {
    let machine = Machine::new();
    let jobs = format!("echo $$ > pid; {}; echo done\ntouch ran", until_exists("go"));
    let mut runner = start(&mut machine.command("--cpus 1"), jobs);
    let job = machine.pid_in("pid");
    assert_eq!(getpgid(Some(job)), Ok(job), "a job leads its own process group");
    interrupt(&mut runner);
    fs::write(machine.path("go"), "").unwrap();
    finish(runner).failed_saying("2 jobs: 1 succeeded, 1 not started.");
    assert_eq!(machine.log(1), "done");
    let rerun = machine.read("slotwise-logs/run-001/rerun.txt");
    assert!(
        rerun.ends_with("}\n[job=2,cpu=1] touch ran\n") && rerun.lines().count() == 3,
        "{rerun}"
    );
    assert!(!machine.path("ran").exists());
}

#[test]
fn a_second_ctrl_c_ends_every_process_and_a_third_kills_one_that_ignores_that() {
    let machine = Machine::new();
    let jobs = "sleep 60 & echo $! > child; wait\n\
                trap '' TERM; sleep 60 & echo $! > stubborn; wait\n\
                trap 'echo saved; exit 0' TERM; echo $$ > polite; sleep 60 & wait";
    let mut runner = start(&mut machine.command("--cpus 3"), jobs);
    let processes = ["child", "stubborn", "polite"].map(|file| machine.pid_in(file));
    interrupt(&mut runner);
    assert_eq!(processes.map(is_gone), [false; 3]);
    send(&runner, Signal::INT);
    wait_until(|| processes.map(is_gone) == [true, false, true]);
    send(&runner, Signal::INT);
    let end = finish(runner).failed_saying("3 jobs: 3 stopped.");
    let statuses: Vec<_> = end.table().iter().map(|row| row[1]).collect();
    assert_eq!(statuses, ["stopped (SIGTERM)", "stopped (SIGKILL)", "stopped (exit 0)"]);
    assert_eq!(processes.map(is_gone), [true; 3]);
    assert_eq!(machine.read("slotwise-logs/run-001/rerun.txt").matches("[job=").count(), 3);
}

#[cfg(target_os = "linux")]
#[test]
fn workers_that_left_their_jobs_group_are_ended_too() {
    let machine = Machine::new();
    let jobs = "setsid sh -c 'echo $$ > worker; exec sleep 60' & \
                (setsid sh -c 'trap \"\" TERM; echo $$ > daemon; exec sleep 60' &); wait";
    let runner = start(&mut machine.command(""), jobs);
    let processes = ["worker", "daemon"].map(|file| machine.pid_in(file));
    send(&runner, Signal::TERM);
    wait_until(|| is_gone(processes[0]));
    send(&runner, Signal::INT);
    finish(runner).failed_saying("1 stopped");
    assert_eq!(processes.map(is_gone), [true; 2]);
}

#[test]
fn a_job_lasts_until_what_it_left_running_is_over() {
    let machine = Machine::new();
    machine.run("--cpus 1", "(sleep 0.3; touch model) & true\n[ -e model ]").succeeded();
    machine.run("--time-limit 0.5s", "sleep 60 & true").failed_saying("job 1: timed out");
}

#[cfg(target_os = "linux")]
#[test]
fn work_that_outlives_its_shell_and_then_fails_fails_the_job() {
    let jobs = "(sleep 3; exit 4) & true\nsleep 60 & kill $!";
    let run = Machine::new().run("--cpus 2 --json", jobs).failed_saying("exit 4").json();
    let job = |at: usize| ["status", "left_processes"].map(|it| run["jobs"][at][it].clone());
    assert_eq!(
        [job(0), job(1)],
        [[json!("failed"), json!(true)], [json!("succeeded"), json!(false)]]
    );
}

#[test]
fn a_job_gets_time_to_save_a_checkpoint() {
    let machine = Machine::new();
    let job =
        "trap 'sleep 4; echo saved $PYTHONUNBUFFERED; exit' TERM; echo $$ > pid; sleep 60 & wait";
    let runner = start(&mut machine.command(""), job);
    machine.pid_in("pid");
    send(&runner, Signal::TERM);
    finish(runner).failed_saying("1 stopped");
    assert_eq!(machine.log(1), "saved 1");
}

#[cfg(target_os = "linux")]
#[test]
fn a_worker_that_sheds_its_group_parent_output_and_variables_still_holds_the_share() {
    let machine = Machine::new();
    let worker = "sh -c 'echo $$ > worker; sleep 0.5' > /dev/null 2>&1";
    let jobs = format!(
        "(env -i PATH=$PATH setsid {worker} &); {}\n! kill -0 $(cat worker)",
        until_exists("worker")
    );
    machine.run("--gpus 0 --each gpu=1", jobs).succeeded();
}

#[test]
fn a_hangup_ends_the_run_unless_it_is_under_nohup() {
    let jobs = format!("echo $$ > pid; {}\ntrue", until_exists("go"));
    let machine = Machine::new();
    let mut nohup = machine.prepare("nohup");
    let runner = start(nohup.args([env!("CARGO_BIN_EXE_slotwise"), "run", "--cpus", "1"]), &jobs);
    machine.pid_in("pid");
    send(&runner, Signal::HUP);
    fs::write(machine.path("go"), "").unwrap();
    finish(runner).succeeded();

    // The tests may be under nohup themselves, and only GNU env can undo that.
    let machine = Machine::new();
    let undo = ["--default-signal=HUP", env!("CARGO_BIN_EXE_slotwise")];
    if machine.prepare("env").args(undo).arg("--version").output().unwrap().status.success() {
        let runner = start(machine.prepare("env").args(undo).args(["run", "--cpus", "1"]), &jobs);
        let job = machine.pid_in("pid");
        send(&runner, Signal::HUP);
        finish(runner).failed_saying("1 stopped, 1 not started");
        assert!(is_gone(job));
    }
}
