//! The exact search for a gang's places: bin completion.
//!
//! It goes node by node, and chooses for each a *load*: how many members of each kind it takes.
//! Identical members are thereby counted and never permuted. Only loads to which no waiting member
//! could be added are tried, since moving a member to an earlier node never spoils an answer. A node
//! that has failed with some members left is not tried with the same ones again, so 12 members on 8
//! nodes have at most 8 × 2¹² states. A branch ends as soon as the nodes that remain are too few,
//! hold too few copies of some kind, or have too little of some resource.

use std::collections::{HashMap, HashSet};

use smallvec::SmallVec;

use super::planner::{Planner, Site, Spot, tally};
use crate::allocator::{Load, Trial};
use crate::amount::Total;
use crate::cluster::members::NodeKey;
use crate::name::Name;
use crate::support::digest::KeyMap;

/// Upper bounds on what a site and all those after it can take.
#[derive(Clone)]
struct Reach {
    copies: Load,
    /// By resource.
    free: Vec<Total>,
    members: usize,
    /// For each spread label with a limit: the members that fit on sites with this site's value of it,
    /// and those that the limits allow on sites with other values.
    by_limit: SmallVec<[(usize, usize); 2]>,
}

/// A site, with what the sites before it have left for it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SiteStep {
    site: usize,
    left: Load,
    used: Used,
}

struct Packing<'a> {
    planner: &'a Planner<'a>,
    sites: &'a [Site<'a>],
    limits: Limits,
    /// For each site, the most copies of each kind.
    copies: Vec<Load>,
    /// For each kind, the least that it takes of each resource on any site.
    sizes: Vec<Vec<Total>>,
    /// For each site, and one for the end.
    reaches: Vec<Reach>,
    verdicts: HashMap<(usize, Load), bool>,
    /// A copy of the site that was last tested.
    scratch: Option<(usize, Trial)>,
}

impl Planner<'_> {
    /// Spots on these sites, with at `most` this many members on one value of each spread label.
    pub(super) fn pack(&self, sites: &[Site<'_>], most: &[usize]) -> Option<Vec<Spot>> {
        let loads = Packing::new(self, sites, most)?.search()?;
        let loaded = loads.iter().zip(sites).filter(|(load, _)| size(load) > 0);
        Some(self.spots_for(
            loaded.map(|(load, site)| (site.key, site.stock.clone().into_owned(), load)),
        ))
    }
}

fn size(load: &[usize]) -> usize {
    load.iter().fold(0, |sum, &copies| sum.saturating_add(copies))
}

// Preparation.
impl<'a> Packing<'a> {
    fn new(planner: &'a Planner<'a>, sites: &'a [Site<'a>], most: &[usize]) -> Option<Self> {
        let kinds = &planner.kinds;
        let asks = kinds.iter().flat_map(|(request, _)| request.asks());
        let mut seen = HashSet::new();
        let resources: Vec<_> = asks.map(|ask| &ask.name).filter(|it| seen.insert(*it)).collect();
        planner.effort.passes.spend(kinds.len().saturating_mul(resources.len()))?;
        let copies_on = |site: &Site<'_>| {
            let steps = kinds.len() * site.stock.steps_per_try() + resources.len();
            planner.effort.passes.spend(steps)?;
            let most = planner.gang.most_per_node();
            Some(kinds.iter().map(|(it, all)| site.most_copies(it).min(all).min(most)).collect())
        };
        let mut packing = Self {
            planner,
            sites,
            limits: Limits::new(planner, sites.iter().map(|site| site.key), most),
            copies: sites.iter().map(copies_on).collect::<Option<_>>()?,
            sizes: Vec::new(),
            reaches: Vec::new(),
            verdicts: HashMap::new(),
            scratch: None,
        };
        packing.sizes = (0..kinds.len()).map(|kind| packing.sizes_of(kind, &resources)).collect();
        packing.reaches = packing.reaches_from_the_end(&resources);
        Some(packing)
    }

    fn sizes_of(&self, kind: usize, resources: &[&Name]) -> Vec<Total> {
        let request = self.planner.kinds.request(kind);
        let least = |&name: &&Name| {
            let amount = request.asks().iter().find(|ask| ask.name == *name)?.amount;
            let serving = self.sites.iter().zip(&self.copies).filter(|(_, it)| it[kind] > 0);
            let charge = |(site, _): (&Site<'_>, _)| {
                Some(site.stock.resources()[site.stock.position(name)?].least_charge(amount))
            };
            serving.filter_map(charge).min()
        };
        resources.iter().map(|name| least(name).unwrap_or_default()).collect()
    }

    fn reaches_from_the_end(&self, resources: &[&Name]) -> Vec<Reach> {
        let (copies, free) = (self.planner.kinds.none(), vec![Total::ZERO; resources.len()]);
        let mut reach = Reach { copies, free, members: 0, by_limit: SmallVec::new() };
        let mut under_limit = vec![0; self.limits.all.len()];
        let mut by_label = vec![0; self.planner.spread.len()];
        let mut reaches = vec![reach.clone()];
        for (at, Site { stock, .. }) in self.sites.iter().enumerate().rev() {
            let members = size(&self.copies[at]).min(self.planner.gang.most_per_node());
            reach.members += members;
            reach.by_limit.clear();
            for (&limit, in_all) in self.limits.of_site[at].iter().zip(&mut by_label) {
                let seats = self.limits.all[limit].seats;
                let elsewhere = *in_all - seats.min(under_limit[limit]);
                under_limit[limit] += members;
                *in_all = elsewhere + seats.min(under_limit[limit]);
                reach.by_limit.push((under_limit[limit], elsewhere));
            }
            reach.copies.iter_mut().zip(&self.copies[at]).for_each(|(sum, more)| *sum += more);
            for (sum, name) in reach.free.iter_mut().zip(resources) {
                *sum += stock.position(name).map_or(Total::ZERO, |it| stock.resources()[it].free());
            }
            reaches.push(reach.clone());
        }
        reaches.reverse();
        reaches
    }
}

