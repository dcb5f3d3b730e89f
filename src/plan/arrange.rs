//! A gang's places under its rules.
//!
//! "Rack" here is any value of a label that the gang is to lie within. Each such label narrows the
//! nodes to one rack, the tightest first, going by `counts`. On what is left, `greedy` answers, and
//! `packing` searches only if that fails although the counts suffice, or is not as even as can be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::counts::MOST_COUNTS;
use super::planner::{Area, Effort, Planner, Spot, Usable, all_free, fullest, tally};
use crate::allocator::{Kinds, Stock};
use crate::cluster::Cluster;
use crate::cluster::index::by_label::LabelValue;
use crate::cluster::members::{NodeId, NodeKey};
use crate::gang::Gang;
use crate::support::arena::Key;

/// At most this many unmet preferences narrow a gang's nodes, which bounds the search's depth.
const MOST_LEVELS: usize = 4;

impl Cluster {
    /// Where each member would go now, using only what the caller allows of each node.
    pub(crate) fn arrange<'a>(
        &self,
        gang: &Gang,
        usable: &dyn Fn(NodeId) -> Usable<'a>,
    ) -> Option<Vec<Spot>> {
        let effort = Effort::new(self, gang);
        Planner::new(self, gang, &effort).arrange(&Area::now(&self.nodes, usable))
    }

    /// Where each member would go if these were the only nodes, and had these stocks.
    pub(crate) fn arrange_on(&self, gang: &Gang, nodes: &[(NodeId, &Stock)]) -> Option<Vec<Spot>> {
        let is_open = |id| self.nodes.members.current(id).is_some_and(|node| node.is_open());
        let open = nodes.iter().filter(|(id, _)| is_open(*id)).map(|&(id, it)| (id.key(), it));
        let area = Area::now(&self.nodes, &all_free).with(open);
        let effort = Effort::new(self, gang);
        Planner::new(self, gang, &effort).arrange(&area.narrowed(area.assumed().keys().copied()))
    }

    /// Keeps the counts that arranging this gang starts from, which makes that quicker and changes
    /// no answer.
    pub(crate) fn count_room_for(&mut self, gang: &Gang) {
        if gang.within.is_empty() {
            return;
        }
        for (request, _) in Kinds::of(gang.members(), |_| ()).iter().take(MOST_COUNTS / 2) {
            self.room_counts.keep(request, gang, &self.nodes);
        }
    }
}

/// For each kind, the most copies that each rack could take, by the index of its value.
struct RackRoom {
    copies: SmallVec<[Vec<u64>; 2]>,
    /// The most members that the gang allows in one rack.
    limit: u64,
}

impl RackRoom {
    fn of(&self, rack: LabelValue) -> impl Iterator<Item = u64> {
        self.copies.iter().map(move |copies| copies[rack.index()])
    }
}

