//! The quotas of users and accounts: the flags, and which rows are charged to each.
//!
//! A scheduler charges a task to one quota, so that of a task's user comes before its account's.

use std::collections::HashMap;
use std::collections::HashSet;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Serialize;
use slotwise::Total;
use slotwise::scheduler::Quota;

use super::format::counted;
use super::input::{Owner, Workload, quoted};
use crate::sizes;

/// Such as `vision:gpu=8..24,cpu=256`.
#[derive(Clone)]
pub(super) struct QuotaFlag {
    /// `None` gives one to each that no flag names.
    name: Option<String>,
    terms: Vec<Term>,
}

#[derive(Clone)]
struct Term {
    resource: String,
    guarantee: Option<Size>,
    max: Option<Size>,
}

#[derive(Clone, Copy)]
struct Size {
    total: Total,
    has_unit: bool,
}

impl FromStr for QuotaFlag {
    type Err = Error;

    fn from_str(text: &str) -> Result<QuotaFlag> {
        let (name, terms) = text.rsplit_once(':').unwrap_or(("", text));
        let name = Some(name.trim()).filter(|name| !["", "*"].contains(name));
        let terms: Vec<_> = terms.split(',').map(Term::parse).collect::<Result<_>>()?;
        let resources: HashSet<_> = terms.iter().map(|term| &term.resource).collect();
        ensure!(resources.len() == terms.len(), "give each resource once, as in gpu=8..16");
        Ok(QuotaFlag { name: name.map(String::from), terms })
    }
}

impl Term {
    fn parse(text: &str) -> Result<Term> {
        let usage = "give a maximum such as gpu=16, or a guarantee and a maximum such as \
                     vision:gpu=8..24";
        let (resource, range) = text.split_once('=').context(usage)?;
        let (guarantee, max) = range.split_once("..").unwrap_or(("", range));
        let (guarantee, max) = (Size::parse(guarantee)?, Size::parse(max)?);
        ensure!(guarantee.or(max).is_some(), usage);
        let is_ordered = guarantee.zip(max).is_none_or(|(low, high)| low.total <= high.total);
        ensure!(is_ordered, "the guarantee, before `..`, is above the maximum");
        Ok(Term { resource: resource.trim().into(), guarantee, max })
    }
}

impl Size {
    fn parse(text: &str) -> Result<Option<Size>> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        let size = sizes::in_amount(text)?;
        let total = size.map_or_else(|| text.trim().parse(), Ok)?;
        Ok(Some(Size { total, has_unit: size.is_some() }))
    }
}

impl QuotaFlag {
    fn quota(&self, workload: &Workload) -> Result<Quota> {
        let mut quota = Quota::new();
        for Term { resource, guarantee, max } in &self.terms {
            let Some(resource) = workload.resource_named(resource) else {
                let known = quoted(&workload.nodes.resources);
                bail!("the nodes have no {}; they have {known}", quoted([resource]));
            };
            let is_size = workload.unit_of(resource) == Some("MiB");
            for size in guarantee.iter().chain(max).filter(|size| !size.total.is_zero()) {
                ensure!(size.has_unit || !is_size, "give `{resource}` a unit, such as GiB");
                ensure!(is_size || !size.has_unit, "`{resource}` is counted with no unit");
            }
            quota = guarantee.iter().fold(quota, |all, size| all.guarantee(resource, size.total));
            quota = max.iter().fold(quota, |all, size| all.max(resource, size.total));
        }
        Ok(quota)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Holder {
    User,
    Account,
}

impl Holder {
    pub(super) fn word(self) -> &'static str {
        match self {
            Holder::User => "user",
            Holder::Account => "account",
        }
    }

    fn name_in(self, owner: &Owner) -> Option<&str> {
        match self {
            Holder::User => owner.user.as_deref(),
            Holder::Account => owner.account.as_deref(),
        }
    }

    /// The terms that the flags give, by name. Those under `None` are for everybody else.
    fn terms<'a>(
        self,
        flags: &'a [QuotaFlag],
        workload: &Workload,
    ) -> Result<HashMap<Option<&'a str>, Quota>> {
        let (word, mut terms) = (self.word(), HashMap::new());
        let names = || workload.tasks.rows.iter().filter_map(|row| self.name_in(&row.owner));
        for flag in flags {
            let name = flag.name.as_deref();
            let whom = name.map_or(format!("each {word}"), |name| quoted([name]));
            let Some(first) = names().next() else {
                bail!("no task has a {word}; name its column with --column HEADING={word}");
            };
            ensure!(
                name.is_none_or(|name| names().any(|known| known == name)),
                "no task's {word} is {whom}; they are written like {}",
                quoted([first])
            );
            let quota = flag.quota(workload).with_context(|| format!("the quota of {whom}"))?;
            let is_new = terms.insert(name, quota).is_none();
            ensure!(is_new, "{whom} has two quotas; give one, as in gpu=8,cpu=64");
        }
        Ok(terms)
    }
}

pub(super) struct Quotas {
    /// In the order of their first rows.
    pub(super) all: Vec<(Holder, String, Quota)>,
    /// For each row, a position in `all`.
    pub(super) of_row: Vec<Option<usize>>,
    /// What the quotas of users leave out of those of accounts.
    pub(super) warning: Option<String>,
}

impl Quotas {
    pub(super) fn new(
        of_users: &[QuotaFlag],
        of_accounts: &[QuotaFlag],
        workload: &Workload,
    ) -> Result<Quotas> {
        let terms = [
            (Holder::User, Holder::User.terms(of_users, workload)?),
            (Holder::Account, Holder::Account.terms(of_accounts, workload)?),
        ];
        let (mut all, mut of_row, mut positions) = (Vec::new(), Vec::new(), HashMap::new());
        let mut under_both = 0;
        for row in &workload.tasks.rows {
            let mut over_row = terms.iter().filter_map(|(holder, terms)| {
                let name = holder.name_in(&row.owner)?;
                Some((*holder, name, terms.get(&Some(name)).or(terms.get(&None))?))
            });
            of_row.push(over_row.next().map(|(holder, name, quota)| {
                *positions.entry((holder, name)).or_insert_with(|| {
                    all.push((holder, name.into(), quota.clone()));
                    all.len() - 1
                })
            }));
            under_both += over_row.next().map_or(0, |_| row.batch.count);
        }
        let warning = (under_both > 0).then(|| {
            let tasks = counted(under_both, "task");
            format!("a task is under one quota, so that of the account leaves out {tasks} whose user has one")
        });
        Ok(Quotas { all, of_row, warning })
    }
}
