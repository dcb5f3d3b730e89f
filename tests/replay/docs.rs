//! The `console` blocks of replay's pages.

#[path = "../support/console.rs"]
mod console;

use std::fs;
use std::path::Path;

use crate::Folder;

#[test]
fn the_replay_page_is_true() {
    check(include_str!("../../docs/replay.md"), Folder::empty());
}

#[test]
fn the_formats_page_is_true() {
    check(include_str!("../../docs/replay-formats.md"), Folder::empty());
}

#[test]
fn the_queue_page_is_true() {
    check(include_str!("../../docs/replay-queue.md"), Folder::empty());
}

#[test]
fn the_sizing_page_is_true() {
    check(include_str!("../../docs/replay-sizing.md"), Folder::empty());
}

#[test]
fn the_devices_page_is_true() {
    check(include_str!("../../docs/replay-devices.md"), Folder::empty());
}

#[test]
fn the_autoscaling_page_is_true() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/autoscaling");
    let folder = Folder::empty();
    for file in fs::read_dir(files).unwrap().map(Result::unwrap) {
        if file.path().extension().is_some_and(|extension| extension != "svg") {
            fs::copy(file.path(), folder.0.path().join(file.file_name())).unwrap();
        }
    }
    check(include_str!("../../docs/autoscaling.md"), folder);
}

fn check(page: &str, folder: Folder) {
    console::check(page, folder.0.path());
}
