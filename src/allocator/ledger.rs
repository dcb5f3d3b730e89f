//! The record of who holds what.
//!
//! All grants share one vector of cells. A grant is a chain of cells with one part in each, and the
//! cells that no grant has form one more chain. A new grant is written into the front of that
//! unused chain and committed by moving one index, so the heap is touched only at a new peak.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::grant::{GrantId, Serials, UnknownGrant};
use super::part::Part;
use super::stock::Stock;
use crate::request::Request;

#[derive(Debug, Clone, Copy)]
struct Cell {
    /// Only in the first cell of a live grant.
    serial: Option<NonZeroU64>,
    part: Part,
    next: u32,
    /// In a first cell, the number of the grant's parts. A grant of nothing still has that cell.
    len: u32,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Ledger {
    cells: Vec<Cell>,
    /// The first unused cell. The chain ends by pointing one past the last cell.
    unused: u32,
    pub(super) tags: Tags,
    serials: Serials,
}

/// The parts of a grant that have yet to be read.
#[derive(Clone)]
pub(super) struct Chain<'a> {
    cells: &'a [Cell],
    next: u32,
    left: u32,
}

impl Chain<'_> {
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<Part> {
        self.clone().next()
    }
}

impl Iterator for Chain<'_> {
    type Item = Part;

    #[inline(always)]
    fn next(&mut self) -> Option<Part> {
        self.left = self.left.checked_sub(1)?;
        let cell = self.cells.get(self.next as usize)?;
        self.next = cell.next;
        Some(cell.part)
    }
}

impl Ledger {
    /// Records a grant of these parts, and takes them from the stock.
    #[inline(always)]
    pub(super) fn open(&mut self, parts: &[Part], stock: &mut Stock) -> GrantId {
        let id = GrantId { serial: self.serials.next(), cell: self.unused };
        self.write(id, parts, stock);
        id
    }

    /// The same, with the request's tag.
    #[inline(always)]
    pub(super) fn open_for(
        &mut self,
        request: &Request,
        parts: &[Part],
        stock: &mut Stock,
    ) -> GrantId {
        let id = self.open(parts, stock);
        if let Some(text) = request.shared_tag() {
            self.tags.insert(id, Tag { text: Arc::clone(text), is_unique: false });
        }
        id
    }

    /// Takes a grant's parts, and writes them into the front of the unused chain, where its id points.
    #[inline(always)]
    fn write(&mut self, id: GrantId, parts: &[Part], stock: &mut Stock) {
        let mut cell = self.cell_at(id.cell);
        (cell.serial, cell.len) = (Some(id.serial), parts.len() as u32);
        for (later, &part) in (0..parts.len()).rev().zip(parts) {
            cell.part = part;
            stock.take(part);
            if later > 0 {
                let next = cell.next;
                cell = self.cell_at(next);
            }
        }
        self.unused = cell.next;
    }

    /// A cell of the unused chain, which grows if it has ended.
    #[inline(always)]
    fn cell_at(&mut self, at: u32) -> &mut Cell {
        if (at as usize) < self.cells.len() { &mut self.cells[at as usize] } else { self.grow() }
    }

    /// Adds a cell to the end of the unused chain.
    #[cold]
    fn grow(&mut self) -> &mut Cell {
        let next = u32::try_from(self.cells.len() + 1).expect("memory ends before 2³² cells");
        self.cells.push_mut(Cell { serial: None, part: Part::default(), next, len: 0 })
    }

    #[inline]
    pub(super) fn check(&self, id: GrantId) -> Result<(), UnknownGrant> {
        match self.cells.get(id.cell as usize) {
            Some(first) if first.serial == Some(id.serial) => Ok(()),
            _ => Err(UnknownGrant(id)),
        }
    }

    /// Ends a grant, and gives its parts back to the stock.
    #[inline(always)]
    pub(super) fn close(&mut self, id: GrantId, stock: &mut Stock) -> Result<(), UnknownGrant> {
        self.check(id)?;
        self.erase(id, stock);
        if self.tags.may_have(id) {
            self.tags.remove(id);
        }
        Ok(())
    }

    /// Gives back a live grant's parts, and moves its cells to the front of the unused chain.
    #[inline(always)]
    fn erase(&mut self, id: GrantId, stock: &mut Stock) {
        let mut cell = &mut self.cells[id.cell as usize];
        cell.serial = None;
        for later in (0..cell.len).rev() {
            stock.give_back(cell.part);
            if later > 0 {
                let next = cell.next;
                cell = &mut self.cells[next as usize];
            }
        }
        cell.next = std::mem::replace(&mut self.unused, id.cell);
    }

    /// Gives a live grant other parts under the same id and tag, in the stock too.
    pub(super) fn rewrite(&mut self, id: GrantId, parts: &[Part], stock: &mut Stock) {
        self.erase(id, stock);
        self.write(id, parts, stock);
    }

    /// The parts of a live grant.
    #[inline(always)]
    pub(super) fn parts(&self, id: GrantId) -> Chain<'_> {
        Chain { cells: &self.cells, next: id.cell, left: self.cells[id.cell as usize].len }
    }

    /// The parts of every live grant.
    pub(super) fn all_parts(&self) -> impl Iterator<Item = Part> + Clone {
        self.ids().flat_map(|id| self.parts(id))
    }

    /// The live grants, in no useful order.
    pub(super) fn ids(&self) -> impl Iterator<Item = GrantId> + Clone {
        let cells = self.cells.iter().zip(0..);
        cells.filter_map(|(first, cell)| Some(GrantId { serial: first.serial?, cell }))
    }

    /// Panics unless each cell is in exactly one chain, and the tags are those of live grants.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self) {
        let mut is_seen = vec![false; self.cells.len()];
        let mut visit = |at: u32| {
            assert!(!std::mem::replace(&mut is_seen[at as usize], true), "cell {at} is shared");
            self.cells[at as usize].next
        };
        for id in self.ids() {
            (0..self.cells[id.cell as usize].len.max(1)).fold(id.cell, |at, _| visit(at));
        }
        let mut at = self.unused;
        while at as usize != self.cells.len() {
            at = visit(at);
        }
        assert!(is_seen.iter().all(|&is_seen| is_seen), "a cell has leaked");
        self.tags.audit(|id| self.check(id).is_ok());
    }
}

