//! Nodes in order: a B+ tree whose branches know the most headroom below them, so that a search
//! skips what cannot fit. Its cells also carry the dead-end `marks`.
//!
//! Between calls:
//! - a branch's cell has the rank of the first node now below it, so a comparison may look at
//!   that node, and exactly the most headroom below it;
//! - every page and node knows the cell that leads to it, so a removal needs no search;
//! - no page is full, so an insertion always finds a cell, and only the root may be empty.

use super::headroom::Headroom;
use super::marks::{Marks, NodeChange};
use super::rank::NodeRank;
use crate::cluster::members::{Members, NodeKey};
use crate::support::arena::{Arena, Key, Unchecked, key};

/// A page this small joins a neighbour, if the two make no more than `MERGED_CELLS`.
const SPARSE_CELLS: usize = CELLS / 4;
const MERGED_CELLS: usize = CELLS * 3 / 4;

/// Holds each node under its rank.
#[derive(Debug, Clone)]
pub(super) struct Tree {
    pub(super) pages: Arena<PageKey, Page, Unchecked<Page>>,
    pub(super) root: PageKey,
    /// By node.
    pub(super) leaf_cells: Vec<CellRef>,
    pub(super) marks: Marks,
    /// While every rank has been [like](NodeRank::is_like) the others, none needs checking for it.
    ranks_are_alike: bool,
}

impl Default for Tree {
    fn default() -> Self {
        let mut pages = Arena::default();
        let root = pages.insert(Page::new(true));
        Self { pages, root, leaf_cells: Vec::new(), marks: Marks::default(), ranks_are_alike: true }
    }
}

/// Where a walk through the tree goes on.
pub(super) struct Cursor {
    page: PageKey,
    position: usize,
    /// How far the page is below the root.
    pub(super) depth: u32,
}

impl Tree {
    #[inline]
    pub(super) fn rank_of(&self, node: NodeKey) -> &NodeRank {
        let at = self.leaf_cells[node.index()];
        &self.pages[at.page()].ranks[at.cell()]
    }

    #[inline]
    pub(super) fn headroom_of(&self, node: NodeKey) -> Headroom {
        let at = self.leaf_cells[node.index()];
        self.pages[at.page()].headrooms[at.cell()]
    }

    /// The most of any node, column by column.
    pub(super) fn most_headroom(&self) -> Headroom {
        self.pages[self.root].most_headroom()
    }

    /// The nodes whose headroom covers `needed`, in order.
    pub(super) fn covering(&self, needed: Headroom) -> impl Iterator<Item = NodeKey> {
        let mut cursor = self.start();
        let covers = move |page: &Page, cell: usize| page.headrooms[cell].covers(needed);
        std::iter::from_fn(move || self.advance(&mut cursor, covers)).filter_map(|(_, node)| node)
    }

    #[inline]
    pub(super) fn start(&self) -> Cursor {
        Cursor { page: self.root, position: 0, depth: 0 }
    }

    /// Walks on through the cells that it `may_enter`. It stops at a leaf's cell, and gives its node
    /// too, or on coming back to a branch's cell from below.
    #[inline(always)]
    pub(super) fn advance(
        &self,
        cursor: &mut Cursor,
        mut may_enter: impl FnMut(&Page, usize) -> bool,
    ) -> Option<(CellRef, Option<NodeKey>)> {
        loop {
            let (page, depth) = (&self.pages[cursor.page], cursor.depth);
            let mut cells = page.cells_from(cursor.position).zip(cursor.position..);
            let Some((cell, position)) = cells.find(|&(cell, _)| may_enter(page, cell)) else {
                let (above, depth) = (page.parent, depth.checked_sub(1)?);
                let position = self.pages[above.page()].position_of(above.cell()) + 1;
                *cursor = Cursor { page: above.page(), position, depth };
                return Some((above, None));
            };
            if page.is_leaf {
                cursor.position = position + 1;
                return Some((CellRef::new(cursor.page, cell), Some(page.node(cell))));
            }
            *cursor = Cursor { page: page.child(cell), position: 0, depth: depth + 1 };
        }
    }

