//! The earliest time and nodes for a gang.
//!
//! It sweeps through the times when a node changes, and keeps a bound on how many members each node
//! could take from then on. Only when the bounds add up to the gang, in one rack if it needs that,
//! is the cluster's search asked for real places. So most times cost a little arithmetic.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::calendar::{Calendar, Scene};
use super::openings::Opening;
use crate::cluster::{NodeId, Spot};
use crate::gang::Gang;
use crate::request::Request;
use crate::scheduler::time::{Moment, Span};

/// After this many searches have failed, each further failure doubles the changes to be skipped.
const PATIENT_SEARCHES: u32 = 8;

/// A source of calendars, which makes each when it is first wanted.
pub(super) trait Calendars {
    fn of(&mut self, scene: Scene<'_>, node: NodeId) -> &Calendar;
}

/// The nodes that may share the gang, and how many members each could take.
#[derive(Default)]
struct Rack {
    room: BTreeMap<(u64, NodeId), usize>,
    sum: usize,
}

pub(super) struct Sweep<'a, C> {
    scene: Scene<'a>,
    calendars: &'a mut C,
    gang: &'a Gang,
    span: Span,
    /// Each run of like members, with its length.
    kinds: Vec<(&'a Request, usize)>,
    /// By the value of the first label that the gang must lie within, if there is one.
    racks: BTreeMap<Option<&'a str>, Rack>,
}

impl<'a, C: Calendars> Sweep<'a, C> {
    pub(super) fn new(scene: Scene<'a>, calendars: &'a mut C, gang: &'a Gang, span: Span) -> Self {
        let kinds =
            gang.members().chunk_by(|a, b| a == b).map(|run| (&run[0], run.len())).collect();
        Self { scene, calendars, gang, span, kinds, racks: BTreeMap::new() }
    }

    /// `openings` has each node that will hold a member, with a time before which it will not.
    pub(super) fn earliest(
        mut self,
        floor: Moment,
        openings: impl Iterator<Item = Opening>,
    ) -> Option<(Moment, Vec<Spot>)> {
        let (mut openings, mut changes) =
            (openings.peekable(), BinaryHeap::<Reverse<Opening>>::new());
        let (mut failures, mut to_skip, mut changed) = (0_u32, 0_u64, BTreeSet::new());
        loop {
            let next =
                changes.peek().map(|it| it.0.0).into_iter().chain(openings.peek().map(|it| it.0));
            let time = next.min()?.max(floor);
            changes.extend(std::iter::from_fn(|| openings.next_if(|it| it.0 <= time)).map(Reverse));
            while let Some(&Reverse((_, joined, node))) = changes.peek().filter(|it| it.0.0 <= time)
            {
                changes.pop();
                changed.extend(self.update(node, time));
                let next = self.calendars.of(self.scene, node).next_change(time);
                changes.extend(next.map(|next| Reverse((next, joined, node))));
            }
            if to_skip > 0 && !(changes.is_empty() && openings.peek().is_none()) {
                to_skip -= 1;
                continue;
            }
            for rack in std::mem::take(&mut changed) {
                if !self.has_room(rack, time) {
                    continue;
                }
                if let Some(spots) = self.search(rack, time) {
                    return Some((time, spots));
                }
                failures += 1;
                to_skip = (1 << failures.saturating_sub(PATIENT_SEARCHES).min(40)) - 1;
            }
        }
    }

    /// Counts a node's room again, and returns its rack if it has one.
    fn update(&mut self, id: NodeId, time: Moment) -> Option<Option<&'a str>> {
        let (scene, node) = (self.scene, self.scene.node(id));
        let required = self.gang.required_labels().next();
        let name = required.map_or(Some(None), |label| node.label(label).map(Some))?;
        let calendar = self.calendars.of(scene, id);
        let copies =
            |&(request, wanted): &(&Request, usize)| match scene.nodes.will_hold(node, request) {
                true => calendar
                    .most_copies(node.stock(), request, time, time.after(self.span))
                    .min(wanted),
                false => 0,
            };
        let room = self.kinds.iter().map(copies).sum::<usize>().min(self.gang.most_per_node());
        let (rack, key) = (self.racks.entry(name).or_default(), (scene.nodes[id].joined, id));
        let before = if room > 0 { rack.room.insert(key, room) } else { rack.room.remove(&key) };
        rack.sum = rack.sum + room - before.unwrap_or(0);
        Some(name)
    }

    /// A count goes out of date unseen as the gang's time slides into a booking, so a yes is checked.
    fn has_room(&mut self, rack: Option<&'a str>, time: Moment) -> bool {
        let members = self.gang.members().len();
        if self.racks[&rack].sum >= members {
            for node in self.nodes_in(rack) {
                self.update(node, time);
            }
        }
        self.racks[&rack].sum >= members
    }

    fn nodes_in(&self, rack: Option<&'a str>) -> Vec<NodeId> {
        self.racks[&rack].room.keys().map(|key| key.1).collect()
    }

    fn search(&mut self, rack: Option<&'a str>, from: Moment) -> Option<Vec<Spot>> {
        let (scene, until) = (self.scene, from.after(self.span));
        let mut stocks = Vec::new();
        for node in self.nodes_in(rack) {
            stocks.push((
                node,
                self.calendars.of(scene, node).stock_for(scene.node(node), from, until),
            ));
        }
        // Each turn leaves out a node whose bookings the members would spoil, so the loop ends.
        loop {
            let listed: Vec<_> = stocks.iter().map(|(node, stock)| (*node, stock)).collect();
            let spots = scene.cluster.arrange_on(self.gang, &listed)?;
            let before = stocks.len();
            for (node, members) in members_by_node(&spots) {
                let requests: Vec<_> = members.iter().map(|&at| &self.gang.members()[at]).collect();
                let calendar = self.calendars.of(scene, node);
                if !calendar.fits(scene.node(node), &requests, None, (from, until)) {
                    stocks.retain(|it| it.0 != node);
                }
            }
            if stocks.len() == before {
                return Some(spots);
            }
        }
    }
}

/// The positions in the gang of the members on each node.
pub(in crate::scheduler) fn members_by_node(spots: &[Spot]) -> BTreeMap<NodeId, Vec<usize>> {
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    spots.iter().enumerate().for_each(|(at, spot)| by_node.entry(spot.node).or_default().push(at));
    by_node
}
