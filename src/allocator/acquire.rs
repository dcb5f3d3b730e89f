//! An acquire, from top to bottom.
//!
//! 1. **Resolve.** Each amount's name is looked up, and an amount of a pool becomes a [`Claim`].
//! 2. **Choose.** Each claim picks its whole addresses, lowest first, and then its shares, by the
//!    strategy. Claims on grouped pools wait until all are known, and then pick from the `groups` that
//!    suit them together. Choosing only reads, and yields a list of [`Part`]s.
//! 3. **Commit.** The stock takes the parts, and the ledger records them.
//!
//! So a refusal has nothing to undo, and trials, counts and resizes choose by the same code.
//!
//! Each step is written once, for any claim, and inlined. The few functions that are not inlined each
//! start from some known facts, such as that there are no terms or that a pool is one block. The
//! compiler then drops what those rule out, which is how a request pays only for what it uses.

use super::bits::{self, Bits, Scope, bit};
use super::claim::{Claim, LaneNeed, Role, number_of};
use super::grant::{Edition, GrantId, UnknownGrant};
use super::groups::Deferred;
use super::host::Allocator;
use super::index::Frontier;
use super::part::{self, Basis, Part, Parts, ResourceId};
use super::reading::Reading;
use super::refusal::Refusal;
use super::spanning::Spanning;
use super::stock::Stock;
use super::supply::{Ranked, Supply};
use super::{cores, link_search};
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
    positions: Box<[ResourceId]>,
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

/// What sways a choice besides the request.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Hints<'a> {
    pub(super) steer: Option<Steer>,
    /// What a grant that is growing has already. Its links to the new addresses count.
    pub(super) kept: &'a [Part],
}

impl Hints<'_> {
    /// Whether they or the reading's terms bear on the pool at a position.
    #[inline(always)]
    fn sway(&self, reading: Reading<'_>, position: usize) -> bool {
        let is_steered = self.steer.is_some_and(|steer| steer.resource == position);
        is_steered || !self.kept.is_empty() || reading.terms_of(position).is_some()
    }
}

impl Allocator {
    /// Grants all of the request or none of it.
    ///
    /// Once the ledger has reached its peak, neither this nor a release touches the heap, but for
    /// unusually wide requests.
    ///
    /// # Errors
    /// A [`Refusal`] that says which resource fell short, and whether waiting could help.
    #[inline]
    pub fn acquire(&mut self, request: &Request) -> Result<GrantId, Refusal> {
        match self.admit(request) {
            Some(id) => Ok(id),
            None => self.stock.refuse(request, self.picker.first_short),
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
            _ if *edition != self.edition => self.admit_any(request, &[]),
            Some((position, amount)) => self.admit_lone(position, amount),
            None => self.admit_any(request, positions),
        }
    }

    /// An acquire that does not work out why it failed.
    #[inline]
    pub(crate) fn admit(&mut self, request: &Request) -> Option<GrantId> {
        match self.lone(request) {
            Some((position, amount)) => self.admit_lone(position, amount),
            None => self.admit_any(request, &[]),
        }
    }

    pub(crate) fn admit_steered(&mut self, request: &Request, steer: Steer) -> Option<GrantId> {
        self.picker.choose_with(&self.stock, request, Hints { steer: Some(steer), kept: &[] })?;
        Some(self.commit(request))
    }

    /// `positions` are those of the first asks' resources, if they are known.
    #[inline(never)]
    fn admit_any(&mut self, request: &Request, positions: &[ResourceId]) -> Option<GrantId> {
        self.picker.choose(&self.stock, request, positions)?;
        Some(self.commit(request))
    }

    #[inline(always)]
    fn commit(&mut self, request: &Request) -> GrantId {
        let id = self.ledger.open(
            &self.picker.parts,
            #[inline(always)]
            |part| self.stock.take(part),
        );
        self.ledger.tag_new(id, request.shared_tag())
    }

    /// The position and amount of a request that can take the short cut: it has no terms, and
    /// is for one share of a simple pool, or for whole addresses of a simple pool of one block.
    #[inline(always)]
    fn lone(&self, request: &Request) -> Option<(usize, Amount)> {
        let [ask] = request.asks() else { return None };
        let (position, pool) = self.stock.look_up(&ask.name)?;
        let is_one_part = match ask.amount.form() {
            Form::Plain { whole, share } => whole == 0 || share == 0 && pool.traits.is_narrow,
            _ => false,
        };
        let has_terms = request.is_restricted() || request.shared_tag().is_some();
        (is_one_part && pool.traits.is_simple && !has_terms).then_some((position, ask.amount))
    }

