//! An acquire, from top to bottom.
//!
//! 1. **Resolve.** Each amount's name is looked up, and an amount of a pool becomes a [`Claim`]. Where
//!    further capacities or rules tie amounts together, a `reading` of the whole request does that.
//! 2. **Choose.** Each claim picks its whole addresses, lowest first, and then its shares, by the
//!    strategy. Claims on grouped pools wait until all are known, and then pick from the `groups` that
//!    suit them together. Choosing only reads, and yields a list of [`Part`]s.
//! 3. **Commit.** The ledger records the parts, and takes them from the stock.
//!
//! So a refusal has nothing to undo, and trials, counts and resizes choose by the same code. A release
//! is step 3 backwards. The one short cut is for a *lone* request, whose grant is a single part.

use smallvec::SmallVec;

use super::bits::{Bits, Scope, bit};
use super::claim::{Claim, Claims};
use super::grant::{Edition, GrantId, UnknownGrant};
use super::groups::{Demerit, EvenClaim};
use super::host::Allocator;
use super::index::Frontier;
use super::need::{Lane, Role, size_of};
use super::part::{self, Basis, Part, Parts};
use super::refusal::Refusal;
use super::spanning::Spanning;
use super::stock::Stock;
use super::supply::{Ranked, Supply};
use super::{cores, link_search};
use crate::amount::{Amount, Form, Total};
use crate::name::Name;
use crate::request::Request;

/// A request with its names looked up, from [`Allocator::prepare`].
///
/// It is only a short cut: after the host has changed, or on another host, it still gives what
/// [`acquire`](Allocator::acquire) would, at that call's speed.
#[derive(Debug, Clone)]
pub struct Prepared {
    /// The state of the host for which the rest holds.
    edition: Edition,
    /// Of each ask's resource. `None` if the host lacks one, or if the request needs a reading.
    positions: Option<Box<[usize]>>,
    lone: Option<Lone>,
    request: Request,
}

/// A request for one share of a simple pool, or for whole addresses that will be in one block.
#[derive(Debug, Clone, Copy)]
enum Lone {
    Share { position: usize, steps: u64, is_small: bool },
    Wholes { position: usize, count: u32 },
}

