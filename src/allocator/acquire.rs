//! An acquire, from top to bottom.
//!
//! 1. **Resolve.** Each amount's name is looked up, and an amount of a pool becomes a [`Claim`].
//! 2. **Choose.** Each claim picks its whole addresses, lowest first, and then its shares, by the
//!    strategy. Claims on grouped pools wait until all are known, and then pick from the groups that
//!    suit them together. Choosing only reads, and yields a list of [`Part`]s.
//! 3. **Commit.** The stock takes the parts, and the ledger records them.
//!
//! So a refusal has nothing to undo, and trials, counts and resizes choose by the same code.

use smallvec::SmallVec;

use super::claim::{Claim, Claims, Reading, Role, number_of};
use super::host::Allocator;
use super::id::{Edition, GrantId, UnknownGrant};
use super::index::Frontier;
use super::part::{self, Basis, Part, Parts, ResourceId};
use super::refusal::Refusal;
use super::resource::Ranked;
use super::span::{Scope, Span};
use super::stock::Stock;
use super::{cores, group_limit, groups, link_search};
use crate::amount::{Amount, Form};
use crate::request::Request;

/// A request with its names looked up, from [`Allocator::prepare`].
///
/// It is only a short cut: after the host has changed, or on another host, it still gives what
/// [`acquire`](Allocator::acquire) would, at that call's speed.
#[derive(Debug, Clone)]
pub struct Prepared {
    /// The host that the positions hold for.
    edition: Edition,
    positions: SmallVec<[ResourceId; 16]>,
    /// The request's one amount, if it can take the short cut.
    lone: Option<(usize, Amount)>,
    request: Request,
}

/// Sends a request's single share of an ungrouped pool to one address, in place of the strategy.
/// The strategy chooses after all if the request would not fit that way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Steer {
    pub(crate) resource: usize,
    pub(crate) address: usize,
}

/// What a choice is told besides the request.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Hints<'a> {
    /// Of the first asks' resources, if they are known.
    pub(super) positions: &'a [ResourceId],
    pub(super) steer: Option<Steer>,
    /// What a grant that is growing has already. Its links to the new addresses count.
    pub(super) kept: &'a [Part],
}

impl Hints<'_> {
    pub(super) const NONE: &'static Hints<'static> =
        &Hints { positions: &[], steer: None, kept: &[] };
}

impl Allocator {
    /// Grants all of the request or none of it.
    ///
    /// Once the ledger has reached its peak, neither this nor a release touches the heap.
    ///
    /// # Errors
    /// A [`Refusal`] that says which resource fell short, and whether waiting could help.
    #[inline]
    pub fn acquire(&mut self, request: &Request) -> Result<GrantId, Refusal> {
        match self.admit(request) {
            Some(id) => Ok(id),
            None => self.stock.refuse(request),
        }
    }

