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
    let sizing = Folder::with(ONE_NODE, &shared).json("--span-nodes --target-wait p90=2m");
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

#[test]
fn the_table_and_the_plot_say_what_each_step_saves() {
    let folder = Folder::with(ONE_NODE, "count,gpu,duration\n8,0.5,1h\n");
    let (text, _) = folder.run("--target-wait max=0 --backfill none --policy fair --plot p.svg");
    let sizing = folder.json("--target-wait max=0 --backfill none --policy fair");
    assert_eq!(of_steps(&sizing, "nodes"), json!([4, 2, 2, 2, 2]));
    assert_eq!(of_steps(&sizing, "saved"), json!([null, 4.0, 0.0, 0.0, 0.0]));
    assert!(text.contains("Fewest: 2 nodes (4 GPUs), with shared GPUs, no backfill and fair."));
    assert!(folder.read("p.svg").contains("2 nodes, 4 GPUs fewer"));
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
fn kinds_of_node_keep_their_proportions() {
    let nodes = "name,gpu,model\na,1,T4\nb,4,A100\nc,1,T4\n";
    let folder = Folder::with(nodes, "count,gpu,model,duration\n3,4,A100,1h\n");
    let kinds = json!([{"like": "a", "nodes": 5}, {"like": "b", "nodes": 3}]);
    assert_eq!(folder.json("--target-wait 0")["steps"][0]["kinds"], kinds);
}

#[test]
fn gangs_and_wide_and_endless_tasks_get_their_nodes_and_misfits_are_left_out() {
    let tasks = "name,nodes,gpu,duration,model\nendless,1,2,,\ngang,9,18,1h,\nodd,1,1,1h,T4\n";
    let folder = Folder::with(ONE_NODE, tasks);
    assert_eq!(of_steps(&folder.json("--target-wait 1d"), "nodes"), json!(vec![10; 6]));
    assert!(folder.run("--target-wait 1d").0.contains("Left out: 1 task"));
    let wide = Folder::with(ONE_NODE, "gpu,duration\n5,1h\n").json("--target-wait 1d");
    assert_eq!(of_steps(&wide, "nodes"), json!(vec![3; 6]));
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
    let fair = &folder.json("--target-wait max=0")["steps"][3];
    assert_eq!(json!([fair["policy"], fair["nodes"]]), json!(["fair", 21]));
}

#[test]
fn a_label_that_no_task_asks_for_makes_no_kind() {
    let rows = (0..10).map(|at| format!("n{at},{},m{at}\n", if at < 5 { 0 } else { 8 }));
    let nodes = format!("name,gpu,model\n{}", rows.collect::<String>());
    let folder = Folder::with(nodes, "count,gpu,duration\n2,8,1h\n");
    assert_eq!(folder.json("--target-wait 0")["steps"][0]["nodes"], 4);
}
