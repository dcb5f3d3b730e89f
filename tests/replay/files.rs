//! Node and task files as people save them, bad rows, and the limits.

use crate::Folder;

const NODES: &str = "name,gpu,cpu\nn,2,8\n";
const PLACED: [&str; 3] = ["0,a-0,n,0", "1,a-1,n,0", "2,b,n,1"];

#[test]
fn every_way_of_saving_a_file_gives_the_same_placements() {
    let clean = "name,count,gpu,cpu\na,2,0.5,1\nb,1,1,2\n";
    let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    let spellings = [
        clean.into(),
        clean.replace(',', "\t"),
        clean.replace(',', ";").replace('.', ","),
        clean.replace(',', " , "),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('\n', ",\n\n,,,\n"),
        format!("\u{feff}{}", clean.trim_end()),
        clean.replace(',', " "),
        "name   count   gpu   cpu\n----   -----   ---   ---\na          2   0.5     1\nb                1     2\n".into(),
        format!("GPU nodes\n{}", clean.replace(',', "  ")),
        format!("# gpu, cpu, name\n{}", clean.replace("\nb", "\n# large, later\n#c,1,1,1\nb")),
        format!("# {clean}"),
        format!("```csv\n{}```\n", clean.replace("a,2", "a,2.0E+00")),
        "|name|count|gpu|cpu|\n|---|--:|---|---|\n|a|2|0.5|1|\n|b|1|1|2|\n".into(),
        format!("GPU node list\nSaved 30 June 2025\n{clean}"),
        format!("Demand for GPU, CPU, memory\nJune 2025\n{clean}"),
        format!("Tasks, by name\n\nsep=,\n{clean}"),
        "CPUs,\"GPU\",Name,Count,Notes\n1000m,1/2,\"a\",2.0,\"two\nlines\"\n2,100%,b,,\n".into(),
    ];
    for tasks in spellings.map(String::into_bytes).into_iter().chain([utf16.collect()]) {
        let folder = Folder::with(NODES, &tasks);
        assert_eq!(folder.placements(""), PLACED, "{}", String::from_utf8_lossy(&tasks));
    }
}

#[test]
fn sizes_with_units_are_in_mebibytes() {
    let tasks = "name,count,memory\na,3,512Mi\nb,1,0.5 GiB\nc,1,1kB\n";
    for nodes in ["name,memory\nn,2GiB\n", "name,memory_mib\nn,2048\n"] {
        let summary = Folder::with(nodes, tasks).json("");
        assert_eq!(summary["resources"]["memory"]["allocated"], 2048.0);
        assert_eq!(summary["resources"]["memory"]["unit"], "MiB");
        assert_eq!(summary["placed"], 4);
    }
    Folder::with("name,memory\nn,2\n", tasks).assert_fails("", "compared with the earlier `2`");
}

#[test]
fn every_spelling_of_a_time_is_the_same_time() {
    for (arrival, departure) in [
        ("60", "5460"),
        ("1m", "1h 31m"),
        ("00:01:00", "01:31:00"),
        ("2025-06-30 23:00", "2025-07-01T00:30:00"),
        ("\"Jun 30, 2025 11:00 PM\"", "1 July 2025 00:30 UTC"),
        ("30/06/2025 23:00", "01/07/2025 00:30"),
        ("06/30/2025 23:00", "07/01/2025 00:30"),
        ("2025-06-30T23:00:00Z", "2025-07-01T02:30:00+02:00"),
    ] {
        let tasks = format!("name,gpu,arrival,departure\nt,1,{arrival},{departure}\n");
        assert_eq!(Folder::with(NODES, tasks).json("--queue")["makespan_seconds"], 5400.0);
    }
}

