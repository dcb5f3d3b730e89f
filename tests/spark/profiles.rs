//! Requirements and profiles, beyond the recorded cases.

use slotwise::Amount;
use slotwise::spark::Version::{Spark3, Spark4};
use slotwise::spark::{ErrorKind, Profile, Requirement, Warning};

use crate::{CORES, CPUS, GPUS, SHARE, gpu_profile};

#[test]
fn a_requirement_converts_to_what_the_task_is_charged() {
    let charge = |version, text| Amount::from(Requirement::parse(version, text).unwrap().unwrap());
    assert_eq!(charge(Spark3, "0.3"), Amount::ratio(1, 3).unwrap());
    assert_eq!(charge(Spark4, "0.3"), Amount::ratio(3, 10).unwrap());
    assert_eq!(charge(Spark4, "4"), Amount::from(4));
    assert_eq!(Requirement::new(1, 4).ok(), Requirement::parse(Spark4, "0.25").unwrap());
    for (amount, parts) in [(0, 1), (1, 0), (2, 4), (1, u64::MAX)] {
        assert_eq!(Requirement::new(amount, parts).unwrap_err().kind(), ErrorKind::BadFraction);
    }
    assert_eq!(Requirement::parse(Spark4, "1e30").unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_printed_nth_runs_n_tasks_unless_spark_would_run_fewer() {
    let mut refused = Vec::new();
    for n in (2..=1500).chain([3125, 100_000, 999_983]) {
        let share = (1.0 / n as f64).to_string();
        for version in [Spark3, Spark4] {
            assert_eq!(Requirement::parse(version, &share).unwrap().unwrap().num_parts(), n);
            match Profile::new(version, [(GPUS, "2"), (SHARE, &share)]) {
                Ok(profile) => {
                    assert_eq!(profile.max_tasks(), 2 * n, "{share}");
                    assert_eq!(
                        profile.allocator().unwrap().capacity_for(&profile.request()),
                        2 * n
                    );
                }
                Err(error) => refused.push((n, version, error.kind())),
            }
        }
    }
    assert_eq!(refused[0], (93, Spark3, ErrorKind::Miscounted));
    assert!(refused.iter().any(|it| it.0 == 3125) && refused.len() < 500, "{refused:?}");
}

#[test]
fn tiny_shares_let_the_cores_decide_unless_sparks_count_overflows() {
    for share in ["1e-10", "1e-17", "1e-300"] {
        let profile = gpu_profile(Spark4, ["8", "3", share]).unwrap();
        assert_eq!((profile.max_tasks(), profile.limiting()), (8, Some("cpus")));
        assert!(matches!(profile.warnings(), [Warning::SparkMiscounts { .. }]));
        let error = gpu_profile(Spark4, ["8", "2", share]).unwrap_err();
        assert_eq!((error.kind(), error.key()), (ErrorKind::Miscounted, Some(SHARE)));
    }
}

#[test]
fn task_cpus_are_exact_to_nine_places() {
    let tasks = |cpus| Profile::new(Spark4, [(CORES, "3"), (CPUS, cpus)]).map(|it| it.max_tasks());
    for tenth in ["0.1", "+.1", "1e-1", "10E-2", " 0.100000000000 ", "0.001e2"] {
        assert_eq!(tasks(tenth), Ok(30), "{tenth}");
    }
    assert_eq!(tasks("2e-9"), Ok(1_500_000_000));
    assert_eq!(tasks("1e-9").unwrap_err().kind(), ErrorKind::Miscounted);
    for refused in ["1e-10", "0.1000000001", "0", "-1", "2147483648", "1e99999999999"] {
        assert_eq!(tasks(refused).unwrap_err().kind(), ErrorKind::BadTaskCpus, "{refused}");
    }
}

#[test]
fn the_allocator_fills_addresses_in_text_order() {
    let profile = gpu_profile(Spark3, ["64", "11", "0.4"]).unwrap();
    let (mut host, task) = (profile.allocator().unwrap(), profile.request());
    let mut next = || {
        let id = host.acquire(&task).unwrap();
        host.grant(id).unwrap().addresses("gpu").collect::<String>()
    };
    assert_eq!([(); 7].map(|()| next()), ["0", "0", "1", "1", "10", "10", "2"]);
    assert_eq!(host.snapshot().resource("gpu").unwrap().slots_per_address(), Some(2));
}

#[test]
fn an_executor_past_a_hosts_limits_has_a_count_but_no_allocator() {
    for (gpus, builds) in [("65536", true), ("65537", false), ("2147483647", false)] {
        let profile = gpu_profile(Spark4, ["8", gpus, "1"]).unwrap();
        assert_eq!((profile.max_tasks(), profile.allocator().is_ok()), (8, builds));
    }
    for (resources, builds) in [(255, true), (256, false)] {
        let conf = (0..resources).map(|number| (GPUS.replace("gpu", &number.to_string()), "1"));
        assert_eq!(Profile::new(Spark4, conf).unwrap().allocator().is_ok(), builds);
    }
}

#[test]
fn errors_name_the_key_the_value_and_the_way_out() {
    for (key, value, advice) in [
        (SHARE, "0.6", "a decimal up to 0.5"),
        (SHARE, "0,5", "a point, not a comma"),
        (SHARE, "0.25 # four", "a line of its own"),
        (SHARE, "1/4", "neither ratios nor percentages"),
        (SHARE, "2", "at most 1, the value of spark.executor.resource.gpu.amount"),
        (GPUS, "1.0", "integer"),
        (CORES, "0", "at least 1"),
        ("spark.task.resource.fpga.amount", "2", "spark.executor.resource.fpga.amount"),
        ("spark.task.resource.fpga.amont", "2", "spark.task.resource.fpga.amount"),
        ("spark.task.resource.cpus.amount", "2", CPUS),
    ] {
        let message = Profile::new(Spark4, [(GPUS, "1"), (key, value)]).unwrap_err().to_string();
        let start = format!("{key} is \"{value}\": ");
        assert!(message.starts_with(&start) && message.contains(advice), "{message}");
    }
}

#[test]
fn what_spark_ignores_draws_a_warning() {
    for (key, value) in [
        (SHARE, "0"),
        (SHARE, "NaN"),
        (GPUS, "-1"),
        ("spark.task.resources.gpu.amount", "1"),
        ("spark.executor.Cores", "4"),
        ("export", "spark.executor.cores=4"),
    ] {
        let profile = Profile::new(Spark4, [(key, value)]).unwrap();
        assert!(matches!(profile.warnings(), [only] if only.to_string().contains(key)), "{key}");
    }
}

#[test]
fn ordinary_settings_draw_no_warning() {
    let conf = [
        ("spark.master", "k8s://cluster"),
        ("spark.executor.memory", "16g"),
        ("spark.executor.resource.gpu.discoveryScript", "gpus.sh"),
        ("spark.executor.resource.gpu.vendor", "nvidia.com"),
        (GPUS, "1"),
        (SHARE, "0.33"),
    ];
    let profile = Profile::new(Spark3, conf).unwrap();
    assert_eq!((profile.cores(), profile.warnings()), (Some(1), &[][..]));
}
