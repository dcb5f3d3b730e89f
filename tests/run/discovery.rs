use super::*;

const MIXED: &str = "0, GPU-3f1a77c2-0b1d-4e55-9a10-5c7e21d0aa01, 24564\n\
                     1, GPU-9be04d13-62aa-4c08-8f3e-77b1c9e4bb02, 81559";

fn with_visible(machine: &Machine, devices: &str, jobs: &str) -> Finished {
    machine.run_with(&[("CUDA_VISIBLE_DEVICES", devices)], "", jobs)
}

#[test]
fn nvidia_smi_gives_the_gpus_their_order_and_their_memory() {
    let machine = Machine::with_nvidia_smi(MIXED, 0);
    let jobs = format!(
        "[gpu=40000MiB] {SHOW}\n[gpu=0.25] {SHOW}\n[gpu=1.5 GiB] {SHOW}\necho $CUDA_DEVICE_ORDER"
    );
    machine.run("--each cpu=0", jobs).succeeded();
    assert_eq!(machine.log(1), "1|0.490442502|40000|0");
    assert_eq!(machine.log(2), "0|0.25|6141|0");
    assert_eq!(machine.log(3).split('|').nth(2), Some("1536"));
    assert_eq!(machine.log(4), "PCI_BUS_ID");
}

#[test]
fn memory_fills_a_gpu_to_the_last_mib() {
    let machine = Machine::with_nvidia_smi(MIXED, 0);
    let jobs = "[gpu=40000MiB] a\n[gpu=41559MiB] b\n[gpu=1MiB] c";
    let plan = machine.run("--gpus 1 --dry-run --no-enforce", jobs).succeeded();
    assert_eq!(plan.table().iter().map(|row| row[0]).collect::<Vec<_>>(), ["1", "1", "2"]);
    machine.run("", "[gpu=81560MiB] true").failed_saying("the largest GPU has 81559MiB");
}

#[test]
fn cuda_visible_devices_comes_before_nvidia_smi_and_ends_at_a_non_device() {
    let machine = Machine::with_nvidia_smi(MIXED, 0);
    with_visible(&machine, "1,-1,0", &format!("[gpu=1] {SHOW}; echo ${{CUDA_DEVICE_ORDER-unset}}"))
        .succeeded();
    assert_eq!(machine.log(1), "1|1||0\nunset");
    with_visible(&machine, "1,-1,0", "[gpu=2] true").failed_saying("the number of GPUs is 1");
    with_visible(&machine, "", "[gpu=1] true").failed_saying("hides every GPU");
}

#[test]
fn memory_is_matched_by_uuid_but_not_by_an_index_that_cuda_may_count_otherwise() {
    let machine = Machine::with_nvidia_smi(MIXED, 0);
    with_visible(&machine, "GPU-9be04d13", &format!("[gpu=1] {SHOW}")).succeeded();
    assert_eq!(machine.log(1), "GPU-9be04d13|1|81559|0");
    with_visible(&machine, "1", "[gpu=1GiB] true").failed_saying("CUDA_DEVICE_ORDER=PCI_BUS_ID");
}

#[test]
fn a_gpu_without_a_memory_figure_still_serves_shares() {
    let machine = Machine::with_nvidia_smi("WARNING: infoROM is corrupted\n0, GPU-2d, [N/A]", 0);
    machine.run("--each gpu=0.5", SHOW).succeeded();
    assert_eq!(machine.log(1), "0|0.5||0");
    machine.run("--each gpu=1GiB", "true").failed_saying("no memory figure for GPU 0");
}

#[test]
fn with_no_gpu_to_be_found_it_says_what_to_pass() {
    Machine::new()
        .run("--each gpu=1", "true")
        .failed_saying("--gpus 0,1")
        .failed_saying("not on PATH");
    let broken = Machine::with_nvidia_smi("No devices were found", 6);
    broken
        .run("--each gpu=1", "true")
        .failed_saying("--gpus 0,1")
        .failed_saying("No devices were found");
    broken.run("--each gpu=1 --gpus 0", "true").succeeded();
    broken.run("", "true").succeeded();
}