#[test]
fn a_bad_task_row_gets_its_file_line_column_and_cause() {
    for (tasks, message) in [
        ("name,gpu\na,1\nb,lots\n", "line 3, column 2 (gpu): `lots` is not an amount"),
        ("Title\r\n\r\nname,gpu\r\n\r\n\r\nb,-1\r\n", "line 6, column 2 (gpu): "),
        ("name,gpu,note\na,1,\"x\ny\"\nb,NaN,", "line 4, column 2 (gpu): "),
        ("name,gpu,cpu\na,1\n", "line 2, column 3 (cpu): the row ends"),
        ("name,gpu\na,0,5\n", "line 2, column 3: `5` has no heading"),
        ("name,gpu,note\na,1,\"oops\nb,1,\n", "line 2, column 3 (note): a quote"),
        ("name;cpu\na;1.500\n", "line 2, column 2 (cpu): `1.500` may be thousands"),
        ("name,cpu\na,\"1,500\"\n", "line 2, column 2 (cpu): `1,500` may be thousands"),
        ("name,gpu,GPUs\n", "line 1, column 3 (GPUs): it means the same as column 2"),
        ("name,count,gpu\na,1.5,1\n", "line 2, column 2 (count): `1.5` is not a whole"),
        ("name,num_gpu,gpu_milli\na,1,1001\n", "line 2, column 3 (gpu_milli): 1001 is more"),
        ("name,gpu,arrival,departure\na,1,5,4\n", "line 2, column 4 (departure): the task leaves"),
        ("name,gpu,arrival\na,1,01/02/2025\n", "line 2, column 3 (arrival): `01/02/2025` may be"),
        (
            "name,gpu,arrival\na,1,2025-06-30\nb,1,\n",
            "line 3, column 3 (arrival): other tasks arrive on dates",
        ),
        (
            "name,gpu,arrival\na,1,0\nb,1,2025-06-30\n",
            "line 2, column 3 (arrival): other tasks arrive on dates",
        ),
        (
            "name,gpu,arrival\na,1,\nb,1,1751292300\n",
            "line 2, column 3 (arrival): other tasks arrive on dates",
        ),
        (
            "name,gpu,departure\na,1,2025-06-30\n",
            "line 2, column 3 (departure): the task leaves on a date",
        ),
        ("name,gpu,cpu\na,1,1\nb,1,two\n", "line 3, column 3 (cpu): `two` is not an amount"),
        ("name,gpu,duration\na,1,1e11\n", "line 2, column 3 (duration): `1e11` is outside"),
    ] {
        Folder::with(NODES, tasks).assert_fails("", &format!("tasks.csv, {message}"));
    }
    Folder::with(NODES, b"name,gpu\ncaf\xe9,1\n")
        .assert_fails("", "column 1 (name): this is not UTF-8");
    Folder::with(NODES, "a 1\n").assert_fails("", "tasks.csv, line 1: `a 1` has no known heading");
}

#[test]
fn a_bad_node_file_is_explained() {
    for (nodes, message) in [
        ("name,gpu\n", "nodes.csv has a header but no nodes"),
        (
            "name,gpu\na,1\nb,2\nTotal,3\n",
            "line 4, column 1 (name): the last row looks like the sum",
        ),
        ("name,gpu\nn,1.5\n", "line 2, column 2 (gpu): a node has whole devices"),
        ("name,gpu\n,1\n", "line 2, column 1 (name): the name is empty"),
        ("name,zone\nn,east\n", "line 1: the header `name,zone` has no column of amounts"),
        ("name,gpu\nn[4-1],1\n", "`4-1` is not a range"),
        ("name,count,gpu\nn[1-4],3,1\n", "the list names 4 nodes, but the row counts 3"),
        ("name,gpu\nn[1-2000]x[1-2000],1\n", "over the limit of 1,000,000 nodes"),
        (
            "name,count,gpu\nn,2,1\nn-1,1,1\n",
            "line 3, column 1 (name): an earlier node is named `n-1`",
        ),
    ] {
        Folder::with(nodes, "name,gpu\n").assert_fails("", message);
    }
}

#[test]
fn each_limit_admits_its_value_and_refuses_one_more() {
    type Files = fn(usize) -> (String, String);
    let limits: [(usize, &str, Files); 4] = [
        (65_536, "65,536 addresses", |n| (format!("name,gpu\nn,{n}\n"), "name,gpu\nt,1\n".into())),
        (512, "512 bytes", |n| {
            (format!("name,gpu\n{},1\n", "n".repeat(n)), "name,gpu\nt,1\n".into())
        }),
        (1 << 20, "line 3: the line is over the limit of 1 MiB", |n| {
            (NODES.into(), format!("name,gpu,note\r\n\r\nt,1,{}\r\n", "x".repeat(n - 4)))
        }),
        (256, "256 resources", |n| {
            let headings: String = (0..n).map(|index| format!(",r{index}")).collect();
            (format!("name{headings}\nn{}\n", ",1".repeat(n)), "name,r0\nt,1\n".into())
        }),
    ];
    for (limit, message, files) in limits {
        let (nodes, tasks) = files(limit);
        assert_eq!(Folder::with(nodes, tasks).json("")["placed"], 1);
        let (nodes, tasks) = files(limit + 1);
        Folder::with(nodes, tasks).assert_fails("", message);
    }
}

