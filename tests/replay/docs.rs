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
