//! `slotwise replay`, run as a user runs it.
#![cfg(feature = "cli")]

mod autoscaling;
mod backfill;
mod devices;
mod docs;
mod files;
mod gangs;
mod headings;
mod kubernetes;
mod logs;
mod mutations;
mod outputs;
mod placing;
mod queueing;
mod quotas;
mod sizing;
mod slurm;
mod swf;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A scratch folder to run the command in.
struct Folder(TempDir);

impl Folder {
    fn empty() -> Folder {
        Folder(TempDir::new().unwrap())
    }

    /// With `nodes.csv` and `tasks.csv`, which [`Folder::command`] passes.
    fn with(nodes: impl AsRef<[u8]>, tasks: impl AsRef<[u8]>) -> Folder {
        Folder::empty().and("nodes.csv", nodes).and("tasks.csv", tasks)
    }

    fn and(self, name: &str, content: impl AsRef<[u8]>) -> Folder {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn slotwise(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slotwise"));
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    fn command(&self, flags: &str) -> Command {
        let has_files = self.0.path().join("nodes.csv").exists();
        let files = if has_files { "--nodes nodes.csv --tasks tasks.csv" } else { "" };
        self.slotwise(&format!("replay {files} {flags}"))
    }

    /// Standard output and standard error of a run that succeeds.
    fn run(&self, flags: &str) -> (String, String) {
        let output = self.command(flags).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{errors}");
        (String::from_utf8(output.stdout).unwrap(), errors)
    }

    fn json(&self, flags: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{flags} --json")).0).unwrap()
    }

    /// The rows of the placements file, below its header.
    fn placements(&self, flags: &str) -> Vec<String> {
        self.run(&format!("{flags} --placements placed.csv"));
        let file = self.read("placed.csv");
        assert!(file.starts_with("arrival,task,node,gpus\n"));
        file.lines().skip(1).map(String::from).collect()
    }

    /// When each task started, in whole seconds and in the order of arrival.
    fn starts(&self, flags: &str) -> Vec<u64> {
        let (file, _) = self.run(&format!("{flags} --placements - --times"));
        file.lines().skip(1).map(|row| row.split(',').nth(5).unwrap().parse().unwrap()).collect()
    }

    /// Checks standard error of a run that succeeds.
    #[track_caller]
    fn assert_tells(&self, flags: &str, messages: &[&str]) {
        let (_, errors) = self.run(flags);
        for message in messages {
            assert!(errors.contains(message), "wanted {message:?} in {errors:?}");
        }
    }

    #[track_caller]
    fn assert_fails(&self, flags: &str, message: &str) {
        let output = self.command(flags).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "wanted {message:?}, got {errors:?}");
        assert!(errors.contains(message), "wanted {message:?} in {errors:?}");
        assert!(output.stdout.is_empty());
    }
}
