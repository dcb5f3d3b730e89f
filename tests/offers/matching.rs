//! Checking offers, summing them and matching tasks against the sum.

use slotwise::offers::{Offer, OfferError, Resource, Task, TaskError, combine};

use crate::{cpus, host, ids, offer, ports, ports_given, task};

#[test]
fn offers_combine_only_within_an_agent_and_allocation_role() {
    let offers = [("a", "S2", "web"), ("b", "S1", "web"), ("c", "S1", "db"), ("d", "S1", "web")];
    let offers = offers.map(|(id, agent, role)| Offer::new(id, agent, role, [cpus(1.5)]).unwrap());
    let hosts = combine(offers).unwrap();
    let sums = hosts.iter().map(|h| (h.agent(), h.allocation_role(), h.free("cpus").to_f64()));
    assert!(sums.eq([("S1", "db", 1.5), ("S1", "web", 3.0), ("S2", "web", 1.5)]));
    assert!(combine([]).unwrap().is_empty());
}

#[test]
fn scalars_round_to_the_nearest_thousandth_and_print_plainly() {
    let cases = [(0.0004, "0"), (0.0625, "0.063"), (1.5123, "1.512"), (100.0, "100"), (-0.0, "0")];
    for (value, text) in cases {
        assert_eq!(host([offer("O1", [cpus(value)])]).free("cpus").to_string(), text);
    }
}

#[test]
fn a_task_that_names_a_role_draws_on_no_other() {
    let mut host = host([offer("O1", [cpus(2.0).reserved_for("web"), cpus(3.0), ports(80, 80)])]);
    let error = host.assign(&task(2.5).role("web")).unwrap_err();
    assert_eq!(error.to_string(), r#"the task asks for 2.5 of "cpus", but its roles have 2 left"#);
    assert!(host.assign(&task(3.5).role("*")).is_err());
    assert!(host.assign(&Task::new().port(80).role("web")).is_err());
    host.assign(&task(3.0).port(80).role("*")).unwrap();
}

#[test]
fn the_most_specific_reservation_goes_first() {
    let entries = ["*", "eng", "eng/web"].map(|role| cpus(1.0).reserved_for(role));
    let mut host = host([offer("O1", entries)]);
    (0..3).for_each(|_| host.assign(&task(1.0)).unwrap());
    let choice = host.choose();
    let roles = choice.launches().iter().flat_map(|launch| launch.scalars().map(|drawn| drawn.0));
    assert!(roles.eq(["eng/web", "eng", "*"]));
}

#[test]
fn a_refused_task_takes_nothing() {
    let mut host = host([offer("O1", [cpus(1.0), ports(80, 81), Resource::set("slots", ["a"])])]);
    let everything = task(1.0).port(80).any_ports(1).item("slots", "a");
    let refused = host.assign(&everything.clone().item("slots", "a"));
    assert!(matches!(refused, Err(TaskError::ItemUnavailable { .. })));
    assert!(host.choose().accept().is_empty());

    host.assign(&everything).unwrap();
    assert!(host.choose().launches()[0].items().eq([("*", "slots", "a")]));
}

#[test]
fn any_ports_make_way_for_a_later_named_port_while_enough_remain() {
    let mut host = host([offer("O1", [ports(80, 82)])]);
    host.assign(&Task::new().any_ports(2)).unwrap();
    host.assign(&Task::new().port(81)).unwrap();
    assert!(host.assign(&Task::new().port(80)).is_err());
    let refused = host.assign(&Task::new().any_ports(1));
    assert!(matches!(refused, Err(TaskError::TooFewPorts { asked: 1, free: 0, .. })));
    assert_eq!(ports_given(&host), [vec![80, 82], vec![81]]);
}

#[test]
fn the_widest_range_is_never_enumerated() {
    let mut host = host([offer("O1", [ports(0, u64::MAX)])]);
    host.assign(&Task::new().port(u64::MAX).port(1).any_ports(u64::MAX - 2)).unwrap();
    let choice = host.choose();
    assert!(choice.launches()[0].ports().take(4).map(|(_, port)| port).eq([u64::MAX, 1, 0, 2]));
}

#[test]
fn a_port_or_item_listed_twice_is_given_out_once() {
    let slots = || Resource::set("slots", ["a", "a"]);
    let mut host = host([
        offer("O1", [ports(80, 82), ports(81, 81), slots()]),
        offer("O2", [ports(82, 83).reserved_for("web"), slots()]),
    ]);
    host.assign(&Task::new().any_ports(4).item("slots", "a")).unwrap();
    assert!(host.assign(&Task::new().any_ports(1)).is_err());
    assert!(host.assign(&Task::new().item("slots", "a")).is_err());
    assert_eq!(ports_given(&host), [[83, 80, 81, 82]]);
    assert!(!host.choose().is_proven_best());
}

#[test]
fn other_ranges_are_not_ports() {
    let other = Resource::ranges("ephemeral_ports", [80..=90]);
    let mut host = host([offer("O1", [other]), offer("O2", [ports(85, 85)])]);
    assert!(host.assign(&Task::new().port(80)).is_err());
    host.assign(&Task::new().any_ports(1)).unwrap();
    assert_eq!(ids(host.choose().accept()), ["O2"]);
}

#[test]
fn scalars_outside_the_limits_are_errors_in_offers_and_tasks() {
    let mut host = host([offer("O1", [cpus(1e12)])]);
    for value in [-0.0001, f64::NAN, f64::INFINITY, 1e12 + 1.0] {
        let error = Offer::new("bad", "S1", "web", [cpus(value)]).unwrap_err();
        assert!(matches!(error, OfferError::InvalidScalar { .. }) && error.offer() == "bad");
        assert!(matches!(host.assign(&task(value)), Err(TaskError::InvalidScalar { .. })));
    }
    host.assign(&task(1e12)).unwrap();
}

#[test]
fn errors_name_the_offer() {
    let as_set = || Resource::set("cpus", ["0"]).reserved_for("web");
    let elsewhere = Offer::new("O1", "S2", "web", []).unwrap();
    let errors = [
        Offer::new("O1", "S1", "web", [ports(9, 8)]).unwrap_err(),
        Offer::new("O1", "S1", "web", [cpus(1.0), as_set()]).unwrap_err(),
        combine([offer("O0", [cpus(1.0)]), offer("O1", [as_set()])]).unwrap_err(),
        combine([offer("O1", []), offer("O2", []), elsewhere]).unwrap_err(),
    ];
    let mismatch = r#"offer "O1": "cpus" is SET here, but SCALAR elsewhere on its agent"#;
    let expected = [
        r#"offer "O1": the range 9-8 of "ports" ends before it begins"#,
        mismatch,
        mismatch,
        r#"offer "O1" was given twice; pass each offer once"#,
    ];
    assert_eq!(errors.map(|error| error.to_string()), expected);
}

#[test]
fn asking_for_a_resource_as_another_type_says_so() {
    let refused = host([offer("O1", [ports(80, 81)])]).assign(&Task::new().scalar("ports", 1.0));
    assert!(matches!(refused, Err(TaskError::MismatchedType { offered: "RANGES", .. })));
}

#[test]
fn zero_of_an_absent_scalar_matches_and_a_repeated_name_replaces() {
    let mut host = host([offer("O1", [cpus(1.0)])]);
    host.assign(&task(9.0).scalar("gpus", 0.0).scalar("cpus", 0.25)).unwrap();
    assert_eq!(host.free("cpus").to_f64(), 0.75);
}
