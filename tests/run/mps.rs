use super::*;

fn with_mps() -> Machine {
    let machine = Machine::with_cards("0 40400 0\n1 40400 0");
    machine.install("nvidia-cuda-mps-control", include_str!("stand-ins/nvidia-cuda-mps-control"));
    machine
}

fn pipes_are_gone(machine: &Machine) -> bool {
    !PathBuf::from(machine.read("pipes").trim()).exists()
}

#[test]
fn only_jobs_that_share_are_clients_and_each_has_its_caps() {
    let machine = with_mps();
    let show = "echo $CUDA_VISIBLE_DEVICES $CUDA_MPS_PINNED_DEVICE_MEM_LIMIT \
                $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE $CUDA_MPS_PIPE_DIRECTORY";
    machine.run("--mps --gpus 1", format!("[gpu=1/8] {show}\n[gpu=1] {show}")).succeeded();
    assert_eq!(machine.log(1), format!("GPU-card1 0=5000M 25 {}", machine.read("pipes").trim()));
    assert_eq!(machine.log(2), "1");
    assert_eq!(machine.read("told"), "daemon on GPU-card1\nquit\n");
    assert!(pipes_are_gone(&machine));
}

#[test]
fn a_card_gets_no_more_clients_than_mps_takes() {
    let at_once = |flags, jobs| {
        let arguments = format!("{flags} --gpus 0 --each gpu=1/100 --no-enforce --dry-run");
        let run = with_mps().run(&arguments, "true\n".repeat(jobs)).succeeded().without_warning();
        run.table().iter().filter(|row| row[0] == "1").count()
    };
    assert_eq!([at_once("--mps", 48), at_once("--mps", 49), at_once("", 49)], [48, 48, 49]);
}

#[test]
fn a_client_is_detached_before_it_is_signalled_and_no_other_is() {
    let machine = with_mps();
    machine.write("clients", &format!("{}\n", std::process::id()));
    let job = "trap 'echo signalled >> told; exit' TERM; echo $$ >> clients; sleep 60 & echo $$ > pid; wait";
    let runner = start(&mut machine.command("--mps --gpus 0 --each gpu=0.5"), job);
    let client = machine.pid_in("pid");
    send(&runner, Signal::TERM);
    finish(runner).failed_saying("1 stopped");
    assert_eq!(
        machine.read("told"),
        format!("daemon on GPU-card0\nterminate 77 {client}\nsignalled\nquit\n")
    );
}

#[test]
fn the_daemon_of_a_killed_run_stops_after_its_last_job() {
    let machine = with_mps();
    let job = format!("echo $$ > pid; {}; echo finished >> told", until_exists("go"));
    let runner = start(&mut machine.command("--mps --gpus 0 --each gpu=0.5"), job);
    machine.pid_in("pid");
    kill(runner);
    machine.write("go", "");
    wait_until(|| pipes_are_gone(&machine));
    assert_eq!(machine.read("told"), "daemon on GPU-card0\nfinished\nquit\n");
}

#[test]
fn nothing_starts_where_mps_cannot_work() {
    let refuses = |machine: &Machine, words| {
        let run = machine.run("--mps --each gpu=0.5", "touch ran");
        run.failed_saying("--mps cannot work here").failed_saying(words);
        assert!(!machine.path("ran").exists());
    };
    refuses(&Machine::with_cards("0 40400 0"), "nvidia-cuda-mps-control is not on PATH");
    let machine = with_mps();
    machine.write("no-server", "");
    refuses(&machine, "Failed to start : not supported");
    assert!(machine.read("told").ends_with("quit\n") && pipes_are_gone(&machine));
    machine.write("no-daemon", "");
    refuses(&machine, "already running");
}

#[test]
fn the_daemon_stops_even_if_its_guard_was_killed() {
    let machine = with_mps();
    machine.run("--mps --gpus 0 --each gpu=0.5", "kill -KILL $(cat guard)").succeeded();
    assert_eq!(machine.read("told"), "daemon on GPU-card0\nquit\n");
    assert!(pipes_are_gone(&machine));
}

#[test]
fn no_job_starts_while_the_server_is_at_fault_and_its_victims_run_again() {
    let machine = with_mps();
    let jobs = [
        format!("{}; touch fault; false", until_exists("second")),
        format!("touch second; [ -e mended ] || {{ {}; false; }}", until_exists("go")),
        "[ ! -e fault ]".to_owned(),
    ];
    let mut command = machine.command("--mps --gpus 0 --each gpu=0.5");
    let mut runner = start(command.env("CUDA_MPS_PROTOCOL_VERSION", "3"), jobs.join("\n"));
    wait_for_line(&mut runner.stderr, "the MPS server lets no client in");
    machine.write("go", "");
    wait_for_line(&mut runner.stdout, "it will run again");
    machine.write("mended", "");
    fs::remove_file(machine.path("fault")).unwrap();
    finish(runner).failed_saying("2 succeeded, 1 failed").failed_saying("job 1: exit 1");
}

#[test]
fn a_job_that_the_server_turns_away_is_run_again_but_not_for_ever() {
    let machine = with_mps();
    let job = "echo >> tries; echo Error 807: MPS server is not ready to accept new clients; false";
    machine.run("--mps --each gpu=0.5", job).failed_saying("1 failed");
    assert_eq!(machine.read("tries").len(), 4);
}

#[test]
fn on_an_exclusive_card_every_job_is_a_client() {
    let machine = with_mps();
    machine.write("cards", "0 40400 0 Disabled Exclusive_Process\n");
    let job = r#"[ -n "$CUDA_MPS_PIPE_DIRECTORY" ]"#;
    machine.run("--mps", format!("[gpu=0.5] {job}\n[gpu=1] {job}")).succeeded();
}

#[test]
fn under_an_inherited_daemon_gpus_go_by_uuid_and_clients_are_detached() {
    let machine = with_mps();
    machine.write("pipes", "theirs\n");
    let job = "echo $CUDA_VISIBLE_DEVICES; echo $$ > clients; exec sleep 60";
    let mut command = machine.command("--gpus 1");
    let runner = start(command.env("CUDA_MPS_PIPE_DIRECTORY", "theirs"), job);
    let client = machine.pid_in("clients");
    send(&runner, Signal::TERM);
    finish(runner).failed_saying("1 stopped");
    assert_eq!(
        [machine.log(1), machine.read("told")],
        ["GPU-card1".into(), format!("terminate 77 {client}\n")]
    );
}
