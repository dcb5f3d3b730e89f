//! A gang's places under its rules: first which rack, then greedily, and then by search.
//!
//! "Rack" here is any value of the label that the gang is to lie within.

use std::collections::BTreeMap;

use super::ground::{Ground, Site, Spot, Usable};
use super::planner::{Effort, Planner};
use crate::allocator::{Load, Stock};
use crate::cluster::Cluster;
use crate::cluster::members::NodeId;
use crate::gang::{Gang, Within};

impl Cluster {
    /// Where each member would go now, using only what the caller allows of each node.
    pub(crate) fn arrange<'a>(
        &self,
        gang: &Gang,
        usable: &dyn Fn(NodeId) -> Usable<'a>,
    ) -> Option<Vec<Spot>> {
        let effort = Effort::new(self, gang);
        Planner::new(self, gang, &effort).arrange(&Ground::now(&self.nodes, usable))
    }

    /// Where each member would go if these were the only nodes, and had these stocks.
    pub(crate) fn arrange_on(&self, gang: &Gang, nodes: &[(NodeId, &Stock)]) -> Option<Vec<Spot>> {
        let is_open = |id| self.nodes.members().current(id).is_some_and(|node| node.is_open());
        let open = nodes.iter().filter(|(id, _)| is_open(*id));
        let ground = Ground::empty(&self.nodes).with(open.map(|&(id, stock)| (id.key(), stock)));
        let effort = Effort::new(self, gang);
        Planner::new(self, gang, &effort).arrange(&ground)
    }
}

struct Rack<'a> {
    sites: Vec<&'a Site<'a>>,
    /// The most of each kind that it could take.
    copies: Load,
}

impl Planner<'_> {
    /// A spot for each member, in the gang's order.
    pub(super) fn arrange(&self, ground: &Ground<'_>) -> Option<Vec<Spot>> {
        match &self.gang.within {
            Some(within) if !self.gang.members().is_empty() => self.arrange_within(within, ground),
            _ => self.arrange_anywhere(ground),
        }
    }

    fn arrange_within(&self, within: &Within, ground: &Ground<'_>) -> Option<Vec<Spot>> {
        let sites = self.all_sites(ground)?;
        let racks = self.racks(&sites, &within.label)?;
        let on = |racks: &[Rack<'_>]| {
            let sites = racks.iter().flat_map(|rack| &rack.sites);
            let stocks = sites.map(|site| (site.key, &*site.stock));
            self.arrange_anywhere(&Ground::empty(&self.cluster.nodes).with(stocks))
        };
        let in_one = racks.chunks(1).filter(|rack| self.has_enough(&rack[0].copies)).find_map(on);
        if in_one.is_some() || within.required {
            return in_one;
        }
        let mut copies = self.kinds.none();
        let last_needed = racks.iter().rposition(|rack| {
            copies
                .iter_mut()
                .zip(&rack.copies)
                .for_each(|(sum, &it)| *sum = sum.saturating_add(it));
            self.has_enough(&copies)
        });
        last_needed.and_then(|from| on(&racks[from..])).or_else(|| self.arrange_anywhere(ground))
    }

    /// From the tightest, which would hold the gang the fewest times, and then by name.
    fn racks<'s>(&self, sites: &'s [Site<'s>], label: &str) -> Option<Vec<Rack<'s>>> {
        let mut racks = BTreeMap::new();
        for site in sites {
            let Some(value) = site.member.labels.get(label) else { continue };
            self.effort.passes.spend(self.kinds.len() * site.stock.steps_per_try())?;
            let empty = || Rack { sites: Vec::new(), copies: self.kinds.none() };
            let rack = racks.entry(value).or_insert_with(empty);
            rack.sites.push(site);
            for (sum, (request, _)) in rack.copies.iter_mut().zip(self.kinds.iter()) {
                *sum = sum.saturating_add(site.most_copies(request).min(self.gang.most_per_node()));
            }
        }
        let mut racks: Vec<_> = racks.into_values().collect();
        racks.sort_by_cached_key(|rack| {
            let times = |(&most, (_, wanted)): (&usize, (_, usize))| most as f64 / wanted as f64;
            // These are not negative, so their bits order as they do.
            rack.copies.iter().zip(self.kinds.iter()).map(|it| times(it).to_bits()).min()
        });
        Some(racks)
    }

    fn has_enough(&self, copies: &[usize]) -> bool {
        copies.iter().zip(self.kinds.iter()).all(|(&most, (_, wanted))| most >= wanted)
    }

    fn arrange_anywhere(&self, ground: &Ground<'_>) -> Option<Vec<Spot>> {
        let greedy = self.greedy(ground);
        let needs_search = match &greedy {
            Some(spots) => self.gang.spread.is_some() && !self.is_even(spots),
            None => self.gang.members().len() > 1,
        };
        if !needs_search {
            return greedy;
        }
        let Some(mut sites) = self.all_sites(ground) else { return greedy };
        sites.sort_by_key(|site| self.spread_value(site.member));
        let mut best = greedy.or_else(|| self.pack(&sites, self.gang.most_per_value()))?;
        while self.gang.spread.is_some()
            && !self.is_even(&best)
            && let Some(evener) = self.pack(&sites, self.most_on_one_value(&best) - 1)
        {
            best = evener;
        }
        Some(best)
    }

    /// Whether no spread could be more even, even if every value had room.
    fn is_even(&self, spots: &[Spot]) -> bool {
        let label = self.gang.spread.as_ref().map_or("", |spread| &spread.label);
        let values = self.cluster.nodes.values_of(label).max(1);
        self.most_on_one_value(spots) <= spots.len().div_ceil(values)
    }

    fn most_on_one_value(&self, spots: &[Spot]) -> usize {
        let members = self.cluster.nodes.members();
        let mut values: Vec<_> =
            spots.iter().map(|spot| self.spread_value(&members[spot.node.key()])).collect();
        values.sort_unstable();
        values.chunk_by(|a, b| a == b).map(<[_]>::len).max().unwrap_or(0)
    }
}
