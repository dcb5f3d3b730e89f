//! A place for a demand within its terms, on nodes whose stocks are given.
//!
//! The policy chooses. If its choice costs too much, the dearest device is closed and it chooses again.
//! Every search for a place ends here, whether the stocks are those of now, of some time to come, of
//! an idle cluster, or of nodes without some of their tasks.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::charge::{Charge, Meter, Terms};
use super::nodes::{NodeRecord, Nodes};
use super::task::Demand;
use super::time::Time;
use crate::allocator::{Picker, Stock, has_enough};
use crate::cluster::index::by_label::{LabelIndex, LabelValue};
use crate::cluster::{Cluster, NodeId, NodeView, Spot};
use crate::gang::Gang;
use crate::request::{Ask, Request};
use crate::support::digest::KeyMap;

/// Among so few nodes, dear devices are closed one by one, so that a mix of sizes can be found.
/// Among more, all of a size are closed at once.
const FEW_NODES: usize = 8;
/// Room is counted for this many kinds of member. The counts only rule places out.
const COUNTED_KINDS: usize = 4;

/// Exact room for a task, and what it costs.
#[derive(Debug, Clone)]
pub(super) struct Place {
    /// One for each member.
    pub(super) spots: SmallVec<[Spot; 1]>,
    pub(super) charge: Charge,
    pub(super) is_covered: bool,
}

/// The nodes, as a search reads them.
#[derive(Clone, Copy)]
pub(super) struct Ground<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) nodes: &'a Nodes,
    pub(super) now: Time,
}

