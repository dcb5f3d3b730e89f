//! The greedy answer: each member in turn goes to the node that the policy likes best.
//!
//! Nothing is placed, so the index knows nothing of the members before. The nodes that they took
//! are kept here, each with a copy of its stock, and compete in a heap with the next untouched nodes
//! from the index. For a gang that is spread, the heaps form a tree with a level for each label, and
//! at each level the value with the fewest members goes first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::planner::{Area, PerValue, Planner, Site, Spot, tally};
use crate::allocator::{Picker, Steer, has_enough};
use crate::cluster::index::by_label::LabelValue;
use crate::cluster::members::NodeKey;
use crate::cluster::placing::Standing;
use crate::request::Request;
use crate::support::digest::{KeyMap, KeySet};

/// What the members placed so far have taken.
struct Taken<'g> {
    spots: Vec<Spot>,
    nodes: KeySet<NodeKey>,
    /// Those of `nodes` that may take members of a later kind.
    sites: Vec<Site<'g>>,
    /// For each label that the gang is spread over.
    tallies: Vec<PerValue>,
}

/// Holds sites at the last level, and other heaps above that.
#[derive(Default)]
struct Heap {
    parent: usize,
    /// How many labels its sites have in common, and their value of the last of those.
    depth: usize,
    value: LabelValue,
    /// The members that an entry's value had when it came in, its best standing, and its position.
    entries: BinaryHeap<Reverse<(usize, Standing, usize)>>,
}

/// The sites that compete for one kind of member.
struct Heaps<'a, 'g> {
    planner: &'a Planner<'a>,
    request: &'a Request,
    /// Each with the address that the policy wants there.
    sites: Vec<(Site<'g>, Option<Steer>)>,
    /// The root is first, and each is after its parent.
    heaps: Vec<Heap>,
    children: KeyMap<(usize, LabelValue), usize>,
}

impl<'g> Heaps<'_, 'g> {
    /// Takes in a site that serves the request. Returns its heap and its standing.
    fn enter(&mut self, site: Site<'g>) -> (usize, Standing) {
        let mut heap = 0;
        for (level, label) in self.planner.spread.iter().enumerate() {
            let (parent, value) = (heap, label.of(site.key).expect("a site has the gang's labels"));
            heap = *self.children.entry((parent, value)).or_insert_with(|| {
                self.heaps.push(Heap { parent, depth: level + 1, value, ..Heap::default() });
                self.heaps.len() - 1
            });
        }
        self.sites.push((site, None));
        (heap, self.rank(heap, self.sites.len() - 1))
    }

    fn rank(&mut self, heap: usize, at: usize) -> Standing {
        let (cluster, (site, steer)) = (self.planner.cluster, &mut self.sites[at]);
        let standing;
        (standing, *steer) = cluster.standing(self.request, site.key, &site.stock);
        self.heaps[heap].entries.push(Reverse((0, standing, at)));
        standing
    }

    fn members_of(&self, heap: usize, tallies: &[PerValue]) -> usize {
        let Heap { depth, value, .. } = self.heaps[heap];
        tallies[depth - 1].get(&value).copied().unwrap_or(0)
    }

    /// Puts a heap in its parent, unless it is empty or its value is at the limit.
    fn link(&mut self, heap: usize, tallies: &[PerValue]) {
        let Heap { parent, depth, .. } = self.heaps[heap];
        let members = self.members_of(heap, tallies);
        if members < self.planner.gang.spread[depth - 1].limit()
            && let Some(&Reverse((_, best, _))) = self.heaps[heap].entries.peek()
        {
            self.heaps[parent].entries.push(Reverse((members, best, heap)));
        }
    }

    /// Takes out the site whose turn it is, and the heaps above it. Returns its heap and its position.
    fn pop(&mut self, tallies: &[PerValue]) -> Option<(usize, usize)> {
        let mut heap = 0;
        loop {
            match self.heaps[heap].entries.pop() {
                None if heap == 0 => return None,
                None => heap = self.heaps[heap].parent,
                Some(Reverse((.., at))) if self.heaps[heap].depth == tallies.len() => {
                    return Some((heap, at));
                }
                Some(Reverse((members, _, at))) if members == self.members_of(at, tallies) => {
                    heap = at
                }
                // Its value has got members under another parent since.
                Some(Reverse((.., at))) => self.link(at, tallies),
            }
        }
    }

