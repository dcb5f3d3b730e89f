//! One wait in an allocator's queue, for a thread or for a coroutine.
//!
//! Both poll the library's future, which keeps its place between polls and gives up the place, and
//! anything granted to it, when dropped. The library's blocking calls cannot stop for Ctrl-C.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyWeakrefReference;
use slotwise::{Refusal, Request, SharedAllocator};

use crate::arguments::{Object, value_error};
use crate::grant::Lease;
use crate::results::refused;

/// The longest that a waiting thread takes to notice Ctrl-C.
pub(crate) const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

type Answer = Result<Vec<slotwise::Lease>, Refusal>;

pub(crate) struct Wait {
    host: SharedAllocator,
    requests: Arc<[Request]>,
    future: Pin<Box<dyn Future<Output = Answer> + Send>>,
}

impl Wait {
    /// It joins the queue when it is first polled.
    pub(crate) fn new(host: &SharedAllocator, requests: Vec<Request>) -> Self {
        let requests: Arc<[Request]> = requests.into();
        let (asked, of) = (Arc::clone(&requests), host.clone());
        let future = Box::pin(async move { of.acquire_all_async(&*asked).await });
        Self { host: host.clone(), requests, future }
    }

    fn poll(&mut self, py: Python<'_>, waker: &Waker) -> Poll<Answer> {
        let is_gang = self.requests.len() > 1;
        let mut poll = || self.future.as_mut().poll(&mut Context::from_waker(waker));
        // A gang may need a search. For one request, giving up the interpreter would cost more.
        if is_gang { py.detach(poll) } else { poll() }
    }

    /// A dropped future does not say what was lacking, so this asks once more, with no time to wait.
    fn time_out(self, py: Python<'_>) -> Answer {
        drop(self.future);
        py.detach(|| self.host.acquire_all_timeout(&*self.requests, Duration::ZERO))
    }

    /// Waits on this thread, without the interpreter's lock.
    pub(crate) fn block(
        mut self,
        py: Python<'_>,
        timeout: Duration,
    ) -> PyResult<Vec<slotwise::Lease>> {
        let (started, waker) = (Instant::now(), Waker::from(Arc::new(Unpark(thread::current()))));
        loop {
            if let Poll::Ready(answer) = self.poll(py, &waker) {
                return answer.map_err(refused);
            }
            let Some(left) = timeout.checked_sub(started.elapsed()) else {
                return self.time_out(py).map_err(refused);
            };
            py.detach(|| thread::park_timeout(left.min(SIGNAL_INTERVAL)));
            py.check_signals()?;
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Python's collector cannot see into the queue, so a strong reference from there would keep an
/// abandoned coroutine, and its place, for ever.
struct Callback(Py<PyWeakrefReference>);

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        // No coroutine will run again if the interpreter is shutting down.
        Python::try_attach(|py| {
            // A lease may be collected while an exception unwinds, and no call is allowed then.
            let unwinding = PyErr::take(py);
            if let Some(callback) = self.0.bind(py).upgrade()
                && let Err(error) = callback.call0()
            {
                // Ctrl-C can land inside it, and a coroutine that slept on would hold its grant.
                error.write_unraisable(py, Some(&callback));
                drop(callback.call0());
            }
            if let Some(error) = unwinding {
                error.restore(py);
            }
        });
    }
}

/// A coroutine's place in the queue. Only `_allocator.py` uses it.
#[pyclass(module = "slotwise._native")]
pub(crate) struct Turn(
    /// `None` once it is over. The mutex only makes it `Sync`, and is never locked.
    Mutex<Option<Wait>>,
);

impl Turn {
    pub(crate) fn new(wait: Wait) -> Self {
        Self(Mutex::new(Some(wait)))
    }

    fn wait(&mut self) -> &mut Option<Wait> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Turn {
    /// Return the leases. If there are none yet, return `None` and call `wake` when there may be,
    /// or with `is_late`, raise the refusal. Only a weak reference to `wake` is kept.
    ///
    /// `may_be_lost` says that the leases go to a future, which may be cancelled with them in it.
    fn poll(
        &mut self,
        wake: &Object,
        is_late: bool,
        may_be_lost: bool,
    ) -> PyResult<Option<Vec<Py<Lease>>>> {
        let py = wake.py();
        let waker = Waker::from(Arc::new(Callback(PyWeakrefReference::new(wake)?.unbind())));
        let mut wait = self.wait().take().ok_or_else(|| value_error("this wait is over"))?;
        let host = wait.host.clone();
        let answer = match wait.poll(py, &waker) {
            Poll::Ready(answer) => answer,
            Poll::Pending if is_late => wait.time_out(py),
            Poll::Pending => {
                *self.wait() = Some(wait);
                return Ok(None);
            }
        };
        let leases = Lease::of_each(py, &host, answer.map_err(refused)?)?;
        leases
            .iter()
            .filter(|_| may_be_lost)
            .for_each(|it| it.bind(py).as_super().get().may_be_lost());
        Ok(Some(leases))
    }

    /// Give up the place, and anything that has been granted to it.
    fn leave(&mut self) {
        *self.wait() = None;
    }
}