    /// Looks up a request's names once, for a scheduler that asks for it many times.
    ///
    /// ```
    /// use slotwise::{Allocator, Amount, Pool, Request};
    ///
    /// let mut host = Allocator::builder().pool("gpu", Pool::numbered(1)).build()?;
    /// let task = host.prepare(&Request::new().with("gpu", Amount::ratio(1, 4)?));
    /// let granted = std::iter::from_fn(|| host.acquire_prepared(&task));
    /// assert_eq!(granted.count(), 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn prepare(&self, request: &Request) -> Prepared {
        let positions = request.asks().iter().map_while(|ask| self.stock.position(&ask.name));
        let positions = positions.map(ResourceId::at).collect();
        Prepared {
            edition: self.edition,
            positions,
            lone: self.lone(request),
            request: request.clone(),
        }
    }

    /// [`acquire`](Self::acquire), without working out why it failed; [`check`](Self::check) tells.
    #[inline]
    pub fn acquire_prepared(&mut self, prepared: &Prepared) -> Option<GrantId> {
        let Prepared { edition, positions, lone, request } = prepared;
        match *lone {
            _ if *edition != self.edition => self.admit_with(request, Hints::NONE),
            Some((position, amount)) => self.admit_lone(position, amount),
            None => self.admit_with(request, &Hints { positions, ..Hints::default() }),
        }
    }

    /// An acquire that does not work out why it failed.
    #[inline]
    pub(crate) fn admit(&mut self, request: &Request) -> Option<GrantId> {
        match self.lone(request) {
            Some((position, amount)) => self.admit_lone(position, amount),
            None => self.admit_with(request, Hints::NONE),
        }
    }

    pub(crate) fn admit_steered(&mut self, request: &Request, steer: Steer) -> Option<GrantId> {
        self.admit_with(request, &Hints { steer: Some(steer), ..Hints::default() })
    }

    #[inline(never)]
    fn admit_with(&mut self, request: &Request, hints: &Hints<'_>) -> Option<GrantId> {
        self.picker.choose(&self.stock, request, hints)?;
        let mut draft = self.ledger.draft();
        for part in &self.picker.parts {
            self.stock.take(part);
            draft.push(*part);
        }
        let id = draft.commit();
        Some(self.ledger.tag_new(id, request.shared_tag()))
    }

    /// The position and amount of a request that can take the one short cut: it has no terms, and
    /// is for one share of a simple pool, or for whole addresses of a simple pool of one block.
    #[inline(always)]
    fn lone(&self, request: &Request) -> Option<(usize, Amount)> {
        let [ask] = request.asks() else { return None };
        let position = self.stock.position(&ask.name)?;
        let pool = &self.stock.resources[position];
        let is_one_part = match ask.amount.form() {
            Form::Plain { whole, share } => whole == 0 || share == 0 && pool.len() <= 64,
            _ => false,
        };
        let has_terms = request.is_restricted() || request.shared_tag().is_some();
        (is_one_part && pool.traits.is_simple && !has_terms).then_some((position, ask.amount))
    }

    /// The same steps for one part, which needs no list. That halves its time.
    #[inline(never)]
    fn admit_lone(&mut self, position: usize, amount: Amount) -> Option<GrantId> {
        let (pool, resource) = (&mut self.stock.resources[position], ResourceId::at(position));
        let (wholes, steps) = number_of(amount)?;
        if wholes == 0 {
            let address = pool.best_for(steps, pool.layout().everything(), 0)?.address;
            pool.take_share(address, steps, Basis::SHARE);
            let (address, basis) = (address as u16, Basis::SHARE);
            return Some(self.ledger.open_one(move || Part::Share {
                resource,
                address,
                basis,
                steps,
            }));
        }
        (wholes <= pool.whole()).then_some(())?;
        let (span, count) = pool.idle_of(Span { block: 0, mask: !0 }).lowest(wholes as u32);
        pool.take_wholes(span, count as u8);
        Some(self.ledger.open_one(move || Part::wholes(resource, span, count)))
    }

    /// Ends a grant and frees what it held.
    ///
    /// # Errors
    /// If the grant was released already, or belongs to another allocator.
    #[inline]
    pub fn release(&mut self, id: GrantId) -> Result<(), UnknownGrant> {
        // Without the loop and the tag, the commonest release saves no registers.
        if let Some(part) = self.ledger.close_one(id) {
            self.stock.give_back(part);
            return Ok(());
        }
        self.release_any(id)
    }

    #[inline(never)]
    fn release_any(&mut self, id: GrantId) -> Result<(), UnknownGrant> {
        self.ledger.close(
            id,
            #[inline(always)]
            |part| self.stock.give_back(part),
        )
    }
}

impl Stock {
    /// Whether [`Picker::choose`] would succeed. It only counts, which is quicker.
    #[inline]
    pub(crate) fn fits(&self, request: &Request) -> bool {
        let mut asks = request.asks().iter();
        asks.all(|ask| self.get(&ask.name).is_some_and(|resource| resource.fits(ask.amount)))
            && (!self.has_capacities && !request.is_restricted() && request.max_groups().is_none()
                || self.fits_together(request))
    }

