//! Faults that other frameworks' users reported, cut down to their cause.

use slotwise::offers::{AcceptError, OfferCache, OfferError, Resource, Task, TaskError};

use crate::{cpus, host, ids, offer, ports, ports_given, seconds, task};

/// <https://github.com/Netflix/Fenzo/issues/166>
#[test]
fn a_resource_listed_as_reserved_and_unreserved_is_all_usable() {
    let mut host = host([offer("O1", [cpus(2.0).reserved_for("web"), cpus(3.0)])]);
    host.assign(&task(5.0)).unwrap();
    let choice = host.choose();
    let drawn = choice.launches()[0].scalars().map(|(role, _, amount)| (role, amount.to_f64()));
    assert_eq!(drawn.collect::<Vec<_>>(), [("web", 2.0), ("*", 3.0)]);
}

/// <https://github.com/Netflix/Fenzo/issues/110>
#[test]
fn an_executor_counts_once() {
    let mut host = host([offer("O1", [cpus(1.0)])]);
    host.assign(&task(0.5)).unwrap();
    assert_eq!((0..10).filter(|_| host.assign(&task(0.1)).is_ok()).count(), 5);
}

/// <https://github.com/d2iq-archive/marathon/issues/1520>
#[test]
fn fixed_ports_are_found_in_a_second_reserved_entry() {
    let reserved = Resource::ranges("ports", [80..=80, 8080..=8080, 31999..=31999]);
    let mut host = host([offer("O1", [ports(31000, 31998), reserved.reserved_for("web")])]);
    host.assign(&Task::new().port(80).port(8080).port(31999)).unwrap();
    assert!(host.choose().launches()[0].ports().eq([("web", 80), ("web", 8080), ("web", 31999)]));
}

/// <https://github.com/d2iq-archive/marathon/pull/6646>
#[test]
fn three_tenths_fit_exactly() {
    let mut host = host([offer("O1", [cpus(0.3)])]);
    (0..3).for_each(|_| host.assign(&task(0.1)).unwrap());
    assert_eq!(host.free("cpus").to_f64(), 0.0);
}

/// <https://github.com/HubSpot/Singularity/pull/2215>
#[test]
fn two_tasks_never_get_the_same_port() {
    let mut any = host([offer("O1", [ports(80, 81)])]);
    let mut named = any.clone();
    (0..2).for_each(|_| any.assign(&Task::new().any_ports(1)).unwrap());
    assert_eq!(ports_given(&any), [[80], [81]]);

    named.assign(&Task::new().port(80)).unwrap();
    let second = named.assign(&Task::new().port(80));
    assert!(matches!(second, Err(TaskError::PortUnavailable { port: 80, .. })));
}

fn cache_of_two() -> OfferCache {
    let mut cache = OfferCache::new(125, seconds(45));
    for id in ["O1", "O2"] {
        cache.insert(offer(id, [cpus(2.0)]), seconds(0)).unwrap();
    }
    cache
}

/// <https://github.com/HubSpot/Singularity/pull/1768>
#[test]
fn an_offer_that_a_round_never_mentions_comes_back() {
    let mut cache = cache_of_two();
    let round = cache.lend(seconds(1));
    let mut only_the_first = host([cache.hosts(&round)[0].offers()[0].clone()]);
    only_the_first.assign(&task(2.0)).unwrap();
    cache.accept(&round, &only_the_first.choose()).unwrap();
    drop(round);

    let next = cache.lend(seconds(2));
    assert_eq!(ids(cache.hosts(&next)[0].offers()), ["O2"]);
}

/// <https://github.com/apache/aurora/commit/62e46cdea5b3a2143e2fed601aca814346af750b>
#[test]
fn a_rescinded_offer_is_never_named_again() {
    let mut cache = cache_of_two();
    let round = cache.lend(seconds(1));
    let mut before = cache.hosts(&round).remove(0);
    before.assign(&task(3.0)).unwrap();

    let rescinded = cache.rescind("O1").unwrap();
    let late = cache.accept(&round, &before.choose());
    assert!(matches!(late, Err(AcceptError::Gone { offer, .. }) if offer == "O1"));
    assert!(cache.hosts(&round)[0].assign(&task(3.0)).is_err());
    assert!(matches!(cache.insert(rescinded, seconds(2)), Err(OfferError::Rescinded { .. })));
    drop(round);
    assert_eq!(ids(&cache.take_declines(seconds(45))), ["O2"]);
}
