//! The report of a replay under one policy. What is particular to its kind is in its findings.

use anyhow::Result;
use serde::Serialize;

use super::PolicyName;
use super::format::cells;
use super::meter::Metered;
use super::misfits::{self, Misfits};
use crate::tables;

#[derive(Serialize)]
pub(super) struct PolicyReport<F> {
    pub(super) policy: PolicyName,
    #[serde(flatten)]
    pub(super) findings: F,
    #[serde(flatten)]
    pub(super) metered: Metered,
    pub(super) misfits: Vec<Misfits>,
}

pub(super) trait ReplayFindings: Serialize + Sized {
    /// What was replayed, whatever the policy.
    fn workload(&self) -> String;
    /// The text below the table of resources.
    fn details(report: &PolicyReport<Self>) -> String;
    /// Names and figures, to compare. The names are the same under each policy.
    fn figures(report: &PolicyReport<Self>) -> Vec<(String, String)>;
    /// An SVG document of one report or more.
    fn plot(reports: &[PolicyReport<Self>]) -> Result<String>;
}

/// One report in full, or several side by side.
pub(super) fn text<F: ReplayFindings>(reports: &[PolicyReport<F>]) -> String {
    let (first, workload) = (&reports[0], reports[0].findings.workload());
    if reports.len() == 1 {
        let (resources, details) = (first.metered.table(), F::details(first));
        return format!("{}: {workload}\n\n{resources}\n{details}", first.policy);
    }
    let mut rows = vec![cells![""]];
    rows.extend(F::figures(first).into_iter().map(|(name, _)| vec![name]));
    for report in reports {
        let figures = F::figures(report).into_iter().map(|(_, figure)| figure);
        let column = [report.policy.to_string()].into_iter().chain(figures);
        rows.iter_mut().zip(column).for_each(|(row, cell)| row.push(cell));
    }
    format!("{workload}\n\n{}{}", tables::figures(rows), misfits::paragraph(&first.misfits))
}
