//! The account that one user's runs share.

use super::*;

/// Starts a run whose one job holds `need` until there is a file `go`.
fn occupy(machine: &Machine, need: &str) -> Child {
    let job =
        format!("echo $PPID > keeper; echo $$ > pid; {}; echo first >> order", until_exists("go"));
    let runner = start(&mut machine.command(&format!("--gpus 0 --each {need}")), job);
    machine.pid_in("pid");
    runner
}

fn assert_waits_its_turn(machine: &Machine, arguments: &str) {
    let mut second = start(&mut machine.command(arguments), "echo second >> order");
    wait_for_line(&mut second.stderr, WAITS);
    machine.write("go", "");
    finish(second).succeeded();
    assert_eq!(machine.read("order"), "first\nsecond\n");
}

#[test]
fn runs_share_what_fits_and_wait_for_the_rest_under_any_name() {
    let machine = Machine::with_cards("0 24000 0\n1 24000 0");
    let first = occupy(&machine, "gpu=0.75");
    let gpu_of = |arguments| machine.run(arguments, "true").succeeded().table()[0][3].to_owned();
    assert_eq!(gpu_of("--each gpu=0.5"), "1");
    assert_eq!(gpu_of("--each gpu=0.25 --gpus 0"), "0");
    assert_eq!(gpu_of("--each gpu=1 --ignore-others"), "0");
    assert_waits_its_turn(&machine, "--gpus GPU-card0 --each gpu=0.5");
    finish(first).succeeded();
    let left = fs::read_dir(machine.path("account")).unwrap().flatten();
    assert_eq!(left.filter(|it| it.path().is_file()).count(), 1, "only the lock is left");
}

#[test]
fn a_run_that_ignores_others_holds_none_of_them_up() {
    let machine = Machine::new();
    let first = occupy(&machine, "gpu=1 --ignore-others");
    assert!(!machine.path("account").exists());
    machine.run("--gpus 0 --each gpu=1", "touch go").succeeded().without_warning();
    finish(first).succeeded();
}

#[test]
fn runs_agree_on_a_gpu_when_nvidia_smi_answers_only_one_of_them() {
    for answers_first in [true, false] {
        let machine = Machine::with_cards("0 24000 0");
        let answer = |answers| match answers {
            true => drop(fs::remove_file(machine.path("failure"))),
            false => machine.write("failure", "busy"),
        };
        answer(answers_first);
        let first = occupy(&machine, "gpu=1");
        answer(!answers_first);
        assert_waits_its_turn(&machine, "--gpus 0 --each gpu=1");
        finish(first).succeeded();
    }
}

#[test]
fn a_claim_lasts_as_long_as_its_job_when_runner_and_keeper_are_killed() {
    let machine = Machine::new();
    kill(occupy(&machine, "gpu=1"));
    kill_process(machine.pid_in("keeper"), Signal::KILL).unwrap();
    assert_waits_its_turn(&machine, "--gpus 0 --each gpu=1");
}

#[test]
fn runs_that_race_never_overfill_a_gpu() {
    let machine = Machine::new();
    let job = "echo 1 >> events; sleep 0.01; echo -1 >> events\n".repeat(8);
    let runs = [(); 3].map(|()| start(&mut machine.command("--gpus 0 --each gpu=0.5"), &job));
    runs.into_iter().for_each(|runner| drop(finish(runner).succeeded()));
    let events = machine.read("events");
    let running = events.lines().scan(0, |sum, step| {
        *sum += step.parse::<i32>().unwrap();
        Some(*sum)
    });
    assert!(events.lines().count() == 48 && running.max() <= Some(2), "{events}");
}

#[test]
fn a_run_inside_a_job_divides_that_jobs_gpu() {
    let machine = Machine::with_cards("0 24000 0");
    let inner = format!("{} run inner --each gpu=1", env!("CARGO_BIN_EXE_slotwise"));
    machine.write("inner", "echo in >> order; sleep 0.05; echo out >> order");
    // The second has lost its mark, and is known by its ancestors.
    let forget = if cfg!(target_os = "linux") { "env -u SLOTWISE_WITHIN" } else { "" };
    machine.run("--each gpu=1", format!("{inner} & {forget} {inner}; wait")).succeeded();
    assert_eq!(machine.read("order"), "in\nout\nin\nout\n");
}