    /// Takes in `wanted` untouched sites. One on which the request would span groups does not count,
    /// since a later site may beat it.
    fn read(
        &mut self,
        untouched: &mut impl Iterator<Item = Site<'g>>,
        taken: &Taken<'g>,
        mut wanted: usize,
    ) {
        while wanted > 0
            && let Some(site) = untouched.find(|it| !taken.nodes.contains(&it.key))
        {
            wanted -= usize::from(!self.enter(site).1.spans_groups);
        }
    }

    /// Takes in the sites that a spread of this many members might use, and builds the tree.
    fn read_for_spread(
        &mut self,
        untouched: &mut impl Iterator<Item = Site<'g>>,
        taken: &Taken<'g>,
        members: usize,
    ) {
        // With one label, the best site of an unused value for each member is enough.
        let mut unused = KeySet::default();
        while unused.len() < members
            && let Some(site) = untouched.find(|it| !taken.nodes.contains(&it.key))
        {
            let (heap, standing) = self.enter(site);
            if taken.tallies.len() == 1
                && !standing.spans_groups
                && self.members_of(heap, &taken.tallies) == 0
            {
                unused.insert(heap);
            }
        }
        (1..self.heaps.len()).rev().for_each(|heap| self.link(heap, &taken.tallies));
    }
}

impl Planner<'_> {
    /// The spots, kind by kind. The error has those of the members before one that found none.
    pub(super) fn greedy(&self, area: &Area<'_>) -> Result<Vec<Spot>, Vec<Spot>> {
        let staying = || self.staying.iter().copied();
        let mut taken = Taken {
            spots: Vec::with_capacity(self.gang.members().len()),
            nodes: KeySet::with_capacity_and_hasher(self.gang.members().len(), Default::default()),
            sites: Vec::new(),
            tallies: self.spread.iter().map(|label| tally(label, staying())).collect(),
        };
        for (request, copies) in self.kinds.iter() {
            if self.place_kind(area, request, copies, &mut taken).is_none() {
                return Err(taken.spots);
            }
        }
        Ok(taken.spots)
    }

    fn place_kind<'g>(
        &self,
        area: &Area<'g>,
        request: &Request,
        copies: usize,
        taken: &mut Taken<'g>,
    ) -> Option<()> {
        self.effort.passes.spend(1 + taken.sites.len())?;
        let (sites, children) = (Vec::with_capacity(copies), KeyMap::default());
        let mut heaps =
            Heaps { planner: self, request, sites, heaps: vec![Heap::default()], children };
        taken.sites.extract_if(.., |it| it.serves(request)).for_each(|it| _ = heaps.enter(it));
        let mut untouched = self.sites(area, request);
        let sample = self.cluster.sample_size() + area.unranked();
        heaps.read(&mut untouched, taken, if area.is_idle() { 1 } else { sample });
        if !self.spread.is_empty() {
            heaps.read_for_spread(&mut untouched, taken, copies);
        }

        let (mut picker, shares_nodes) = (Picker::default(), !self.gang.different_nodes);
        let is_last_kind = taken.spots.len() + copies == self.gang.members().len();
        for left in (0..copies).rev() {
            let (mut heap, at) = heaps.pop(&taken.tallies)?;
            let (site, steer) = &mut heaps.sites[at];
            self.effort.passes.deduct(site.stock.steps_per_try());
            let room = site.stock.choose_by(&mut picker, request, *steer)?;
            let has_more = || left > 0 && has_enough(&site.stock, &[(request, 2)]);
            let was_untouched = taken.nodes.insert(site.key);
            // Copying a stock costs more than all the rest, so it is done only if of use.
            let may_take_more = shares_nodes && (!is_last_kind || has_more());
            if may_take_more {
                site.stock.to_mut().take_room(&room);
            }
            taken.spots.push(Spot { node: site.member.id(site.key), room });
            if may_take_more && left > 0 && site.stock.fits(request) {
                heaps.rank(heap, at);
            }
            while let Heap { parent, depth: depth @ 1.., value, .. } = heaps.heaps[heap] {
                *taken.tallies[depth - 1].entry(value).or_default() += 1;
                heaps.link(heap, &taken.tallies);
                heap = parent;
            }
            if was_untouched && left > 0 && self.spread.is_empty() {
                heaps.read(&mut untouched, taken, 1);
            }
        }
        if shares_nodes && !is_last_kind {
            let sites = heaps.sites.into_iter().map(|(site, _)| site);
            taken.sites.extend(sites.filter(|it| taken.nodes.contains(&it.key)));
        }
        Some(())
    }
}
