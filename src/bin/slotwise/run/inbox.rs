//! Everything that the supervisor wakes for, in one channel.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use slotwise::internal::{ProcessId, SmiError, SmiReading};

use super::keeper::Report;

pub(super) enum Event {
    ChildExited,
    /// Ctrl-C.
    Interrupt,
    /// The runner itself is told to go, or has lost its terminal.
    Terminate,
    Reported(Report),
    /// Or why nvidia-smi gave no reading.
    Measured(Result<SmiReading, SmiError>),
}

pub(super) struct Inbox {
    sender: Sender<Event>,
    events: Receiver<Event>,
}

impl Inbox {
    /// Starts listening for signals.
    pub(super) fn open() -> io::Result<Self> {
        let hangup = (!is_under_nohup()).then_some(SIGHUP);
        let mut signals =
            Signals::new([SIGCHLD, SIGINT, SIGTERM, SIGQUIT].into_iter().chain(hangup))?;
        let (sender, events) = mpsc::channel();
        let inbox = Self { sender: sender.clone(), events };
        thread::Builder::new().spawn(move || {
            let event = |signal| match signal {
                SIGCHLD => Event::ChildExited,
                SIGINT => Event::Interrupt,
                _ => Event::Terminate,
            };
            signals.forever().all(|signal| sender.send(event(signal)).is_ok())
        })?;
        Ok(inbox)
    }

    /// A function with which another thread posts one kind of event. It returns false once the inbox
    /// is gone.
    pub(super) fn poster<T>(&self, event: fn(T) -> Event) -> impl Fn(T) -> bool + use<T> {
        let sender = self.sender.clone();
        move |content| sender.send(event(content)).is_ok()
    }

    /// Waits up to `patience` for an event, then yields all that there are.
    pub(super) fn take(&self, patience: Duration) -> impl Iterator<Item = Event> {
        self.events.recv_timeout(patience).into_iter().chain(self.events.try_iter())
    }
}

/// Whether hangups are meant to be ignored. A handler would undo that.
fn is_under_nohup() -> bool {
    // Without /proc, go by nohup's other effect: it takes output off the terminal.
    ProcessId::own().ignores(Signal::HUP).unwrap_or_else(|| !io::stdout().is_terminal())
}
