//! One host. `_allocator.py` derives `Allocator` from this, and adds the coroutines.

use pyo3::prelude::*;
use pythonize::pythonize;
use slotwise::SharedAllocator;

use crate::arguments::{self, Object, value_error};
use crate::change::Change;
use crate::descriptions;
use crate::grant::Lease;
use crate::process::Local;
use crate::results::{fraction, refused};
use crate::waiting::{Turn, Wait};

/// The part of `Allocator` that needs no event loop.
#[pyclass(module = "slotwise._native", frozen, subclass)]
pub(crate) struct Host(Local<SharedAllocator>);

#[pymethods]
impl Host {
    #[new]
    fn new(resources: &Object) -> PyResult<Self> {
        Ok(Self(Local::new(SharedAllocator::new(descriptions::host(resources)?))))
    }

    /// Return a `Lease` on all of the request, waiting for up to `timeout` seconds or for ever.
    ///
    /// Other threads run meanwhile, and Ctrl-C ends the wait. It raises `Refusal` when the time is
    /// up, when the allocator closes, and as soon as the request can never fit.
    #[pyo3(signature = (request, *, timeout = None))]
    fn acquire(&self, request: &Object, timeout: Option<f64>) -> PyResult<Py<Lease>> {
        let py = request.py();
        let (request, timeout) = (descriptions::request(request)?, arguments::timeout(timeout)?);
        let lease = match self.0.get()?.try_acquire(&request) {
            Ok(lease) => lease,
            Err(_) => Wait::new(self.0.get()?, vec![request]).block(py, timeout)?.remove(0),
        };
        Lease::of(py, self.0.get()?, lease)
    }

    /// Return a `Lease` on all of the request now, or raise `Refusal`.
    fn try_acquire(&self, request: &Object) -> PyResult<Py<Lease>> {
        let lease = self.0.get()?.try_acquire(&descriptions::request(request)?).map_err(refused)?;
        Lease::of(request.py(), self.0.get()?, lease)
    }

    /// Like `acquire` for a gang: return a lease for each request, and hold none while waiting.
    #[pyo3(signature = (requests, *, timeout = None))]
    fn acquire_all(&self, requests: &Object, timeout: Option<f64>) -> PyResult<Vec<Py<Lease>>> {
        let wait = Wait::new(self.0.get()?, descriptions::requests(requests)?);
        let leases = wait.block(requests.py(), arguments::timeout(timeout)?)?;
        Lease::of_each(requests.py(), self.0.get()?, leases)
    }

    /// Return a lease for each request now, or raise `Refusal` and hold nothing.
    fn try_acquire_all(&self, requests: &Object) -> PyResult<Vec<Py<Lease>>> {
        let (py, host, gang) = (requests.py(), self.0.get()?, descriptions::requests(requests)?);
        Lease::of_each(py, host, py.detach(|| host.try_acquire_all(&gang)).map_err(refused)?)
    }

    /// Check the arguments of a coroutine's wait, which begins at the first poll.
    fn _turn(&self, requests: &Object, timeout: Option<f64>) -> PyResult<Turn> {
        arguments::timeout(timeout)?;
        Ok(Turn::new(Wait::new(self.0.get()?, descriptions::requests(requests)?)))
    }

    /// Every live lease, those whose objects have been collected included.
    fn leases(&self, py: Python<'_>) -> PyResult<Vec<Py<Lease>>> {
        let host = self.0.get()?;
        let ids: Vec<_> = host.query(|host| host.grants().map(|grant| grant.id()).collect());
        ids.into_iter().map(|id| Lease::found(py, host, id)).collect()
    }

    /// How much of a resource is free, as a `Fraction`. It may be in pieces, on several addresses.
    fn free<'py>(&self, py: Python<'py>, resource: &str) -> PyResult<Object<'py>> {
        fraction(py, self.0.get()?.query(|host| host.free(resource)))
    }

    /// How much of a resource leases hold, as a `Fraction`.
    fn held<'py>(&self, py: Python<'py>, resource: &str) -> PyResult<Object<'py>> {
        fraction(py, self.0.get()?.query(|host| host.held(resource)))
    }

    /// The number of a pool's addresses or the size of a quantity, as a `Fraction`.
    fn capacity<'py>(&self, py: Python<'py>, resource: &str) -> PyResult<Object<'py>> {
        fraction(py, self.0.get()?.query(|host| host.capacity(resource)))
    }

    /// Make a `Change`. Waiters that now fit are served, and those that never can are refused.
    fn apply(&self, py: Python<'_>, change: &Change) -> PyResult<()> {
        let host = self.0.get()?;
        py.detach(|| host.apply(&change.0)).map_err(value_error)
    }

    /// Copy the resources, grants and waiters into plain dictionaries and lists, ready for JSON.
    ///
    /// Amounts are text such as `"0.25"` or `"1/3"`, which `Fraction` reads.
    fn snapshot<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        Ok(pythonize(py, &self.0.get()?.snapshot())?)
    }

    /// Refuse every waiter and every later request as `"closed"`. Leases stay valid.
    fn close(&self) -> PyResult<()> {
        self.0.get().map(SharedAllocator::close)
    }
}
