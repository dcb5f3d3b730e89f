//! The quotas of users and accounts: the flags, and the tree that rows are charged to.
//!
//! A user's quota lies within that of the task's account, so that both hold.

use std::collections::{HashMap, HashSet};
use std::iter;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Serialize;
use slotwise::Total;
use slotwise::scheduler::Quota;

use crate::replay::args::QueueArgs;
use crate::replay::input::{Roster, Workload, quoted};
use crate::sizes;

/// Such as `vision:gpu=8..24,cpu=256`.
#[derive(Clone)]
pub(crate) struct QuotaFlag {
    /// `None` gives one to each that no flag names.
    name: Option<String>,
    terms: Vec<QuotaTerm>,
}

#[derive(Clone)]
struct QuotaTerm {
    resource: String,
    guarantee: Option<QuotaSize>,
    max: Option<QuotaSize>,
}

#[derive(Clone, Copy)]
struct QuotaSize {
    total: Total,
    has_unit: bool,
}

impl FromStr for QuotaFlag {
    type Err = Error;

    fn from_str(text: &str) -> Result<QuotaFlag> {
        let (name, terms) = text.rsplit_once(':').unwrap_or(("", text));
        let name = Some(name.trim()).filter(|name| !["", "*"].contains(name));
        let terms: Vec<_> = terms.split(',').map(QuotaTerm::parse).collect::<Result<_>>()?;
        let resources: HashSet<_> = terms.iter().map(|term| &term.resource).collect();
        ensure!(resources.len() == terms.len(), "give each resource once, as in gpu=8..16");
        Ok(QuotaFlag { name: name.map(String::from), terms })
    }
}

impl QuotaTerm {
    fn parse(text: &str) -> Result<QuotaTerm> {
        let usage = "give a maximum such as gpu=16, or a guarantee and a maximum such as \
                     vision:gpu=8..24";
        let (resource, range) = text.split_once('=').context(usage)?;
        let (guarantee, max) = range.split_once("..").unwrap_or(("", range));
        let (guarantee, max) = (QuotaSize::parse(guarantee)?, QuotaSize::parse(max)?);
        ensure!(guarantee.or(max).is_some(), usage);
        let is_ordered = guarantee.zip(max).is_none_or(|(low, high)| low.total <= high.total);
        ensure!(is_ordered, "the guarantee, before `..`, is above the maximum");
        Ok(QuotaTerm { resource: resource.trim().into(), guarantee, max })
    }
}

impl QuotaSize {
    fn parse(text: &str) -> Result<Option<QuotaSize>> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        let size = sizes::in_amount(text)?;
        let total = size.map_or_else(|| text.trim().parse(), Ok)?;
        Ok(Some(QuotaSize { total, has_unit: size.is_some() }))
    }
}

impl QuotaFlag {
    fn quota(&self, workload: &Workload) -> Result<Quota> {
        let mut quota = Quota::new();
        for QuotaTerm { resource, guarantee, max } in &self.terms {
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
pub(super) enum OwnerKind {
    User,
    Account,
}

impl OwnerKind {
    pub(super) fn word(self) -> &'static str {
        match self {
            OwnerKind::User => "user",
            OwnerKind::Account => "account",
        }
    }

    /// The flag that holds for each name of the roster.
    fn flags<'a>(
        self,
        flags: &'a [QuotaFlag],
        roster: &Roster,
    ) -> Result<Vec<Option<&'a QuotaFlag>>> {
        let (word, mut by_name) = (self.word(), HashMap::new());
        for flag in flags {
            let Some(first) = roster.names.first() else {
                bail!("no task has a {word}; name its column with --column HEADING={word}");
            };
            let whom = flag.name.as_ref().map_or(format!("each {word}"), |name| quoted([name]));
            let unknown =
                || format!("no task's {word} is {whom}; they are written like {}", quoted([first]));
            let position = flag.name.as_ref().map(|name| roster.find(name).with_context(unknown));
            let is_new = by_name.insert(position.transpose()?, flag).is_none();
            ensure!(is_new, "{whom} has two quotas; give one, as in gpu=8,cpu=64");
        }
        let of_name = |position| by_name.get(&Some(position)).or(by_name.get(&None)).copied();
        Ok((0..roster.names.len()).map(of_name).collect())
    }
}

pub(super) struct OwnerQuota {
    pub(super) of: OwnerKind,
    pub(super) name: String,
    /// The position of the account's quota that a user's lies within.
    pub(super) within: Option<usize>,
    pub(super) terms: Quota,
}

#[derive(Default)]
pub(super) struct QuotaTree {
    /// In the order of their first rows, and each account before its users. A scheduler knows each
    /// by its position.
    pub(super) all: Vec<OwnerQuota>,
    /// For each row, the position of the innermost quota over it.
    pub(super) of_row: Vec<Option<usize>>,
}

impl QuotaTree {
    pub(super) fn new(args: &QueueArgs, workload: &Workload) -> Result<QuotaTree> {
        let tasks = &workload.tasks;
        let of_users = OwnerKind::User.flags(&args.user_quota, &tasks.users)?;
        let of_accounts = OwnerKind::Account.flags(&args.account_quota, &tasks.accounts)?;
        let (mut tree, mut positions) = (QuotaTree::default(), HashMap::new());
        for row in &tasks.rows {
            let mut innermost = None;
            for (of, owner, flags, roster) in [
                (OwnerKind::Account, row.owner.account, &of_accounts, &tasks.accounts),
                (OwnerKind::User, row.owner.user, &of_users, &tasks.users),
            ] {
                let Some(owner) = owner.filter(|owner| flags[*owner].is_some()) else { continue };
                let within = innermost;
                ensure!(within.is_none(), "a task has a user's quota and an account's; give one");
                let position = *positions.entry((of, owner, within)).or_insert(tree.all.len());
                if position == tree.all.len() {
                    let name = roster.names[owner].clone();
                    let terms = flags[owner].map_or(Ok(Quota::new()), |flag| flag.quota(workload));
                    let terms =
                        terms.with_context(|| format!("the quota of {}", quoted([&name])))?;
                    tree.all.push(OwnerQuota { of, name, within, terms });
                }
                innermost = Some(position);
            }
            tree.of_row.push(innermost);
        }
        Ok(tree)
    }

    /// The positions of all the quotas over a row.
    pub(super) fn over_row(&self, row: usize) -> impl Iterator<Item = usize> {
        iter::successors(self.of_row[row], |quota| self.all[*quota].within)
    }
}
