//! `--target-wait`: the fewest nodes.

use serde_json::{Value, json};

use crate::Folder;

const ONE_NODE: &str = "name,gpu\nn,2\n";

fn of_steps(sizing: &Value, field: &str) -> Value {
    sizing["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

#[test]
fn each_answer_meets_the_target_in_a_plain_replay_and_one_node_fewer_does_not() {
    let mut random = fastrand::Rng::with_seed(16);
    let (mut shared, mut whole) = (String::from("submit,run_time,gpu\n"), String::new());
    whole.clone_from(&shared);
    for submit in 0..40 {
        let sizes = [("0.25", "1"), ("0.5", "1"), ("0.6", "1"), ("1", "1"), ("5", "5")];
        let (run, (part, all)) = (random.u32(5..300), sizes[random.u32(..5) as usize]);
        shared += &format!("{},{run},{part}\n", submit * 10);
        whole += &format!("{},{run},{all}\n", submit * 10);
    }
    let sizing = Folder::with(ONE_NODE, &shared).json("--target-wait p90=2m --compare");
    assert_eq!(sizing["steps"].as_array().unwrap().len(), 6);
    assert!(sizing["steps"][1]["saved"].as_f64() > Some(0.0));
    for step in sizing["steps"].as_array().unwrap() {
        let tasks = if step["shares_gpus"] == true { &shared } else { &whole };
        let [backfill, policy] = ["backfill", "policy"].map(|name| step[name].as_str().unwrap());
        let wait = |nodes: u64| {
            let folder = Folder::with(format!("name,gpu\nn[01-{nodes:02}],2\n"), tasks);
            let flags = format!("--span-nodes --backfill {backfill} --policy {policy}");
            folder.json(&flags)["wait_percentiles_seconds"]["p90"].as_f64().unwrap()
        };
        let nodes = step["nodes"].as_u64().unwrap();
        assert_eq!(step["wait_seconds"], wait(nodes), "{step}");
        assert!(wait(nodes) <= 120.0 && wait(nodes - 1) > 120.0, "{step}");
    }
}

/// The nodes of each kind in the answer, by the name of its first row.
fn answer(sizing: &Value) -> Value {
    let kinds = sizing["steps"][sizing["answer"].as_u64().unwrap() as usize]["kinds"].as_array();
    let kinds = kinds.unwrap().iter().map(|it| (it["like"].as_str().unwrap(), it["nodes"].clone()));
    kinds.collect()
}

#[test]
fn mixed_answers_meet_the_target_in_a_plain_replay_and_no_kind_has_a_node_to_spare() {
    let kinds = [("t4", 2, "T4"), ("a100", 8, "A100"), ("v100", 4, "V100")];
    let file = |rows: &[(&str, u64)]| {
        let row = |(name, count): &(&str, u64)| {
            let (_, gpus, model) = kinds.iter().find(|kind| kind.0 == *name).unwrap();
            format!("{name},{count},{gpus},{model}\n")
        };
        format!("name,count,gpu,model\n{}", String::from_iter(rows.iter().map(row)))
    };
    for seed in 0..4 {
        let (mut random, mut tasks) =
            (fastrand::Rng::with_seed(seed), String::from("submit,run_time,gpu,model\n"));
        for submit in 0..60 {
            let ask = ["1,", "1,", "2,", "1,T4", "4,", "8,", "1,V100"][random.u32(..7) as usize];
            tasks += &format!("{},{},{ask}\n", submit * 20, random.u32(5..400));
        }
        let today = kinds.map(|kind| (kind.0, random.u64(1..30)));
        let sizing = Folder::with(file(&today), &tasks).json("--target-wait max=1m");
        for step in sizing["steps"].as_array().unwrap() {
            let rows = step["kinds"].as_array().unwrap().iter();
            let rows = Vec::from_iter(
                rows.map(|it| (it["like"].as_str().unwrap(), it["nodes"].as_u64().unwrap())),
            );
            let is_met = |rows: &[(&str, u64)]| {
                let flags = format!("--backfill {}", step["backfill"].as_str().unwrap());
                let summary = Folder::with(file(rows), &tasks).json(&flags);
                summary["succeeded"] == 60 && summary["max_wait_seconds"].as_f64() <= Some(60.0)
            };
            assert!(is_met(&rows), "{seed}: {step}");
            for spared in (0..rows.len()).filter(|kind| rows[*kind].1 > 1) {
                let mut fewer = rows.clone();
                fewer[spared].1 -= 1;
                assert!(!is_met(&fewer), "{seed}: {fewer:?}");
            }
        }
    }
}

#[test]
fn a_row_that_can_change_nothing_is_left_out_and_policies_need_compare() {
    let shares = Folder::with(ONE_NODE, "count,gpu,duration\n8,0.5,1h\n");
    let sizing = shares.json("--target-wait max=0");
    assert_eq!(of_steps(&sizing, "nodes"), json!([4, 2]));
    assert_eq!(of_steps(&sizing, "saved"), json!([null, 4.0]));
    let policies = of_steps(&shares.json("--target-wait max=0 --policy fair --compare"), "policy");
    assert_eq!(policies, json!(["fair", "fair", "first-fit", "bin-packing", "least-waste"]));
    let whole =
        Folder::with(ONE_NODE, "JobID|Elapsed|AllocTRES\n1|60|gres/gpu=1\n2|60|gres/gpu=2\n");
    assert_eq!(
        of_steps(&whole.json("--target-wait 0"), "backfill"),
        json!(["none", "conservative"])
    );
}

#[test]
fn todays_nodes_the_log_and_the_curve_stand_beside_the_answer() {
    let tasks = "count,gpu,submit,wait,run_time,user,gpu_util\n12,1,0,90m,1h,pat,50%\n";
    let folder = Folder::with("name,count,gpu\nn,2,2\n", tasks);
    let flags = "--target-wait max=0 --share-by use";
    let sizing = folder.json(flags);
    // Today's replay has whole GPUs, as the log had: three rounds of four.
    let today = json!({"nodes": 2, "capacity": 4.0, "wait_seconds": 7200.0, "max_wait_seconds": 7200.0, "utilisation": 1.0});
    assert_eq!(sizing["today"], today);
    assert_eq!(sizing["log"]["wait_seconds"], 5400.0);
    assert_eq!(sizing["recorded"], folder.json("")["recorded"]);
    let curve = sizing["curve"].as_array().unwrap().iter();
    let curve: Value =
        curve.take(4).map(|it| json!([it["capacity"], it["wait_seconds"]])).collect();
    assert_eq!(curve, json!([[2.0, 7200.0], [4.0, 3600.0], [6.0, 0.0], [8.0, 0.0]]));
    folder.run(&format!("{flags} --plot p.svg"));
    for text in [
        "With 6 shared GPUs, all jobs start at once",
        "today: 4 GPUs",
        "user pat",
        "far from the log",
    ] {
        assert!(folder.read("p.svg").contains(text), "{text}");
    }
}

#[test]
fn what_sets_the_answer_is_named() {
    let cause = |nodes, tasks| {
        let sizing = Folder::with(nodes, tasks).json("--target-wait 1h");
        json!(
            ["cause", "widest_task", "resource", "peak_demand"].map(|it| &sizing["set_by"][0][it])
        )
    };
    let wide = "name,gpu,submit,run_time\nsmall,1,0,1m\nhuge,20,1h,1m\n";
    assert_eq!(cause(ONE_NODE, wide), json!(["widest_task", "huge", "gpu", 20.0]));
    let hungry = "name,gpu,cpu,duration\na,1,8,9h\nb,1,8,9h\nc,1,8,9h\n";
    assert_eq!(cause("name,gpu,cpu\nn,4,8\n", hungry), json!(["demand", "a", "cpu", 24.0]));
    let (text, _) = Folder::with(ONE_NODE, wide).run("--target-wait 1h");
    assert!(
        text.contains("`huge`, which needs 10 nodes at once")
            && text.contains("too few to run all")
    );
}

#[test]
fn each_statistic_has_its_own_answer() {
    // On n nodes, n of the tasks start each hour.
    let folder = Folder::with("name,cpu\nn,1\n", "count,cpu,duration\n12,1,1h\n");
    for (target, nodes) in
        [("max=1h", 6), ("mean=1h", 4), ("median=1h", 3), ("p75=0", 9), ("0", 12)]
    {
        assert_eq!(folder.json(&format!("--target-wait {target}"))["steps"][0]["nodes"], nodes);
    }
    folder.assert_fails("--target-wait p0=1h", "give mean, median, max or a percentile");
}

#[test]
fn each_kind_is_sized_for_the_tasks_that_need_it() {
    let nodes = "name,count,gpu\nbig,1,8\nsmall,100,2\n";
    let tasks = "count,gpu,submit,run_time\n2,8,0,10h\n60,1,1h,1m\n";
    // One wide task in 62 is under 5% of all, but half of those that need a big node.
    assert_eq!(
        answer(&Folder::with(nodes, tasks).json("--target-wait 1h")),
        json!({"big": 2, "small": 1})
    );
    let nodes = "name,gpu,model\na,1,T4\nb,4,A100\nc,1,T4\n";
    let folder = Folder::with(nodes, "count,gpu,model,duration\n3,4,A100,1h\n");
    assert_eq!(answer(&folder.json("--target-wait 0")), json!({"a": 0, "b": 3}));
}

#[test]
fn kinds_that_no_task_tells_apart_keep_their_proportions() {
    let folder =
        Folder::with("name,count,gpu,cpu\na,3,2,8\nb,1,2,9\n", "count,gpu,duration\n16,1,1h\n");
    assert_eq!(answer(&folder.json("--target-wait 0")), json!({"a": 6, "b": 2}));
}

#[test]
fn tasks_without_gpus_neither_buy_gpus_nor_hide_waits() {
    let nodes = "name,count,gpu,cpu,partition\ng,10,4,32,gpu\nc,10,0,32,cpu\n";
    let tasks = "count,gpu,cpu,submit,run_time,partition\n40,0,20,0,10h,cpu\n1,1,20,0,10h,gpu\n";
    for flags in ["", "--column partition=ignore"] {
        let sizing = Folder::with(nodes, tasks).json(&format!("--target-wait max=1h {flags}"));
        assert_eq!(answer(&sizing), json!({"c": 40, "g": 1}), "{flags}");
    }
    let few = Folder::with(ONE_NODE, "count,gpu,submit,run_time\n200,0,0,10m\n8,2,0,2d\n");
    assert_eq!(of_steps(&few.json("--target-wait 1h"), "nodes"), json!([8, 8]));
    // With no nodes of their own they wait their turn, and the report says for how long.
    let guests = Folder::with(
        "name,gpu,cpu\ng,4,8\n",
        "count,gpu,cpu,submit,run_time\n1,1,1,0,1h\n9,0,8,0,1h\n",
    );
    let sizing = guests.json("--target-wait 0");
    assert_eq!(
        json!([answer(&sizing), sizing["max_wait_seconds_without_gpus"]]),
        json!([{"g": 1}, 32_400.0])
    );
}

#[test]
fn gangs_and_endless_tasks_get_their_nodes_and_misfits_need_a_flag() {
    let tasks = "name,nodes,gpu,duration,model\nendless,1,2,,\ngang,9,18,1h,\nodd,1,1,1h,T4\n";
    let folder = Folder::with(ONE_NODE, tasks);
    folder.assert_fails("--target-wait 1d", "1 task: no node has the model `T4`");
    let flags = "--target-wait 1d --skip-misfits";
    assert_eq!(of_steps(&folder.json(flags), "nodes"), json!([10, 10]));
    assert!(folder.run(flags).0.contains("Left out: 1 task"));
}

#[test]
fn a_long_log_is_not_replayed_on_nodes_that_cannot_keep_up() {
    let rows = String::from_iter((0..10_001).map(|submit| format!("1,{submit},8\n")));
    let sizing =
        Folder::with(ONE_NODE, format!("gpu,submit,run_time\n{rows}")).json("--target-wait 0");
    assert_eq!(
        json!([sizing["steps"][0]["nodes"], sizing["today"]["wait_seconds"]]),
        json!([4, null])
    );
}

#[test]
fn the_longest_wait_is_shown_beside_the_target() {
    let folder = Folder::with(ONE_NODE, "count,gpu,duration\n2,2,9d\n");
    assert_eq!(folder.json("--target-wait median=0")["steps"][0]["max_wait_seconds"], 777_600.0);
    assert!(folder.run("--target-wait median=0").0.contains(" 9d "));
}

#[test]
fn a_wait_that_nodes_cannot_shorten_is_an_error() {
    let folder = Folder::with(ONE_NODE, "count,gpu,duration,max_parallel\n4,1,1h,1\n");
    folder.assert_fails("--target-wait 1h", "more nodes do not shorten the waits");
    assert_eq!(folder.json("--target-wait 3h")["steps"][0]["nodes"], 1);
}

#[test]
fn the_search_goes_on_through_sizes_at_which_more_nodes_do_not_help() {
    // `fair` puts a small task on each of up to 20 nodes, and the wide one needs an idle node.
    let folder = Folder::with(ONE_NODE, "count,gpu,submit,run_time\n20,0.1,0,1h\n1,2,1,1h\n");
    let fair = &folder.json("--target-wait max=0 --compare")["steps"][3];
    assert_eq!(json!([fair["policy"], fair["nodes"]]), json!(["fair", 21]));
}

#[test]
fn a_label_that_no_task_asks_for_makes_no_kind() {
    let rows = (0..10).map(|at| format!("n{at},{},m{at}\n", if at < 5 { 0 } else { 8 }));
    let nodes = format!("name,gpu,model\n{}", rows.collect::<String>());
    let folder = Folder::with(nodes, "count,gpu,duration\n2,8,1h\n");
    assert_eq!(answer(&folder.json("--target-wait 0")), json!({"n0": 0, "n5": 2}));
}