// The search. `None` from anything but `search` and `next_load` means that the budget has run out.
impl Packing<'_> {
    /// The loads of the first sites. The others take nothing.
    fn search(&mut self) -> Option<Vec<Load>> {
        let (mut path, mut failed) = (Vec::<(SiteStep, Load)>::new(), HashSet::new());
        let mut state = SiteStep { site: 0, left: self.planner.kinds.all(), used: Used::new() };
        while size(&state.left) > 0 {
            if self.is_within_reach(&state) && !failed.contains(&state) {
                self.pay_for_a_load()?;
                let mut load = self.planner.kinds.none();
                self.fill(&state, &mut load, 0)?;
                path.push((state, load));
            } else {
                while let (state, load) = path.last_mut()?
                    && self.next_load(state, load).is_none()
                {
                    self.pay_for_a_load()?;
                    failed.insert(path.pop()?.0);
                }
            }
            let (last, load) = path.last()?;
            state = self.after(last, load);
        }
        Some(path.into_iter().map(|(_, load)| load).collect())
    }

    fn after(&self, state: &SiteStep, load: &[usize]) -> SiteStep {
        let left = state.left.iter().zip(load).map(|(left, taken)| left - taken).collect();
        SiteStep {
            site: state.site + 1,
            left,
            used: self.limits.after(state.site, &state.used, size(load)),
        }
    }

    fn is_within_reach(&self, state: &SiteStep) -> bool {
        let (reach, members) = (&self.reaches[state.site], size(&state.left));
        let limits = self.limits.of_site.get(state.site).into_iter().flatten();
        let allows = |(&limit, &(here, elsewhere)): (&usize, &(usize, usize))| {
            members <= here.min(self.limits.left(limit, &state.used)) + elsewhere
        };
        members <= reach.members
            && limits.zip(&reach.by_limit).all(allows)
            && self.could_take(reach, &state.left)
    }

    /// `members` may be those of only the first kinds.
    fn could_take(&self, reach: &Reach, members: &[usize]) -> bool {
        let needed = |resource: usize| -> Total {
            let of_kind = members.iter().zip(&self.sizes);
            of_kind.map(|(&copies, sizes)| sizes[resource].saturating_mul(copies as u64)).sum()
        };
        members.iter().zip(&reach.copies).all(|(wanted, most)| wanted <= most)
            && reach.free.iter().enumerate().all(|(resource, &free)| needed(resource) <= free)
    }

    /// Steps to the next load worth trying, in falling lexicographic order.
    fn next_load(&mut self, state: &SiteStep, load: &mut Load) -> Option<()> {
        // Limits can make a load that is not full the right one. With one seat left in a rack, this
        // node may have to pass it to a later node, for a kind that only that one fits. With limits on
        // racks and on switches, it may have to pass its rack's seat to a node on another switch.
        let limits = self.limits.of_site[state.site].len();
        let only_full = limits == 0 || limits == 1 && load.len() == 1;
        loop {
            self.planner.effort.search.spend(1 + load.len() / 8)?;
            let last = load.iter().rposition(|&copies| copies > 0)?;
            load[last] -= 1;
            let passed_on: Load = (0..=last).map(|kind| state.left[kind] - load[kind]).collect();
            if only_full && last + 1 == load.len()
                || !self.could_take(&self.reaches[state.site + 1], &passed_on)
            {
                // Fewer still of this kind would be no better.
                load[last] = 0;
                continue;
            }
            self.fill(state, load, last + 1)?;
            if !only_full || self.is_full(state, load, last)? {
                return Some(());
            }
        }
    }

    /// Adds as many as fit of each kind from `first` on.
    fn fill(&mut self, state: &SiteStep, load: &mut Load, first: usize) -> Option<()> {
        let mut seats = self.seats(state, load);
        for kind in first..load.len() {
            let most = self.copies[state.site][kind].min(state.left[kind]).min(seats);
            // The upper bound is usually right, so it is tried before bisecting.
            let (mut fits, mut too_many, mut next) = (0, most + 1, most);
            while next > fits {
                load[kind] = next;
                if self.fits(state.site, load)? {
                    fits = next;
                } else {
                    too_many = next;
                }
                next = fits.midpoint(too_many);
            }
            load[kind] = fits;
            seats -= fits;
        }
        Some(())
    }

    /// Whether no member of the kinds up to `last` could be added. `fill` has seen to the others.
    fn is_full(&mut self, state: &SiteStep, load: &mut Load, last: usize) -> Option<bool> {
        if self.seats(state, load) == 0 {
            return Some(true);
        }
        for kind in (0..=last).rev() {
            if load[kind] < self.copies[state.site][kind].min(state.left[kind]) {
                load[kind] += 1;
                let fits = self.fits(state.site, load);
                load[kind] -= 1;
                if fits? {
                    return Some(false);
                }
            }
        }
        Some(true)
    }

    /// How many more members the gang's rules allow on the site.
    fn seats(&self, state: &SiteStep, load: &[usize]) -> usize {
        self.limits.seats(state.site, &state.used).min(self.planner.gang.most_per_node())
            - size(load)
    }

    fn fits(&mut self, site: usize, load: &Load) -> Option<bool> {
        let Planner { kinds, effort, .. } = self.planner;
        effort.search.spend(1 + load.len() / 16)?;
        // `copies` has shown that each member fits alone.
        if size(load) == 1 {
            return Some(true);
        }
        let key = (site, load.clone());
        if let Some(&verdict) = self.verdicts.get(&key) {
            return Some(verdict);
        }
        self.pay_for_a_load()?;
        self.scratch.take_if(|(copied, _)| *copied != site);
        let (_, trial) = self.scratch.get_or_insert_with(|| {
            effort.search.deduct(self.sites[site].stock.steps_per_copy());
            (site, Trial::of(self.sites[site].stock.clone().into_owned()))
        });
        let verdict = trial.can_fit(&kinds.wanted(load), &effort.search);
        self.verdicts.insert(key, verdict);
        Some(verdict)
    }

    /// A load that is kept takes memory, which the budget also bounds.
    fn pay_for_a_load(&self) -> Option<()> {
        self.planner.effort.search.spend(self.planner.kinds.len().max(16) / 2)
    }
}

