//! Nodes in order: a B+ tree whose branches know the most headroom below them, so that a search
//! skips what cannot fit.
//!
//! Between calls:
//! - a branch's cell has the order of the first node now below it, so a comparison may look at
//!   that node, and exactly the most headroom below it;
//! - every page and node knows the cell that leads to it, so a removal needs no search;
//! - no page is full, so an insertion always finds a cell, and only the root may be empty.

use smallvec::SmallVec;

use super::headroom::Headroom;
use super::marks::Marks;
use crate::cluster::members::NodeKey;
use crate::support::arena::{Arena, Key, Unchecked, key};

/// A page this small joins a neighbour, if the two make no more than `MERGED_CELLS`.
const SPARSE_CELLS: usize = CELLS / 8;
const MERGED_CELLS: usize = CELLS * 3 / 4;

/// Holds each node under a distinct value of `O`, which the caller compares.
#[derive(Debug, Clone)]
pub(super) struct Tree<O> {
    pub(super) pages: Arena<PageKey, Page<O>, Unchecked<Page<O>>>,
    pub(super) root: PageKey,
    /// By node.
    pub(super) leaf_cells: Vec<CellRef>,
    pub(super) marks: Marks,
}

impl<O: Copy + Default> Default for Tree<O> {
    fn default() -> Self {
        let mut pages = Arena::default();
        let root = pages.insert(Page::new(true));
        Self { pages, root, leaf_cells: Vec::new(), marks: Marks::default() }
    }
}

impl<O: Copy + Default + PartialEq> Tree<O> {
    #[inline]
    pub(super) fn order_of(&self, node: NodeKey) -> &O {
        let at = self.leaf_cells[node.index()];
        &self.pages[at.page()].orders[at.cell()]
    }

    #[inline]
    pub(super) fn headroom_of(&self, node: NodeKey) -> Headroom {
        let at = self.leaf_cells[node.index()];
        self.pages[at.page()].headrooms[at.cell()]
    }

    #[inline]
    pub(super) fn first_order(&self) -> Option<&O> {
        let root = &self.pages[self.root];
        (root.len() > 0).then(|| root.first_order())
    }

    /// The most of any node, column by column.
    pub(super) fn most_headroom(&self) -> Headroom {
        self.pages[self.root].most_headroom()
    }

    /// The nodes whose headroom covers `needed`, in order.
    pub(super) fn covering(&self, needed: Headroom) -> impl Iterator<Item = NodeKey> {
        let mut path = SmallVec::<[(PageKey, usize); 8]>::from_elem((self.root, 0), 1);
        std::iter::from_fn(move || {
            loop {
                let (at, position) = path.pop()?;
                let page = &self.pages[at];
                if position == page.len() {
                    continue;
                }
                path.push((at, position + 1));
                let cell = page.cell_at(position);
                match (page.headrooms[cell].covers(needed), page.is_leaf) {
                    (true, true) => return Some(page.node(cell)),
                    (true, false) => path.push((page.child(cell), 0)),
                    (false, _) => {}
                }
            }
        })
    }

    /// The first of those nodes, unless it takes entering many pages in vain to find it.
    #[inline]
    pub(super) fn first_covering(&self, needed: Headroom) -> Option<NodeKey> {
        const PATIENCE: u32 = 8;
        let (mut at, mut from, mut in_vain) = (self.root, 0, 0);
        loop {
            let page = &self.pages[at];
            let mut cells = (from..page.len()).map(|position| page.cell_at(position));
            (at, from) = match cells.find(|&cell| page.headrooms[cell].covers(needed)) {
                Some(cell) if page.is_leaf => return Some(page.node(cell)),
                Some(cell) => (page.child(cell), 0),
                None if at == self.root || in_vain == PATIENCE => return None,
                None => {
                    in_vain += 1;
                    let above = page.parent;
                    (above.page(), self.pages[above.page()].position_of(above.cell()) + 1)
                }
            };
        }
    }

