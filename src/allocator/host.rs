//! The allocator itself: a stock and a ledger, and the calls that read them.

use super::acquire::Picker;
use super::grant::{Edition, Grant, GrantId, UnknownGrant};
use super::ledger::Ledger;
use super::refusal::Refusal;
use super::stock::Stock;
use crate::amount::Total;
use crate::request::Request;

/// The accounts of one host. It has no lock, clock or I/O, and a failed call changes nothing.
///
/// The same calls give the same addresses on every platform. A clone inherits the live grants
/// under their ids; later grants of either copy are foreign to the other.
///
/// ```
/// use slotwise::{Allocator, Amount, Pool, Reason, Request};
///
/// let mut host = Allocator::builder().pool("gpu", Pool::new(["0", "1"])).build()?;
/// let task = Request::new().with("gpu", "0.6".parse::<Amount>()?);
///
/// let first = host.acquire(&task)?;
/// let second = host.acquire(&task)?;
/// assert!(host.grant(second)?.addresses("gpu").eq(["1"]));
/// assert_eq!(host.acquire(&task).unwrap_err().reason(), Reason::Fragmented);
///
/// host.release(first)?;
/// assert!(host.release(first).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Allocator {
    pub(super) stock: Stock,
    pub(super) ledger: Ledger,
    pub(super) edition: Edition,
    pub(super) picker: Picker,
}

impl Clone for Allocator {
    fn clone(&self) -> Self {
        Self {
            stock: self.stock.clone(),
            ledger: self.ledger.clone(),
            picker: Picker::default(),
            ..*self
        }
    }
}

impl Allocator {
    /// A host with no grants.
    pub(super) fn of(stock: Stock) -> Self {
        let (ledger, picker) = Default::default();
        Self { stock, ledger, edition: Edition::new(), picker }
    }

    /// Releases every grant with this tag, as when its owner has died, and returns their ids.
    pub fn release_tagged(&mut self, tag: &str) -> Vec<GrantId> {
        let mut ids: Vec<_> = self.tagged(tag).map(Grant::id).collect();
        ids.retain(|&id| self.release(id).is_ok());
        ids
    }

    /// The live grants with this tag, in order of their ids.
    pub fn tagged<'a>(&'a self, tag: &str) -> impl Iterator<Item = Grant<'a>> + use<'a> {
        let mut ids: Vec<_> = self.ledger.tags.bearers(tag).collect();
        ids.sort_unstable();
        ids.into_iter().filter_map(|id| self.grant(id).ok())
    }

    /// Whether [`acquire`](Self::acquire) would succeed now.
    ///
    /// # Errors
    /// The refusal that it would give.
    pub fn check(&self, request: &Request) -> Result<(), Refusal> {
        self.stock.refusal(request).map_or(Ok(()), Err)
    }

    /// How many times [`acquire`](Self::acquire) would succeed in a row; `u64::MAX` for a request
    /// for nothing.
    ///
    /// It counts in bulk, so a tiny share costs little more than a large one.
    pub fn capacity_for(&self, request: &Request) -> u64 {
        self.stock.capacity_for(request)
    }

    /// Looks at a live grant.
    ///
    /// # Errors
    /// If the grant was released already, or belongs to another allocator.
    #[inline]
    pub fn grant(&self, id: GrantId) -> Result<Grant<'_>, UnknownGrant> {
        self.ledger.check(id).map(|()| Grant { stock: &self.stock, ledger: &self.ledger, id })
    }

    /// Every live grant, oldest first.
    pub fn grants(&self) -> impl ExactSizeIterator<Item = Grant<'_>> {
        let mut ids: Vec<_> = self.ledger.ids().collect();
        ids.sort_unstable();
        ids.into_iter().map(|id| Grant { stock: &self.stock, ledger: &self.ledger, id })
    }

    pub(crate) fn grants_in_any_order(&self) -> impl Iterator<Item = Grant<'_>> {
        self.ledger.ids().map(|id| Grant { stock: &self.stock, ledger: &self.ledger, id })
    }

    /// The names of the pools and quantities, in declared order.
    pub fn resources(&self) -> impl ExactSizeIterator<Item = &str> {
        self.stock.resources.iter().map(|resource| resource.name.as_str())
    }

    /// The number of a pool's addresses, disabled ones included, or the size of a quantity. Zero
    /// for a resource that the host lacks.
    pub fn capacity(&self, resource: &str) -> Total {
        self.stock.find(resource).map_or(Total::ZERO, |at| self.stock.resources[at].capacity)
    }

    /// How much of a resource is held by grants. Under the name of a pool that has further
    /// capacities, each device counts by the fullest of them.
    pub fn held(&self, resource: &str) -> Total {
        self.stock.find(resource).map_or(Total::ZERO, |at| self.stock.held(at))
    }

    /// How much of a resource is free on enabled addresses, counted in the same way. It may be in
    /// pieces that are too small for a request, so ask [`check`](Self::check) whether one fits.
    pub fn free(&self, resource: &str) -> Total {
        self.stock.find(resource).map_or(Total::ZERO, |at| self.stock.free(at))
    }

    pub(crate) fn stock(&self) -> &Stock {
        &self.stock
    }

    /// The same host with nothing held. Disabled addresses stay disabled.
    pub(crate) fn idle_copy(&self) -> Self {
        let mut stock = self.stock.clone();
        stock.give_back_all(self.ledger.all_parts());
        Self::of(stock)
    }

    /// The same host with nothing held and every address enabled.
    pub(crate) fn pristine_copy(&self) -> Self {
        Self::of(self.stock.pristine())
    }
}
