//! Who starts when and where, as dry runs show it.

use super::*;

/// For each job in file order, its round and GPUs.
fn plan(machine: &Machine, arguments: &str, needs: &[&str]) -> Vec<String> {
    let jobs: String = needs.iter().map(|need| format!("[{need}] a\n")).collect();
    let run = machine.run(&format!("--dry-run {arguments}"), jobs).succeeded();
    let mut rows = run.table();
    rows.sort_by_key(|row| row[1].parse::<u32>().unwrap());
    rows.iter().map(|row| format!("{}:{}", row[0], row[2])).collect()
}

fn assert_plan(arguments: &str, needs: &[&str], expected: &str) {
    assert_eq!(plan(&Machine::new(), arguments, needs).join(" "), expected, "{needs:?}");
}

#[test]
fn shares_spread_unless_that_would_delay_a_larger_job() {
    let quarter = "gpu=0.25";
    assert_plan("--gpus 0-2", &[quarter; 4], "1:0 1:1 1:2 1:0");
    assert_plan("--gpus 0-2", &[quarter, quarter, "gpu=1"], "1:0 1:1 1:2");
    assert_plan("--gpus 0-2", &[quarter, quarter, quarter, "gpu=1"], "1:0 1:1 1:0 1:2");
    assert_plan("--gpus 0-1", &[quarter, quarter, "gpu=0.8"], "1:0 1:0 1:1");
    // The CPUs let only two of these run at once, so a third GPU stays whole anyway.
    let small = "gpu=0.25,cpu=1";
    assert_plan("--gpus 0-2 --cpus 2", &[small, small, small, "gpu=1"], "1:0 1:1 2:0 1:2");
}

#[test]
fn a_job_passes_only_those_that_it_cannot_delay() {
    assert_plan("--gpus 0", &["gpu=0.5", "gpu=0.75", "gpu=0.25", "gpu=0.25"], "1:0 2:0 1:0 2:0");
    assert_plan("--gpus 0", &["gpu=0.5", "gpu=0.75", "gpu=0.3"], "1:0 2:0 3:0");
    // It fits beside the waiting job, but the two would not fit beside the first if that stayed.
    assert_plan("--gpus 0", &["gpu=0.2", "gpu=0.5", "gpu=0.7", "gpu=0.2"], "1:0 1:0 2:0 2:0");
    assert_plan("--gpus 0,1", &["gpu=1", "gpu=2", "gpu=0.1"], "1:0 2:0,1 3:0");
    // The second job waits for CPUs, and there is a GPU to spare or there is not.
    assert_plan("--gpus 0,1 --cpus 2", &["cpu=1", "gpu=1,cpu=2", "gpu=1"], "1:- 2:0 1:0");
    assert_plan("--gpus 0 --cpus 2", &["cpu=1", "gpu=1,cpu=2", "gpu=1"], "1:- 2:0 3:0");
    assert_plan("--cpus 4", &["cpu=2", "cpu=3", "cpu=1", "cpu=1"], "1:- 2:- 1:- 2:-");
    assert_plan("--cpus 4", &["cpu=2", "cpu=4", "cpu=1"], "1:- 2:- 3:-");
}

#[test]
fn a_job_passes_on_a_card_that_is_too_small_for_the_one_that_waits() {
    let machine = Machine::with_cards("0 80000 0\n1 24000 0");
    let needs = ["gpu=50000MiB", "gpu=70000MiB", "gpu=20000MiB", "gpu=20000MiB"];
    assert_eq!(plan(&machine, "", &needs), ["1:0", "2:0", "1:1", "2:1"]);
}

/// Four cards, of which 0 and 2 have NVLinks, 1 and 3 fewer, and 0 and 1 a switch.
fn with_links(used_on_first: u32) -> Machine {
    let machine =
        Machine::with_cards(&format!("0 24000 {used_on_first}\n1 24000 0\n2 24000 0\n3 24000 0"));
    let topology = "\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\x1b[0m\n\
                    GPU0\t X \tPIX\tNV12\tSYS\tPXB\t0-15\n\
                    GPU1\tPIX\t X \tSYS\tNV4\tPXB\t0-15\n\
                    GPU2\tNV12\tSYS\t X \tSYS\tSYS\t16-31\n\
                    GPU3\tSYS\tNV4\tSYS\t X \tSYS\t16-31\n\
                    NIC0\tPXB\tPXB\tSYS\tSYS\t X \n\nLegend:\n\n  X    = Self\n";
    machine.write("topology", topology);
    machine
}

#[test]
fn jobs_of_several_gpus_get_the_best_links() {
    let machine = with_links(0);
    assert_eq!(plan(&machine, "", &["gpu=2", "gpu=2"]), ["1:0,2", "1:1,3"]);
    assert_eq!(plan(&machine, "", &["gpu=2x0.5"]), ["1:0,2"]);
    assert_eq!(plan(&machine, "--gpus 3,GPU-card2,1", &["gpu=2"]), ["1:3,1"]);
    // A job of one GPU leaves the best pair alone.
    assert_eq!(plan(&machine, "", &["gpu=1", "gpu=2"]), ["1:3", "1:0,2"]);
    assert_eq!(plan(&with_links(9000), "", &["gpu=2"]), ["1:1,3"]);
}

#[test]
fn links_that_cannot_be_read_are_warned_of_only_if_they_matter() {
    let machine = with_links(0);
    let run = |arguments| machine.run(arguments, "true").succeeded();
    machine.write("topology", "GPU0\t X \tnew\nGPU1\tnew\t X \n");
    run("--each gpu=2").warned("may not get the best links").warned("GPU0 has \"NEW\"");
    fs::remove_file(machine.path("topology")).unwrap();
    run("--each gpu=2").warned("nvidia-smi lists no links");
    run("--each gpu=1").without_warning();
    run("--each gpu=2 --gpus 0,1").without_warning();
}

#[test]
fn host_memory_is_a_need_like_any_other() {
    let needs = ["mem=6GiB", "Memory=1.5GiB", "mem=1GiB"];
    assert_plan("--cpus 8 --memory 8GiB", &needs, "1:- 1:- 2:-");
    let machine = Machine::new();
    machine
        .run("--memory 1GiB", "[mem=512MiB] echo $SLOTWISE_MEMORY_MIB $SLOTWISE_CPUS")
        .succeeded();
    assert_eq!(machine.log(1), "512 1");
    machine.run("--memory 1GiB", "[mem=2GiB] a").failed_saying("the host's memory is 1024MiB");
    machine.run("", "[mem=900TiB] a").failed_saying("--memory");
}