    /// The same steps for one part, which needs no list. That nearly halves its time.
    #[inline(always)]
    fn admit_lone(&mut self, position: usize, amount: Amount) -> Option<GrantId> {
        self.picker.first_short = Some(0);
        match number_of(amount)? {
            (0, steps) if self.stock.resources[position].traits.is_narrow => {
                self.admit_share(position, steps)
            }
            (0, steps) => self.admit_share_by_index(position, steps),
            (wholes, _) => self.admit_wholes(position, wholes),
        }
    }

    #[inline(never)]
    fn admit_share(&mut self, position: usize, steps: u64) -> Option<GrantId> {
        let address = self.stock.resources[position].best_in_narrow(steps)?;
        Some(self.commit_share(position, address, steps))
    }

    #[inline(never)]
    fn admit_share_by_index(&mut self, position: usize, steps: u64) -> Option<GrantId> {
        let pool = &self.stock.resources[position];
        let best = pool.best_by_index(steps, |block| Bits { block, mask: !0 })?;
        Some(self.commit_share(position, best.address, steps))
    }

    #[inline(always)]
    fn commit_share(&mut self, position: usize, address: usize, steps: u64) -> GrantId {
        let (resource, basis) = (ResourceId::at(position), Basis::SHARE);
        self.stock.resources[position].take_share(address, steps, basis);
        self.ledger.open_one(move || Part::share(resource, address, steps, basis))
    }

