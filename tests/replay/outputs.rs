//! The files and text that a replay writes.

use std::fs;
use std::process::Stdio;

use crate::Folder;

const NODES: &str = "name,gpu\nn,2\n";

#[test]
fn a_failed_run_leaves_earlier_output_alone_and_no_new_file() {
    let bad_row = Folder::with(NODES, "name,gpu\na,1\nb,x\n");
    let bad_formula = Folder::with(NODES, "name,gpu,duration\na,1,1h\n");
    for folder in [bad_row, bad_formula] {
        let folder = folder.and("placed.csv", "earlier").and("f", "a = missing;");
        folder.assert_fails("--autoscale f --placements placed.csv --plot run.svg", "error: ");
        assert_eq!(folder.read("placed.csv"), "earlier");
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 4);
    }
}

#[test]
fn outputs_that_cannot_be_right_are_refused() {
    let folder = Folder::with(NODES, "name,gpu\na,1\n");
    folder.assert_fails("--placements ./tasks.csv", "would be overwritten");
    folder.assert_fails("--placements missing/p.csv", "cannot write missing/p.csv");
    folder.assert_fails("--plot run.png", "plots are SVG");
    folder.assert_fails("--placements - --json", "standard output");
    folder.assert_fails("--placements p.csv --compare", "cannot be used with");
}

#[test]
fn placements_can_take_the_place_of_the_summary() {
    let (printed, errors) = Folder::with(NODES, "name,gpu\na,2\n").run("--placements -");
    assert_eq!((&*printed, &*errors), ("arrival,task,node,gpus\n0,a,n,0|1\n", ""));
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = Folder::with(NODES, "name,count,gpu\na,2000,1\n");
    for flags in ["", "--json", "--compare", "--placements -", "--plot -"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(flags).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{flags}: {output:?}");
    }
}

#[test]
fn names_stay_text_in_spreadsheets_pictures_and_terminals() {
    let nodes = "name,<b>&\u{1b}\n@node,2\n";
    let tasks = "name,<b>&\u{1b},job\n=1+1,1,\u{1b}[2J\n\"a,\u{1b}[31m\",1,\n";
    let folder = Folder::with(nodes, tasks).and("order", "0\n1\n");
    for flags in ["--queue", "--order order"] {
        assert_eq!(folder.placements(flags), ["0,'=1+1,'@node,", "1,\"a,\\u{1b}[31m\",'@node,"]);
        let (printed, _) = folder.run(&format!("{flags} --plot run.svg"));
        assert!(printed.contains("\\u{1b}") && !printed.contains('\u{1b}'));
    }
    let picture = folder.read("run.svg");
    assert!(picture.contains("&lt;b&gt;&amp;\\u{1b}"));
    assert!(!picture.contains("<b>") && !picture.contains('\u{1b}'));
    let parted = Folder::with("name,gpu\nn,1\n", "name,gpu\n\"a;=1;b; \"\"-2\",1\n");
    assert_eq!(parted.placements(""), ["0,\"a;'=1;b;' \"\"-2\",n,0"]);
}

#[test]
fn a_comparison_plot_names_each_policy_and_where_gpu_is_stranded() {
    let folder = Folder::with("name,gpu,cpu\nn,2,1\n", "name,count,gpu,cpu\nt,3,0.7,1\n");
    folder.run("--compare --plot run.svg");
    let picture = folder.read("run.svg");
    for text in
        ["first-fit 35.0%", "least-waste 35.0%", "short of cpu", "too small", "1.3 stranded"]
    {
        assert!(picture.contains(text), "{text}");
    }
}

#[test]
fn a_run_with_no_tasks_or_no_nodes_still_reports_and_plots() {
    let empty = [
        (NODES, "name,gpu\n"),
        ("name,count,gpu\nn,0,1\n", "name,gpu,arrival,duration\nt,1,0,0\n"),
    ];
    for (nodes, tasks) in empty {
        for flags in ["", "--compare", "--queue", "--autoscale needed --compare"] {
            let folder = Folder::with(nodes, tasks);
            let (printed, _) = folder.run(&format!("{flags} --plot run.svg"));
            let picture = folder.read("run.svg");
            assert!(picture.contains("</svg>") && !(printed + &picture).contains("NaN"));
        }
    }
}

#[test]
fn json_escapes_control_and_direction_characters() {
    let folder = Folder::with(NODES, "job,gpu\na\u{202e}\u{9b}b,1\n");
    assert!(folder.run("--json").0.contains(r"a\u202e\u009bb"));
}

#[test]
fn a_plot_marks_demand_that_it_cuts_off_and_counts_refused_tasks() {
    let folder = Folder::with(NODES, "name,count,gpu,arrival,duration\nt,10,1,0,60\n");
    folder.run("--plot run.svg");
    let picture = folder.read("run.svg");
    assert!(picture.contains("peaks at 500%") && picture.contains("8 tasks refused"));
}

#[test]
fn a_plot_names_no_winner_by_a_hair() {
    // Only a policy that keeps the halves together has a node left for the last task.
    for (filled, headline) in [(0, " allocate 100.0%"), (400, "Every policy allocates about")] {
        let nodes = format!("name,count,gpu\nn,2,1\nbig,1,{filled}\n");
        let tasks = format!("name,count,gpu\nfill,1,{filled}\nhalf,2,0.5\nwhole,1,1\n");
        let folder = Folder::with(nodes, tasks);
        folder.run("--compare --plot run.svg");
        let picture = folder.read("run.svg");
        assert!(picture.contains(headline) && picture.contains("0 to 1 task refused"));
    }
}