#[test]
fn a_run_inside_a_share_divides_that_share_and_its_cpus() {
    for outer in ["", "--ignore-others"] {
        let machine = Machine::with_cards("0 24000 0");
        let show =
            "echo $SLOTWISE_GPU_MIB $SLOTWISE_GPU_SHARE $XLA_PYTHON_CLIENT_PREALLOCATE >> got";
        machine.write("inner", &format!("[gpu=1] {show}\n[gpu=0.5] {show}"));
        let inner = format!("{} run inner", env!("CARGO_BIN_EXE_slotwise"));
        machine.run(&format!("--each gpu=0.25 {outer}"), &inner).succeeded();
        assert_eq!(machine.read("got"), "6000 0.25 false\n3000 0.125 false\n");
    }
    let machine = Machine::new();
    let inner = |need| format!("echo true | {} run --each {need}", env!("CARGO_BIN_EXE_slotwise"));
    let all = thread::available_parallelism().unwrap();
    machine.run(&format!("--each cpu={all}"), inner("cpu=1")).succeeded();
    machine.run("--each cpu=1", inner("cpu=2")).failed_saying("is 1 in the job around this one");
}

#[test]
fn nothing_starts_without_the_account() {
    let machine = Machine::new();
    machine.write("account", "a file");
    machine.run("--gpus 0", "touch ran").failed_saying("SLOTWISE_ACCOUNT_DIR");
    assert!(!machine.path("ran").exists());
    machine.run("--gpus 0 --ignore-others", "true").succeeded();
}

#[cfg(target_os = "linux")]
#[test]
fn a_claim_holds_when_the_account_is_cleaned_away_under_it() {
    for signal in [Signal::CONT, Signal::STOP, Signal::KILL] {
        let machine = Machine::new();
        let first = occupy(&machine, "gpu=1");
        send(&first, signal);
        // A runner that is awake may put its claim back meanwhile.
        let _ = fs::remove_dir_all(machine.path("account"));
        let mut second = start(&mut machine.command("--gpus 0"), "echo second >> order");
        wait_for_line(&mut second.stderr, WAITS);
        send(&first, Signal::CONT);
        machine.write("go", "");
        finish(second).succeeded();
        assert_eq!(machine.read("order"), "first\nsecond\n", "{signal:?}");
        finish(first);
    }
}

#[test]
fn a_live_claim_that_cannot_be_read_is_waited_for() {
    for claim in [stored::CLAIM.replace(r#""version":1"#, r#""version":3"#), "{".to_owned()] {
        let machine = Machine::new();
        let held = stored::hold(&machine, &claim);
        let mut runner = start(&mut machine.command("--gpus 5"), "[ -e released ]");
        wait_for_line(&mut runner.stderr, "old.claim, a claim that this release cannot read");
        machine.write("released", "");
        drop(held);
        finish(runner).succeeded();
    }
}

#[test]
fn runs_share_the_cpus_unless_one_has_a_budget_of_its_own() {
    let (machine, all) = (Machine::new(), thread::available_parallelism().unwrap());
    let first = occupy(&machine, &format!("gpu=1,cpu={all}"));
    machine.run("--cpus 1", "true").succeeded();
    assert_waits_its_turn(&machine, "--each cpu=1");
    finish(first).succeeded();
}

#[cfg(target_os = "linux")]
#[test]
fn runs_share_the_hosts_memory() {
    let machine = Machine::new();
    let most = slotwise::internal::HostBudgets::new(None, None).memory.size / 2 + 1;
    let first = occupy(&machine, &format!("gpu=1,mem={most}MiB"));
    assert_waits_its_turn(&machine, &format!("--each mem={most}MiB"));
    finish(first).succeeded();
}

#[test]
fn runs_take_turns_job_by_job() {
    let machine = Machine::new();
    let jobs = |name| format!("echo {name} >> order; {}\n", until_exists("go")).repeat(3);
    let first = start(&mut machine.command("--gpus 0"), jobs("a"));
    wait_until(|| machine.read("order") == "a\n");
    machine.wait_for_waiters(1);
    let second = start(&mut machine.command("--gpus 0"), jobs("b"));
    machine.wait_for_waiters(2);
    machine.write("go", "");
    [first, second].into_iter().for_each(|it| drop(finish(it).succeeded()));
    assert_eq!(machine.read("order").replace('\n', ""), "aababb");
}
