//! Several requests, granted together or not at all, or the first of several that fits.

use smallvec::SmallVec;

use super::acquire::Picker;
use super::host::Allocator;
use super::id::GrantId;
use super::kinds::{Kinds, Wanted};
use super::refusal::{Reason, Refusal};
use super::resource::Resource;
use super::stock::Stock;
use super::together::sums;
use super::trial::{Room, Trial};
use crate::amount::{Amount, Total};
use crate::gang::Gang;
use crate::request::{Ask, Request};
use crate::support::budget::Budget;

impl Allocator {
    /// Grants every request or none, and returns the ids in the order of the requests.
    ///
    /// The requests are placed largest first. If one then does not fit, a search tries other
    /// addresses, within the [default budget](Gang::budget).
    ///
    /// # Errors
    /// [`Reason::Never`] only when that is proven. When their sum is at fault, [`Refusal::asked`] is
    /// the sum. See also [`Refusal::search_ran_out`].
    pub fn acquire_all<'a>(
        &mut self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<Vec<GrantId>, Refusal> {
        let requests: SmallVec<[_; 8]> = requests.into_iter().collect();
        let kinds = Kinds::of(requests.iter().copied(), |request| self.stock.difficulty(request));
        // The trial has the stock itself, which spares a copy.
        let mut trial = Trial::of(std::mem::take(&mut self.stock));
        let rooms = trial.take_or_refuse(&kinds.wanted(&kinds.all()), &requests, &mut self.picker);
        self.stock = trial.into_stock();
        let rooms = requests.iter().zip(kinds.in_given_order(rooms?));
        Ok(rooms.map(|(request, room)| self.record_room(request, &room)).collect())
    }

    /// Grants the first of the alternatives that fits, and says which that was.
    ///
    /// ```
    /// use slotwise::{Allocator, Pool, Request};
    ///
    /// let mut host = Allocator::builder().pool("a100", Pool::numbered(4)).build()?;
    /// let alternatives = [Request::new().with("h100", 1), Request::new().with("a100", 2)];
    /// let (chosen, _id) = host.acquire_first(&alternatives)?;
    /// assert_eq!(chosen, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The refusal of the first that is not [`Reason::Never`], or else of the very first.
    pub fn acquire_first<'a>(
        &mut self,
        alternatives: impl IntoIterator<Item = &'a Request>,
    ) -> Result<(usize, GrantId), Refusal> {
        let mut refusals = SmallVec::<[_; 4]>::new();
        for (at, request) in alternatives.into_iter().enumerate() {
            match self.acquire(request) {
                Ok(id) => return Ok((at, id)),
                Err(refusal) => refusals.push(refusal),
            }
        }
        Err(Refusal::of_alternatives(refusals))
    }

    /// What [`Self::acquire_all`] would say. It is tried on a copy of the stock alone.
    pub(crate) fn check_all<'a>(
        &self,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Result<(), Refusal> {
        Self::of(self.stock.clone()).acquire_all(requests).map(drop)
    }
}

impl Trial {
    /// Takes room for each member, kind by kind, or takes none and says why. `wanted` counts the
    /// `requests`.
    fn take_or_refuse(
        &mut self,
        wanted: &Wanted<'_>,
        requests: &[&Request],
        picker: &mut Picker,
    ) -> Result<Vec<Room>, Refusal> {
        let (start, budget) = (self.mark(), Budget::new(Gang::DEFAULT_BUDGET));
        let stuck = match self.take_in_order(wanted, picker, &Budget::unlimited()) {
            Ok(rooms) => return Ok(rooms),
            Err(stuck) => self.stock().refusal(stuck).expect("it found no room"),
        };
        self.undo(start);
        let refusal = self.stock().refuse_gang(requests, stuck);
        if refusal.reason() == Reason::Never || requests.len() == 1 {
            return Err(refusal);
        }
        if refusal.reason() == Reason::Fragmented
            && let Some(rooms) = self.fit(wanted, &budget)
        {
            rooms.iter().for_each(|room| self.take(room));
            return Ok(rooms);
        }
        Err(match Self::of(self.stock().pristine()).can_fit(wanted, &budget) {
            _ if budget.ran_out() => refusal.after_running_out(),
            true => refusal,
            false => refusal.with_reason(Reason::Never).of_gang(),
        })
    }
}

impl Stock {
    /// Members are placed from the most difficult: those with rules, and then the largest.
    pub(crate) fn difficulty(&self, request: &Request) -> (bool, u64) {
        let is_barred = |pool| !self.barred(pool, request.rules()).is_empty();
        let has_rules = request.is_restricted() && (0..self.resources.len()).any(is_barred);
        (has_rules, self.dominant_share(request).to_bits())
    }

    /// The largest fraction of any resource's capacity that the request asks for.
    pub(crate) fn dominant_share(&self, request: &Request) -> f64 {
        let share = |ask: &Ask| {
            let resource = self.get(&ask.name)?;
            let size = resource.least_charge(ask.amount).steps() as f64;
            Some(size / resource.capacity().steps().max(1) as f64)
        };
        request.asks().iter().filter_map(share).fold(0.0, f64::max)
    }

    /// What each request alone and their sums show. If they show nothing, it is `Fragmented`.
    fn refuse_gang(&self, requests: &[&Request], stuck: Refusal) -> Refusal {
        let mut alone = requests.iter().filter_map(|request| self.refusal(request));
        if let Some(never) = alone.find(|refusal| refusal.reason() == Reason::Never) {
            return never;
        }
        let each: Vec<_> = requests.iter().map(|&request| (request, 1)).collect();
        let sums = sums(self, &each).expect("a missing resource is `Never`");
        let over = |reason, limit: fn(&Resource) -> Total| {
            let &(at, sum) = sums.iter().find(|&&(at, sum)| sum > limit(&self.resources[at]))?;
            Some(self.refuse_amount(at, reason, Amount::at_most(sum), None))
        };
        let by_sum = over(Reason::Never, Resource::capacity);
        by_sum
            .or_else(|| over(Reason::Busy, Resource::free))
            .unwrap_or_else(|| self.restate(stuck.with_reason(Reason::Fragmented)))
    }
}