    /// Gives a node that has changed its new rank and headroom.
    #[inline(always)]
    pub(super) fn update(
        &mut self,
        rank: NodeRank,
        headroom: Headroom,
        change: NodeChange,
        members: &Members,
    ) {
        let at = self.leaf_cells[rank.node.index()];
        let leaf = &self.pages[at.page()];
        let marks = self.marks.after(change, leaf.marks[at.cell()], rank.node, members);
        // Under the policies that go by joining order, a node never moves.
        if rank.is_surely(&leaf.ranks[at.cell()]) {
            self.overwrite(rank, headroom, marks);
        } else {
            // A node that has lost its marks would clear those of the cells that it moves under.
            let regained = match change {
                NodeChange::Filled => 0,
                _ => self.marks.beyond(headroom),
            };
            self.remove(rank.node);
            self.insert(rank, headroom, marks | regained, members);
        }
    }

    /// Adds a node that is not in the tree.
    pub(super) fn add(&mut self, rank: NodeRank, headroom: Headroom, members: &Members) {
        self.insert(rank, headroom, self.marks.barring(&members[rank.node]), members);
    }

    #[inline(always)]
    fn insert(&mut self, rank: NodeRank, headroom: Headroom, marks: u64, members: &Members) {
        let root = &self.pages[self.root];
        self.ranks_are_alike &=
            rank.is_like(if root.len() > 0 { root.first_rank() } else { &rank });
        let entry = PageCell { rank, headroom, marks, link: Link::to(rank.node) };
        match self.ranks_are_alike {
            true => self.insert_by(entry, |page| page.count_like_before(&rank)),
            false => {
                self.insert_by(entry, |page| page.count_before(|it| it.precedes(&rank, members)))
            }
        }
    }

