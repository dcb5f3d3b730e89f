//! The machine's account. `_machine.py` makes `lease` of this.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;
use slotwise::machine::{self, Error, LeaseTerms, Need, Obstacle};
use slotwise::{Reason, Total};

use crate::arguments::{self, Object, amount, pairs, text, value_error};
use crate::results::{fraction, refused_as};
use crate::waiting::SIGNAL_INTERVAL;

/// How long a wait for something other than its turn goes unmentioned.
const QUIET: Duration = Duration::from_secs(2);

#[pyclass(module = "slotwise._native", frozen)]
pub(crate) struct Machine(machine::Machine);

#[pymethods]
impl Machine {
    #[new]
    fn new() -> Self {
        Self(machine::Machine::new())
    }

    /// Wait for a claim. `tell` is called once if it waits for something outside the account.
    fn claim(
        &self,
        amounts: &Object,
        terms: (Option<String>, Option<Vec<String>>, Vec<String>),
        timeout: Option<f64>,
        tell: &Object,
    ) -> PyResult<Claim> {
        let (py, need, timeout) = (amounts.py(), need(amounts)?, arguments::timeout(timeout)?);
        let mut given = LeaseTerms::default();
        (given.tag, given.on_gpus, given.avoiding_gpus) = terms;
        let (began, mut has_told) = (Instant::now(), false);
        let mut wait = py.detach(|| self.0.ask(need, given)).map_err(raised)?;
        loop {
            py.check_signals()?;
            let patience = timeout.saturating_sub(began.elapsed()).min(SIGNAL_INTERVAL);
            if let Some(lease) = py.detach(|| wait.poll(patience)).map_err(raised)? {
                // If Ctrl-C came meanwhile, dropping the lease releases it.
                py.check_signals()?;
                return Ok(Claim(Mutex::new(Some(lease))));
            } else if began.elapsed() >= timeout {
                return Err(raised(wait.give_up()));
            } else if !has_told && began.elapsed() >= QUIET && *wait.obstacle() != Obstacle::Turn {
                has_told = true;
                tell.call1((format!("{need} waits for {}", wait.obstacle()),))?;
            }
        }
    }
}

fn need(given: &Object) -> PyResult<Need> {
    let mut amounts = Vec::new();
    for (name, value) in pairs(given, "a request")? {
        let name = text(&name, "a resource's name")?;
        let value = match text(&value, "an amount") {
            Ok(text) => text.to_owned(),
            Err(_) => amount(&value, name)?.to_string(),
        };
        amounts.push((name.to_owned(), value));
    }
    let need = Need::from_amounts(amounts).map_err(value_error)?;
    let need = Some(need).filter(|&need| need != Need::default());
    need.ok_or_else(|| value_error("the request is for nothing; ask for gpu, cpu or memory"))
}

fn raised(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Never { refusal, .. } => refused_as(message, Reason::Never, refusal.as_deref()),
        Error::TimedOut { refusal, .. } => {
            refused_as(message, Reason::TimedOut, refusal.as_deref())
        }
        Error::Account { .. } => PyOSError::new_err(message),
        _ => refused_as(message, Reason::Never, None),
    }
}

/// A lease of the library's, which dropping does not release. It is `None` once it is released.
#[pyclass(module = "slotwise._native", frozen)]
pub(crate) struct Claim(Mutex<Option<machine::Lease>>);

impl Claim {
    /// Only with the interpreter's lock, so that no fork finds this locked.
    fn lease(&self) -> MutexGuard<'_, Option<machine::Lease>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read<T>(&self, read: impl FnOnce(&machine::Lease) -> T) -> PyResult<T> {
        self.lease().as_ref().map(read).ok_or_else(crate::grant::released)
    }
}

#[pymethods]
impl Claim {
    #[getter]
    fn released(&self) -> bool {
        self.lease().is_none()
    }

    /// Each GPU's name, with the share of it.
    fn gpus<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, Object<'py>)>> {
        let gpus = self.read(|lease| lease.gpus().to_vec())?;
        gpus.into_iter().map(|gpu| Ok((gpu.name, fraction(py, gpu.share)?))).collect()
    }

    /// The CPUs, and the bytes of host memory.
    fn quantities<'py>(&self, py: Python<'py>) -> PyResult<(Object<'py>, Object<'py>)> {
        let need = self.read(machine::Lease::need)?;
        let bytes = Total::from(need.memory.0).saturating_mul(1 << 20);
        Ok((fraction(py, need.cpu)?, fraction(py, bytes)?))
    }

    fn environment(&self) -> PyResult<Vec<(&'static str, String)>> {
        self.read(machine::Lease::environment)?.map_err(raised)
    }

    fn release(&self) {
        self.lease().take();
    }

    fn __str__(&self) -> String {
        let describe = |lease: &machine::Lease| {
            let names: Vec<_> = lease.gpus().iter().map(|gpu| &gpu.name).collect();
            let place = if names.is_empty() { String::new() } else { format!(" on {names:?}") };
            format!("{}{place}", lease.need())
        };
        self.lease().as_ref().map_or("released".to_owned(), describe)
    }
}

/// This happens as the interpreter exits, when children with its environment may still be at work.
impl Drop for Claim {
    fn drop(&mut self) {
        self.lease().as_mut().map(machine::Lease::disown);
    }
}
