//! Asking another program something, without hanging if it does.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use rustix::process::{self, Pid, Signal};

/// A program by its path, or on the `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Runs a program on some input. One that takes longer than `patience` is killed, and not waited
/// for, since a process stuck in a driver outlives even that.
pub fn ask(command: &mut Command, input: &str, patience: Duration) -> io::Result<Output> {
    // Its own group keeps Ctrl-C from it.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let group = Pid::from_child(&child);
    if let Some(mut stdin) = child.stdin.take() {
        // A program that fails before it reads says why in its output.
        let _ = stdin.write_all(input.as_bytes());
    }
    within(patience, move || child.wait_with_output()).inspect_err(|_| {
        let _ = process::kill_process_group(group, Signal::KILL);
    })
}

/// Does blocking work on another thread, and leaves it behind if it takes too long.
pub fn within<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, answer) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    answer.recv_timeout(patience).map_err(|_| {
        let message = format!("it gave no answer in {} s", patience.as_secs());
        io::Error::new(io::ErrorKind::TimedOut, message)
    })?
}

/// The first line that a program printed, for a message.
pub fn first_words(output: &Output) -> String {
    let said = [&*output.stdout, b"\n", &output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    said.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_that_hangs_is_given_up_on() {
        let hung = ask(Command::new("sleep").arg("600"), "", Duration::from_millis(20));
        assert_eq!(hung.unwrap_err().kind(), io::ErrorKind::TimedOut);
        let answer = ask(&mut Command::new("cat"), "\nhello\n", Duration::from_secs(60));
        assert_eq!(first_words(&answer.unwrap()), "hello");
    }
}
