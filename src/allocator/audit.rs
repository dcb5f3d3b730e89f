//! For tests and fuzzers: recomputing everything that a host derives from its ledger.

use super::acquire::Steer;
use super::grant::{Grant, GrantId};
use super::host::Allocator;
use crate::amount::{STEPS, Total};
use crate::request::Request;

impl Allocator {
    /// Panics unless every bitmap, index and count agrees with the live grants, and no address is
    /// oversubscribed. It is for tests and fuzzers, and takes time that follows the host's size.
    pub fn audit(&self) {
        self.ledger.audit();
        self.grants_in_any_order().for_each(|grant| self.audit_grant(grant));
        let mut by_resource = vec![Vec::new(); self.stock.resources.len()];
        for part in self.ledger.all_parts() {
            by_resource[part.position()].push(part);
        }
        for (position, resource) in self.stock.resources.iter().enumerate() {
            resource.audit(&by_resource[position]);
            let pool = &self.stock.resources[self.stock.family(position).start];
            assert_eq!(resource.len(), pool.len(), "a capacity's addresses are its pool's");
            assert!((0..pool.len()).all(|at| resource.is_enabled(at) == pool.is_enabled(at)));
        }
    }

    /// Acquires as a cluster's policy can, with the request's one share of a pool sent to the
    /// address at that position if it fits there. It lets tests reach every steer.
    pub fn acquire_steered(
        &mut self,
        request: &Request,
        pool: &str,
        address: usize,
    ) -> Option<GrantId> {
        self.admit_steered(request, Steer { resource: self.stock.find(pool)?, address })
    }

    /// A family's parts are in order of their blocks, and a share of a pool is one of each capacity.
    fn audit_grant(&self, grant: Grant<'_>) {
        for position in
            (0..self.stock.resources.len()).filter(|&at| self.stock.family(at).start == at)
        {
            let family = self.stock.family(position);
            let parts = || self.ledger.parts(grant.id);
            let blocks = parts().filter(|part| part.is_of(&family)).map(|part| part.bits().block);
            assert!(blocks.is_sorted(), "parts are in order");
            let of_pool = grant.places(position..position + 1);
            for lane in family.clone() {
                let held = grant.places(lane..lane + 1);
                let shares =
                    parts().filter(|part| part.position() == lane).flat_map(|it| it.shares());
                assert_eq!(shares.count(), held.len(), "a grant has one part of an address");
                for (address, part) in &of_pool {
                    let found = held.binary_search_by_key(address, |&(address, _)| address);
                    let charged =
                        held[found.expect("a capacity is on its pool's addresses")].1.steps();
                    assert!(
                        part.steps() < STEPS || charged == STEPS,
                        "a whole address has every capacity"
                    );
                }
            }
        }
    }
}

impl<'a> Grant<'a> {
    /// For tests: [`shares`](Self::shares) of a pool's own lane, whatever its capacities hold.
    pub fn shares_in_lane(self, resource: &str) -> Vec<(&'a str, Total)> {
        let Some(lane) = self.stock.find(resource) else { return Vec::new() };
        let name = |address| self.stock.resources[lane].layout().name(address);
        let places = self.places(lane..lane + 1).into_iter();
        places.map(|(address, part)| (name(address), Total::of_share(part.steps()))).collect()
    }
}