    /// Adds a node that is not in the tree. `count_before` counts a page's entries before `order`.
    #[inline]
    pub(super) fn insert(
        &mut self,
        node: NodeKey,
        order: O,
        headroom: Headroom,
        count_before: impl Fn(&Page<O>) -> usize,
    ) {
        let mut at = self.root;
        let mut newest = loop {
            let page = &mut self.pages[at];
            let position = count_before(page);
            if page.is_leaf {
                let entry = PageCell { order, headroom, marks: 0, link: Link::to(node) };
                break CellRef::new(at, page.insert(position, entry));
            }
            let cell = page.cell_at(position.saturating_sub(1));
            if position == 0 {
                page.orders[cell] = order;
            }
            page.headrooms[cell] = page.headrooms[cell].most(headroom);
            page.marks[cell] = 0;
            at = page.child(cell);
        };
        if node.index() >= self.leaf_cells.len() {
            self.leaf_cells.resize(node.index() + 1, CellRef::default());
        }
        self.leaf_cells[node.index()] = newest;
        while self.pages[newest.page()].len() == CELLS {
            newest = self.split(newest);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, node: NodeKey) {
        let leaf = self.leaf_cells[node.index()];
        self.pages[leaf.page()].remove(leaf.cell());
        let mut at = leaf.page();
        while at != self.root {
            let parent = self.pages[at].parent;
            let merged = self.pages[at].len() <= SPARSE_CELLS && self.merge(at);
            if !merged && !self.summarise(at) {
                return;
            }
            at = parent.page();
        }
        while let root = &self.pages[self.root]
            && !root.is_leaf
            && root.len() == 1
        {
            let only_child = root.child(root.cell_at(0));
            self.pages.recycle(std::mem::replace(&mut self.root, only_child));
        }
    }

    /// Changes a node's entry without moving it, so `order` must keep its place.
    #[inline]
    pub(super) fn overwrite(&mut self, node: NodeKey, order: O, headroom: Headroom) {
        let mut at = self.leaf_cells[node.index()];
        let leaf = &mut self.pages[at.page()];
        (leaf.orders[at.cell()], leaf.headrooms[at.cell()]) = (order, headroom);
        // Summaries stop changing part of the way up, but marks are cleared all the way.
        let mut changed = true;
        loop {
            self.pages[at.page()].marks[at.cell()] = 0;
            if at.page() == self.root {
                return;
            }
            changed = changed && self.summarise(at.page());
            at = self.pages[at.page()].parent;
        }
    }

    /// Must follow a change to a node's answers that leaves its entry as it is.
    pub(super) fn clear_marks(&mut self, node: NodeKey) {
        self.overwrite(node, *self.order_of(node), self.headroom_of(node));
    }

    /// Brings the parent's cell for a page up to date, and says whether that changed it.
    #[inline]
    fn summarise(&mut self, at: PageKey) -> bool {
        let page = &self.pages[at];
        let (order, headroom, above) = (*page.first_order(), page.most_headroom(), page.parent);
        let (parent, cell) = (&mut self.pages[above.page()], above.cell());
        let changed = (parent.headrooms[cell] != headroom) | (parent.orders[cell] != order);
        (parent.orders[cell], parent.headrooms[cell]) = (order, headroom);
        changed
    }

    /// Moves the end of a full page to a new one, and returns the cell that leads to that.
    #[cold]
    fn split(&mut self, newest: CellRef) -> CellRef {
        // Nodes that arrive in rising order would otherwise leave every page half empty.
        let left = newest.page();
        let kept = self.pages[left].position_of(newest.cell()).clamp(CELLS / 2, MERGED_CELLS + 1);
        if left == self.root {
            self.root = self.pages.insert(Page::new(false));
            self.adopt(self.root, 0, left, 0);
        }
        let right = self.pages.insert(Page::new(self.pages[left].is_leaf));
        self.move_cells(left, kept, right);
        self.summarise(left);
        let above = self.pages[left].parent;
        let parent = &self.pages[above.page()];
        let (position, marks) = (parent.position_of(above.cell()), parent.marks[above.cell()]);
        self.adopt(above.page(), position + 1, right, marks)
    }

    /// Drops a sparse page if it is empty or can join a neighbour, and says whether it did.
    #[inline(never)]
    fn merge(&mut self, at: PageKey) -> bool {
        let above = self.pages[at].parent;
        if self.pages[at].len() == 0 {
            self.pages[above.page()].remove(above.cell());
            self.pages.recycle(at);
            return true;
        }
        let parent = &self.pages[above.page()];
        let position = parent.position_of(above.cell());
        let len = |cell: usize| self.pages[parent.child(cell)].len();
        let pair = (position.max(1)..parent.len().min(position + 2))
            .map(|right| (parent.cell_at(right - 1), parent.cell_at(right)))
            .find(|&(left, right)| len(left) + len(right) <= MERGED_CELLS);
        let Some((left_cell, right_cell)) = pair else { return false };

        let parent = &mut self.pages[above.page()];
        let (left, right) = (parent.child(left_cell), parent.child(right_cell));
        parent.marks[left_cell] &= parent.remove(right_cell).marks;
        self.move_cells(right, 0, left);
        self.pages.recycle(right);
        self.summarise(left);
        true
    }

    /// Appends to `to` the cells of `from` that lie at `start` and after.
    fn move_cells(&mut self, from: PageKey, start: usize, to: PageKey) {
        while self.pages[from].len() > start {
            let cell = self.pages[from].cell_at(start);
            let entry = self.pages[from].remove(cell);
            self.put(to, self.pages[to].len(), entry);
        }
    }

    fn adopt(&mut self, parent: PageKey, position: usize, child: PageKey, marks: u64) -> CellRef {
        let (order, headroom) =
            (*self.pages[child].first_order(), self.pages[child].most_headroom());
        self.put(parent, position, PageCell { order, headroom, marks, link: Link::to(child) })
    }

    /// Inserts an entry, and tells its node or child page where it now is.
    fn put(&mut self, at: PageKey, position: usize, entry: PageCell<O>) -> CellRef {
        let page = &mut self.pages[at];
        let here = CellRef::new(at, page.insert(position, entry));
        if page.is_leaf {
            self.leaf_cells[page.node(here.cell()).index()] = here;
        } else {
            let child = page.child(here.cell());
            self.pages[child].parent = here;
        }
        here
    }
}

// One page of a tree: up to sixteen cells, which stay put while their order changes.
//
// The order is a permutation of the cell numbers, four bits each, in one word. Inserting or
// removing a cell shifts part of that word and moves no entry, so a [`CellRef`] stays good until
// its page splits or merges.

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