#[derive(Debug, Clone)]
pub(super) struct Tag {
    pub(super) text: Arc<str>,
    /// No second grant may be restored under it.
    pub(super) is_unique: bool,
}

/// The grants that have one tag.
#[derive(Debug, Clone, Copy)]
struct Bearers {
    count: usize,
    /// Forgotten if it is released before the others.
    oldest: Option<GrantId>,
}

/// The tags of live grants, and which grants were restored.
#[derive(Debug, Clone, Default)]
pub(super) struct Tags {
    /// By a grant's first cell; empty until a grant is tagged.
    by_cell: Vec<Option<(GrantId, Tag)>>,
    /// Kept only once a unique tag has been restored, so that other hosts hash no tags.
    #[expect(clippy::box_collection, reason = "most of a cluster's many hosts have none")]
    by_text: Option<Box<HashMap<Arc<str>, Bearers>>>,
    /// By first cell, the last grant there that was restored. No id recurs, so none is erased.
    #[expect(clippy::box_collection, reason = "as above")]
    restored: Option<Box<Vec<Option<GrantId>>>>,
}

impl Tags {
    pub(super) fn get(&self, id: GrantId) -> Option<&Tag> {
        self.by_cell.get(id.cell as usize)?.as_ref().map(|(_, tag)| tag)
    }

    /// False if the grant surely has no tag.
    pub(super) fn may_have(&self, id: GrantId) -> bool {
        (id.cell as usize) < self.by_cell.len()
    }

    /// Tags a grant that is newer than all others.
    pub(super) fn insert(&mut self, id: GrantId, tag: Tag) {
        if let Some(by_text) = &mut self.by_text {
            count(by_text, id, &tag);
        }
        if !self.may_have(id) {
            self.by_cell.resize(id.cell as usize + 1, None);
        }
        self.by_cell[id.cell as usize] = Some((id, tag));
    }

    pub(super) fn remove(&mut self, id: GrantId) {
        let Some((_, tag)) = self.by_cell.get_mut(id.cell as usize).and_then(Option::take) else {
            return;
        };
        let Some(by_text) = &mut self.by_text else { return };
        let bearers = by_text.get_mut(&tag.text).expect("every live tag is counted");
        bearers.count -= 1;
        bearers.oldest.take_if(|oldest| *oldest == id);
        if bearers.count == 0 {
            by_text.remove(&tag.text);
        }
    }

    pub(super) fn mark_restored(&mut self, id: GrantId) {
        let (restored, cell) = (self.restored.get_or_insert_default(), id.cell as usize);
        restored.resize(restored.len().max(cell + 1), None);
        restored[cell] = Some(id);
    }

    pub(super) fn was_restored(&self, id: GrantId) -> bool {
        self.restored.as_ref().and_then(|all| all.get(id.cell as usize)) == Some(&Some(id))
    }

    /// The grants with this tag, in no useful order.
    pub(super) fn bearers(&self, text: &str) -> impl Iterator<Item = GrantId> {
        self.iter().filter(move |(_, tag)| *tag.text == *text).map(|(id, _)| *id)
    }

    /// The oldest grant with this tag. It looks at every grant on the first call, and if the tag's
    /// oldest has been released.
    pub(super) fn oldest(&mut self, text: &str) -> Option<GrantId> {
        if self.by_text.is_none() {
            self.by_text = Some(Box::new(self.recount()));
        }
        let known = self.by_text.as_ref()?.get(text)?.oldest;
        known.or_else(|| self.bearers(text).min())
    }

    fn iter(&self) -> impl Iterator<Item = &(GrantId, Tag)> {
        self.by_cell.iter().flatten()
    }

    fn recount(&self) -> HashMap<Arc<str>, Bearers> {
        let mut by_text = HashMap::new();
        self.iter().for_each(|(id, tag)| count(&mut by_text, *id, tag));
        by_text
    }

    /// Panics unless every tag is a live grant's, and the counts are right.
    #[cfg(any(test, feature = "audit"))]
    pub(super) fn audit(&self, is_live: impl Fn(GrantId) -> bool) {
        assert!(self.iter().all(|(id, _)| is_live(*id)), "a released grant has a tag");
        let Some(by_text) = &self.by_text else { return };
        let expected = self.recount();
        assert_eq!(by_text.len(), expected.len(), "distinct tags");
        for (text, Bearers { count, oldest }) in by_text.iter() {
            assert_eq!(*count, expected[text].count, "grants tagged {text:?}");
            assert!(oldest.is_none() || *oldest == expected[text].oldest, "the oldest {text:?}");
        }
    }
}

fn count(by_text: &mut HashMap<Arc<str>, Bearers>, id: GrantId, tag: &Tag) {
    let first = Bearers { count: 0, oldest: Some(id) };
    let bearers = by_text.entry(Arc::clone(&tag.text)).or_insert(first);
    bearers.count += 1;
    bearers.oldest = bearers.oldest.map(|oldest| oldest.min(id));
}
