//! The library's figures and refusals as Python's fractions and exceptions.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;
use slotwise::{Reason, Total};

use crate::arguments::Object;

pyo3::import_exception!(slotwise._errors, Refusal);
pyo3::import_exception!(slotwise._errors, StalePlan);

/// The number that a total prints as, so that 1/17 comes back as it was asked for.
pub(crate) fn fraction(py: Python<'_>, total: Total) -> PyResult<Object<'_>> {
    static FRACTION: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    FRACTION.import(py, "fractions", "Fraction")?.call1((total.to_string(),))
}

pub(crate) fn refused(refusal: slotwise::Refusal) -> PyErr {
    refused_as(refusal.to_string(), refusal.reason(), Some(&refusal))
}

/// The figures go as text, and become fractions only if they are read.
pub(crate) fn refused_as(
    message: String,
    reason: Reason,
    figures: Option<&slotwise::Refusal>,
) -> PyErr {
    let Some(it) = figures else { return Refusal::new_err((message, reason.to_string())) };
    let figures = (it.asked().to_string(), it.free().to_string(), it.largest_fit().to_string());
    let resource = it.resource().map(str::to_owned);
    Refusal::new_err((message, reason.to_string(), resource, figures, it.search_ran_out()))
}