#[test]
fn a_gpu_list_takes_ranges_and_refuses_what_is_no_gpu() {
    let machine = Machine::new();
    machine.run("--gpus 0-2,1023 --each gpu=4", SHOW).succeeded();
    assert_eq!(machine.log(1), "0,1,2,1023|1,1,1,1||0");
    for list in ["all", "3-1", "0-1024"] {
        machine.run(&format!("--gpus {list}"), "true").failed_saying("is not a GPU");
    }
    machine.run("--gpus 0,00", "[gpu=2] true").failed_saying("the number of GPUs is 1");
}

const TWO: &str = "0 24000 0\n1 24000 0";

#[test]
fn a_name_that_nvidia_smi_does_not_list_gets_no_jobs() {
    let machine = Machine::with_cards(TWO);
    let run =
        machine.run("--gpus 0-3 --each gpu=2", SHOW).succeeded().warned("does not list GPU 3");
    assert!(run.out.starts_with("1 job on 2 GPUs"), "{}", run.out);
    machine.run("--gpus 4 --each gpu=1", "true").failed_saying("the machine's GPUs are 0,1");
    with_visible(&machine, "0,2,1", "[gpu=2] true").failed_saying("the number of GPUs is 1");
    with_visible(&machine, "0,2,1", "[gpu=1] true").warned("CUDA_VISIBLE_DEVICES ends there");
}

#[test]
fn two_names_for_one_card_count_once_and_one_name_for_two_is_refused() {
    let machine = Machine::with_cards(TWO);
    machine.run("--gpus 0,GPU-card0", "[gpu=2] true").failed_saying("the number of GPUs is 1");
    machine.run("--gpus 0,GPU-card0", "[gpu=1] true").succeeded();
    machine
        .run("--gpus GPU-card", "[gpu=1] true")
        .failed_saying("several GPUs start with GPU-card");
}

#[test]
fn a_sick_card_is_left_out_and_the_others_serve() {
    let rows = "Unable to determine the device handle for GPU0: Unknown Error\n\
                1, GPU-b, [GPU requires reset]\n2, GPU-c, 24000";
    let machine = Machine::with_nvidia_smi(rows, 15);
    machine.run("--each gpu=1", SHOW).succeeded().warned("[GPU requires reset]");
    assert_eq!(machine.log(1), "2|1|24000|0");
}

#[test]
fn a_card_that_drops_out_during_the_run_gets_no_more_jobs() {
    let machine = Machine::with_cards(TWO);
    let jobs = format!("[gpu=2] {}\n[gpu=1] {SHOW}", until_exists("go"));
    let mut runner = start(&mut machine.command(""), jobs);
    wait_for_line(&mut runner.stdout, "job 1 started");
    machine.write("cards", "1 24000 0\n");
    wait_for_line(&mut runner.stderr, "GPU 0 has dropped out");
    machine.write("go", "");
    finish(runner).succeeded();
    assert_eq!(machine.log(2), "1|1|24000|0");
}

#[test]
fn the_queue_waits_for_an_only_card_that_drops_out() {
    let machine = Machine::with_cards("0 24000 0");
    let lost = "Unable to determine the device handle for GPU0: Unknown Error";
    let jobs = format!("echo '{lost}' > failure; {}\n[ ! -e failure ]", until_exists("go"));
    let mut runner = start(&mut machine.command("--each gpu=1"), jobs);
    wait_for_line(&mut runner.stderr, "GPU 0 has dropped out");
    machine.write("go", "");
    wait_for_line(&mut runner.stdout, "job 1 ended");
    fs::remove_file(machine.path("failure")).unwrap();
    finish(runner).succeeded();
}

