//! Turns bytes into a host and a run of operations, and checks each against the model.

use std::collections::BTreeSet;

use slotwise::{Allocator, Change, GrantId, Prepared, Reason, Request, Total};

use super::choices::{check_choice, check_sizes};
use super::dice::{Dice, MOST_LINKED};
use super::host::{Held, Live, Model, POOLS, Wants};
use super::pool::{ONE, Piece};
use super::profiles;
use super::refusals::check_refusal;
use super::translate::{self, NAMES, request, steps, total};

struct Run<'a> {
    dice: Dice<'a>,
    host: Allocator,
    model: Model,
    released: Vec<GrantId>,
    /// It outlives changes to the host.
    prepared: Option<(Wants, Prepared)>,
}

/// Panics if the allocator departs from the model on the run that `bytes` spell. Returns the number
/// of operations.
pub(crate) fn run(bytes: &[u8]) -> u64 {
    let mut dice = Dice::new(bytes);
    let model =
        Model { pools: [(); POOLS].map(|()| dice.pool()), memory: 20 * ONE, grants: Vec::new() };
    let mut run =
        Run { dice, host: translate::build(&model), model, released: Vec::new(), prepared: None };
    let mut operations = 0;
    while !run.dice.is_spent() {
        match run.dice.below(32) {
            0..=8 => run.acquire(),
            9 | 10 => run.acquire_steered(),
            11 | 12 => run.acquire_prepared(),
            13..=19 => run.release(),
            20 => run.gang(),
            21..=23 => run.resize(),
            24 => run.restore(),
            25..=28 => run.change(),
            29 => run.count(),
            30 => run.release_tagged(),
            _ => run.compare_snapshot(),
        }
        run.audit();
        operations += 1;
    }
    run.compare_snapshot();
    run.drain();
    operations
}