/// Sends a request's single share of an ungrouped pool to one address, in place of the strategy.
/// The strategy chooses after all if the request would not fit that way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Steer {
    pub(crate) resource: usize,
    pub(crate) address: usize,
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
        let positions = request.asks().iter().map(|ask| self.stock.position(&ask.name));
        let positions = positions.collect::<Option<_>>().filter(|_| !self.stock.has_terms(request));
        let (lone, request) = (self.lone(request), request.clone());
        Prepared { edition: self.edition, positions, lone, request }
    }

    /// [`acquire`](Self::acquire), without working out why it failed; [`check`](Self::check) tells.
    #[inline]
    pub fn acquire_prepared(&mut self, prepared: &Prepared) -> Option<GrantId> {
        match prepared {
            _ if prepared.edition != self.edition => self.admit_any(&prepared.request),
            Prepared { lone: Some(lone), .. } => self.admit_lone(*lone),
            Prepared { positions: Some(known), request, .. } => self.admit_known(request, known),
            Prepared { request, .. } => self.admit_any(request),
        }
    }

    /// An acquire that does not work out why it failed.
    #[inline]
    pub(crate) fn admit(&mut self, request: &Request) -> Option<GrantId> {
        match self.lone(request) {
            Some(lone) => self.admit_lone(lone),
            None => self.admit_any(request),
        }
    }

    #[inline(never)]
    fn admit_any(&mut self, request: &Request) -> Option<GrantId> {
        self.picker.choose(&self.stock, request)?;
        Some(self.ledger.open_for(request, &self.picker.parts, &mut self.stock))
    }

    #[inline(never)]
    fn admit_known(&mut self, request: &Request, positions: &[usize]) -> Option<GrantId> {
        let (resources, mut positions) = (self.stock.resources(), positions.iter());
        self.picker.choose_by_ask(&self.stock, request, |_| resources.get(*positions.next()?))?;
        Some(self.ledger.open_for(request, &self.picker.parts, &mut self.stock))
    }

    pub(crate) fn admit_steered(&mut self, request: &Request, steer: Steer) -> Option<GrantId> {
        self.picker.choose_by_reading(&self.stock, request, Some(steer))?;
        Some(self.ledger.open_for(request, &self.picker.parts, &mut self.stock))
    }

    #[inline(always)]
    fn lone(&self, request: &Request) -> Option<Lone> {
        let ask = request.only_ask()?;
        let pool = self.stock.get(&ask.name).filter(|pool| pool.traits.is_simple)?;
        let (position, is_small) = (pool.position(), pool.traits.is_small_and_simple);
        match ask.amount.form() {
            Form::Plain { whole: 0, share } => {
                Some(Lone::Share { position, steps: share, is_small })
            }
            Form::Plain { whole, share: 0 } if whole == 1 || is_small => {
                Some(Lone::Wholes { position, count: whole.try_into().ok()? })
            }
            _ => None,
        }
    }

    /// The same three steps with no list of parts, which nearly halves their time.
    #[inline(always)]
    fn admit_lone(&mut self, lone: Lone) -> Option<GrantId> {
        self.picker.first_short = Some(0);
        match lone {
            Lone::Share { position, steps, is_small: true } => {
                self.admit_share::<true>(position, steps)
            }
            Lone::Share { position, steps, .. } => self.admit_share::<false>(position, steps),
            Lone::Wholes { position, count } => self.admit_wholes(position, count),
        }
    }

    #[inline(never)]
    fn admit_share<const IS_SMALL: bool>(
        &mut self,
        position: usize,
        steps: u64,
    ) -> Option<GrantId> {
        let pool = &self.stock.resources[position];
        let address = if IS_SMALL { pool.best_in_small(steps) } else { pool.best_by_index(steps) }?;
        let part = Part::share(position, address, steps, Basis::SHARE);
        Some(self.ledger.open(&[part], &mut self.stock))
    }

    #[inline(never)]
    fn admit_wholes(&mut self, position: usize, count: u32) -> Option<GrantId> {
        let pool = &self.stock.resources[position];
        let part = Part::wholes(position, pool.first_idle_block().exactly_lowest(count)?, count);
        Some(self.ledger.open(&[part], &mut self.stock))
    }

    /// Ends a grant and frees what it held.
    ///
    /// # Errors
    /// If the grant was released already, or belongs to another allocator.
    #[inline]
    pub fn release(&mut self, id: GrantId) -> Result<(), UnknownGrant> {
        self.ledger.close(id, &mut self.stock)
    }
}

/// Chooses parts. It is kept between calls, so that choosing does not allocate.
#[derive(Debug, Default)]
pub(crate) struct Picker {
    pub(super) parts: Parts,
    /// After a failure, the place of the first ask that does not fit by itself, if that is known.
    first_short: Option<usize>,
    /// What a grant that is growing has already. Its links to the new addresses count.
    pub(super) kept: Box<[Part]>,
    /// Made when a request first needs them, since a cluster has many hosts.
    buffers: Option<Box<Buffers>>,
    pub(super) spanning: Option<Box<Spanning>>,
}

#[derive(Debug, Default)]
struct Buffers {
    options: Vec<Ranked>,
    frontier: Frontier,
    threads: cores::Threads,
}

impl Picker {
    /// Fills `parts` with those that would serve the request, if it fits.
    #[inline(always)]
    pub(super) fn choose(&mut self, stock: &Stock, request: &Request) -> Option<()> {
        if stock.has_terms(request) {
            return self.choose_by_reading(stock, request, None);
        }
        let resources = stock.resources();
        self.choose_by_ask(stock, request, |name| resources.iter().find(|it| *name == it.name))
    }