#[test]
fn an_nvidia_smi_that_hangs_does_not_hold_up_a_run_that_names_its_gpus() {
    let machine = Machine::new();
    machine.install("nvidia-smi", "#!/bin/sh\nexec sleep 600");
    machine.run("--gpus 0 --each gpu=1", "true").succeeded().warned("no answer in 5 s");
}

#[test]
fn the_devices_of_a_card_in_mig_mode_are_its_instances() {
    let machine = Machine::with_cards("0 40000 0 Enabled\n1 40000 0\n2 40000 0 Enabled");
    let instance = |at| format!("  MIG 3g.20gb     Device  {at}: (UUID: MIG-part{at})\n");
    let card = |at| format!("GPU {at}: A100 (UUID: GPU-card{at})\n");
    machine.write("list", &[card(0), instance(0), instance(1), card(1), card(2)].concat());
    let gpus = |arguments: &str, jobs| {
        let plan = machine.run(&format!("{arguments} --dry-run --each gpu=1"), "a\n".repeat(jobs));
        plan.table().iter().map(|row| row[2]).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(gpus("", 4), "MIG-part0 MIG-part1 1 MIG-part0");
    assert_eq!(gpus("--gpus 0,MIG-part1", 3), "MIG-part0 MIG-part1 MIG-part0");
    machine.run("--gpus 2", "[gpu=1] a").failed_saying("in MIG mode and has no instances");
    machine.run("--gpus MIG-other", "[gpu=1] a").failed_saying("does not list GPU MIG-other");
    assert_eq!(machine.run("--dry-run", "[gpu=1GiB] a").succeeded().table()[0][2], "1");
    machine.run("", "[gpu=2] a").failed_saying("only one MIG instance");
    machine.write("list", &machine.read("list").replace("3g.", "1c.3g."));
    machine.run("--dry-run", "a").warned("compute instances");
}

#[test]
fn nothing_starts_outside_what_was_given() {
    let machine = Machine::with_cards(TWO);
    let run = |variables: &[_], gpus| machine.run_with(variables, gpus, "[gpu=1] touch ran");
    let (slurm, second) = (("SLURM_JOB_ID", "5"), ("CUDA_VISIBLE_DEVICES", "1"));
    run(&[slurm], "").failed_saying("SLURM_JOB_ID is set but CUDA_VISIBLE_DEVICES is not");
    run(&[("PBS_JOBID", "5")], "--gpus 0").failed_saying("PBS_JOBID");
    run(&[second], "--gpus 0,1").failed_saying("GPU 0 is outside CUDA_VISIBLE_DEVICES=\"1\"");
    run(&[("CUDA_VISIBLE_DEVICES", "")], "--gpus 0").failed_saying("hides every GPU");
    run(&[slurm, ("CUDA_VISIBLE_DEVICES", "NoDevFiles")], "").failed_saying("submit it with some");
    assert!(!machine.path("ran").exists());
    run(&[slurm, second], "--gpus GPU-card1").succeeded().without_warning();
}

#[test]
fn a_job_gets_a_gpu_unless_gpu_or_cpu_is_named() {
    let jobs = "a\n[mem=1GiB] a\n[cpu=2] a\n[gpu=0] a\n[gpu=1] a";
    let needs = |machine: &Machine, variables: &[_], each: &str, jobs: &str| {
        let plan = machine.run_with(variables, &format!("--dry-run --cpus 8 {each}"), jobs);
        let plan = plan.succeeded().without_warning();
        let mut rows = plan.table();
        rows.sort_by_key(|row| row[1]);
        rows.iter().map(|row| row[3]).collect::<Vec<_>>().join(" ")
    };
    let machine = Machine::with_cards(TWO);
    assert_eq!(needs(&machine, &[], "", jobs), "gpu=1 gpu=1,mem=1024MiB cpu=2 cpu=1 gpu=1");
    assert_eq!(
        needs(&machine, &[], "--each gpu=0.5,cpu=3", jobs),
        "gpu=0.5,cpu=3 gpu=0.5,cpu=3,mem=1024MiB gpu=0.5,cpu=2 cpu=3 gpu=1,cpu=3"
    );
    assert_eq!(needs(&machine, &[], "--each cpu=2", "a"), "cpu=2");
    assert_eq!(needs(&machine, &[], "--each mem=1GiB", "a"), "gpu=1,mem=1024MiB");
    assert_eq!(needs(&machine, &[("CUDA_VISIBLE_DEVICES", "")], "", "a"), "cpu=1");
    assert_eq!(needs(&Machine::new(), &[("SLURM_JOB_ID", "5")], "", "a"), "cpu=1");
    let stored = "# slotwise jobs, version 2\n[job=1,cpu=2] a\n[job=2,gpu=1] a";
    assert_eq!(needs(&machine, &[], "--each gpu=0.5,cpu=3", stored), "cpu=2 gpu=1");

    machine.run("--gpus 0 --each cpu=1", "a").failed_saying("every job asks for CPUs alone");
    machine.run_with(&[("SLURM_JOB_ID", "5")], "", "a").failed_saying("--each cpu=1");
    machine.write("failure", "Driver/library version mismatch");
    machine.run("", "a").failed_saying("version mismatch").failed_saying("--each cpu=1");
}

#[test]
fn the_compute_mode_is_respected() {
    let machine = Machine::with_cards(
        "0 24000 0 Disabled Prohibited\n1 24000 0 Disabled Exclusive_Process\n2 24000 0",
    );
    let plan = machine.run("--dry-run", "[gpu=0.5] a\n[gpu=0.5] a\nb").warned("Prohibited");
    assert_eq!(plan.table().iter().map(|row| row[2]).collect::<String>(), "221");
    machine.run("--gpus 1 --each gpu=0.5", "a").failed_saying("exclusive").failed_saying("--mps");
}

#[test]
fn cards_of_one_size_and_two_models_are_not_taken_to_be_numbered_alike() {
    let machine =
        Machine::with_cards("0 16000 0 Disabled Default T4\n1 16000 0 Disabled Default V100");
    let run = with_visible(&machine, "0", &format!("[gpu=0.5] {SHOW}")).succeeded();
    run.warned("CUDA_DEVICE_ORDER=PCI_BUS_ID");
    assert_eq!(machine.log(1), "0|0.5||0");
    // A list of all the cards means the same in any order.
    with_visible(&machine, "0,1", "[gpu=1GiB] [ $CUDA_DEVICE_ORDER = PCI_BUS_ID ]").succeeded();
}

#[test]
fn amds_variables_lead_to_the_same_gpu() {
    let lists =
        "echo $CUDA_VISIBLE_DEVICES/${HIP_VISIBLE_DEVICES-unset}/${ROCR_VISIBLE_DEVICES-unset}";
    let (hip, rocr) = (("HIP_VISIBLE_DEVICES", "0,1"), ("ROCR_VISIBLE_DEVICES", "2,3"));
    let amd = |variables: &[_], gpus| {
        let hold = format!("{}\n{lists}; touch seen", until_exists("seen"));
        let machine = Machine::new();
        machine.run_with(variables, &format!("{gpus} --each gpu=1"), hold).succeeded();
        machine.log(2)
    };
    assert_eq!(amd(&[hip], "--gpus 0,1"), "1/1/unset");
    assert_eq!(amd(&[rocr], "--gpus 2,3"), "3/3/0,1,2,3");
    assert_eq!(amd(&[rocr], ""), "3/3/0,1,2,3");
    assert_eq!(amd(&[hip, rocr], ""), "1/1/2,3");
    assert_eq!(
        amd(&[("CUDA_VISIBLE_DEVICES", "0,1,2,3"), ("HIP_VISIBLE_DEVICES", "2,3")], ""),
        "3/3/unset"
    );
    let nvidia = Machine::with_cards(TWO);
    nvidia.run("--gpus 1 --each gpu=1", lists).succeeded();
    assert_eq!(nvidia.log(1), "1/unset/unset");
}
