//! `slotwise run -- COMMAND` and `slotwise status`.

use std::os::unix::process::ExitStatusExt;

use super::*;

/// Starts a command that notes its name in `order`, and holds its need until there is a file `go`.
fn hold(machine: &Machine, name: &str, need: &str) -> Child {
    let script = format!("echo {name} >> order; {}", until_exists("go"));
    start(&mut machine.single(&format!("--each {need}"), &script), "")
}

fn order(machine: &Machine) -> String {
    machine.read("order").replace('\n', " ")
}

#[test]
fn a_command_has_its_own_streams_arguments_and_exit_status() {
    let machine = Machine::with_cards("0 24000 0");
    let mut command =
        machine.single("--each gpu=0.5", &format!("cat; {SHOW}; echo \"$0\" >&2; exit 7"));
    let end = finish(start(command.arg("a  $b"), "in\n"));
    assert_eq!((end.code, &*end.out, &*end.err), (Some(7), "in\n0|0.5|12000|0\n", "a  $b\n"));
    assert!(machine.status(&[]).out.starts_with("Nothing is held"));
    assert!(!machine.path("slotwise-logs").exists());
    assert_eq!(machine.run("-- no-such-program", "").code, Some(127));
    machine.run("--each gpu=2 -- true", "").failed_saying("the number of GPUs is 1");
    machine.run("-- env CUDA_VISIBLE_DEVICES=1 true", "").failed_saying("it changes CUDA_VISIBLE");
    machine.run("--retries 1 -- true", "").failed_saying("cannot be used with");
}

#[test]
fn signals_reach_the_command_and_one_that_waits_leaves_the_line() {
    let machine = Machine::with_cards("0 24000 0");
    let first = hold(&machine, "first", "gpu=1");
    wait_until(|| order(&machine) == "first ");
    let second = hold(&machine, "second", "gpu=1");
    machine.wait_for_waiters(1);
    for (mut command, signal) in [(second, Signal::TERM), (first, Signal::USR1)] {
        send(&command, signal);
        assert_eq!(command.wait().unwrap().signal(), Some(signal.as_raw()));
        machine.wait_for_waiters(0);
    }
    finish(start(&mut machine.single("", "true"), "")).succeeded();
    assert_eq!(order(&machine), "first ");
}

#[test]
fn waiters_are_served_in_turn_and_passed_only_by_what_cannot_delay_them() {
    let machine = Machine::with_cards("0 24000 0");
    let mut all = vec![hold(&machine, "half", "gpu=0.5")];
    wait_until(|| order(&machine) == "half ");
    all.push(hold(&machine, "most", "gpu=0.75"));
    machine.wait_for_waiters(1);
    all.push(hold(&machine, "quarter", "gpu=0.25"));
    wait_until(|| order(&machine) == "half quarter ");
    all.push(hold(&machine, "whole", "gpu=1"));
    machine.wait_for_waiters(2);
    all.push(hold(&machine, "last", "gpu=0.25"));
    machine.wait_for_waiters(3);

    let shown = machine.status(&[]).out;
    let has = |words: &[&str]| shown.lines().any(|line| words.iter().all(|it| line.contains(it)));
    assert!(has(&[&all[0].id().to_string(), "0.5 of 0"]) && has(&["gpu=0.75"]), "{shown}");
    let status = machine.status(&["--json"]).json();
    let waiters = status["waiters"].as_array().unwrap().iter();
    assert_eq!(
        waiters.map(|it| &it["need"]).collect::<Vec<_>>(),
        ["gpu=0.75", "gpu=1", "gpu=0.25"]
    );
    machine.write("go", "");
    all.into_iter().for_each(|command| drop(finish(command).succeeded()));
    assert_eq!(order(&machine), "half quarter most whole last ");
}

#[test]
fn a_suspended_waiter_holds_nobody_up() {
    let machine = Machine::with_cards("0 24000 0");
    let first = hold(&machine, "first", "gpu=1");
    wait_until(|| order(&machine) == "first ");
    let asleep = hold(&machine, "asleep", "gpu=1");
    machine.wait_for_waiters(1);
    let lock = fs::File::open(machine.path("account/lock")).unwrap();
    lock.lock().unwrap();
    send(&asleep, Signal::STOP);
    lock.unlock().unwrap();
    machine.write("go", "");
    finish(hold(&machine, "awake", "gpu=1")).succeeded();
    send(&asleep, Signal::CONT);
    [first, asleep].into_iter().for_each(|it| drop(finish(it).succeeded()));
    assert_eq!(order(&machine), "first awake asleep ");
}

#[test]
fn a_command_gets_its_turn_beside_a_sweep() {
    let machine = Machine::with_cards("0 24000 0");
    let jobs = format!("echo job >> order; {}\n", until_exists("go")).repeat(4);
    let sweep = start(&mut machine.command(""), jobs);
    wait_until(|| order(&machine) == "job ");
    machine.wait_for_waiters(1);
    let command = hold(&machine, "command", "gpu=0.5");
    machine.wait_for_waiters(2);
    assert!(machine.status(&[]).out.contains("job 2 of /"));
    machine.write("go", "");
    [sweep, command].into_iter().for_each(|it| drop(finish(it).succeeded()));
    assert_eq!(order(&machine), "job job command job job ");
}

#[test]
fn a_share_is_held_until_the_commands_last_process_has_gone() {
    let machine = Machine::with_cards("0 24000 0");
    let script = format!("({}; echo left >> order) > /dev/null 2>&1 &", until_exists("go"));
    finish(start(&mut machine.single("--each gpu=0.75", &script), "")).succeeded();
    let mut next = hold(&machine, "next", "gpu=0.5");
    wait_for_line(&mut next.stderr, WAITS);
    machine.write("go", "");
    finish(next).succeeded();
    assert_eq!(order(&machine), "left next ");
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_is_held_to_its_share_and_its_time() {
    let machine = Machine::with_cards("0 24000 0");
    let neighbour = hold(&machine, "neighbour", "gpu=0.5");
    wait_until(|| order(&machine) == "neighbour ");
    let hog = format!("{}; sleep 60", memory::holds(9000));
    let end = finish(start(&mut machine.single("--each gpu=0.25", &hog), ""));
    assert!(end.code.is_none() && end.err.contains("it holds 9000MiB"), "{}", end.err);
    machine.write("go", "");
    finish(neighbour).succeeded();
    let alone = format!("{}; {}", memory::holds(9000), memory::UNTIL_MEASURED);
    finish(start(&mut machine.single("--each gpu=0.25", &alone), "")).succeeded();

    let end = finish(start(&mut machine.single("--time-limit 0.2s", "sleep 60"), ""));
    assert!(end.code.is_none() && end.err.contains("its time is up"), "{}", end.err);
}
