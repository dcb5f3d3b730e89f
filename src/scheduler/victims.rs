//! The cheapest victims that give one task room, on nodes and under its ceilings.

use smallvec::SmallVec;

use super::accounts::{Ceiling, root};
use super::calendar::Calendars;
use super::charge::Charge;
use super::clearing::{Cleared, Clearing, FEW, Price, Ranking, Relief};
use super::dispatch::{Purpose, Walk};
use super::kept::Kept;
use super::nodes::Occupant;
use super::preempt::{Claimant, Preempting};
use super::runs::Rank;
use super::state::Scheduler;
use super::store::{AccountKey, RunKey, ShapeKey, TaskKey};
use crate::support::digest::{KeyMap, KeySet};

/// About how many victims are compared by price, for room under one ceiling.
const COMPARED: usize = 32;

impl Walk {
    /// The cheapest victims that give a task room, beside all that is kept and reserved so far.
    pub(super) fn victims_for(
        &mut self,
        s: &mut Scheduler,
        task: TaskKey,
        as_covered: bool,
    ) -> Option<Cleared> {
        let whole = s.whole_terms(task, as_covered);
        let alternatives = s.alternatives_within(task, &whole);
        let least: SmallVec<[_; 1]> =
            alternatives.iter().map(|&it| s.least_charge((task, it), &whole)).collect();
        // A task that may stop nobody is spared the planning.
        let claimant = s.claimant(task, as_covered);
        s.stoppable_by(claimant).next()?;
        while self.plan_next(s, task).is_some() {}
        self.reservations.work_out(s, |_| true);

        let Self { purpose: Purpose::Preempt(preempting), kept, reservations, .. } = self else {
            return None;
        };
        let Preempting { last_tick, ref only, ref mut rankings, .. } = **preempting;
        let search = VictimSearch {
            s,
            kept,
            calendars: &reservations.calendars,
            last_tick,
            only,
            task,
            claimant,
        };
        let each = alternatives.into_iter().zip(&least);
        each.filter_map(|(at, least)| search.run(at, least, rankings)).min_by_key(|it| it.price)
    }
}

impl Scheduler {
    /// The runs that may be stopped for a claimant, some of which may be ending anyway.
    fn stoppable_by(&self, claimant: Claimant) -> impl Iterator<Item = RunKey> {
        let (Claimant { rank, guarantee }, runs) = (claimant, &self.runs);
        let borrowers = runs.ranked(root(), Rank::LOWEST..rank.min(Rank::LOWEST_COVERED));
        let team = guarantee.filter(|_| rank.is_covered).into_iter();
        let teammates = team.flat_map(move |it| runs.ranked(it, Rank::LOWEST_COVERED..rank));
        borrowers.chain(teammates).filter(move |&run| self.may_stop(claimant, run))
    }
}

/// For an alternative of a shape, a guarantee and whether the task is covered: the nodes by the price of their
/// victims. Later tasks rank no higher, so a node's price for one is a lower bound for the next.
pub(super) type Rankings = KeyMap<(ShapeKey, usize, Option<AccountKey>, bool), Ranking<Price>>;

struct VictimSearch<'a> {
    s: &'a Scheduler,
    kept: &'a Kept,
    calendars: &'a Calendars,
    last_tick: u64,
    only: &'a Option<KeySet<RunKey>>,
    task: TaskKey,
    claimant: Claimant,
}

