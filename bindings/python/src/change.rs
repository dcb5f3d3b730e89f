//! Changes to a host's devices, for an allocator or for a node of a cluster.

use pyo3::prelude::*;
use slotwise::Total;

use crate::arguments::{self, Object, number, value_error};
use crate::descriptions;

/// A change to a host's devices or capacity, for `apply`. None ends a lease or a placement.
#[pyclass(module = "slotwise", frozen)]
pub(crate) struct Change(pub(crate) slotwise::Change);

#[pymethods]
impl Change {
    /// Keep new grants off an address, as when a device fails. Its holders release as usual.
    #[staticmethod]
    fn disable(resource: &str, address: &Object) -> PyResult<Self> {
        Ok(Self(slotwise::Change::disable(resource, arguments::address(address)?)))
    }

    /// Put a disabled address back to use.
    #[staticmethod]
    fn enable(resource: &str, address: &Object) -> PyResult<Self> {
        Ok(Self(slotwise::Change::enable(resource, arguments::address(address)?)))
    }

    /// Append a `Pool`'s addresses to a resource, or add the resource if the host lacks it.
    ///
    /// They need sizes, groups and further capacities if the resource has them.
    #[staticmethod]
    fn add_addresses(resource: &str, pool: &Object) -> PyResult<Self> {
        Ok(Self(slotwise::Change::add_addresses(resource, descriptions::pool(pool)?)))
    }

    /// Take an address that nobody holds out of its pool for good.
    #[staticmethod]
    fn remove_address(resource: &str, address: &Object) -> PyResult<Self> {
        Ok(Self(slotwise::Change::remove_address(resource, arguments::address(address)?)))
    }

    /// Set a quantity's capacity, or add the quantity if the host lacks it.
    #[staticmethod]
    fn set_quantity(resource: &str, capacity: &Object) -> PyResult<Self> {
        if descriptions::names_gpus(resource) {
            return Err(value_error(format!(
                "{resource:?} is a pool; use add_addresses or disable"
            )));
        }
        let capacity: Total = number(capacity, resource, "a number")?;
        Ok(Self(slotwise::Change::set_quantity(resource, capacity)))
    }
}
