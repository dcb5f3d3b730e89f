//! One page of a tree: up to sixteen cells, which stay put while their order changes.
//!
//! The order is a permutation of the cell numbers, four bits each, in one word. Inserting or
//! removing a cell shifts part of that word and moves no entry, so a [`CellRef`] stays good until
//! its page splits or merges.

use crate::cluster::headroom::Headroom;
use crate::cluster::members::NodeKey;
use crate::support::arena::{Key, key};

pub(super) const CELLS: usize = 16;

key! {
    pub(super) struct PageKey;
}

/// A cell of a page, packed into one word.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct CellRef(u32);

impl CellRef {
    #[inline]
    pub(super) fn new(page: PageKey, cell: usize) -> Self {
        Self((page.index() * CELLS + cell) as u32)
    }

    #[inline]
    pub(super) fn page(self) -> PageKey {
        PageKey::at(self.0 as usize / CELLS)
    }

    #[inline]
    pub(super) fn cell(self) -> usize {
        self.0 as usize % CELLS
    }
}

/// What a cell leads to: a node in a leaf, and a page in a branch.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Link(u32);

impl Link {
    #[inline]
    pub(super) fn to(key: impl Key) -> Self {
        Self(key.index() as u32)
    }
}

/// What a cell holds. In a leaf it describes one node; above, all the nodes under a child page.
#[derive(Debug, Clone, Copy)]
pub(super) struct PageCell<O> {
    /// That of the first node below.
    pub(super) order: O,
    /// The most of any node below, column by column.
    pub(super) headroom: Headroom,
    /// A bit for each remembered question that no node below answers.
    pub(super) marks: u64,
    pub(super) link: Link,
}

/// Entries are stored by field, so that a search reads only the fields it compares.
#[derive(Debug, Clone)]
#[repr(C, align(64))]
pub(super) struct Page<O> {
    /// [`Headroom::CLOSED`] in unused cells, so a maximum can run over all without a branch.
    pub(super) headrooms: [Headroom; CELLS],
    pub(super) orders: [O; CELLS],
    pub(super) marks: [u64; CELLS],
    links: [Link; CELLS],
    /// The numbers of the used cells in order, from the low bits, then those of the unused.
    permutation: u64,
    /// The cell that leads here. Unused in the root.
    pub(super) parent: CellRef,
    len: u8,
    pub(super) is_leaf: bool,
}

impl<O: Copy + Default> Page<O> {
    pub(super) fn new(is_leaf: bool) -> Self {
        Self {
            headrooms: [Headroom::CLOSED; CELLS],
            orders: [O::default(); CELLS],
            marks: [0; CELLS],
            links: [Link::default(); CELLS],
            permutation: 0xFEDC_BA98_7654_3210,
            parent: CellRef::default(),
            len: 0,
            is_leaf,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.into()
    }

    #[inline]
    pub(super) fn node(&self, cell: usize) -> NodeKey {
        debug_assert!(self.is_leaf);
        NodeKey::at(self.links[cell].0 as usize)
    }

    #[inline]
    pub(super) fn child(&self, cell: usize) -> PageKey {
        debug_assert!(!self.is_leaf);
        PageKey::at(self.links[cell].0 as usize)
    }

    /// The cell at a position in the order.
    #[inline]
    pub(super) fn cell_at(&self, position: usize) -> usize {
        (self.permutation >> (4 * position)) as usize % CELLS
    }

    /// The used cells, in order.
    #[inline]
    pub(super) fn cells(&self) -> impl Iterator<Item = usize> + use<O> {
        let permutation = self.permutation;
        (0..self.len()).map(move |position| (permutation >> (4 * position)) as usize % CELLS)
    }

    #[inline]
    pub(super) fn position_of(&self, cell: usize) -> usize {
        const ONES: u64 = u64::MAX / 15;
        // Subtracting one from every nibble borrows first at the only one that is zero.
        let differences = self.permutation ^ (ONES * cell as u64);
        (differences.wrapping_sub(ONES) & !differences & (ONES << 3)).trailing_zeros() as usize / 4
    }

    /// How many entries come before a new one, by the fewest comparisons.
    #[inline]
    pub(super) fn count_before(&self, precedes: impl Fn(&O) -> bool) -> usize {
        [8, 4, 2, 1].into_iter().fold(0, |count, step| {
            let last = count + step - 1;
            let is_before = last < self.len() && precedes(&self.orders[self.cell_at(last)]);
            count + step * usize::from(is_before)
        })
    }

    /// The same where a comparison is cheap. `precedes` may be given the orders of unused cells, and
    /// what it says of those does not count.
    #[inline]
    pub(super) fn count_before_at_once(&self, precedes: impl Fn(&O) -> bool) -> usize {
        // Two rounds of three comparisons, which need not wait for each other as a bisection's do.
        // They are added up, since half of any branches would be mispredicted.
        let is_before = |position: usize| {
            usize::from((position < self.len()) & precedes(&self.orders[self.cell_at(position)]))
        };
        let start = 4 * (is_before(3) + is_before(7) + is_before(11));
        start + is_before(start) + is_before(start + 1) + is_before(start + 2)
    }

    #[inline]
    pub(super) fn first_order(&self) -> &O {
        &self.orders[self.cell_at(0)]
    }

    #[inline]
    pub(super) fn most_headroom(&self) -> Headroom {
        Headroom::most_of(&self.headrooms)
    }

    /// Adds an entry to a page that is not full, and returns its cell.
    #[inline]
    pub(super) fn insert(&mut self, position: usize, entry: PageCell<O>) -> usize {
        let cell = self.cell_at(CELLS - 1);
        let (old, before) = (self.permutation, (1 << (4 * position)) - 1);
        self.permutation = old & before | (cell as u64) << (4 * position) | (old & !before) << 4;
        self.len += 1;
        (self.orders[cell], self.headrooms[cell]) = (entry.order, entry.headroom);
        (self.marks[cell], self.links[cell]) = (entry.marks, entry.link);
        cell
    }

    #[inline]
    pub(super) fn remove(&mut self, cell: usize) -> PageCell<O> {
        let (old, before) = (self.permutation, (1 << (4 * self.position_of(cell))) - 1);
        self.permutation = old & before | (old >> 4) & !before | (cell as u64) << 60;
        self.len -= 1;
        let headroom = std::mem::replace(&mut self.headrooms[cell], Headroom::CLOSED);
        let (order, marks, link) = (self.orders[cell], self.marks[cell], self.links[cell]);
        PageCell { order, headroom, marks, link }
    }
}
