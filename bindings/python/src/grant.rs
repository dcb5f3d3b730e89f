//! Leases and placements. Each is a handle: what it holds is read from its owner when asked for.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, Ordering};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use slotwise::cluster::PlacementId;
use slotwise::{Allocator, Cluster, GrantId, ResourceSnapshot, Shared, SharedAllocator};

use crate::arguments::{Object, value_error};
use crate::process::Local;
use crate::results::fraction;

enum Owner {
    Host(SharedAllocator, GrantId),
    Cluster(Shared<Cluster>, PlacementId),
}

/// What becomes of a grant that is still held when a handle to it is collected.
#[repr(u8)]
enum OnCollection {
    Nothing,
    Warn,
    /// For a lease that no code has seen yet, so that no work can be running on it.
    Release,
}

/// What a `Lease` and a `Placement` have in common. Objects for the same grant are equal.
#[pyclass(module = "slotwise", frozen, subclass, weakref)]
pub(crate) struct Grant {
    owner: Local<Owner>,
    on_collection: AtomicU8,
}

pub(crate) fn released() -> PyErr {
    value_error("this has been released and holds nothing; ask again")
}

impl Grant {
    fn new(owner: Owner, on_collection: OnCollection) -> Self {
        Self { owner: Local::new(owner), on_collection: AtomicU8::new(on_collection as u8) }
    }

    fn is_to(&self, action: OnCollection) -> bool {
        self.on_collection.load(Ordering::Relaxed) == action as u8
    }

    fn set(&self, action: OnCollection) {
        self.on_collection.store(action as u8, Ordering::Relaxed);
    }

    pub(crate) fn may_be_lost(&self) {
        self.set(OnCollection::Release);
    }

    /// `None` once it has been released. `read` runs under the owner's lock.
    fn read<T>(&self, read: impl FnOnce(slotwise::Grant) -> T) -> Option<T> {
        if self.is_to(OnCollection::Release) {
            self.set(OnCollection::Warn);
        }
        match self.owner.for_reading() {
            Owner::Host(host, id) => host.query(|host| host.grant(*id).map(read)).ok(),
            Owner::Cluster(cluster, id) => {
                cluster.query(|cluster| cluster.placement(*id).map(|it| read(it.grant()))).ok()
            }
        }
    }

    /// An empty answer would hide every GPU from a job, so it is given only if it is meant.
    fn read_pool<T>(
        &self,
        pool: &str,
        read: impl FnOnce(slotwise::Grant) -> Vec<T>,
    ) -> PyResult<Vec<T>> {
        let (found, holds_any) = self
            .read(|grant| (read(grant), grant.addresses(pool).next().is_some()))
            .ok_or_else(released)?;
        let has_pool = |host: &Allocator| {
            let is_pool =
                |it: &ResourceSnapshot| !it.addresses().is_empty() || it.capacity().is_zero();
            host.resources().any(|name| name == pool)
                && host.snapshot().resource(pool).is_some_and(is_pool)
        };
        let is_known = holds_any
            || match self.owner.for_reading() {
                Owner::Host(host, _) => host.query(has_pool),
                Owner::Cluster(all, _) => {
                    all.query(|all| all.nodes().any(|it| has_pool(it.host())))
                }
            };
        is_known.then_some(found).ok_or_else(|| {
            value_error(format!(
                "there is no pool {pool:?}; check its spelling, or read a quantity with held()"
            ))
        })
    }

    fn give_back(&self, owner: &Owner) {
        self.set(OnCollection::Nothing);
        // The only error is that it has been released already.
        let _ = match owner {
            Owner::Host(host, id) => host.release(*id),
            Owner::Cluster(cluster, id) => cluster.update(|cluster| cluster.release(*id)),
        };
    }

    fn summary(&self) -> String {
        let held = self.read(|grant| grant.to_holding()).map(|holding| {
            let describe = |resource| {
                let (held, on) = (holding.held(resource), holding.addresses(resource));
                match on.collect::<Vec<_>>() {
                    on if on.is_empty() => format!("{held} of {resource:?}"),
                    on => format!("{held} of {resource:?} on {on:?}"),
                }
            };
            holding.resources().map(describe).collect::<Vec<_>>().join(", ")
        });
        held.map_or("released".into(), |held| if held.is_empty() { "nothing".into() } else { held })
    }
}

#[pymethods]
impl Grant {
    /// The number under which snapshots show it. No other grant in this process has the same.
    #[getter]
    fn id(&self) -> PyResult<u64> {
        let id = match self.owner.for_reading() {
            Owner::Host(_, id) => id.to_string(),
            Owner::Cluster(_, id) => id.to_string(),
        };
        Ok(id.parse()?)
    }

    /// Whether it has been released, stopped by a plan or lost with its node.
    #[getter]
    fn released(&self) -> bool {
        self.read(|_| ()).is_none()
    }

    /// The addresses held in a pool, in declared order.
    ///
    /// It raises `ValueError` if there is no such pool, or once this has been released.
    fn addresses(&self, resource: &str) -> PyResult<Vec<String>> {
        self.read_pool(resource, |grant| grant.addresses(resource).map(str::to_owned).collect())
    }

