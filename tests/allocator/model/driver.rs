//! Turns bytes into a host and a run of operations, and checks each against the model.

use std::collections::BTreeSet;
use std::fmt::Arguments;

use slotwise::{
    Allocator, Change, GrantId, Prepared, Reason, Request, ResizeError, RestoreError, Total,
};

use super::choices::{check_choice, check_sizes};
use super::dice::Dice;
use super::gangs;
use super::host::{Held, Live, Model, POOLS, Wants};
use super::links::MOST_LINKED;
use super::pool::{ONE, Piece, Want};
use super::refusals::check_refusal;
use super::terms::MODELS;
use super::translate::{self, LABEL, request, steps, total};

struct Run<'a> {
    dice: Dice<'a>,
    host: Allocator,
    model: Model,
    released: Vec<GrantId>,
    /// It outlives changes to the host.
    prepared: Option<(Wants, Prepared)>,
    tell: &'a mut dyn FnMut(Arguments<'_>),
}

/// Panics if the allocator breaks a promise on the run that the bytes spell, and `tell`s what it does
/// on the way. Each pool and each operation has its own bytes, so one can change or go without
/// changing what the others mean.
pub(crate) fn run<'a>(
    pools: [&'a [u8]; POOLS],
    operations: impl IntoIterator<Item = &'a [u8]>,
    tell: &mut dyn FnMut(Arguments<'_>),
) {
    let mut dice = Dice::default();
    let pools = std::array::from_fn(|position| {
        dice.load(pools[position]);
        dice.pool(position)
    });
    pools.iter().for_each(|pool| tell(format_args!("{pool:?}")));
    let model = Model { pools, memory: 20 * ONE, grants: Vec::new() };
    let host = translate::build(&model);
    let mut run = Run { dice, host, model, released: Vec::new(), prepared: None, tell };
    for bytes in operations {
        run.dice.load(bytes);
        match run.dice.below(36) {
            0..=8 => run.acquire(),
            9 | 10 => run.acquire_steered(),
            11 | 12 => run.acquire_prepared(),
            13..=20 => run.release(),
            21..=23 => run.gang(),
            24..=26 => run.resize(),
            27 => run.restore(),
            28 => run.restore_on_other_sizes(),
            29..=32 => run.change(),
            33 => run.count(),
            34 => run.release_tagged(),
            _ => run.compare_snapshot(),
        }
        run.audit();
    }
    run.compare_snapshot();
    run.drain();
}

impl Run<'_> {
    fn request(&mut self, call: &str, wants: Wants) -> Request {
        let request = request(&self.model, wants);
        (self.tell)(format_args!("{call} {request}"));
        request
    }

    fn read(&self, id: GrantId) -> Held {
        translate::read(&self.model, self.host.grant(id).unwrap())
    }

    fn read_new(&mut self, id: GrantId) -> Held {
        let held = self.read(id);
        (self.tell)(format_args!("  {id:?} holds {:?}", held.pools));
        held
    }

    /// Adds a new grant to the model. Its addresses must be enabled.
    fn admit(&mut self, id: GrantId, wants: Wants, held: Held, tag: Option<&'static str>) {
        let mut pools = held.pools.iter().zip(&self.model.pools);
        assert!(pools.all(|(pieces, plain)| pieces.iter().all(|it| plain.devices[it.at].enabled)));
        assert!(held.memory <= self.model.memory_free());
        self.model.grants.push(Live { id, wants, held, tag });
    }

    fn acquire(&mut self) {
        let (wants, tag) =
            (self.dice.wants(&self.model), self.dice.pick(&[None, None, Some("a"), Some("b")]));
        let request = tag.into_iter().fold(self.request("acquire", wants), Request::tagged);
        assert_eq!(request.to_string().parse().as_ref(), Ok(&request));
        let foreseen = self.host.check(&request);
        match self.host.acquire(&request) {
            Ok(id) => {
                assert_eq!(foreseen, Ok(()));
                let held = self.read_new(id);
                check_choice(&self.model, wants, &held, None);
                self.admit(id, wants, held, tag);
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
        let request = self.request(&format!("acquire, steered to {at} of pool {pool},"), wants);
        let id = self.host.acquire_steered(&request, &self.model.pools[pool].names[0], at);
        self.conclude(wants, id, Some((pool, at)));
    }

    fn acquire_prepared(&mut self) {
        if self.prepared.is_none() || self.dice.one_in(2) {
            let wants = self.dice.wants(&self.model);
            self.prepared = Some((wants, self.host.prepare(&request(&self.model, wants))));
        }
        let (wants, prepared) = self.prepared.as_ref().unwrap();
        let (wants, id) = (*wants, self.host.acquire_prepared(prepared));
        drop(self.request("acquire prepared", wants));
        self.conclude(wants, id, None);
    }

    fn conclude(&mut self, wants: Wants, id: Option<GrantId>, steer: Option<(usize, usize)>) {
        assert_eq!(id.is_some(), self.model.fits(wants));
        if let Some(id) = id {
            let held = self.read_new(id);
            check_choice(&self.model, wants, &held, steer);
            self.admit(id, wants, held, None);
        }
    }

    fn some_grant(&mut self) -> Option<usize> {
        let count = self.model.grants.len();
        (count > 0).then(|| self.dice.below(count))
    }

    fn release(&mut self) {
        if let Some(at) = self.some_grant() {
            let id = self.model.grants.remove(at).id;
            (self.tell)(format_args!("release {id:?}"));
            self.host.release(id).unwrap();
            self.released.push(id);
        }
        for &stale in self.released.iter().rev().take(4) {
            assert!(self.host.release(stale).is_err() && self.host.grant(stale).is_err());
        }
    }

    fn release_tagged(&mut self) {
        (self.tell)(format_args!("release the tag a"));
        let gone = self.model.grants.extract_if(.., |grant| grant.tag == Some("a"));
        assert_eq!(self.host.release_tagged("a"), gone.map(|grant| grant.id).collect::<Vec<_>>());
    }

    fn gang(&mut self) {
        let members = self.dice.gang(&self.model);
        let requests: Vec<_> = members.iter().map(|&it| self.request("in a gang,", it)).collect();
        match self.host.acquire_all(&requests) {
            Ok(ids) => {
                assert_eq!(ids.len(), members.len());
                for (id, wants) in ids.into_iter().zip(members) {
                    let held = self.read_new(id);
                    check_sizes(&self.model, wants, &held);
                    self.admit(id, wants, held, None);
                }
                self.model.grants.sort_by_key(|grant| grant.id);
            }
            Err(refusal) => {
                let (idle, is_never) = (self.model.idle(), refusal.reason() == Reason::Never);
                let is_proven = !refusal.search_ran_out();
                assert!(
                    !is_proven || gangs::fits(&self.model, &members) != Some(true),
                    "{refusal}"
                );
                match gangs::fits(&idle, &members) {
                    Some(fits) => assert!(is_never != fits || !fits && !is_proven, "{refusal}"),
                    None => assert!(
                        !is_never || translate::build(&idle).acquire_all(&requests).is_err()
                    ),
                }
            }
        }
    }

    fn resize(&mut self) {
        let Some(at) = self.some_grant() else { return };
        let (wants, mut grant) = (self.dice.wants(&self.model), self.model.grants.remove(at));
        let request = self.request(&format!("resize {:?} to", grant.id), wants);
        let (outcome, old) = (self.host.resize(grant.id, &request), &grant.held);
        let (is_resized, is_possible) = (outcome.is_ok(), self.model.could_resize(old, wants));
        assert!(is_resized == is_possible || is_possible && wants.max_groups.is_some());
        if let Err(ResizeError::Refused(refusal)) = outcome {
            let is_cause = !is_possible && self.model.could_resize(old, wants.without_terms());
            let is_clear = wants.max_groups.is_none();
            assert!(refusal.blames_address_terms() || !(is_cause && is_clear), "{refusal}");
        }
        let new = self.read_new(grant.id);
        if is_resized {
            check_sizes(&self.model, wants, &new);
            grant.wants = wants;
        } else {
            assert_eq!(new, *old);
        }
        for pool in 0..POOLS {
            let set =
                |held: &Held| held.pools[pool].iter().map(|it| it.at).collect::<BTreeSet<_>>();
            assert!(set(old).is_subset(&set(&new)) || set(&new).is_subset(&set(old)), "it moved");
            let rooms = self.model.rooms_for_resize(pool, &old.pools[pool], Wants::default());
            assert!(new.pools[pool].iter().all(|piece| rooms[piece.at].after(piece).is_some()));
        }
        grant.held = new;
        self.model.grants.insert(at, grant);
    }

    /// Claims what a grant holds, having released it or not.
    fn restore(&mut self) {
        let Some(at) = self.some_grant() else { return };
        let Live { id, wants, held, tag } = self.model.grants[at].clone();
        let holding = self.host.grant(id).unwrap().to_holding();
        let is_released = self.dice.one_in(2);
        (self.tell)(format_args!("restore {id:?}; released first: {is_released}"));
        if is_released {
            self.host.release(self.model.grants.remove(at).id).unwrap();
        }
        let has_room = |pool: usize| {
            let rooms = self.model.unheld(pool);
            held.pools[pool].iter().all(|piece| rooms[piece.at].after(piece).is_some())
        };
        let fits = (0..POOLS).all(has_room) && held.memory <= self.model.memory_free();
        let restored = self.host.restore(&holding);
        assert_eq!(restored.is_ok(), fits, "{restored:?}");
        if let Ok(id) = restored {
            assert_eq!(self.host.grant(id).unwrap().to_holding(), holding);
            self.model.grants.push(Live { id, wants, held, tag });
        }
    }

    /// On cards of other sizes, units stay units and shares stay shares.
    fn restore_on_other_sizes(&mut self) {
        let Some(at) = self.some_grant() else { return };
        let Live { id, wants, mut held, .. } = self.model.grants[at].clone();
        let mut other = Model { memory: held.memory, ..self.model.idle() };
        for (pool, plain) in other.pools.iter_mut().enumerate().filter(|it| !it.1.is_partitioned) {
            // A grant of a whole device does not record what it asked of the further capacities.
            let can_vary = |piece: &&mut Piece| plain.dimensions == 1 || piece.steps[0] < ONE;
            for piece in held.pools[pool].iter_mut().filter(can_vary).collect::<Vec<_>>() {
                plain.devices[piece.at].sizes = self.dice.sizes(&plain.devices[piece.at]);
                for (dimension, want) in wants.pools[pool].into_iter().enumerate() {
                    if let Some(want @ Want::Units(..)) = want {
                        piece.steps[dimension] = plain.charge(dimension, want, true, piece.at).0;
                    }
                }
                if piece.steps[0] == ONE {
                    piece.steps[..plain.dimensions].iter_mut().for_each(|it| *it = ONE.max(*it));
                }
            }
        }
        (self.tell)(format_args!("restore {id:?} on {:?}", other.pools));
        let mut host = translate::build(&other);
        match host.restore(&self.host.grant(id).unwrap().to_holding()) {
            Ok(id) => assert_eq!(translate::read(&other, host.grant(id).unwrap()), held),
            Err(error) => {
                let is_too_large =
                    held.pools.iter().flatten().flat_map(|it| it.steps).max() > Some(ONE);
                assert!(is_too_large && matches!(error, RestoreError::TooSmall { .. }), "{error}");
            }
        }
    }

    fn change(&mut self) {
        let pool = self.dice.below(POOLS);
        let plain = &mut self.model.pools[pool];
        let (count, at) = (plain.devices.len(), self.dice.below(plain.devices.len()));
        let (name, address) = (
            plain.names[self.dice.below(plain.dimensions)].clone(),
            plain.devices[at].name.to_string(),
        );
        let change = match self.dice.below(8) {
            0 => {
                self.model.memory = self.dice.below(30) as u64 * ONE;
                Change::set_quantity("memory", total(self.model.memory))
            }
            1 | 2 if !plain.is_linked || count < MOST_LINKED => {
                plain.devices.push(self.dice.device(&plain.devices[0], count));
                Change::add_addresses(&plain.names[0], translate::describe(plain, count))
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
        (self.tell)(format_args!("{change:?}"));
        self.host.apply(&change).unwrap();
    }

    fn remove_address(&mut self, pool: usize, at: usize, change: &Change) {
        (self.tell)(format_args!("{change:?}"));
        let is_idle = self.model.unheld(pool)[at].is_idle();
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
        let wants = self.dice.wants(&self.model);
        let (request, mut copy) = (self.request("count", wants), self.host.clone());
        let granted: Vec<_> = (0..ENOUGH).map_while(|_| copy.acquire(&request).ok()).collect();
        assert_eq!(self.host.capacity_for(&request).min(ENOUGH), granted.len() as u64);
        assert_eq!(granted.is_empty(), !self.model.fits(wants));
        // A copy's grants are foreign to the original.
        self.released.extend(granted.first());
    }

    fn audit(&self) {
        self.host.audit();
        for (pool, plain) in self.model.pools.iter().enumerate() {
            let rooms = self.model.rooms(pool);
            for (dimension, name) in plain.names.iter().enumerate().take(plain.dimensions) {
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
            for (dimension, name) in plain.names.iter().enumerate().take(plain.dimensions) {
                let seen = snapshot.resource(name).unwrap();
                assert_eq!(
                    (seen.addresses().len(), seen.capacity_of()),
                    (rooms.len(), (dimension > 0).then_some(&*plain.names[0]))
                );
                for (at, address) in seen.addresses().iter().enumerate() {
                    let (room, device) = (rooms[at], &plain.devices[at]);
                    assert_eq!(
                        (steps(address.free()), address.free() + address.held()),
                        (room.free_as(dimension, plain.dimensions), Total::ONE)
                    );
                    let pieces = self.model.grants.iter().flat_map(|it| &it.held.pools[pool]);
                    let shares = pieces.filter(|it| it.at == at).map(|it| it.held_as(dimension));
                    let mut shares: Vec<_> = shares.filter(|&share| share > 0).collect();
                    let mut seen: Vec<_> =
                        address.holders().iter().map(|it| steps(it.share())).collect();
                    shares.sort_unstable();
                    seen.sort_unstable();
                    assert_eq!(seen, shares, "the holders");
                    assert_eq!(
                        (address.is_enabled(), address.group()),
                        (device.enabled, device.group)
                    );
                    if dimension == 0 {
                        let model = device.model.map(|it| MODELS[it]);
                        assert_eq!((address.core(), address.label(LABEL)), (device.core, model));
                    }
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
        for plain in &self.model.pools {
            let name = &plain.names[0];
            for device in plain.devices.iter().filter(|device| !device.enabled) {
                self.host.apply(&Change::enable(name, device.name.to_string())).unwrap();
            }
            everything = everything.with(name, plain.devices.len() as u64);
        }
        self.host.acquire(&everything).unwrap();
    }
}
