//! Where a task may start now, given what is kept for others, and starting it there.
//!
//! A task tries the node that is kept for it, then the free ones as the policy likes, and then those
//! that are kept or booked for others, where it may take only what they can spare.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::keepers::touches;
use crate::allocator::{Room, Stock};
use crate::cluster::{Choice, NodeId, Spot, Usable};
use crate::gang::Gang;
use crate::request::Request;
use crate::scheduler::limits::Allowance;
use crate::scheduler::reservations::{Admission, members_by_node};
use crate::scheduler::scratch::Lack;
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::TaskKey;
use crate::scheduler::tasks::{Demand, Started};
use crate::scheduler::time::Moment;

/// What a request is charged can depend on the node. This many are tried for one that its quota
/// can afford.
const MOST_TOO_DEAR: usize = 16;

/// Where a task would start. It holds until the cluster next changes.
pub(super) struct Offer {
    pub(super) alternative: u32,
    places: Places,
}

enum Places {
    Chosen(Choice),
    /// One for each member.
    Spots(Vec<Spot>),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Denial {
    /// No task of its shape that comes later will find a place either.
    Shape(Lack),
    /// Its quota or a limit rules out some places, and it found no other.
    Own,
    /// Its quota rules out every alternative.
    Quota,
}

impl Scheduler {
    /// The first of a task's alternatives that can start now within an allowance.
    #[inline(always)]
    pub(super) fn offer(&mut self, task: TaskKey, allowance: &Allowance) -> Result<Offer, Denial> {
        let need = &self.queue[self.tasks[task].lane].need;
        let is_all_free = self.is_nothing_kept() && self.plan.nodes().is_empty();
        match need.plain() {
            Some(request) if is_all_free && allowance.is_unbounded() => {
                let choice = self.cluster.choose_and_cache(request, |_| true);
                let choice = choice.ok_or(Denial::Shape(Lack::Room))?;
                Ok(Offer { alternative: 0, places: Places::Chosen(choice) })
            }
            _ => self.offer_with_care(task, allowance),
        }
    }

    fn offer_with_care(&mut self, task: TaskKey, allowance: &Allowance) -> Result<Offer, Denial> {
        let need = std::sync::Arc::clone(&self.queue[self.tasks[task].lane].need);
        let (mut lack, mut is_limited) = (None, false);
        for (demand, alternative) in need.alternatives().iter().zip(0..) {
            if allowance.exceeded_by(demand.members()).is_some() {
                is_limited = true;
                continue;
            }
            let mut too_dear = SmallVec::<[NodeId; 2]>::new();
            while too_dear.len() < MOST_TOO_DEAR {
                let found = match demand {
                    Demand::One(request) => self.place_one(task, request, &too_dear),
                    Demand::Gang(gang) => self.place_gang(task, demand, gang, &too_dear),
                };
                match found {
                    Ok(places) if self.is_within(allowance, demand, &places) => {
                        return Ok(Offer { alternative, places });
                    }
                    Ok(places) => too_dear.push(self.nodes_of(&places)[0]),
                    Err(cause) => {
                        lack = lack.max(Some(cause).filter(|_| too_dear.is_empty()));
                        break;
                    }
                }
            }
            is_limited |= !too_dear.is_empty();
        }
        Err(match lack {
            None => Denial::Quota,
            Some(_) if is_limited => Denial::Own,
            Some(lack) => Denial::Shape(lack),
        })
    }

    /// When a task's time would be up if it started now.
    #[inline]
    pub(in crate::scheduler) fn end_if_started(&self, task: TaskKey) -> Moment {
        self.now.after(self.tasks[task].settings.span())
    }

