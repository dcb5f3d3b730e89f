//! The cheapest victims that give one task room, on nodes and under its ceilings.

use smallvec::SmallVec;

use super::accounts::{Ceiling, root};
use super::charge::{Charge, Terms};
use super::clearing::{Cleared, Clearing, FEW, Price, Ranking, Relief};
use super::dispatch::{Purpose, Walk};
use super::nodes::Occupant;
use super::preempt::Preempting;
use super::runs::Rank;
use super::state::Scheduler;
use super::store::{AccountKey, RunKey, ShapeKey, TaskKey};
use crate::support::digest::KeyMap;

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
        // Most searches end on the ceilings or for want of candidates, before any reservation matters.
        let search = self.search(s, task, as_covered)?;
        least.iter().any(|it| search.relief(it).is_some()).then_some(())?;
        while self.plan_next(s, task).is_some() {}
        self.reservations.work_out(s, |_| true);

        let Purpose::Preempt(preempting) = &mut self.purpose else { return None };
        let mut rankings = std::mem::take(&mut preempting.rankings);
        let search = self.search(s, task, as_covered)?;
        let each = alternatives.into_iter().zip(&least);
        let found = each
            .filter_map(|(at, least)| search.run(at, least, &mut rankings))
            .min_by_key(|it| it.price);
        if let Purpose::Preempt(preempting) = &mut self.purpose {
            preempting.rankings = rankings;
        }
        found
    }

    /// `None` if the task may stop nobody.
    fn search<'a>(
        &'a self,
        s: &'a Scheduler,
        task: TaskKey,
        as_covered: bool,
    ) -> Option<VictimSearch<'a>> {
        let Purpose::Preempt(preempting) = &self.purpose else { return None };
        let search = VictimSearch {
            s,
            walk: self,
            preempting,
            task,
            standing: s.standing(task, as_covered),
        };
        let has_any = search.stoppable().next().is_some();
        has_any.then_some(search)
    }
}

struct VictimSearch<'a> {
    s: &'a Scheduler,
    walk: &'a Walk,
    preempting: &'a Preempting,
    task: TaskKey,
    standing: (Rank, Option<AccountKey>),
}

impl VictimSearch<'_> {
    fn is_ending(&self, run: RunKey) -> bool {
        self.s.runs[run].stop.is_some() || self.s.advice.names(run)
    }

    fn price(&self, occupant: Occupant) -> Option<Price> {
        let (s, key) = (self.s, occupant.run()?);
        let run = &s.runs[key];
        let free = Price { count: 1, tie: s.tick - run.tick, ..Price::default() };
        if run.tick > self.preempting.last_tick {
            return None;
        } else if self.is_ending(key) {
            return Some(free);
        }
        let is_allowed = self.preempting.only.as_ref().is_none_or(|only| only.contains(&key));
        (is_allowed && s.may_stop(self.standing, key)).then(|| {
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

    /// The runs that the task may stop, some of which may be ending anyway.
    fn stoppable(&self) -> impl Iterator<Item = Occupant> {
        let ((rank, guarantee), runs) = (self.standing, &self.s.runs);
        let borrowers = runs.ranked(root(), Rank::LOWEST..rank.min(Rank::LOWEST_COVERED));
        let team = guarantee.filter(|_| rank.is_covered).into_iter();
        let all =
            borrowers.chain(team.flat_map(move |it| runs.ranked(it, Rank::LOWEST_COVERED..rank)));
        all.filter(|&run| self.s.may_stop(self.standing, run)).map(Occupant::Run)
    }

    /// Those that are ending, and that it could not stop itself.
    fn ending(&self) -> impl Iterator<Item = Occupant> {
        let stopping = self.s.runs.stopping().filter(|&run| !self.s.advice.names(run));
        let all = self.s.advice.named.keys().copied().chain(stopping);
        all.filter(|&run| !self.s.may_stop(self.standing, run)).map(Occupant::Run)
    }

    /// The candidates that count against a ceiling: of the lowest ranks the cheapest first, and then the
    /// rest by rank. No task is stopped to free a place under a limit.
    fn under(&self, ceiling: Ceiling) -> Option<impl Iterator<Item = Occupant>> {
        let (s, rank) = (self.s, self.standing.0);
        let (quota, lowest) = match ceiling {
            Ceiling::Guarantee(quota) => (quota, Rank::LOWEST_COVERED.min(rank)),
            Ceiling::Max(quota) => (quota, Rank::LOWEST),
        };
        s.accounts[quota].quota.as_ref()?;
        // Once many victims are named, nearly all that they free is promised, so they are not tried again.
        let reuses_victims = s.advice.named.len() <= COMPARED;
        let counts =
            move |it: &Occupant| it.run().is_some_and(|it| s.counts_against(&s.runs[it], ceiling));
        let ending = reuses_victims.then(|| self.ending().filter(counts)).into_iter().flatten();
        let runs = s
            .runs
            .ranked(quota, lowest..rank)
            .filter(move |&it| reuses_victims || !s.advice.names(it));
        let mut priced =
            ending.chain(runs.map(Occupant::Run)).filter_map(|it| Some((self.price(it)?, it)));
        let mut first: Vec<_> = priced.by_ref().take(2 * COMPARED).collect();
        first.sort_unstable();
        Some(first.into_iter().chain(priced).map(|it| it.1))
    }

    fn terms(&self, gone: &[Occupant]) -> Terms {
        self.walk.kept.terms(self.s, self.task, self.standing.0.is_covered, gone)
    }

    /// Enough of the cheapest candidates for the task's ceilings to allow its least charge.
    fn relief(&self, least: &Charge) -> Option<Vec<Occupant>> {
        let mut gone = Vec::new();
        for ceiling in
            self.s.accounts.ceilings(self.s.account_of(self.task), self.standing.0.is_covered)
        {
            let left =
                |gone: &[Occupant]| self.walk.kept.beside_kept(self.s, ceiling, self.task, gone);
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

    fn run(
        &self,
        alternative: usize,
        least: &Charge,
        rankings: &mut KeyMap<(ShapeKey, usize, Option<AccountKey>, bool), Ranking<Price>>,
    ) -> Option<Cleared> {
        let (s, record, first) = (self.s, &self.s.tasks[self.task], self.relief(least)?);
        let (price, terms) = (|it| self.price(it), &|gone: &[Occupant]| self.terms(gone));
        let until = s.now() + record.settings.length();
        let clearing = Clearing::new(
            s,
            &self.walk.reservations.calendars,
            (self.task, alternative),
            until,
            &price,
        );
        let candidates =
            || self.stoppable().chain(self.ending()).filter_map(|it| Some((it, self.price(it)?)));
        let few: Vec<_> = candidates().map(|it| it.0).take(FEW + 1).collect();
        if few.len() <= FEW {
            let more = &mut [].into_iter();
            return clearing.among(&mut [].into_iter(), Relief { terms, least, first: few, more });
        }
        let (rank, guarantee) = self.standing;
        let ranking = rankings
            .entry((record.shape, alternative, guarantee, rank.is_covered))
            .or_insert_with(|| {
                let nodes = candidates()
                    .flat_map(|(it, price)| s.tenancies(it).map(move |it| (it.0, price)));
                Ranking::among(nodes, s.ground())
            });
        let ceilings = s.accounts.ceilings(s.account_of(self.task), true);
        let more = &mut ceilings.filter_map(|it| self.under(it)).flatten();
        clearing.for_advice(ranking, Relief { terms, least, first, more })
    }
}