#[test]
fn counts_over_the_limits_are_refused_before_any_work() {
    Folder::with("name,count,gpu\na,1,1\nb,1000000,1\n", "name,gpu\n")
        .assert_fails("", "line 3, column 2 (count): over the limit of 1,000,000 nodes");
    let tasks = |count: u64| format!("name,count,gpu\na,1,1\nb,{count},1\n");
    Folder::with(NODES, tasks(100_000_000)).assert_fails("", "limit of 100,000,000 tasks");
    let most = Folder::with(NODES, tasks(99_999_999)).and("order", "0\n");
    assert_eq!(most.json("--order order")["placed"], 1);
    Folder::with(NODES, "name,count,gpu,depends_on\na,10000,1,\nb,1001,1,a\n")
        .assert_fails("", "limit of 10,000,000 dependencies");
}

#[test]
fn a_host_list_is_a_node_for_each_name() {
    let folder = Folder::with(
        "name,gpu\n\"r[1-2]n[09-10],x[7,9]\",1\nodd[1],1\n",
        "name,count,gpu\nt,7,1\n",
    );
    let placed = folder.placements("");
    let nodes: Vec<_> = placed.iter().map(|line| line.split(',').nth(2).unwrap()).collect();
    assert_eq!(nodes, ["r1n09", "r1n10", "r2n09", "r2n10", "x7", "x9", "odd[1]"]);
}

#[test]
fn words_for_nothing_are_no_amount_and_no_end() {
    let tasks = "name,gpu,cpu,model,arrival,departure\na,<none>,1,<none>,0,Unknown\nb,1,-,,5,NaN\n";
    let summary = Folder::with(NODES, tasks).json("--queue");
    assert_eq!(summary["running"], 2);
}

#[test]
fn times_that_may_be_serial_dates_need_a_unit() {
    let folder = Folder::with(NODES, "name,gpu,start,end\na,1,45838.25,45838.5\n");
    folder.assert_fails("", "serial dates");
    for (unit, seconds) in [("days", 21_600.0), ("s", 0.25)] {
        let flags = format!("--queue --column start=start_{unit} --column end=end_{unit}");
        assert_eq!(folder.json(&flags)["makespan_seconds"], seconds);
    }
    assert_eq!(Folder::with(NODES, "gpu,arrival\n1,45838\n1,10\n").run("").1, "");
}

#[test]
fn input_that_needs_too_much_memory_is_refused_before_any_work() {
    let many = "name,count,cpu\nt,90000000,1\n";
    for (nodes, tasks, flags, part) in [
        ("name,count,gpu\nn,10000,65536\n", "name,gpu\nt,1\n", "", "10,000 nodes"),
        ("name,cpu\nn,1e9\n", many, "", "90,000,000 tasks at once"),
        (NODES, many, "--queue", "90,000,000 tasks in a queue"),
        (
            "name,count,gpu\nn,0,65536\n",
            "name,gpu\nt,1\n",
            "--autoscale f",
            "the 9,000 nodes that autoscaling asks for",
        ),
        (
            NODES,
            &format!("gpu\n{}", "1\n".repeat(9000)),
            "--max-memory 1MiB",
            "9,000 rows of tasks",
        ),
    ] {
        let folder = Folder::with(nodes, tasks).and("f", "$TargetDedicatedNodes = 9000");
        folder.assert_fails(flags, &format!("with {part}, the replay would need about"));
    }
    Folder::with(NODES, "\n".repeat(300_000))
        .assert_fails("--max-memory 1MiB", "0.25 MiB for a file");
    // Tasks that are refused take no memory.
    let refused = Folder::with(NODES, "name,count,cpu\nt,20000,1\n");
    assert_eq!(refused.json("--max-memory 1MiB")["placed"], 8);
    let padded = Folder::with(NODES, format!("name,cpu\nt,1{}", "\r\n".repeat(9000)));
    assert_eq!(padded.json("--max-memory 1MiB")["placed"], 1);
}

#[test]
fn a_cell_past_the_last_column_names_the_limit() {
    let tasks = |columns: usize| {
        let blanks = ",".repeat(columns - 2);
        Folder::with(NODES, format!("name,cpu{blanks}note\nt,1{blanks}x\n"))
    };
    assert_eq!(tasks(16_384).json("")["placed"], 1);
    tasks(16_385).assert_fails("", "the limit of 16,384 columns");
}