    /// Serves each ask as it comes. `find` is called for each in turn, and gives its resource.
    #[inline(always)]
    fn choose_by_ask<'a>(
        &mut self,
        stock: &Stock,
        request: &Request,
        mut find: impl FnMut(&Name) -> Option<&'a Supply>,
    ) -> Option<()> {
        let mut grouped = SmallVec::<[EvenClaim<'_>; 8]>::new();
        self.parts.clear();
        for (at, ask) in request.asks().iter().enumerate() {
            let outcome = match find(&ask.name) {
                None => None,
                // The commonest pool makes no call, and the compiler knows that its claim is even.
                Some(pool)
                    if pool.traits.is_small_and_simple
                        && let Some(lane) = Lane::as_asked(pool, ask.amount) =>
                {
                    self.pick_in_block(&lane.into(), Bits::FIRST_BLOCK, &mut Demerit::default())
                }
                Some(quantity) if !quantity.is_pool() => {
                    size_of(ask.amount).and_then(|size| self.pick_quantity(quantity, size))
                }
                Some(pool) if pool.is_grouped() => {
                    let Some(mut claim) = EvenClaim::of(pool, ask.amount) else {
                        return self.choose_by_reading(stock, request, None);
                    };
                    // Shares are the dearest to pick, so they wait until a group has the wholes.
                    if let Some(first) = grouped.first_mut().filter(|it| it.shares > claim.shares) {
                        std::mem::swap(first, &mut claim);
                    }
                    grouped.push(claim);
                    continue;
                }
                Some(pool) => self.pick_amount(pool, ask.amount),
            };
            if outcome.is_none() {
                self.first_short = grouped.is_empty().then_some(at);
                return None;
            }
        }
        if grouped.is_empty() {
            return Some(());
        }
        self.first_short = None;
        self.pick_grouped(&mut grouped, request.max_groups())
    }

    /// Serves the asks together, as further capacities and rules demand.
    #[inline(never)]
    pub(super) fn choose_by_reading(
        &mut self,
        stock: &Stock,
        request: &Request,
        steer: Option<Steer>,
    ) -> Option<()> {
        self.first_short = None;
        self.parts.clear();
        stock.read(request, |reading| {
            reading.fault.is_none().then_some(())?;
            for &(quantity, size) in &reading.quantities {
                self.pick_quantity(quantity, size)?;
            }
            let mut grouped = Claims::new();
            for claim in &reading.claims {
                if claim.pool().is_grouped() {
                    grouped.push(*claim);
                } else if !steer.is_some_and(|steer| self.pick_steered(claim, steer)) {
                    self.pick(claim, claim.layout().everything(), &mut Demerit::default())?;
                }
            }
            if !grouped.is_empty() {
                self.pick_grouped(&mut grouped, reading.max_groups)?;
            }
            Some(())
        })
    }

    #[inline(always)]
    fn pick_quantity(&mut self, quantity: &Supply, size: Total) -> Option<()> {
        quantity.has(size).then(|| self.parts.push(Part::amount(quantity.position(), size)))
    }

    #[inline(never)]
    fn pick_amount(&mut self, pool: &Supply, amount: Amount) -> Option<()> {
        let claim = Claim::from(Lane::of(pool, amount).ok()?);
        self.pick(&claim, pool.layout().everything(), &mut Demerit::default())
    }

    /// Serves a claim from a scope, and adds what speaks against its addresses to `demerit`.
    #[inline(always)]
    pub(super) fn pick(
        &mut self,
        claim: &Claim<'_>,
        scope: &Scope,
        demerit: &mut Demerit,
    ) -> Option<()> {
        match *scope {
            _ if claim.has_topology => self.pick_by_topology(*claim, scope, demerit),
            [bits] => self.pick_in_block(claim, bits, demerit),
            _ => self.pick_across_blocks(*claim, scope, demerit),
        }
    }

    /// The same out of line, for where speed matters less than size and the demerit is of no use.
    #[inline(never)]
    pub(super) fn pick_by_call(&mut self, claim: Claim<'_>, scope: &Scope) -> Option<()> {
        self.pick(&claim, scope, &mut Demerit::default())
    }

    /// The lowest addresses that can be whole, and then the strategy's best for each share.
    #[inline(always)]
    pub(super) fn pick_in_block(
        &mut self,
        claim: &Claim<'_>,
        mut bits: Bits,
        demerit: &mut Demerit,
    ) -> Option<()> {
        if claim.wholes > 0 {
            let picked = claim.able(Role::Whole, bits).exactly_lowest(claim.wholes)?;
            claim.record_wholes(picked, claim.wholes, &mut self.parts);
            bits.mask ^= picked.mask;
        }
        for _ in 0..claim.shares {
            let best = claim.best_in_block(bits)?;
            demerit.add_share(claim, bits, best);
            claim.record_share(best.address, &mut self.parts);
            bits.mask ^= bit(best.address);
        }
        Some(())
    }

    /// The same choice, without a pass over all the blocks for each share.
    #[inline(never)]
    fn pick_across_blocks(
        &mut self,
        claim: Claim<'_>,
        scope: &Scope,
        demerit: &mut Demerit,
    ) -> Option<()> {
        let first = self.parts.len();
        let blocks =
            if claim.further.is_empty() { claim.pool().skip_to_idle(scope) } else { scope };
        let past_wholes = self.pick_wholes(&claim, blocks.iter().copied())?;
        if claim.shares > 0 {
            self.pick_shares(&claim, scope, past_wholes, demerit)?;
            part::sort_by_block(&mut self.parts[first..]);
        }
        Some(())
    }

    /// Picks the lowest addresses that can be whole, and returns the address after the last.
    #[inline(always)]
    fn pick_wholes(
        &mut self,
        claim: &Claim<'_>,
        mut blocks: impl Iterator<Item = Bits>,
    ) -> Option<usize> {
        let (mut wanted, mut end) = (claim.wholes, 0);
        while wanted > 0 {
            let (picked, count) = claim.able(Role::Whole, blocks.next()?).lowest(wanted);
            if count > 0 {
                claim.record_wholes(picked, count, &mut self.parts);
                end = picked.block * 64 + picked.mask.ilog2() as usize + 1;
            }
            wanted -= count;
        }
        Some(end)
    }

    /// Picks the best shares, but not on the addresses below `past_wholes` that were picked whole.
    #[inline(never)]
    fn pick_shares(
        &mut self,
        claim: &Claim<'_>,
        scope: &Scope,
        past_wholes: usize,
        demerit: &mut Demerit,
    ) -> Option<()> {
        let Buffers { options, frontier, .. } = &mut **self.buffers.get_or_insert_default();
        let (pool, count, wanted) = (claim.pool(), claim.count(), claim.shares as usize);
        options.clear();
        match claim.even().filter(|_| claim.barred.is_empty() && pool.is_indexed()) {
            Some((steps, _)) => pool.options_by_index(steps, count as usize, frontier, options),
            None => {
                let all = scope.iter().flat_map(|&it| claim.contenders(it, count).addresses());
                options.extend(all.filter_map(|address| claim.ranked(address)));
            }
        }
        let is_whole = |at| at < past_wholes && claim.able(Role::Whole, Bits::of(at)).mask != 0;
        options.retain(|option| !is_whole(option.address));
        if options.len() > wanted {
            options.select_nth_unstable(wanted);
        }
        for &option in options.get(..wanted)? {
            demerit.add_share(claim, Bits::of(option.address), option);
            claim.record_share(option.address, &mut self.parts);
        }
        Some(())
    }

    /// Links choose the whole set. Cores only choose which idle threads stand in for the strategy's.
    #[inline(never)]
    fn pick_by_topology(
        &mut self,
        claim: Claim<'_>,
        scope: &Scope,
        demerit: &mut Demerit,
    ) -> Option<()> {
        if !claim.has_cores() {
            return link_search::pick(&claim, scope, &self.kept, &mut self.parts, demerit);
        }
        let first = self.parts.len();
        self.pick_across_blocks(claim, scope, demerit)?;
        let threads = &mut self.buffers.get_or_insert_default().threads;
        threads.exchange(&claim, scope, &mut self.parts, first);
        Some(())
    }

    /// False, with nothing picked, if the steer is not for this claim or does not work.
    fn pick_steered(&mut self, claim: &Claim<'_>, Steer { resource, address }: Steer) -> bool {
        let applies = claim.positions().contains(&resource) && claim.shares == 1;
        let spoils_topology = claim.wholes > 0 && claim.has_topology;
        let is_able =
            || address < claim.pool().len() && claim.able(Role::Share, Bits::of(address)).mask != 0;
        if !applies || spoils_topology || !is_able() {
            return false;
        }
        let first = self.parts.len();
        claim.record_share(address, &mut self.parts);
        let others = claim.layout().everything().iter().map(|bits| bits.without(address));
        if self.pick_wholes(claim, others).is_none() {
            self.parts.truncate(first);
        }
        part::sort_by_block(&mut self.parts[first..]);
        self.parts.len() > first
    }
}