    #[inline(never)]
    fn admit_wholes(&mut self, position: usize, wholes: u64) -> Option<GrantId> {
        let pool = &mut self.stock.resources[position];
        let bits = pool.idle_of(Bits::FIRST_BLOCK).exactly_lowest(u32::try_from(wholes).ok()?)?;
        pool.take_wholes(bits, wholes as u32);
        Some(
            self.ledger
                .open_one(move || Part::wholes(ResourceId::at(position), bits, wholes as u32)),
        )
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

/// Chooses parts. It is kept between calls, so that choosing does not allocate.
#[derive(Debug, Default)]
pub(crate) struct Picker {
    pub(super) parts: Parts,
    /// After a failure, the first ask that does not fit by itself, if that is known.
    pub(super) first_short: Option<u8>,
    /// Made when a request first needs them, since a cluster has many hosts.
    buffers: Option<Box<Buffers>>,
    pub(super) spanning: Option<Box<Spanning>>,
}

#[derive(Debug, Default)]
struct Buffers {
    /// A scope, less the wholes that were picked from it.
    unpicked: Vec<Bits>,
    options: Vec<Ranked>,
    frontier: Frontier,
    threads: cores::Threads,
}

impl Picker {
    /// Fills `parts` with those that would serve the request, if it fits.
    #[inline(always)]
    fn choose(&mut self, stock: &Stock, request: &Request, positions: &[ResourceId]) -> Option<()> {
        if request.is_restricted() {
            return self.choose_with(stock, request, Hints::default());
        }
        self.choose_as_read(Reading::plain(stock, request.asks()), request, positions, None)
    }

    /// The same for any request, with hints.
    #[inline(never)]
    pub(super) fn choose_with(
        &mut self,
        stock: &Stock,
        request: &Request,
        hints: Hints<'_>,
    ) -> Option<()> {
        let choose = |reading: Reading<'_>| {
            self.first_short = None;
            reading.fault.is_none().then_some(())?;
            self.choose_as_read(reading, request, &[], Some(&hints))
        };
        stock.read(request, choose)
    }

    /// Without `hints` there are no rules, and further capacities have yet to be read.
    #[inline(always)]
    fn choose_as_read(
        &mut self,
        reading: Reading<'_>,
        request: &Request,
        positions: &[ResourceId],
        hints: Option<&Hints<'_>>,
    ) -> Option<()> {
        let (stock, mut deferred) = (reading.stock, Deferred::default());
        self.parts.clear();
        for (at, ask) in reading.asks.iter().enumerate() {
            let known = |id: &ResourceId| (id.position(), &stock.resources[id.position()]);
            let found = positions.get(at).map(known).or_else(
                #[inline(always)]
                || stock.look_up(&ask.name),
            );
            let outcome = match (found, hints) {
                (None, _) => None,
                (Some((position, it)), _) if !it.is_pool() => {
                    self.pick_quantity(position, it, ask.amount)
                }
                (Some((position, pool)), _)
                    if pool.is_grouped() || hints.is_none() && pool.traits.has_family =>
                {
                    deferred.push(at, position);
                    Some(())
                }
                (Some((position, _)), Some(hints)) if hints.sway(reading, position) => {
                    self.pick_with(&reading, at, position, hints)
                }
                (Some((position, pool)), _) => self.pick_plainly(position, pool, ask.amount),
            };
            if outcome.is_none() {
                self.first_short =
                    u8::try_from(at).ok().filter(|_| deferred.is_empty() && hints.is_none());
                return None;
            }
        }
        match hints {
            _ if deferred.is_empty() => Some(()),
            Some(hints) => self.pick_grouped(&reading, request.max_groups(), hints.kept),
            None if stock.has_capacities => self.pick_with_capacities(stock, request, deferred),
            None => self.pick_grouped_plainly(stock, request, deferred),
        }
    }

    #[inline(always)]
    fn pick_quantity(&mut self, position: usize, quantity: &Supply, amount: Amount) -> Option<()> {
        let (wholes, steps) = number_of(amount).filter(|_| quantity.has(amount))?;
        Part::push_quantity(&mut self.parts, ResourceId::at(position), wholes, steps);
        Some(())
    }

    /// Serves an amount of an ungrouped pool that has no terms. The commonest case makes no call.
    #[inline(always)]
    fn pick_plainly(&mut self, position: usize, pool: &Supply, amount: Amount) -> Option<()> {
        if number_of(amount).is_some() && pool.traits.is_narrow && !pool.traits.rounds {
            return self.pick_in_block(Claim::as_asked(position, pool, amount)?, Bits::FIRST_BLOCK);
        }
        self.pick_any_amount(position, pool, amount)
    }

    #[inline(never)]
    fn pick_any_amount(&mut self, position: usize, pool: &Supply, amount: Amount) -> Option<()> {
        if let Some(claim) =
            Claim::as_asked(position, pool, amount).filter(|_| pool.traits.is_narrow)
        {
            return self.pick_in_block(claim, Bits::FIRST_BLOCK);
        }
        let claim = Claim::new(position, pool, LaneNeed::of(pool, amount).ok()?);
        self.pick(claim, claim.layout().everything(), &[])
    }

    /// Serves any ask of an ungrouped pool.
    #[inline(never)]
    fn pick_with(
        &mut self,
        reading: &Reading<'_>,
        at: usize,
        position: usize,
        hints: &Hints<'_>,
    ) -> Option<()> {
        match reading.claim(at, position).ok()? {
            Some(claim) if !hints.steer.is_some_and(|steer| self.pick_steered(claim, steer)) => {
                self.pick_by_call(claim, claim.layout().everything(), hints.kept)
            }
            _ => Some(()),
        }
    }

    /// Serves a claim from a scope.
    #[inline(always)]
    fn pick(&mut self, claim: Claim<'_>, scope: &Scope, kept: &[Part]) -> Option<()> {
        match *scope {
            _ if claim.pool.has_topology() => self.pick_by_topology(claim, scope, kept),
            [bits] if let Some(plain) = claim.without_rules_if_even() => {
                self.pick_in_block(plain, claim.allowed(bits))
            }
            _ => self.pick_without_topology(claim, scope),
        }
    }

    #[inline(always)]
    pub(super) fn pick_without_topology(&mut self, claim: Claim<'_>, scope: &Scope) -> Option<()> {
        match *scope {
            [bits] => self.pick_in_block(claim, bits),
            _ => self.pick_across_blocks(claim, scope),
        }
    }

    #[inline(never)]
    pub(super) fn pick_by_call(
        &mut self,
        claim: Claim<'_>,
        scope: &Scope,
        kept: &[Part],
    ) -> Option<()> {
        self.pick(claim, scope, kept)
    }

    /// The lowest addresses that can be whole, and then the strategy's best for each share.
    #[inline(always)]
    fn pick_in_block(&mut self, claim: Claim<'_>, mut bits: Bits) -> Option<()> {
        let LaneNeed { wholes, shares, .. } = claim.need;
        if wholes > 0 {
            let picked = claim.able(Role::Whole, bits).exactly_lowest(wholes)?;
            claim.record_wholes(picked, wholes, &mut self.parts);
            bits.mask ^= picked.mask;
        }
        for _ in 0..shares {
            let address = claim.best_share(&[bits])?.address;
            claim.record_share(address, &mut self.parts);
            bits.mask ^= bit(address);
        }
        Some(())
    }

    /// The same choice, without a pass over all the blocks for each share.
    #[inline(never)]
    fn pick_across_blocks(&mut self, claim: Claim<'_>, scope: &Scope) -> Option<()> {
        let (first, LaneNeed { mut wholes, shares, .. }) = (self.parts.len(), claim.need);
        for &bits in if claim.terms.is_none() { claim.pool.skip_to_idle(scope) } else { scope } {
            if wholes == 0 {
                break;
            }
            let (picked, count) = claim.able(Role::Whole, bits).lowest(wholes);
            if count > 0 {
                claim.record_wholes(picked, count, &mut self.parts);
            }
            wholes -= count;
        }
        (wholes == 0).then_some(())?;
        if shares > 0 {
            self.pick_shares_across_blocks(claim, scope, first)?;
            part::sort_by_block(&mut self.parts[first..]);
        }
        Some(())
    }

    /// The claim's wholes are the parts from `first` on.
    #[inline(never)]
    fn pick_shares_across_blocks(
        &mut self,
        claim: Claim<'_>,
        scope: &Scope,
        first: usize,
    ) -> Option<()> {
        let Self { parts, buffers, .. } = self;
        let Buffers { unpicked, options, frontier, .. } = &mut **buffers.get_or_insert_default();
        let (pool, wanted) = (claim.pool, claim.need.shares as usize);
        let scope = bits::without(scope, parts[first..].iter().map(|part| part.bits()), unpicked);
        options.clear();
        if wanted == 1 {
            options.extend(claim.best_share(scope));
        } else if let Some(((index, free), (steps, _))) = pool.index().zip(claim.even()) {
            let mut add =
                |address| options.push(Ranked { rank: pool.rank(free[address], steps), address });
            index.visit_best((steps, wanted), free, frontier, &mut add);
            let idle =
                pool.skip_to_idle(scope).iter().flat_map(|&bits| pool.idle_of(bits).addresses());
            idle.take(wanted).for_each(add);
        } else {
            claim.visit_options(scope, claim.need.shares, |option| options.push(option));
        }
        if options.len() > wanted {
            options.select_nth_unstable(wanted);
        }
        options.get(..wanted)?.iter().for_each(|it| claim.record_share(it.address, parts));
        Some(())
    }

    /// Links choose the whole set. Cores only choose which idle threads stand in for the strategy's.
    #[inline(never)]
    fn pick_by_topology(&mut self, claim: Claim<'_>, scope: &Scope, kept: &[Part]) -> Option<()> {
        if claim.layout().links.is_some() {
            return link_search::pick(claim, scope, kept, &mut self.parts);
        }
        let first = self.parts.len();
        self.pick_across_blocks(claim, scope)?;
        let threads = &mut self.buffers.get_or_insert_default().threads;
        threads.exchange(claim, scope, &mut self.parts, first);
        Some(())
    }

    /// False, with nothing picked, if the steer is not for this claim or does not work.
    fn pick_steered(&mut self, claim: Claim<'_>, Steer { resource, address }: Steer) -> bool {
        let LaneNeed { wholes, shares, .. } = claim.need;
        let applies =
            claim.positions().contains(&resource) && shares == 1 && address < claim.pool.len();
        let spoils_topology = wholes > 0 && claim.pool.has_topology();
        if !applies || spoils_topology || claim.able(Role::Share, Bits::of(address)).mask == 0 {
            return false;
        }
        let first = self.parts.len();
        claim.record_share(address, &mut self.parts);
        if wholes > 0 {
            let mut unpicked = std::mem::take(&mut self.buffers.get_or_insert_default().unpicked);
            let rest =
                bits::without(claim.layout().everything(), [Bits::of(address)], &mut unpicked);
            if self.pick_across_blocks(claim.with_counts(wholes, 0), rest).is_none() {
                self.parts.truncate(first);
            }
            self.buffers.get_or_insert_default().unpicked = unpicked;
            part::sort_by_block(&mut self.parts[first..]);
        }
        self.parts.len() > first
    }
}