impl<'a> Ground<'a> {
    #[inline]
    pub(super) fn node(self, node: NodeId) -> NodeView<'a> {
        self.cluster.view_at(node.key())
    }

    /// Whether a node could take some member if it had this stock.
    #[inline]
    pub(super) fn serves(self, node: NodeId, stock: &Stock, demand: &Demand) -> bool {
        demand.kinds().any(|request| stock.fits(request) && self.node(node).admits(request))
    }

    /// The asks of a request that are likely to decide where it fits: those for devices, if it has any.
    pub(super) fn deciding_asks(self, request: &'a Request) -> impl Iterator<Item = &'a Ask> {
        let stock = self.nodes.open.first().map(|&node| self.node(node).stock());
        let is_quantity =
            move |ask: &Ask| stock.and_then(|it| it.get(&ask.name)).is_some_and(|it| !it.is_pool());
        let has_devices = !request.asks().iter().all(is_quantity);
        request.asks().iter().filter(move |ask| !has_devices || !is_quantity(ask))
    }

    /// The place of these spots, or the meter on which it costs too much.
    #[inline]
    pub(super) fn place_of(
        self,
        spots: SmallVec<[Spot; 1]>,
        terms: &Terms,
    ) -> Result<Place, (SmallVec<[Spot; 1]>, Option<Meter>)> {
        let charge = self.nodes.charge(&spots);
        match terms.check(&charge) {
            Ok(is_covered) => Ok(Place { spots, charge, is_covered }),
            Err(meter) => Err((spots, meter)),
        }
    }

    /// A place on the first nodes that would do, once all their tenants have gone.
    pub(super) fn idle_place(self, demand: &'a Demand, terms: &Terms) -> Option<Place> {
        self.idle_place_on(demand, terms, |_| true)
    }

    /// The same, on the nodes that pass a test.
    pub(super) fn idle_place_on(
        self,
        demand: &'a Demand,
        terms: &Terms,
        may_use: impl Fn(&NodeRecord) -> bool,
    ) -> Option<Place> {
        let mut sites = Sites::new(self, demand);
        // Each kind takes a node in turn, so that one with few nodes does not wait for the others.
        let mut nodes_by_kind: Vec<_> =
            demand.kinds().map(|it| self.cluster.could_hold(it)).collect();
        while !nodes_by_kind.is_empty() {
            let mut place = None;
            nodes_by_kind.retain_mut(|nodes| {
                let Some(node) = nodes.next() else { return false };
                let record = &self.nodes[node.id()];
                if place.is_none() && record.will_open(node, self.now) && may_use(record) {
                    place = sites.offer(node.id(), Cow::Borrowed(&record.vacated), terms);
                }
                true
            });
            if place.is_some() {
                return place;
            }
        }
        sites.last_try(terms)
    }

    fn arrange(
        self,
        demand: &Demand,
        stocks: &[(NodeId, Cow<'_, Stock>)],
    ) -> Option<SmallVec<[Spot; 1]>> {
        if let (Some(request), [(node, stock)]) = (demand.lone(), stocks) {
            return Some([Spot { node: *node, room: stock.choose(request)? }].into());
        }
        if let Demand::Gang(gang) = demand
            && stocks.len() > FEW_NODES
            && let Some(spots) = Self::fill(gang, stocks)
        {
            return Some(spots);
        }
        let stocks: Vec<_> = stocks.iter().map(|(node, stock)| (*node, &**stock)).collect();
        self.cluster.arrange_on(&demand.to_gang(), &stocks).map(SmallVec::from_vec)
    }

    /// Fills the nodes in turn with a gang of one kind that has no rules about labels. Among many nodes,
    /// which were gathered best first, that is as good as the policy's choice and several times quicker.
    fn fill(gang: &Gang, stocks: &[(NodeId, Cow<'_, Stock>)]) -> Option<SmallVec<[Spot; 1]>> {
        let ([members], true) = (gang.runs(), gang.within.is_empty() && gang.spread.is_empty())
        else {
            return None;
        };
        let (request, mut picker, mut spots) =
            (&gang.members()[0], Picker::default(), SmallVec::with_capacity(*members));
        for (node, stock) in stocks {
            let mut stock = Cow::Borrowed(&**stock);
            while let Some(room) = stock.choose_by(&mut picker, request, None) {
                let takes_more = !gang.different_nodes && has_enough(&stock, &[(request, 2)]);
                if takes_more {
                    stock.to_mut().take_room(&room);
                }
                spots.push(Spot { node: *node, room });
                if spots.len() == *members {
                    return Some(spots);
                } else if !takes_more {
                    break;
                }
            }
        }
        None
    }

    fn within(
        self,
        demand: &Demand,
        stocks: &mut [(NodeId, Cow<'_, Stock>)],
        terms: &Terms,
    ) -> Option<Place> {
        loop {
            let (spots, meter) = match self.place_of(self.arrange(demand, stocks)?, terms) {
                Ok(place) => return Some(place),
                Err((spots, meter)) => (spots, meter?),
            };
            let name = self.nodes.meters.name(meter)?;
            let devices = spots.iter().flat_map(|Spot { node, room }| {
                let stock = &*self.nodes[*node].vacated;
                let costs = stock.position(name).into_iter().flat_map(move |position| {
                    room.costs(stock, position, meter.is_in_units()).map(move |it| (it, position))
                });
                costs.map(move |((address, cost), position)| (cost, *node, position, address))
            });
            let devices: SmallVec<[_; 4]> = devices.collect();
            let &(_, node, position, address) = devices.iter().max()?;
            let one_by_one = devices.iter().any(|it| (it.1, it.3) != (node, address))
                && stocks.len() <= FEW_NODES;
            for (other, stock) in stocks.iter_mut() {
                match one_by_one {
                    true if *other == node => stock.to_mut().set_enabled(position, address, false),
                    true => {}
                    false => {
                        stock.to_mut().close_like(&self.nodes[node].vacated, position, address)
                    }
                }
            }
        }
    }

    /// A [sparing](Self::spare) place for a lone request on one node.
    pub(super) fn sparing_place(
        self,
        node: NodeId,
        stock: &Stock,
        demand: &Demand,
        terms: &Terms,
    ) -> Option<Place> {
        self.serves(node, stock, demand).then_some(())?;
        let place = self.within(demand, &mut [(node, Cow::Borrowed(stock))], terms)?;
        Some(self.spare(place, demand, terms, |_| stock))
    }

    /// Moves a place, within its nodes, onto devices that are busy now where it can, since a reservation
    /// would keep idle ones idle. `stock_of` gives the stocks that it was found on.
    fn spare<'s>(
        self,
        place: Place,
        demand: &Demand,
        terms: &Terms,
        stock_of: impl Fn(NodeId) -> &'s Stock,
    ) -> Place {
        let mut members: SmallVec<[_; 1]> = (0..place.spots.len()).collect();
        members.sort_by_key(|&at| place.spots[at].node);
        let mut spots = None;
        for together in members.chunk_by(|&a, &b| place.spots[a].node == place.spots[b].node) {
            let node = place.spots[together[0]].node;
            let now = self.node(node).stock();
            if together.iter().any(|&at| now.has_idle_device_in(&place.spots[at].room)) {
                let mut stock = Cow::Borrowed(stock_of(node));
                let rooms = together.iter().map(|&at| {
                    let room = stock.choose_sparing(&demand.members()[at], now)?;
                    if together.len() > 1 {
                        stock.to_mut().take_room(&room);
                    }
                    Some((at, room))
                });
                for (at, room) in rooms.collect::<Option<SmallVec<[_; 1]>>>().unwrap_or_default() {
                    spots.get_or_insert_with(|| place.spots.clone())[at].room = room;
                }
            }
        }
        let spared = spots.and_then(|spots| self.place_of(spots, terms).ok());
        spared.filter(|it| it.is_covered >= place.is_covered).unwrap_or(place)
    }
}

struct Gathered<'a> {
    node: NodeId,
    /// `None` while it serves no member.
    stock: Option<Cow<'a, Stock>>,
    /// At most how many members of each kind it takes.
    copies: SmallVec<[u64; 2]>,
}

/// Nodes that are gathered for a demand, with a count of the room on them.
///
/// "Rack" here is a value of the first label that a gang must lie within. Other demands have one rack.
pub(super) struct Sites<'a> {
    ground: Ground<'a>,
    demand: &'a Demand,
    /// With the number of members of each.
    kinds: SmallVec<[(&'a Request, u64); 2]>,
    label: Option<&'a LabelIndex>,
    sites: Vec<Gathered<'a>>,
    positions: KeyMap<NodeId, usize>,
    racks: KeyMap<Option<LabelValue>, SmallVec<[u64; 2]>>,
    /// How many racks have room enough by the counts.
    roomy_racks: usize,
    /// How many stocks have been set, and how many had been at the last try.
    changes: usize,
    tried_at: usize,
}

impl<'a> Sites<'a> {
    pub(super) fn new(ground: Ground<'a>, demand: &'a Demand) -> Self {
        let kinds = demand.counted_kinds().take(COUNTED_KINDS);
        let label = match demand {
            Demand::Gang(gang) => gang.required_labels().next(),
            Demand::One(_) => None,
        };
        Self {
            ground,
            demand,
            kinds: kinds.map(|(request, count)| (request, count as u64)).collect(),
            label: label.map(|it| ground.cluster.nodes.label(it)),
            sites: Vec::new(),
            positions: KeyMap::default(),
            racks: KeyMap::default(),
            roomy_racks: 0,
            changes: 0,
            tried_at: 0,
        }
    }

    /// Adds a node, and tries for a place if it is time to. A lone request tries that node alone.
    pub(super) fn offer(
        &mut self,
        node: NodeId,
        stock: Cow<'a, Stock>,
        terms: &Terms,
    ) -> Option<Place> {
        match self.demand.lone() {
            Some(request) if !self.ground.node(node).admits(request) => None,
            Some(_) => self.ground.within(self.demand, &mut [(node, stock)], terms),
            None => {
                self.set(node, Some(stock));
                self.try_now_and_then(terms)
            }
        }
    }

    /// Gives a node a stock, or with `None` closes it.
    pub(super) fn set(&mut self, node: NodeId, stock: Option<Cow<'a, Stock>>) {
        let (ground, rack) = (self.ground, self.rack(node));
        let is_usable = self.label.is_none() || rack.is_some();
        let stock = stock.filter(|it| is_usable && ground.serves(node, it, self.demand));
        let most = match self.demand {
            Demand::Gang(gang) => gang.most_per_node() as u64,
            Demand::One(_) => 1,
        };
        let copies = |&(request, members): &(&Request, u64)| match &stock {
            Some(stock) if stock.fits(request) && ground.node(node).admits(request) => {
                if members.min(most) == 1 { 1 } else { stock.upper_bound(request).min(members) }
            }
            _ => 0,
        };
        let site = Gathered { node, copies: self.kinds.iter().map(copies).collect(), stock };
        let none = || SmallVec::from_elem(0, site.copies.len());
        let at = *self.positions.entry(node).or_insert_with(|| {
            self.sites.push(Gathered { node, stock: None, copies: none() });
            self.sites.len() - 1
        });
        self.roomy_racks -= usize::from(self.is_roomy(rack));
        let sums = self.racks.entry(rack).or_insert_with(none).iter_mut();
        for (sum, (old, new)) in sums.zip(self.sites[at].copies.iter().zip(&site.copies)) {
            *sum = *sum - old + new;
        }
        self.roomy_racks += usize::from(self.is_roomy(rack));
        (self.sites[at], self.changes) = (site, self.changes + 1);
    }

    fn rack(&self, node: NodeId) -> Option<LabelValue> {
        self.label?.of(node.key())
    }

    fn is_roomy(&self, rack: Option<LabelValue>) -> bool {
        let is_enough = |sums: &[u64]| sums.iter().zip(&self.kinds).all(|(&sum, it)| sum >= it.1);
        self.racks.get(&rack).is_some_and(|sums| is_enough(sums))
    }

    /// False if the counts show that there is no place.
    pub(super) fn may_suffice(&self) -> bool {
        self.roomy_racks > 0
    }

    pub(super) fn choose(&self, terms: &Terms) -> Option<Place> {
        self.choose_among(&self.sites, terms)
    }

    fn choose_among(&self, sites: &[Gathered<'a>], terms: &Terms) -> Option<Place> {
        self.may_suffice().then_some(())?;
        let roomy = sites.iter().filter(|site| self.is_roomy(self.rack(site.node)));
        let stocks = roomy.filter_map(|it| Some((it.node, Cow::Borrowed(it.stock.as_deref()?))));
        self.ground.within(self.demand, &mut stocks.collect::<Vec<_>>(), terms)
    }

    /// A place on the nodes that were gathered last, as few as the counts allow, or else on any.
    fn choose_last(&self, terms: &Terms) -> Option<Place> {
        let mut lacking: SmallVec<[u64; 2]> = self.kinds.iter().map(|it| it.1).collect();
        let first = self.sites.iter().rposition(|site| {
            lacking.iter_mut().zip(&site.copies).for_each(|(it, &n)| *it = it.saturating_sub(n));
            lacking.iter().all(|&it| it == 0)
        })?;
        let last = self.choose_among(&self.sites[first..], terms);
        last.or_else(|| (first > 0).then(|| self.choose(terms))?)
    }

    /// The same, if a sixteenth more stocks have been set than at the last try. So a search that gathers many
    /// nodes does not try again after each.
    pub(super) fn try_now_and_then(&mut self, terms: &Terms) -> Option<Place> {
        let is_due = self.may_suffice() && self.changes > self.tried_at + self.tried_at / 16;
        is_due.then(|| self.tried_at = self.changes).and_then(|()| self.choose_last(terms))
    }

    /// The same, unless nothing has changed since the last try.
    pub(super) fn last_try(&self, terms: &Terms) -> Option<Place> {
        (self.changes > self.tried_at).then(|| self.choose_last(terms))?
    }

    /// [Spares](Ground::spare) idle devices in a place that was chosen here.
    pub(super) fn spare(&self, place: Place, terms: &Terms) -> Place {
        let stock_of = |node| self.sites[self.positions[&node]].stock.as_deref();
        self.ground.spare(place, self.demand, terms, |it| stock_of(it).expect("it serves a member"))
    }
}
