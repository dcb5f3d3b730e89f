//! From the model's terms to the crate's, and back.

use std::collections::BTreeMap;

use slotwise::devices::{Links, Partitions};
use slotwise::{Allocator, Amount, Grant, Pool, Request, Total};

use super::host::{Held, Model, Wants};
use super::pool::{ONE, Piece, PlainPool, Want};
use super::profiles::H100;
use super::terms::MODELS;

/// The key of the label that some pools have.
pub(super) const LABEL: &str = "model";

pub(super) fn total(steps: u64) -> Total {
    Total::ratio(steps, ONE).unwrap()
}

pub(super) fn steps(total: Total) -> u64 {
    total.saturating_mul(ONE).floor() as u64
}

/// A pool's addresses from `first` on.
pub(super) fn describe(plain: &PlainPool, first: usize) -> Pool {
    let devices = &plain.devices[first..];
    let addresses = devices.iter().map(|device| device.name.to_string());
    let sizes = |dimension: usize| devices.iter().flat_map(move |device| device.sizes[dimension]);
    let mut pool = match devices[0].sizes[0] {
        Some(_) => Pool::sized(addresses.zip(sizes(0))),
        None => Pool::new(addresses),
    };
    pool = (1..plain.dimensions).fold(pool, |pool, it| pool.capacity(&plain.names[it], sizes(it)));
    if plain.is_grouped() {
        pool = pool.groups(devices.iter().flat_map(|device| device.group));
    }
    if plain.has_cores() {
        pool = pool.cores(devices.iter().flat_map(|device| device.core));
    }
    if devices[0].model.is_some() {
        pool = pool.label(LABEL, devices.iter().flat_map(|it| it.model).map(|it| MODELS[it]));
    }
    if plain.is_linked {
        let all = || 0..plain.devices.len();
        pool = pool.links(Links::scores(all().map(|a| all().map(move |b| plain.link(a, b)))));
    }
    pool
}

pub(super) fn build(model: &Model) -> Allocator {
    let mut builder = Allocator::builder().quantity("memory", total(model.memory));
    for plain in &model.pools {
        let mut pool = describe(plain, 0).strategy(plain.strategy);
        pool = plain.slots.into_iter().fold(pool, Pool::slots_per_address);
        pool = if plain.is_partitioned { pool.partitions(Partitions::h100()) } else { pool };
        pool = if plain.keeps_groups_whole { pool.keep_groups_whole() } else { pool };
        builder = builder.pool(&plain.names[0], pool);
    }
    builder.build().unwrap()
}

pub(super) fn plain_amount(steps: u64) -> Amount {
    total(steps).try_into().unwrap()
}

fn amount(want: Want) -> Amount {
    let (count, part) = match want {
        Want::Plain(wholes, share) => return plain_amount(wholes as u64 * ONE + share),
        Want::Each(count, share) => (count, plain_amount(share)),
        Want::Units(count, units) => (count, Amount::units(units)),
        Want::Profile(count, profile) => (count, Amount::profile(H100[profile].name).unwrap()),
    };
    Amount::each(count as u64, part).unwrap()
}

pub(super) fn request(model: &Model, wants: Wants) -> Request {
    let (mut request, terms) =
        (Request::new().with("memory", plain_amount(wants.memory)), wants.terms);
    for (pool, plain) in model.pools.iter().enumerate() {
        for (name, want) in plain.names.iter().zip(wants.pools[pool]) {
            request = request.with(name, want.map_or(Amount::ZERO, amount));
        }
        let name = &plain.names[if terms.names_a_capacity { plain.dimensions - 1 } else { 0 }];
        if let Some(names) = terms.on_addresses[pool] {
            request = request.on_addresses(name, names.list());
        }
        if let Some(names) = terms.avoiding_addresses[pool] {
            request = request.avoiding_addresses(name, names.list());
        }
    }
    let values =
        |set: usize| (0..MODELS.len()).filter(move |it| set >> it & 1 == 1).map(|it| MODELS[it]);
    if let Some(set) = terms.on_label {
        request = request.on_label(LABEL, values(set));
    }
    if terms.names_no_pool {
        request = request.on_addresses("memory", ["0"]);
    }
    let request = request.avoiding_label(LABEL, values(terms.avoiding_label));
    request.within_groups(wants.max_groups.unwrap_or(0))
}

pub(super) fn read(model: &Model, grant: Grant<'_>) -> Held {
    let pieces = |pool: usize| {
        let plain = &model.pools[pool];
        let place = |name: &str| {
            let name = name.parse().unwrap();
            plain.devices.binary_search_by_key(&name, |device| device.name).unwrap()
        };
        let mut pieces = BTreeMap::new();
        for (dimension, name) in plain.names.iter().enumerate().take(plain.dimensions) {
            let shares: Vec<_> = grant
                .shares_in_lane(name)
                .into_iter()
                .map(|(it, share)| (place(it), share))
                .collect();
            assert!(shares.is_sorted_by(|earlier, later| earlier.0 < later.0), "in declared order");
            for (at, share) in shares {
                pieces.entry(at).or_insert(Piece { at, ..Piece::default() }).steps[dimension] =
                    steps(share);
            }
        }
        for (name, partition) in grant.partitions(&plain.names[0]) {
            let profile = H100.iter().position(|row| row.name == partition.profile()).unwrap();
            pieces.get_mut(&place(name)).unwrap().partition = Some((profile, partition.start()));
        }
        let fullest = pieces.values().map(|it| (it.at, it.held_as(0)));
        let holding = grant.to_holding();
        let read = |(name, share)| (place(name), steps(share));
        assert!(grant.shares(&plain.names[0]).map(read).eq(fullest.clone()), "by the fullest");
        assert!(holding.shares(&plain.names[0]).map(read).eq(fullest));
        assert!(grant.addresses(&plain.names[0]).map(place).eq(pieces.keys().copied()));
        pieces.into_values().collect()
    };
    Held { pools: [0, 1, 2].map(pieces), memory: steps(grant.held("memory")) }
}