    /// The share held of each address in a pool, as a `Fraction`.
    fn shares<'py>(&self, py: Python<'py>, resource: &str) -> PyResult<Bound<'py, PyDict>> {
        let held = self.read_pool(resource, |grant| {
            grant.shares(resource).map(|(at, it)| (at.to_owned(), it)).collect()
        })?;
        let shares = PyDict::new(py);
        for (address, share) in held {
            shares.set_item(address, fraction(py, share)?)?;
        }
        Ok(shares)
    }

    /// The profile and first slice held on each address of a partitioned pool.
    fn partitions(&self, resource: &str) -> PyResult<BTreeMap<String, (String, u32)>> {
        self.read_pool(resource, |grant| {
            let held = grant.partitions(resource);
            held.map(|(at, it)| (at.to_owned(), (it.profile().to_owned(), it.start()))).collect()
        })
        .map(BTreeMap::from_iter)
    }

    /// How much of a pool or quantity is held in all, as a `Fraction`.
    fn held<'py>(&self, py: Python<'py>, resource: &str) -> PyResult<Object<'py>> {
        fraction(py, self.read(|grant| grant.held(resource)).unwrap_or_default())
    }

    /// Give back what is held. Calling it again does nothing.
    fn release(&self) -> PyResult<()> {
        self.owner.get().map(|owner| self.give_back(owner))
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().owner.get()?;
        this.get().read(|_| ()).map(|()| this).ok_or_else(released)
    }

    /// A child that was forked inside the block leaves it too, and has nothing to give back.
    #[pyo3(signature = (_kind, _error, _traceback, /))]
    fn __exit__(&self, _kind: &Object, _error: &Object, _traceback: &Object) {
        self.owner.at_home().inspect(|owner| self.give_back(owner));
    }

    fn __eq__(&self, other: &Self) -> PyResult<bool> {
        Ok(self.id()? == other.id()?)
    }

    fn __hash__(&self) -> PyResult<u64> {
        self.id()
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        let Some(owner) = self.owner.at_home() else { return };
        if self.is_to(OnCollection::Release) {
            self.give_back(owner);
        } else if self.is_to(OnCollection::Warn) && !self.released() {
            let held = self.summary();
            Python::try_attach(|py| {
                // This may be collected while an exception unwinds, and no call is allowed then.
                let unwinding = PyErr::take(py);
                // As the interpreter exits, there is no module and nothing to warn of.
                if let Ok(errors) = py.import("slotwise._errors")
                    && let Err(error) =
                        errors.call_method1("warn_of_lease", (held, "Allocator.leases()"))
                {
                    error.write_unraisable(py, None);
                }
                unwinding.into_iter().for_each(|error| error.restore(py));
            });
        }
    }
}

/// A grant from an `Allocator`. It ends on `release()` or at the end of a `with` block.
///
/// If it is collected before that, it stays held, with a warning. `Allocator.leases` finds it again.
#[pyclass(module = "slotwise", frozen, extends = Grant)]
pub(crate) struct Lease;

impl Lease {
    pub(crate) fn of(
        py: Python<'_>,
        host: &SharedAllocator,
        lease: slotwise::Lease,
    ) -> PyResult<Py<Self>> {
        let grant = Grant::new(Owner::Host(host.clone(), lease.detach()), OnCollection::Warn);
        Py::new(py, PyClassInitializer::from(grant).add_subclass(Self))
    }

    /// A further handle to a live grant.
    pub(crate) fn found(py: Python<'_>, host: &SharedAllocator, id: GrantId) -> PyResult<Py<Self>> {
        let grant = Grant::new(Owner::Host(host.clone(), id), OnCollection::Nothing);
        Py::new(py, PyClassInitializer::from(grant).add_subclass(Self))
    }

    pub(crate) fn of_each(
        py: Python<'_>,
        host: &SharedAllocator,
        leases: Vec<slotwise::Lease>,
    ) -> PyResult<Vec<Py<Self>>> {
        leases.into_iter().map(|lease| Self::of(py, host, lease)).collect()
    }
}

#[pymethods]
impl Lease {
    /// The tag of the request that it serves, or `None`.
    #[getter]
    fn tag(this: &Bound<'_, Self>) -> Option<String> {
        this.as_super().get().read(|grant| grant.tag().map(str::to_owned)).flatten()
    }

    fn __repr__(this: &Bound<'_, Self>) -> String {
        format!("<Lease: {}>", this.as_super().get().summary())
    }
}

/// A grant on a node of a `Cluster`. It ends on `release()` or at the end of a `with` block.
///
/// It outlives this object, and `Cluster.placements` finds it again.
#[pyclass(module = "slotwise", frozen, extends = Grant)]
pub(crate) struct Placement {
    pub(crate) id: PlacementId,
    /// The name of its node.
    #[pyo3(get)]
    node: String,
    /// The tag of the request that it serves, or `None`.
    #[pyo3(get)]
    tag: Option<String>,
}

impl Placement {
    /// Copies what is still of use once the placement has ended.
    pub(crate) fn of(live: slotwise::cluster::Placement) -> Self {
        let tag = live.grant().tag().map(str::to_owned);
        Self { id: live.id(), node: live.node().to_owned(), tag }
    }

    pub(crate) fn in_cluster(
        self,
        py: Python<'_>,
        cluster: &Shared<Cluster>,
    ) -> PyResult<Py<Self>> {
        let grant = Grant::new(Owner::Cluster(cluster.clone(), self.id), OnCollection::Nothing);
        Py::new(py, PyClassInitializer::from(grant).add_subclass(self))
    }
}

#[pymethods]
impl Placement {
    fn __repr__(this: &Bound<'_, Self>) -> String {
        format!("<Placement on {:?}: {}>", this.get().node, this.as_super().get().summary())
    }
}