    /// Whether amounts that each fit also do so on the same devices, by the rules, and within the
    /// limit on groups.
    #[inline(never)]
    fn fits_together(&self, request: &Request) -> bool {
        self.read(request, |reading| {
            let is_within = |limit| group_limit::fits_within(&reading.grouped_claims(), limit);
            reading.fault.is_none()
                && reading.terms.iter().all(|terms| terms.claim().fits())
                && request.max_groups().is_none_or(is_within)
        })
    }
}

/// Chooses parts. It is kept between calls, so that choosing does not allocate.
#[derive(Debug, Default)]
pub(super) struct Picker {
    pub(super) parts: Parts,
    /// Made when a request first needs them, since a cluster has many hosts.
    buffers: Option<Box<Buffers>>,
}

#[derive(Debug, Default)]
struct Buffers {
    options: Vec<Ranked>,
    frontier: Frontier,
    threads: cores::Threads,
    spanning: Option<Box<groups::Spanning>>,
}

impl Picker {
    /// Fills `parts` with those that would serve the request, if it fits.
    #[inline(always)]
    pub(super) fn choose(
        &mut self,
        stock: &Stock,
        request: &Request,
        hints: &Hints<'_>,
    ) -> Option<()> {
        self.parts.clear();
        stock.read(
            request,
            #[inline(always)]
            |reading| self.choose_as_read(reading, request.max_groups(), hints),
        )
    }

    /// The same for trials and resizes, which share one copy of its code.
    #[inline(never)]
    pub(super) fn choose_by_call(
        &mut self,
        stock: &Stock,
        request: &Request,
        hints: &Hints<'_>,
    ) -> Option<()> {
        self.choose(stock, request, hints)
    }

    #[inline(always)]
    fn choose_as_read(
        &mut self,
        reading: Reading<'_>,
        limit: Option<u32>,
        hints: &Hints<'_>,
    ) -> Option<()> {
        let (Reading { stock, asks, fault: None, .. }, mut grouped) = (reading, Claims::new())
        else {
            return None;
        };
        for (at, ask) in asks.iter().enumerate() {
            let position = match hints.positions.get(at) {
                Some(known) => known.position(),
                None => stock.position(&ask.name)?,
            };
            let resource = &stock.resources[position];
            if !resource.is_pool() {
                let (wholes, steps) =
                    number_of(ask.amount).filter(|_| resource.fits(ask.amount))?;
                Part::push_quantity(&mut self.parts, ResourceId::at(position), wholes, steps);
            } else if let Some(claim) = reading.claim(at, position).ok()? {
                if claim.pool.is_grouped() {
                    grouped.push(claim);
                } else if !hints.steer.is_some_and(|steer| self.pick_steered(claim, steer)) {
                    self.pick(claim, claim.layout().everything(), hints.kept)?;
                }
            }
        }
        if grouped.is_empty() {
            Some(())
        } else {
            self.pick_grouped(&mut grouped, limit, hints.kept)
        }
    }