    #[inline(always)]
    fn insert_by(&mut self, entry: PageCell, count_before: impl Fn(&Page) -> usize) {
        let node = entry.rank.node;
        let mut at = self.root;
        let mut newest = loop {
            let page = &mut self.pages[at];
            let position = count_before(page);
            if page.is_leaf {
                break CellRef::new(at, page.insert(position, entry));
            }
            let cell = page.cell_at(position.saturating_sub(1));
            if position == 0 {
                page.ranks[cell] = entry.rank;
            }
            page.headrooms[cell] = page.headrooms[cell].most(entry.headroom);
            page.marks[cell] &= entry.marks;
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

    /// Changes a node's entry without moving it, so `rank` must keep its place.
    #[inline]
    pub(super) fn overwrite(&mut self, rank: NodeRank, headroom: Headroom, marks: u64) {
        let mut at = self.leaf_cells[rank.node.index()];
        let leaf = &mut self.pages[at.page()];
        (leaf.ranks[at.cell()], leaf.headrooms[at.cell()]) = (rank, headroom);
        leaf.marks[at.cell()] = marks;
        // Summaries stop changing part of the way up, but marks may be lost all the way.
        let mut changed = true;
        while at.page() != self.root {
            changed = changed && self.summarise(at.page());
            at = self.pages[at.page()].parent;
            self.pages[at.page()].marks[at.cell()] &= marks;
        }
    }

    /// Brings the parent's cell for a page up to date, and says whether that changed it.
    #[inline]
    fn summarise(&mut self, at: PageKey) -> bool {
        let page = &self.pages[at];
        let (rank, headroom, above) = (*page.first_rank(), page.most_headroom(), page.parent);
        let marks = page.common_marks();
        let (parent, cell) = (&mut self.pages[above.page()], above.cell());
        let changed = (parent.headrooms[cell] != headroom)
            | (parent.ranks[cell] != rank)
            | (marks & !parent.marks[cell] != 0);
        parent.marks[cell] |= marks;
        (parent.ranks[cell], parent.headrooms[cell]) = (rank, headroom);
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
        let above = self.pages[left].parent;
        let parent = &self.pages[above.page()];
        let (position, marks) = (parent.position_of(above.cell()), parent.marks[above.cell()]);
        // The new page has the marks of the whole, and not those that the rest now gains.
        self.summarise(left);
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
        let (rank, headroom) = (*self.pages[child].first_rank(), self.pages[child].most_headroom());
        let marks = marks | self.pages[child].common_marks();
        self.put(parent, position, PageCell { rank, headroom, marks, link: Link::to(child) })
    }

    /// Inserts an entry, and tells its node or child page where it now is.
    fn put(&mut self, at: PageKey, position: usize, entry: PageCell) -> CellRef {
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
struct Link(u32);

impl Link {
    #[inline]
    fn to(key: impl Key) -> Self {
        Self(key.index() as u32)
    }
}

/// What a cell holds. In a leaf it describes one node; above, all the nodes under a child page.
#[derive(Debug, Clone, Copy)]
struct PageCell {
    /// That of the first node below.
    rank: NodeRank,
    /// The most of any node below, column by column.
    headroom: Headroom,
    /// A bit for each remembered question that no node below answers.
    marks: u64,
    link: Link,
}

/// Entries are stored by field, so that a search reads only the fields it compares. An unused cell is
/// closed, last in rank and has every mark, so a pass over all cells needs no branch.
#[derive(Debug, Clone)]
#[repr(C, align(64))]
pub(super) struct Page {
    pub(super) headrooms: [Headroom; CELLS],
    pub(super) ranks: [NodeRank; CELLS],
    pub(super) marks: [u64; CELLS],
    links: [Link; CELLS],
    /// The numbers of the used cells in order, from the low bits, then those of the unused.
    permutation: u64,
    /// The cell that leads here. Unused in the root.
    pub(super) parent: CellRef,
    len: u8,
    pub(super) is_leaf: bool,
}

impl Page {
    pub(super) fn new(is_leaf: bool) -> Self {
        Self {
            headrooms: [Headroom::CLOSED; CELLS],
            ranks: [NodeRank::LAST; CELLS],
            marks: [!0; CELLS],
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

    /// The used cells in order, from a position on.
    #[inline]
    pub(super) fn cells_from(&self, start: usize) -> impl Iterator<Item = usize> + use<> {
        let mut rest = self.permutation >> (4 * start);
        (start..self.len()).map(move |_| {
            let cell = rest as usize % CELLS;
            rest >>= 4;
            cell
        })
    }

    #[inline]
    pub(super) fn position_of(&self, cell: usize) -> usize {
        const ONES: u64 = u64::MAX / 15;
        // Subtracting one from every nibble borrows first at the only one that is zero.
        let differences = self.permutation ^ (ONES * cell as u64);
        (differences.wrapping_sub(ONES) & !differences & (ONES << 3)).trailing_zeros() as usize / 4
    }

    /// How many entries come before a new one, by bisection. `precedes` is also given unused cells.
    #[inline]
    fn count_before(&self, precedes: impl Fn(&NodeRank) -> bool) -> usize {
        [8, 4, 2, 1].into_iter().fold(0, |count, step| {
            count + step * usize::from(precedes(&self.ranks[self.cell_at(count + step - 1)]))
        })
    }

    /// The same among like ranks, whose comparison is cheap.
    #[inline(always)]
    fn count_like_before(&self, rank: &NodeRank) -> usize {
        // Two rounds of three comparisons, which need not wait for each other as a bisection's do.
        // They are added up, since half of any branches would be mispredicted.
        let is_before =
            |position| usize::from(self.ranks[self.cell_at(position)].precedes_like(rank));
        let start = 4 * (is_before(3) + is_before(7) + is_before(11));
        start + is_before(start) + is_before(start + 1) + is_before(start + 2)
    }

    #[inline]
    pub(super) fn first_rank(&self) -> &NodeRank {
        &self.ranks[self.cell_at(0)]
    }

    #[inline]
    pub(super) fn most_headroom(&self) -> Headroom {
        Headroom::most_of(&self.headrooms)
    }

    #[inline]
    pub(super) fn common_marks(&self) -> u64 {
        self.marks.iter().fold(!0, |common, marks| common & marks)
    }

    /// Adds an entry to a page that is not full, and returns its cell.
    #[inline]
    fn insert(&mut self, position: usize, entry: PageCell) -> usize {
        let cell = self.cell_at(CELLS - 1);
        let (old, before) = (self.permutation, (1 << (4 * position)) - 1);
        self.permutation = old & before | (cell as u64) << (4 * position) | (old & !before) << 4;
        self.len += 1;
        (self.ranks[cell], self.headrooms[cell]) = (entry.rank, entry.headroom);
        (self.marks[cell], self.links[cell]) = (entry.marks, entry.link);
        cell
    }

    #[inline]
    fn remove(&mut self, cell: usize) -> PageCell {
        let (old, before) = (self.permutation, (1 << (4 * self.position_of(cell))) - 1);
        self.permutation = old & before | (old >> 4) & !before | (cell as u64) << 60;
        self.len -= 1;
        let headroom = std::mem::replace(&mut self.headrooms[cell], Headroom::CLOSED);
        let rank = std::mem::replace(&mut self.ranks[cell], NodeRank::LAST);
        let marks = std::mem::replace(&mut self.marks[cell], !0);
        PageCell { rank, headroom, marks, link: self.links[cell] }
    }
}
