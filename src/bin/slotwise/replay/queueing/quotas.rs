//! The quotas of users and accounts: the flags, and the tree that rows are charged to.
//!
//! A user's quota lies within that of the task's account, so that both hold.

use std::collections::{HashMap, HashSet};
use std::iter;
use std::num::NonZero;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};
use serde::Serialize;
use slotwise::scheduler::{Allowance, Quota};
use slotwise::{Amount, Total};

use crate::replay::args::QueueArgs;
use crate::replay::input::{Roster, Workload, quoted};
use crate::sizes;

/// Such as `vision:gpu=8..24,cpu=256`.
#[derive(Clone)]
pub(crate) struct QuotaFlag {
    /// `None` gives one to each that no flag names.
    name: Option<String>,
    terms: Vec<QuotaTerm>,
    weight: Option<NonZero<u32>>,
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
    spelling: QuotaSpelling,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum QuotaSpelling {
    Bare,
    /// Such as `16GiB`. The total is in MiB.
    Size,
    /// Such as `150units`.
    Units,
}

impl FromStr for QuotaFlag {
    type Err = Error;

    fn from_str(text: &str) -> Result<QuotaFlag> {
        let (name, terms) = text.rsplit_once(':').unwrap_or(("", text));
        let name = Some(name.trim()).filter(|name| !["", "*"].contains(name));
        let (mut flag, mut given) = (
            QuotaFlag { name: name.map(String::from), terms: Vec::new(), weight: None },
            HashSet::new(),
        );
        for term in terms.split(',') {
            let (key, value) = term.split_once('=').unwrap_or((term, ""));
            ensure!(given.insert(key.trim()), "give each resource once, as in gpu=8..16");
            if key.trim().eq_ignore_ascii_case("weight") {
                flag.weight =
                    Some(value.trim().parse().ok().context("a weight is a whole number from 1")?);
            } else {
                flag.terms.push(QuotaTerm::parse(term)?);
            }
        }
        Ok(flag)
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
        let units = text.trim().parse().ok().filter(|it: &Amount| it.part_count() == 1);
        let (total, spelling) = match units.and_then(Amount::part_units) {
            Some(units) => (units.into(), QuotaSpelling::Units),
            None => match sizes::in_amount(text)? {
                Some(size) => (size, QuotaSpelling::Size),
                None => (text.trim().parse()?, QuotaSpelling::Bare),
            },
        };
        Ok(Some(QuotaSize { total, spelling }))
    }

    /// It must be spelt as the resource is counted. A further capacity of GPUs is counted in its units.
    fn of(self, resource: &str, workload: &Workload) -> Result<Allowance> {
        let is_capacity = workload.nodes.capacities.iter().any(|name| name == resource);
        let (spelling, advice) = match (workload.has_sizes(resource), is_capacity) {
            (true, _) => (QuotaSpelling::Size, "a unit, such as GiB"),
            (false, true) => (QuotaSpelling::Units, "in the units of its capacity, as in 150units"),
            (false, false) => (QuotaSpelling::Bare, "with no unit"),
        };
        ensure!(self.spelling == spelling || self.total.is_zero(), "give `{resource}` {advice}");
        Ok(if is_capacity {
            Amount::units(self.total.floor() as u64).into()
        } else {
            self.total.into()
        })
    }
}

impl QuotaFlag {
    fn has_guarantee(&self) -> bool {
        self.terms.iter().any(|term| term.guarantee.is_some())
    }

    fn quota(&self, workload: &Workload) -> Result<Quota> {
        let mut quota = self.weight.into_iter().map(NonZero::get).fold(Quota::new(), Quota::weight);
        let mut given = HashSet::new();
        for QuotaTerm { resource, guarantee, max } in &self.terms {
            let Some(resource) = workload.resource_named(resource) else {
                let known = quoted(&workload.nodes.resources);
                bail!("the nodes have no {}; they have {known}", quoted([resource]));
            };
            ensure!(given.insert(resource), "give `{resource}` once, as in gpu=8..16");
            if let Some(size) = guarantee {
                quota = quota.guarantee(resource, size.of(resource, workload)?);
            }
            if let Some(size) = max {
                quota = quota.max(resource, size.of(resource, workload)?);
            }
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
    has_amounts: bool,
    has_guarantee: bool,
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
    /// Under fair share, every user and account has a quota, with or without terms.
    pub(super) fn new(args: &QueueArgs, workload: &Workload) -> Result<QuotaTree> {
        let (tasks, is_fair) = (&workload.tasks, args.fair_share.is_some());
        let has_weights =
            args.user_quota.iter().chain(&args.account_quota).any(|it| it.weight.is_some());
        ensure!(is_fair || !has_weights, "a weight is for fair share; add --fair-share 7d");
        ensure!(
            !is_fair || tasks.users.names.len() + tasks.accounts.names.len() > 0,
            "--fair-share needs users or accounts; name their column with --column HEADING=user"
        );
        let of_users = OwnerKind::User.flags(&args.user_quota, &tasks.users)?;
        let of_accounts = OwnerKind::Account.flags(&args.account_quota, &tasks.accounts)?;
        let (mut tree, mut positions) = (QuotaTree::default(), foldhash::HashMap::default());
        for row in &tasks.rows {
            let mut innermost = None;
            for (of, owner, flags, roster) in [
                (OwnerKind::Account, row.owner.account, &of_accounts, &tasks.accounts),
                (OwnerKind::User, row.owner.user, &of_users, &tasks.users),
            ] {
                let Some(owner) = owner.filter(|it| is_fair || flags[*it].is_some()) else {
                    continue;
                };
                let position = *positions.entry((of, owner, innermost)).or_insert(tree.all.len());
                if position == tree.all.len() {
                    let name = roster.names[owner].clone();
                    tree.add(of, name, innermost, flags[owner], workload)?;
                }
                innermost = Some(position);
            }
            tree.of_row.push(innermost);
        }
        if !args.per_account {
            tree.refuse_split_users()?;
        }
        Ok(tree)
    }

    fn add(
        &mut self,
        of: OwnerKind,
        name: String,
        within: Option<usize>,
        flag: Option<&QuotaFlag>,
        workload: &Workload,
    ) -> Result<()> {
        let whom = || format!("the quota of {}", quoted([&name]));
        let mut terms =
            flag.map_or(Ok(Quota::new()), |it| it.quota(workload)).with_context(whom)?;
        let has_guarantee = flag.is_some_and(QuotaFlag::has_guarantee);
        if let Some(account) = within {
            ensure!(
                !(has_guarantee && self.all[account].has_guarantee),
                "{} and that of the account {} both have a guarantee; keep one",
                whom(),
                quoted([&self.all[account].name])
            );
            terms = terms.within(account.to_string());
        }
        let has_amounts = flag.is_some_and(|flag| !flag.terms.is_empty());
        self.all.push(OwnerQuota { of, name, within, terms, has_amounts, has_guarantee });
        Ok(())
    }

    /// A quota lies within only one other, so a user of two accounts would have its amounts twice.
    fn refuse_split_users(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for user in self.all.iter().filter(|it| it.of == OwnerKind::User && it.has_amounts) {
            ensure!(
                seen.insert(&user.name),
                "{} has tasks in several accounts, and one quota cannot lie within them all; add \
                 --per-account to give it in each, as Slurm does",
                quoted([&user.name])
            );
        }
        Ok(())
    }

    /// The positions of all the quotas over a row.
    pub(super) fn over_row(&self, row: usize) -> impl Iterator<Item = usize> {
        iter::successors(self.of_row[row], |quota| self.all[*quota].within)
    }
}