impl Run<'_> {
    fn read(&self, id: GrantId) -> Held {
        translate::read(&self.model, self.host.grant(id).unwrap())
    }

    /// Adds a new grant to the model. Its addresses must be enabled.
    fn admit(&mut self, id: GrantId, held: Held, tag: Option<&'static str>) {
        let mut pools = held.pools.iter().zip(&self.model.pools);
        assert!(pools.all(|(pieces, plain)| pieces.iter().all(|it| plain.devices[it.at].enabled)));
        assert!(held.memory <= self.model.memory_free());
        self.model.grants.push(Live { id, held, tag });
    }

    fn acquire(&mut self) {
        let (wants, tag) =
            (self.dice.wants(&self.model), self.dice.pick(&[None, None, Some("a"), Some("b")]));
        let request = tag.into_iter().fold(request(wants), Request::tagged);
        let foreseen = self.host.check(&request);
        match self.host.acquire(&request) {
            Ok(id) => {
                assert_eq!(foreseen, Ok(()));
                let held = self.read(id);
                check_choice(&self.model, wants, &held, None);
                self.admit(id, held, tag);
            }
            Err(refusal) => {
                check_refusal(&self.model, &self.host, wants, &refusal);
                assert_eq!(foreseen, Err(refusal));
            }
        }
    }

    /// Steering never takes the short cut, so this also holds the two to the same answers.
    fn acquire_steered(&mut self) {
        let (wants, pool) = (self.dice.wants(&self.model), self.dice.below(POOLS));
        let at = self.dice.below(self.model.pools[pool].devices.len());
        let id = self.host.acquire_steered(&request(wants), NAMES[pool][0], at);
        self.conclude(wants, id, Some((pool, at)));
    }

    fn acquire_prepared(&mut self) {
        if self.prepared.is_none() || self.dice.one_in(2) {
            let wants = self.dice.wants(&self.model);
            self.prepared = Some((wants, self.host.prepare(&request(wants))));
        }
        let (wants, prepared) = self.prepared.as_ref().unwrap();
        let id = self.host.acquire_prepared(prepared);
        self.conclude(*wants, id, None);
    }

    fn conclude(&mut self, wants: Wants, id: Option<GrantId>, steer: Option<(usize, usize)>) {
        assert_eq!(id.is_some(), self.model.fits(wants), "{wants:?}");
        if let Some(id) = id {
            let held = self.read(id);
            check_choice(&self.model, wants, &held, steer);
            self.admit(id, held, None);
        }
    }

    fn some_grant(&mut self) -> Option<usize> {
        let count = self.model.grants.len();
        (count > 0).then(|| self.dice.below(count))
    }

    fn release(&mut self) {
        if let Some(at) = self.some_grant() {
            let id = self.model.grants.remove(at).id;
            self.host.release(id).unwrap();
            self.released.push(id);
        }
        for &stale in self.released.iter().rev().take(4) {
            assert!(self.host.release(stale).is_err() && self.host.grant(stale).is_err());
        }
    }

    fn release_tagged(&mut self) {
        let gone = self.model.grants.extract_if(.., |grant| grant.tag == Some("a"));
        assert_eq!(self.host.release_tagged("a"), gone.map(|grant| grant.id).collect::<Vec<_>>());
    }

    fn gang(&mut self) {
        let members: Vec<_> =
            (0..self.dice.below(3)).map(|_| self.dice.wants(&self.model)).collect();
        let requests: Vec<_> = members.iter().copied().map(request).collect();
        match self.host.acquire_all(&requests) {
            Ok(ids) => {
                assert_eq!(ids.len(), members.len());
                for (id, wants) in ids.into_iter().zip(members) {
                    let held = self.read(id);
                    check_sizes(&self.model, wants, &held);
                    self.admit(id, held, None);
                }
                self.model.grants.sort_by_key(|grant| grant.id);
            }
            Err(refusal) => {
                assert!(members.len() > 1 || !self.model.fits(members[0]));
                let idle = self.model.idle();
                let is_never = refusal.reason() == Reason::Never;
                assert!(is_never || members.iter().all(|&wants| idle.fits(wants)), "{refusal}");
                assert!(!is_never || translate::build(&idle).acquire_all(&requests).is_err());
            }
        }
    }

    fn resize(&mut self) {
        let Some(at) = self.some_grant() else { return };
        let (wants, mut grant) = (self.dice.wants(&self.model), self.model.grants.remove(at));
        let (is_resized, old) = (self.host.resize(grant.id, &request(wants)).is_ok(), &grant.held);
        let is_possible = self.model.could_resize(old, wants);
        assert!(
            is_resized == is_possible || is_possible && wants.max_groups.is_some(),
            "{wants:?}"
        );
        let new = self.read(grant.id);
        if is_resized {
            check_sizes(&self.model, wants, &new);
        } else {
            assert_eq!(new, *old);
        }
        for pool in 0..POOLS {
            let set =
                |held: &Held| held.pools[pool].iter().map(|it| it.at).collect::<BTreeSet<_>>();
            assert!(set(old).is_subset(&set(&new)) || set(&new).is_subset(&set(old)), "it moved");
            let rooms = self.model.rooms_for_resize(pool, &old.pools[pool]);
            assert!(
                new.pools[pool]
                    .iter()
                    .all(|it| (0..3).all(|of| it.steps[of] <= rooms[it.at].free[of]))
            );
        }
        grant.held = new;
        self.model.grants.insert(at, grant);
    }

    /// Claims what a grant holds, having released it or not.
    fn restore(&mut self) {
        let Some(at) = self.some_grant() else { return };
        let Live { id, held, tag } = self.model.grants[at].clone();
        let holding = self.host.grant(id).unwrap().to_holding();
        if self.dice.one_in(2) {
            self.host.release(self.model.grants.remove(at).id).unwrap();
        }
        let has_room = |pool: usize| {
            let rooms = self.model.unheld(pool);
            let is_free = |piece: &Piece| {
                (0..3).all(|of| piece.steps[of] <= rooms[piece.at].free[of])
                    && piece.partition.map_or(0, profiles::bits) & rooms[piece.at].slices == 0
            };
            held.pools[pool].iter().all(is_free)
        };
        let fits = (0..POOLS).all(has_room) && held.memory <= self.model.memory_free();
        let restored = self.host.restore(&holding);
        assert_eq!(restored.is_ok(), fits, "{restored:?}");
        if let Ok(id) = restored {
            assert_eq!(self.host.grant(id).unwrap().to_holding(), holding);
            self.model.grants.push(Live { id, held, tag });
        }
    }

    fn change(&mut self) {
        let pool = self.dice.below(POOLS);
        let plain = &mut self.model.pools[pool];
        let (count, at) = (plain.devices.len(), self.dice.below(plain.devices.len()));
        let (name, address) =
            (NAMES[pool][self.dice.below(plain.dimensions)], plain.devices[at].name.to_string());
        let change = match self.dice.below(8) {
            0 => {
                self.model.memory = self.dice.below(30) as u64 * ONE;
                Change::set_quantity("memory", total(self.model.memory))
            }
            1 | 2 if !plain.is_linked || count < MOST_LINKED => {
                plain.devices.push(self.dice.device(&plain.devices[0]));
                Change::add_addresses(
                    NAMES[pool][0],
                    translate::describe(plain, NAMES[pool], count),
                )
            }
            3 | 4 if count > 1 => {
                return self.remove_address(pool, at, &Change::remove_address(name, address));
            }
            5 => {
                plain.devices[at].enabled = false;
                Change::disable(name, address)
            }
            _ => {
                plain.devices[at].enabled = true;
                Change::enable(name, address)
            }
        };
        self.host.apply(&change).unwrap();
    }

    fn remove_address(&mut self, pool: usize, at: usize, change: &Change) {
        let is_idle = self.model.unheld(pool)[at].free == [ONE; 3];
        assert_eq!(self.host.apply(change).is_ok(), is_idle);
        if is_idle {
            self.model.pools[pool].devices.remove(at);
            let pieces = self.model.grants.iter_mut().flat_map(|grant| &mut grant.held.pools[pool]);
            pieces.for_each(|piece| piece.at -= usize::from(piece.at > at));
            self.compare_snapshot();
        }
    }

    fn count(&mut self) {
        const ENOUGH: u64 = 200;
        let (request, mut copy) = (request(self.dice.wants(&self.model)), self.host.clone());
        let granted: Vec<_> = (0..ENOUGH).map_while(|_| copy.acquire(&request).ok()).collect();
        assert_eq!(
            self.host.capacity_for(&request).min(ENOUGH),
            granted.len() as u64,
            "{request:?}"
        );
        // A copy's grants are foreign to the original.
        self.released.extend(granted.first());
    }

    fn audit(&self) {
        self.host.audit();
        for (pool, plain) in self.model.pools.iter().enumerate() {
            let rooms = self.model.rooms(pool);
            for (dimension, name) in NAMES[pool].iter().enumerate().take(plain.dimensions) {
                assert_eq!(
                    steps(self.host.free(name)),
                    rooms.iter().map(|it| it.free_as(dimension, plain.dimensions)).sum::<u64>()
                );
            }
        }
        assert_eq!(steps(self.host.held("memory")), self.model.memory_held());
        assert_eq!(steps(self.host.free("memory")), self.model.memory_free());
    }

    fn compare_snapshot(&self) {
        let snapshot = self.host.snapshot();
        for (pool, plain) in self.model.pools.iter().enumerate() {
            let rooms = self.model.unheld(pool);
            for (dimension, name) in NAMES[pool].iter().enumerate().take(plain.dimensions) {
                let seen = snapshot.resource(name).unwrap();
                assert_eq!(
                    (seen.addresses().len(), seen.capacity_of()),
                    (rooms.len(), (dimension > 0).then_some(NAMES[pool][0]))
                );
                for ((address, room), device) in
                    seen.addresses().iter().zip(&rooms).zip(&plain.devices)
                {
                    assert_eq!(
                        (steps(address.free()), address.free() + address.held()),
                        (room.free_as(dimension, plain.dimensions), Total::ONE)
                    );
                    let of_holders: Total = address.holders().iter().map(|it| it.share()).sum();
                    let is_by_fullest = dimension == 0 && plain.dimensions > 1;
                    assert!(
                        of_holders == address.held()
                            || is_by_fullest && of_holders > address.held()
                    );
                    assert_eq!(
                        (address.is_enabled(), address.group()),
                        (device.enabled, device.group)
                    );
                    assert!(plain.is_partitioned || address.size() == device.sizes[dimension]);
                }
            }
        }
        let listed: Vec<_> =
            snapshot.grants().map(|(id, it)| (id, self.read(id), it.tag())).collect();
        assert_eq!(
            listed,
            self.model.grants.iter().map(|it| (it.id, it.held.clone(), it.tag)).collect::<Vec<_>>()
        );
    }

    /// Nothing leaked: with everything released and enabled, the whole host is granted.
    fn drain(mut self) {
        self.model.grants.iter().for_each(|grant| self.host.release(grant.id).unwrap());
        let mut everything = Request::new().with("memory", self.model.memory / ONE);
        for ([name, ..], plain) in NAMES.into_iter().zip(&self.model.pools) {
            for device in plain.devices.iter().filter(|device| !device.enabled) {
                self.host.apply(&Change::enable(name, device.name.to_string())).unwrap();
            }
            everything = everything.with(name, plain.devices.len() as u64);
        }
        self.host.acquire(&everything).unwrap();
    }
}