impl Planner<'_> {
    /// A spot for each member, in the gang's order.
    pub(super) fn arrange(&self, area: &Area<'_>) -> Option<Vec<Spot>> {
        if self.gang.members().is_empty() {
            return Some(Vec::new());
        }
        let mut held: SmallVec<[_; 4]> = self.gang.required_labels().collect();
        let (mut best, mut unmet) = (None, Vec::new());
        // Of idle nodes, the only question is whether the gang would fit.
        for preferred in self.gang.within.iter().filter(|it| !it.required && !area.is_idle()) {
            held.push(&preferred.label);
            match self.in_one(&held, &[], area) {
                None => unmet.extend(held.pop()),
                found => best = found,
            }
        }
        unmet.truncate(MOST_LEVELS);
        match best {
            Some(spots) if unmet.is_empty() => Some(spots),
            best => self.in_one(&held, &unmet, area).or(best),
        }
    }

    /// In one rack of each of `labels`, and in few of each of `unmet`.
    fn in_one(&self, labels: &[&str], unmet: &[&str], area: &Area<'_>) -> Option<Vec<Spot>> {
        let Some((&key, rest)) = labels.split_first() else { return self.in_few(unmet, area) };
        let (label, members) = (self.cluster.nodes.label(key), self.gang.members().len());
        let in_rack = |rack| {
            self.effort.passes.spend(1 + label.nodes_with(rack).len() / 8)?;
            self.in_one(rest, unmet, &area.narrowed(label.nodes_with(rack).iter().copied()))
        };
        if self.gang.most_per(key) < members + self.staying.len() {
            return None;
        }
        if let Some(&first) = self.staying.first() {
            let is_shared =
                |&rack: &LabelValue| self.staying.iter().all(|&it| label.of(it) == Some(rack));
            return in_rack(label.of(first).filter(is_shared)?);
        }
        if area.is_idle() {
            let Some(among) = area.among() else { return label.values().find_map(in_rack) };
            let mut racks: Vec<_> = among.iter().filter_map(|&it| label.of(it)).collect();
            racks.sort_unstable();
            let is_there = |rack: &LabelValue| racks.binary_search(rack).is_ok();
            return label.values().filter(is_there).find_map(in_rack);
        }
        let room = self.room_by_rack(key, area)?;
        let racks = label.values().enumerate().filter(|&(_, rack)| self.is_enough(room.of(rack)));
        let mut tightest: BinaryHeap<_> =
            racks.map(|(at, rack)| Reverse((self.times(room.of(rack)), at, rack))).collect();
        std::iter::from_fn(|| tightest.pop()).find_map(|Reverse((.., rack))| in_rack(rack))
    }

    /// In the few roomiest racks of each label, after those of members that stay, or else in any.
    fn in_few(&self, labels: &[&str], area: &Area<'_>) -> Option<Vec<Spot>> {
        let Some((&key, rest)) = labels.split_first() else { return self.anywhere(area) };
        let (label, room) = (self.cluster.nodes.label(key), self.room_by_rack(key, area)?);
        let staying = tally(label, self.staying.iter().copied());
        let allowed = |rack| {
            let left = room.limit.saturating_sub(staying.get(&rack).map_or(0, |&it| it as u64));
            room.of(rack).map(move |copies| copies.min(left))
        };
        let mut racks: Vec<_> = label.values().filter(|&it| allowed(it).any(|it| it > 0)).collect();
        racks.sort_by_cached_key(|&it| (staying.contains_key(&it), self.times(allowed(it))));

        let (mut sums, mut seats) = (vec![0u64; self.kinds.len()], 0u64);
        let (mut nodes, mut next_try) = (Vec::<NodeKey>::new(), 0);
        for &rack in racks.iter().rev() {
            sums.iter_mut().zip(allowed(rack)).for_each(|(sum, more)| *sum += more);
            seats += allowed(rack).sum::<u64>().min(room.limit);
            nodes.extend(label.nodes_with(rack));
            let may_do = seats >= self.gang.members().len() as u64 && nodes.len() >= next_try;
            if may_do && self.is_enough(sums.iter().copied()) {
                nodes.sort_unstable();
                if let Some(spots) = self.in_few(rest, &area.narrowed(nodes.iter().copied())) {
                    return Some(spots);
                }
                // The counts are only bounds, so more racks may be needed. Growing keeps tries few.
                next_try = nodes.len() + nodes.len() / 2;
            }
        }
        self.in_few(rest, area)
    }

    fn room_by_rack(&self, label: &str, area: &Area<'_>) -> Option<RackRoom> {
        let nodes = &self.cluster.nodes;
        // It costs the same whether or not a count is kept, so that the answer does too.
        let read = area.among().map_or(nodes.members.len(), <[_]>::len);
        let steps = 1 + read + nodes.label(label).values().len() / 8;
        self.effort.passes.spend(steps.saturating_mul(self.kinds.len()))?;
        let copies =
            self.kinds.iter().map(|(it, _)| self.copies_by_value(it, label, area)).collect();
        Some(RackRoom { copies, limit: self.gang.most_per(label) as u64 })
    }

    fn is_enough(&self, copies: impl Iterator<Item = u64>) -> bool {
        copies.zip(self.kinds.iter()).all(|(most, (_, wanted))| most >= wanted as u64)
    }

    /// How many times over these copies of each kind would hold the gang, as a key to sort by.
    fn times(&self, copies: impl Iterator<Item = u64>) -> Option<u64> {
        let times = copies.zip(self.kinds.iter()).map(|(most, it)| most as f64 / it.1 as f64);
        // These are not negative, so their bits order as they do.
        times.map(f64::to_bits).min()
    }

    /// On any nodes of the area, and as evenly as the gang's spreads can be.
    fn anywhere(&self, area: &Area<'_>) -> Option<Vec<Spot>> {
        let levels = if area.is_idle() { 0 } else { self.spread.len() };
        let greedy = self.greedy(area).ok().map(|spots| self.kinds.in_given_order(spots));
        let needs_search = match &greedy {
            Some(spots) => (0..levels).any(|level| self.excess(spots, level, area).is_some()),
            None => self.gang.members().len() > 1 && self.has_enough_copies(area),
        };
        let Some(mut sites) = needs_search.then(|| self.all_sites(area)).flatten() else {
            return greedy;
        };
        self.sort_by_labels(&mut sites);
        let mut limits = self.limits();
        let mut best = greedy.or_else(|| self.pack(&sites, &limits))?;
        // Each label is evened out in turn, and then stays so.
        for level in 0..levels {
            while let Some(most) = self.excess(&best, level, area) {
                limits[level] = most - 1;
                let Some(evener) = self.pack(&sites, &limits) else { break };
                best = evener;
            }
            limits[level] = self.most_on_one_value(&best, level);
        }
        Some(best)
    }

    /// Whether the nodes have room for the members of each kind, taken apart from the others.
    fn has_enough_copies(&self, area: &Area<'_>) -> bool {
        self.kinds.iter().all(|(request, mut left)| {
            self.sites(area, request).any(|site| {
                left -= site.most_copies(request).min(self.gang.most_per_node()).min(left);
                left == 0
            })
        })
    }

    /// The most members on one value of a label, unless no spread could be more even.
    fn excess(&self, spots: &[Spot], level: usize, area: &Area<'_>) -> Option<usize> {
        let (label, most) = (self.spread[level], self.most_on_one_value(spots, level));
        let is_even = |values: usize| most <= spots.len().div_ceil(values.max(1));
        let is_even_among = |nodes: &[NodeKey]| is_even(tally(label, nodes.iter().copied()).len());
        (!is_even(label.values().len()) && !area.among().is_some_and(is_even_among)).then_some(most)
    }

    fn most_on_one_value(&self, spots: &[Spot], level: usize) -> usize {
        fullest(self.spread[level], spots.iter().map(|spot| spot.node.key()), &self.staying)
    }
}