impl VictimSearch<'_> {
    fn price(&self, occupant: Occupant) -> Option<Price> {
        let (s, key) = (self.s, occupant.run()?);
        let run = &s.runs[key];
        let free = Price { count: 1, tie: s.tick - run.tick, ..Price::default() };
        if run.tick > self.last_tick {
            return None;
        } else if run.stop.is_some() || s.advice.names(key) {
            return Some(free);
        }
        let is_allowed = self.only.as_ref().is_none_or(|only| only.contains(&key));
        (is_allowed && s.may_stop(self.claimant, key)).then(|| {
            let resources = run.charge.iter().filter(|it| !it.0.is_in_units());
            let time = s.now().since(run.since.unwrap_or(s.now()));
            let work = (time.0 as f64 * s.nodes.scale.dominant_share(resources)) as u64;
            Price {
                rank: Some(run.rank),
                cost: s.tasks[run.task()].settings.stop_cost.into(),
                work,
                ..free
            }
        })
    }

    /// The runs that are ending anyway, and that the task could not stop itself.
    fn ending(&self) -> impl Iterator<Item = RunKey> {
        let stopping = self.s.runs.stopping().filter(|&run| !self.s.advice.names(run));
        let all = self.s.advice.named.keys().copied().chain(stopping);
        all.filter(|&run| !self.s.may_stop(self.claimant, run))
    }

    /// The candidates that count against a ceiling: of the lowest ranks the cheapest first, and then the
    /// rest by rank. No task is stopped to free a place under a limit.
    fn under(&self, ceiling: Ceiling) -> Option<impl Iterator<Item = Occupant>> {
        let (s, rank) = (self.s, self.claimant.rank);
        let (quota, lowest) = match ceiling {
            Ceiling::Guarantee(quota) => (quota, Rank::LOWEST_COVERED.min(rank)),
            Ceiling::Max(quota) => (quota, Rank::LOWEST),
        };
        s.accounts[quota].quota.as_ref()?;
        // Once many victims are named, nearly all that they free is promised, so they are not tried again.
        let reuses_victims = s.advice.named.len() <= COMPARED;
        let counts = move |&it: &RunKey| s.counts_against(&s.runs[it], ceiling);
        let ending = reuses_victims.then(|| self.ending().filter(counts)).into_iter().flatten();
        let runs = s
            .runs
            .ranked(quota, lowest..rank)
            .filter(move |&it| reuses_victims || !s.advice.names(it));
        let mut priced = self.priced(ending.chain(runs));
        let mut first: Vec<_> = priced.by_ref().take(2 * COMPARED).collect();
        first.sort_unstable();
        Some(first.into_iter().chain(priced).map(|it| it.1))
    }

    fn priced(
        &self,
        runs: impl Iterator<Item = RunKey>,
    ) -> impl Iterator<Item = (Price, Occupant)> {
        runs.map(Occupant::Run).filter_map(|it| Some((self.price(it)?, it)))
    }

    /// Enough of the cheapest candidates for the task's ceilings to allow its least charge.
    fn relief(&self, least: &Charge) -> Option<Vec<Occupant>> {
        let mut gone = Vec::new();
        let Self { s, kept, task, claimant, .. } = *self;
        for ceiling in s.accounts.ceilings(s.account_of(task), claimant.rank.is_covered) {
            let left = |gone: &[Occupant]| kept.beside_kept(s, ceiling, task, gone);
            let mut under = None;
            while left(&gone).exceeded_by(least).is_some() {
                let under = under.get_or_insert_with(|| self.under(ceiling)).as_mut()?;
                let more: Vec<_> = under
                    .filter(|it| gone.binary_search(it).is_err())
                    .take(gone.len().max(1))
                    .collect();
                more.first()?;
                gone.extend(more);
                gone.sort_unstable();
            }
        }
        Some(gone)
    }

    fn run(&self, alternative: usize, least: &Charge, rankings: &mut Rankings) -> Option<Cleared> {
        let Self { s, kept, calendars, task, claimant: Claimant { rank, guarantee }, .. } = *self;
        let (first, until) = (self.relief(least)?, s.now() + s.tasks[task].settings.length());
        let terms = &|gone: &[Occupant]| kept.terms(s, task, rank.is_covered, gone);
        let price = |it| self.price(it);
        let clearing = Clearing::new(s, calendars, (task, alternative), until, &price);
        let candidates = || self.priced(s.stoppable_by(self.claimant).chain(self.ending()));
        let few: Vec<_> = candidates().map(|it| it.1).take(FEW + 1).collect();
        if few.len() <= FEW {
            let more = &mut [].into_iter();
            return clearing.among(&mut [].into_iter(), Relief { terms, least, first: few, more });
        }
        let key = (s.tasks[task].shape, alternative, guarantee, rank.is_covered);
        let nodes = |(price, it)| s.tenancies(it).map(move |it| (it.0, price));
        let rank_nodes = || Ranking::among(candidates().flat_map(nodes), s.ground());
        let ranking = rankings.entry(key).or_insert_with(rank_nodes);
        let ceilings = s.accounts.ceilings(s.account_of(task), true);
        let more = &mut ceilings.filter_map(|it| self.under(it)).flatten();
        clearing.for_advice(ranking, Relief { terms, least, first, more })
    }
}
