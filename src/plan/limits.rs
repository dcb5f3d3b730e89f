//! A gang's limits on members for each value, as the searches that go site by site see them.

use smallvec::SmallVec;

use super::planner::{Planner, tally};
use crate::cluster::members::NodeKey;
use crate::support::digest::KeyMap;

/// One value of a label with a limit.
#[derive(Debug)]
pub(super) struct Limit {
    /// The members that it may take.
    pub(super) seats: usize,
    last_site: usize,
}

/// The members under each limit that has some and has sites to come, by the limit's position. So
/// two ways to fill the earlier sites look alike once their differences no longer matter.
pub(super) type Used = SmallVec<[(usize, usize); 2]>;

#[derive(Debug)]
pub(super) struct Limits {
    pub(super) all: Vec<Limit>,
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
                    limits.all.push(Limit { seats, last_site: site });
                    limits.all.len() - 1
                });
                limits.all[at].last_site = site;
                limits.of_site[site].push(at);
            }
        }
        limits
    }

    /// How many more members a limit allows.
    pub(super) fn left(&self, limit: usize, used: &Used) -> usize {
        self.all[limit].seats - used.iter().find(|it| it.0 == limit).map_or(0, |it| it.1)
    }

    /// How many members a site may take.
    pub(super) fn seats(&self, site: usize, used: &Used) -> usize {
        self.of_site[site].iter().map(|&it| self.left(it, used)).min().unwrap_or(usize::MAX)
    }

    pub(super) fn ends_any(&self, site: usize) -> bool {
        self.of_site[site].iter().any(|&it| self.all[it].last_site == site)
    }

    /// What the later sites face, once this one has taken so many members.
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