    fn place_one(
        &mut self,
        task: TaskKey,
        request: &Request,
        barred: &[NodeId],
    ) -> Result<Places, Lack> {
        let until = self.end_if_started(task);
        let Self { cluster, claims, earmarks, plan, .. } = self;
        let is_barred = |node| barred.contains(&node) || earmarks.hold(node);
        let own = claims.position(task).map_or(&[][..], |at| claims.all()[at].kept());
        let mut own = own.iter().map(|wish| wish.node).filter(|&node| !is_barred(node));
        let is_free =
            |node| !is_barred(node) && !claims.keep(node) && !plan.is_booked_before(node, until);
        let choice = own.find_map(|node| cluster.choose_on(node, request));
        match choice.or_else(|| cluster.choose_and_cache(request, is_free)) {
            Some(choice) => Ok(Places::Chosen(choice)),
            None => self.place_beside_others(task, request, barred),
        }
    }

    fn place_beside_others(
        &self,
        task: TaskKey,
        request: &Request,
        barred: &[NodeId],
    ) -> Result<Places, Lack> {
        let (ahead, until) = (self.claims_ahead_of(task).len(), self.end_if_started(task));
        let mut lack = Lack::Room;
        for node in self.withheld_nodes().filter(|node| !barred.contains(node)) {
            let Some(choice) = self.cluster.choose_on(node, request) else { continue };
            lack = Lack::FreeRoom;
            if self.earmarks.hold(node) || self.would_hinder_claim(request, &choice, ahead) {
                continue;
            }
            match self.plan.admission(self.node(node), request, until) {
                Admission::No => {}
                Admission::Anywhere => return Ok(Places::Chosen(choice)),
                Admission::OnlyIn(room) => return Ok(Places::Spots(vec![Spot { node, room }])),
            }
        }
        Err(lack)
    }

    /// The nodes that are claimed, booked or earmarked.
    fn withheld_nodes(&self) -> impl Iterator<Item = NodeId> {
        let claimed = self.claims.all().iter().flat_map(|claim| claim.kept()).map(|wish| wish.node);
        let earmarked = self.earmarks.all().iter().flat_map(|earmark| &earmark.nodes);
        claimed.chain(self.plan.nodes().iter().chain(earmarked).copied())
    }

    /// Whether a request would take something that the node's claimant lacks, or would then lack.
    fn would_hinder_claim(&self, request: &Request, choice: &Choice, ahead: usize) -> bool {
        let node = self.cluster.node_of(choice);
        let Some((at, wish)) = self.claims.on(node).filter(|it| it.0 < ahead) else { return false };
        let (stock, members) =
            (self.node(node).stock(), self.demand_of(&self.claims.all()[at]).members());
        let asked = wish.members.iter().flat_map(|&it| members[it].asks()).map(|ask| &ask.name);
        if !touches(stock, request, asked) {
            return false;
        }
        let [member] = wish.members[..] else { return true };
        let hinders = |stock: &Stock| touches(stock, request, stock.short_of(&members[member]));
        hinders(stock) || {
            let mut after = stock.clone();
            after.take_room(&self.cluster.room_for(choice, request));
            hinders(&after)
        }
    }

    fn place_gang(
        &self,
        task: TaskKey,
        demand: &Demand,
        gang: &Gang,
        barred: &[NodeId],
    ) -> Result<Places, Lack> {
        let (ahead, until) = (self.claims_ahead_of(task).len(), self.end_if_started(task));
        let spare: BTreeMap<_, _> = self.plan.spare_stocks(self.scene(), until).collect();
        let mut barred = barred.to_vec();
        let lack = if self.withheld_nodes().next().is_some() { Lack::FreeRoom } else { Lack::Room };
        // Spare stocks are estimates. Each further turn bars a node, so the loop ends.
        loop {
            let usable = |node| {
                let is_kept = self.earmarks.hold(node) || self.is_claimed_from(node, demand, ahead);
                match spare.get(&node) {
                    _ if is_kept || barred.contains(&node) => Usable::Nothing,
                    Some(stock) => Usable::Only(stock),
                    None => Usable::Free,
                }
            };
            let spots = self.cluster.arrange(gang, &usable).ok_or(lack)?;
            let before = barred.len();
            for (node, members) in members_by_node(&spots) {
                let (requests, rooms): (Vec<_>, Vec<_>) =
                    members.iter().map(|&at| (&gang.members()[at], &spots[at].room)).unzip();
                if !self.plan.admits_all(self.node(node), (&requests, &rooms), (self.now, until)) {
                    barred.push(node);
                }
            }
            if barred.len() == before {
                return Ok(Places::Spots(spots));
            }
        }
    }