// A gang's limits on members for each value, as the searches that go site by site see them.

/// One value of a label with a limit.
#[derive(Debug)]
pub(super) struct LabelLimit {
    /// The members that it may take.
    pub(super) seats: usize,
    last_site: usize,
}

/// The positions of limits, each with the members under it so far. A limit is left out once its last
/// site has been passed, so that two ways to fill the earlier sites are equal if the rest is the same.
pub(super) type Used = SmallVec<[(usize, usize); 2]>;

#[derive(Debug)]
pub(super) struct Limits {
    pub(super) all: Vec<LabelLimit>,
    /// For each site, the position of its limit under each label that has one.
    pub(super) of_site: Vec<SmallVec<[usize; 2]>>,
}

impl Limits {
    /// `most` has the limit for each label that the gang is spread over, or `usize::MAX`.
    pub(super) fn new(
        planner: &Planner<'_>,
        sites: impl Iterator<Item = NodeKey> + Clone,
        most: &[usize],
    ) -> Self {
        let of_site = sites.clone().map(|_| SmallVec::new()).collect();
        let mut limits = Self { all: Vec::new(), of_site };
        for (label, &most) in planner.spread.iter().zip(most).filter(|it| *it.1 < usize::MAX) {
            let staying = tally(label, planner.staying.iter().copied());
            let mut positions = KeyMap::default();
            for (site, key) in sites.clone().enumerate() {
                let value = label.of(key).expect("a site has the gang's labels");
                let at = *positions.entry(value).or_insert_with(|| {
                    let seats = most.saturating_sub(staying.get(&value).copied().unwrap_or(0));
                    limits.all.push(LabelLimit { seats, last_site: site });
                    limits.all.len() - 1
                });
                limits.all[at].last_site = site;
                limits.of_site[site].push(at);
            }
        }
        limits
    }

    /// How many more members a limit allows.
    fn left(&self, limit: usize, used: &Used) -> usize {
        self.all[limit].seats - used.iter().find(|it| it.0 == limit).map_or(0, |it| it.1)
    }

    /// How many members a site may take.
    pub(super) fn seats(&self, site: usize, used: &Used) -> usize {
        self.of_site[site].iter().map(|&it| self.left(it, used)).min().unwrap_or(usize::MAX)
    }

    /// Whether the site is the last under some limit.
    pub(super) fn ends_any(&self, site: usize) -> bool {
        self.of_site[site].iter().any(|&it| self.all[it].last_site == site)
    }

    /// What the later sites face, once this one has taken its members.
    pub(super) fn after(&self, site: usize, used: &Used, members: usize) -> Used {
        let mut used = used.clone();
        for &limit in self.of_site[site].iter().filter(|_| members > 0) {
            match used.binary_search_by_key(&limit, |it| it.0) {
                Ok(at) => used[at].1 += members,
                Err(at) => used.insert(at, (limit, members)),
            }
        }
        used.retain(|it| self.all[it.0].last_site > site);
        used
    }
}
