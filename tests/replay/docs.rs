//! The `console` blocks of replay's pages.

#[path = "../support/console.rs"]
mod console;

use std::fs;
use std::path::Path;

use crate::Folder;

#[test]
fn the_replay_page_is_true() {
    check(include_str!("../../docs/replay.md"), "replay");
}

#[test]
fn the_sizing_page_is_true() {
    check(include_str!("../../docs/replay-sizing.md"), "replay");
}

#[test]
fn the_formats_page_is_true() {
    console::check(include_str!("../../docs/replay-formats.md"), Folder::empty().0.path());
}

/// No Slurm runs here. The files of the manual are what a real one printed for these commands.
#[test]
fn the_slurm_commands_of_the_formats_page_give_the_files_that_the_manual_replays() {
    let (page, folder) = (include_str!("../../docs/replay-formats.md"), examples("replay"));
    let word_after = |start| page.split_once(start).unwrap().1.split_whitespace().next().unwrap();
    let header = |file| folder.read(file).lines().next().unwrap().to_owned();
    assert_eq!(word_after("    -o ").replace(',', "|"), header("sacct-fifo.txt"));
    let titles =
        [("%N", "NODELIST"), ("%P", "PARTITION"), ("%c", "CPUS"), ("%m", "MEMORY"), ("%G", "GRES")];
    let format = word_after("sinfo -aN -o ").replace('"', "");
    assert_eq!(
        titles.iter().fold(format, |text, it| text.replace(it.0, it.1)),
        header("sinfo.txt")
    );
}

#[test]
fn the_autoscaling_page_is_true() {
    check(include_str!("../../docs/autoscaling.md"), "autoscaling");
}

/// A folder with the files that the manual keeps under that name.
pub(crate) fn examples(name: &str) -> Folder {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name);
    let folder = Folder::empty();
    for file in fs::read_dir(files).unwrap().map(Result::unwrap) {
        if file.path().extension().is_some_and(|extension| extension != "svg") {
            fs::copy(file.path(), folder.0.path().join(file.file_name())).unwrap();
        }
    }
    folder
}

fn check(page: &str, files: &str) {
    console::check(page, examples(files).0.path());
}