    /// Whether there is room for a need, whomever it is kept for.
    pub(super) fn has_room_for(&mut self, task: TaskKey) -> bool {
        self.queue[self.tasks[task].lane].need.alternatives().iter().any(|demand| match demand {
            Demand::One(request) => self.cluster.has_room_for(request),
            Demand::Gang(gang) => {
                self.cluster.count_room_for(gang);
                self.cluster.arrange(gang, &|_| Usable::Free).is_some()
            }
        })
    }

    /// The place of an earmarked task on its own nodes, whatever claims or bookings they have.
    pub(super) fn offer_in_earmark(&self, at: usize) -> Option<Offer> {
        let earmark = &self.earmarks.all()[at];
        if self.is_held(self.job_of(earmark.task)) {
            return None;
        }
        let demand = &self.need_of(earmark.task).alternatives()[earmark.alternative as usize];
        let places = Places::Spots(demand.arrange_among(&self.cluster, &earmark.nodes)?);
        let is_within = self.is_within(&self.allowance_for(earmark.task), demand, &places);
        is_within.then_some(Offer { alternative: earmark.alternative, places })
    }

    fn is_within(&self, allowance: &Allowance, demand: &Demand, places: &Places) -> bool {
        let on = |node, room| -> (&Stock, &Room) { (self.node(node).stock(), room) };
        match places {
            _ if allowance.is_unbounded() => true,
            Places::Chosen(choice) => {
                let room = self.cluster.room_for(choice, &demand.members()[0]);
                let stock = self.node(self.cluster.node_of(choice)).stock();
                allowance.exceeded_in([(stock, &room)].into_iter()).is_none()
            }
            Places::Spots(spots) => {
                allowance.exceeded_in(spots.iter().map(|it| on(it.node, &it.room))).is_none()
            }
        }
    }

    fn nodes_of(&self, places: &Places) -> SmallVec<[NodeId; 1]> {
        match places {
            Places::Chosen(choice) => [self.cluster.node_of(choice)].into(),
            Places::Spots(spots) => spots.iter().map(|spot| spot.node).collect(),
        }
    }

    /// Each member's node and request.
    pub(super) fn members_of(
        &self,
        task: TaskKey,
        offer: &Offer,
    ) -> impl Iterator<Item = (NodeId, &Request)> + use<'_> {
        let demand = &self.need_of(task).alternatives()[offer.alternative as usize];
        self.nodes_of(&offer.places).into_iter().zip(demand.members())
    }

    #[inline(never)]
    pub(super) fn accept(
        &mut self,
        task: TaskKey,
        Offer { alternative, places }: Offer,
    ) -> Started {
        let record = &self.tasks[task];
        let demand = &self.queue[record.lane].need.alternatives()[alternative as usize];
        let members = demand.members();
        let tagged = record.tag().map(|tag| members[0].untagged().tagged(tag));
        let members = tagged.as_ref().map_or(members, std::slice::from_ref);
        let placements: SmallVec<[_; 1]> = match places {
            Places::Chosen(choice) => [self.cluster.commit(choice, &members[0])].into(),
            Places::Spots(spots) => {
                let commit =
                    |(spot, it): (Spot, _)| self.cluster.commit_room(spot.node, it, &spot.room);
                spots.into_iter().zip(members).map(commit).collect()
            }
        };
        if let Demand::Gang(gang) = demand {
            self.cluster.set_gang(&placements, gang);
            self.cluster.count_room_for(gang);
        }
        self.start(record.keys(), alternative, placements[0], &placements[1..])
    }
}