    /// From one group if one will do, and otherwise from the fewest.
    #[inline(never)]
    fn pick_grouped(
        &mut self,
        claims: &mut [Claim<'_>],
        limit: Option<u32>,
        kept: &[Part],
    ) -> Option<()> {
        let Some(group) = groups::best_single(claims, kept) else {
            let mut spanning = self.buffers().spanning.take().unwrap_or_default();
            let outcome = spanning.pick(self, claims, limit, kept);
            self.buffers().spanning = Some(spanning);
            return outcome;
        };
        claims.iter().try_for_each(
            #[inline(always)]
            |&claim| self.pick(claim, claim.layout().group(group), kept),
        )
    }

    /// Serves a claim from a scope.
    #[inline(always)]
    pub(super) fn pick(&mut self, claim: Claim<'_>, scope: &Scope, kept: &[Part]) -> Option<()> {
        match claim.pool.has_topology() {
            false => self.pick_by_strategy(claim, scope),
            true => self.pick_by_topology(claim, scope, kept),
        }
    }

    #[inline(always)]
    fn pick_by_strategy(&mut self, claim: Claim<'_>, scope: &Scope) -> Option<()> {
        let start = self.parts.len();
        let first_spare = self.pick_wholes(claim, scope, Span::default())?;
        match claim.need.shares {
            0 => return Some(()),
            1 => claim.record_share(claim.best_share(scope, first_spare)?.address, &mut self.parts),
            _ => self.pick_shares(claim, scope)?,
        }
        if scope.len() > 1 {
            part::sort_by_block(&mut self.parts[start..]);
        }
        Some(())
    }

    /// Picks the lowest that can be whole, but for `spared`. Returns the address after the last.
    #[inline(always)]
    fn pick_wholes(&mut self, claim: Claim<'_>, scope: &Scope, spared: Span) -> Option<usize> {
        let mut wanted = claim.need.wholes;
        if wanted == 0 {
            return Some(0);
        }
        let scope = if claim.terms.is_none() { claim.pool.skip_to_idle(scope) } else { scope };
        for &span in scope {
            let span = if span.block == spared.block { span.only(!spared.mask) } else { span };
            let (picked, count) = claim.able(Role::Whole, span).lowest(wanted);
            if count > 0 {
                claim.record_wholes(picked, count, &mut self.parts);
                wanted -= count;
                if wanted == 0 {
                    return Some(span.block * 64 + picked.mask.ilog2() as usize + 1);
                }
            }
        }
        None
    }

    /// Picks the strategy's best addresses for several shares. No amount has wholes as well.
    #[inline(never)]
    fn pick_shares(&mut self, claim: Claim<'_>, scope: &Scope) -> Option<()> {
        let (pool, wanted) = (claim.pool, claim.need.shares as usize);
        let Buffers { options, frontier, .. } = &mut **self.buffers.get_or_insert_default();
        options.clear();
        if let Some(((index, free), (steps, _))) = pool.index().zip(claim.even()) {
            let mut add =
                |address| options.push(Ranked { rank: pool.rank(free[address], steps), address });
            index.visit_best((steps, wanted), free, frontier, &mut add);
            let idle =
                pool.skip_to_idle(scope).iter().flat_map(|&span| pool.idle_of(span).addresses());
            idle.take(wanted).for_each(add);
        } else {
            claim.visit_options(scope, 0, claim.need.shares, |option| options.push(option));
        }
        if options.len() > wanted {
            options.select_nth_unstable(wanted);
        }
        options
            .get(..wanted)?
            .iter()
            .for_each(|it| claim.record_share(it.address, &mut self.parts));
        Some(())
    }

    /// Links choose the whole set. Cores only choose which idle threads stand in for the strategy's.
    #[inline(never)]
    fn pick_by_topology(&mut self, claim: Claim<'_>, scope: &Scope, kept: &[Part]) -> Option<()> {
        if claim.layout().links.is_some() {
            return link_search::pick(claim, scope, kept, &mut self.parts);
        }
        let start = self.parts.len();
        self.pick_by_strategy(claim, scope)?;
        let threads = &mut self.buffers.get_or_insert_default().threads;
        threads.exchange(claim, scope, &mut self.parts, start);
        Some(())
    }

    /// False, with nothing picked, if the steer is not for this claim or does not work.
    #[inline(never)]
    fn pick_steered(&mut self, claim: Claim<'_>, Steer { resource, address }: Steer) -> bool {
        let applies = claim.positions().contains(&resource)
            && claim.need.shares == 1
            && address < claim.pool.len()
            && !(claim.need.wholes > 0 && claim.pool.has_topology());
        if !applies || claim.able(Role::Share, Span::of(address)).mask == 0 {
            return false;
        }
        let start = self.parts.len();
        claim.record_share(address, &mut self.parts);
        if self.pick_wholes(claim, claim.layout().everything(), Span::of(address)).is_none() {
            self.parts.truncate(start);
        }
        part::sort_by_block(&mut self.parts[start..]);
        self.parts.len() > start
    }

    fn buffers(&mut self) -> &mut Buffers {
        self.buffers.get_or_insert_default()
    }
}
