//! Whether a refusal's reason and figures are true.

use slotwise::{Allocator, Amount, Reason, Refusal};

use super::host::{Model, POOLS, Wants};
use super::pool::DIMENSIONS;
use super::translate::{plain_amount, request, steps};

pub(super) fn check_refusal(model: &Model, host: &Allocator, wants: Wants, refusal: &Refusal) {
    assert!(!model.fits(wants), "{refusal}");
    assert_eq!(refusal.reason(), model.reason(wants), "{refusal}");
    let (resource, blames_terms) = (refusal.resource().unwrap(), refusal.blames_address_terms());
    assert_eq!(refusal.asked(), request(model, wants).amount(resource));
    assert!(
        blames_terms || !model.fits(wants.without_terms()),
        "the terms are the cause: {refusal}"
    );
    if wants.insists_in_vain() {
        return;
    }
    let mut places = (0..POOLS).flat_map(|pool| (0..DIMENSIONS).map(move |it| (pool, it)));
    let Some((pool, dimension)) =
        places.find(|&(pool, it)| model.pools[pool].names[it] == resource)
    else {
        assert_eq!((refusal.free(), blames_terms), (host.free(resource), false));
        return assert_eq!(refusal.largest_fit(), plain_amount(model.memory_free()));
    };
    if blames_terms {
        check_blame(model, wants, pool, refusal);
    }
    let rooms = model.rooms_allowed(pool, if blames_terms { wants } else { wants.without_terms() });
    let free = rooms.iter().map(|room| room.free_as(dimension, model.pools[pool].dimensions));
    assert_eq!(steps(refusal.free()), free.sum::<u64>(), "{refusal}");
    check_largest(model, host, wants, refusal, (pool, dimension));
}

/// The pool that is named, or those that share its limit on groups, would fare better with no terms.
fn check_blame(model: &Model, wants: Wants, pool: usize, refusal: &Refusal) {
    let gravity = |wants| {
        let reason = (!model.fits(wants)).then(|| model.reason(wants));
        reason.map(|it| (it == Reason::Never, it == Reason::Busy))
    };
    let alone = Wants { max_groups: None, ..wants.of_pool(pool) };
    let mut grouped = Wants { pools: [[None; 3]; POOLS], memory: 0, ..wants };
    model.grouped(wants).for_each(|pool| grouped.pools[pool] = wants.pools[pool]);
    let fares_better = |wants: Wants| gravity(wants.without_terms()) < gravity(wants);
    assert!(fares_better(alone) || fares_better(grouped), "the terms are no cause: {refusal}");
}

/// The largest fit does fit beside the pool's other amounts, and the next larger does not.
fn check_largest(
    model: &Model,
    host: &Allocator,
    wants: Wants,
    refusal: &Refusal,
    (pool, dimension): (usize, usize),
) {
    let (asked, largest) = (refusal.asked(), refusal.largest_fit());
    assert_ne!(largest, asked, "{refusal}");
    let alone = wants.of_pool(pool);
    let has_company = alone.pools[pool].iter().flatten().count() > 1;
    let span = |amount: Amount| amount.whole_count() + amount.part_count();
    if has_company
        && (span(asked) > 1 || span(largest) > 1 || super::pool::span(alone.pools[pool]).is_none())
    {
        return;
    }
    let name = &model.pools[pool].names[dimension];
    let fits = |amount| host.check(&request(model, alone).with(name, amount)).is_ok();
    assert!(largest.is_zero() || fits(largest), "{refusal}");

    let next = match (asked.part_count(), asked.part_units(), asked.part_profile()) {
        (0, ..) => (largest.whole_count() + 1).into(),
        (1, Some(_), _) => Amount::units(largest.part_units().unwrap_or(0) + 1),
        (1, None, None) => plain_amount(steps(largest.total().unwrap()) + 1),
        (_, units, profile) => {
            let profile = profile.map(|name| Amount::profile(&name).unwrap());
            let part = units
                .map(Amount::units)
                .or(profile)
                .or(asked.part_share().map(|it| plain_amount(steps(it))));
            Amount::each(largest.part_count() + 1, part.unwrap()).unwrap()
        }
    };
    let has_other_groups = wants.max_groups.is_some() && model.grouped(wants).count() > 1;
    if !has_other_groups && (wants.max_groups < Some(2) || span(asked) == 1) {
        assert!(!fits(next), "{next} fits too: {refusal}");
    }
}
