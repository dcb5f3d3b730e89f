//! Masters, references and the driver. Spark 4.3.0 gave each of these answers.

use slotwise::spark::{ErrorKind, Profile, Version, Warning};

use crate::{CORES, CPUS, GPUS, SHARE};

const MASTER: &str = "spark.master";
const SCRIPT: (&str, &str) = ("spark.executor.resource.gpu.discoveryScript", "gpus.sh");
const VENDOR: (&str, &str) = ("spark.executor.resource.gpu.vendor", "nvidia.com");

fn tasks(conf: &[(&str, &str)]) -> Result<u64, ErrorKind> {
    let profile = Profile::new(Version::Spark4, conf.to_vec());
    profile.map(|it| it.max_tasks()).map_err(|error| error.kind())
}

fn warnings(conf: &[(&str, &str)]) -> Vec<Warning> {
    Profile::new(Version::Spark4, conf.to_vec()).unwrap().warnings().to_vec()
}

#[test]
fn local_mode_counts_its_threads() {
    for (master, others, expected) in [
        ("local", &[][..], Ok(1)),
        ("local[8]", &[(CORES, "2")], Ok(8)),
        ("local[8]", &[(CPUS, "4")], Ok(2)),
        ("local[8]", &[(CPUS, "0.5")], Ok(16)),
        ("local[4,2]", &[], Ok(4)),
        ("local[4 , 2]", &[(CPUS, "2")], Ok(2)),
        ("local[4]", &[(GPUS, "1")], Ok(4)),
        ("local[4]", &[(GPUS, "1"), (SHARE, "0.25")], Err(ErrorKind::LocalMode)),
        ("local[0]", &[], Err(ErrorKind::CoresBelowTask)),
        ("local[2]", &[(CORES, "8"), (CPUS, "4")], Err(ErrorKind::CoresBelowTask)),
        ("local[8]", &[(CORES, "2"), (CPUS, "4")], Err(ErrorKind::CoresBelowTask)),
        ("local[ 4 ]", &[], Err(ErrorKind::NotANumber)),
        ("local[+4]", &[], Err(ErrorKind::NotANumber)),
        ("LOCAL[2]", &[], Err(ErrorKind::NotANumber)),
    ] {
        assert_eq!(tasks(&[&[(MASTER, master)], others].concat()), expected, "{master} {others:?}");
    }
    assert_eq!(warnings(&[(MASTER, "local[8]"), (CORES, "2")]), [Warning::LocalCores]);
    for master in ["local[*]", "local[*,2]"] {
        let profile = Profile::new(Version::Spark4, [(MASTER, master), (CORES, "7")]).unwrap();
        assert_eq!((profile.is_local(), profile.cores()), (true, None));
    }
}

#[test]
fn kubernetes_needs_a_vendor_and_a_way_to_discover() {
    let plugin = ("spark.resources.discoveryPlugin", "Finder");
    for (others, expected) in [
        (&[][..], Err(ErrorKind::MissingSetting)),
        (&[SCRIPT], Err(ErrorKind::MissingSetting)),
        (&[VENDOR], Err(ErrorKind::MissingSetting)),
        (&[VENDOR, SCRIPT], Ok(1)),
        (&[VENDOR, plugin], Ok(1)),
        (&[(GPUS, "0")], Ok(1)),
    ] {
        assert_eq!(
            tasks(&[&[(MASTER, "k8s://a"), (GPUS, "1")], others].concat()),
            expected,
            "{others:?}"
        );
    }
    let error = Profile::new(Version::Spark3, [(MASTER, "k8s://a"), (GPUS, "1")]).unwrap_err();
    assert!(error.to_string().ends_with(&format!("{} and {}", VENDOR.0, SCRIPT.0)), "{error}");
}

#[test]
fn a_missing_script_that_the_cluster_may_supply_is_a_warning() {
    let on_yarn = warnings(&[(MASTER, "yarn"), (GPUS, "1")]);
    assert!(matches!(&on_yarn[..], [Warning::NoDiscoveryScript { key, .. }] if key == SCRIPT.0));
    assert_eq!(warnings(&[(MASTER, "yarn"), (GPUS, "1"), SCRIPT]), []);
    assert_eq!(warnings(&[(MASTER, "spark://a:7077"), (GPUS, "1")]), []);
}

#[test]
fn cores_and_cpus_may_refer_to_other_settings() {
    for (conf, expected) in [
        (&[(CORES, "${spark.a}"), ("spark.a", "8")][..], Ok(8)),
        (&[(CORES, "1${spark.a}"), ("spark.a", "${spark.b}"), ("spark.b", "6")], Ok(16)),
        (&[(CORES, "8"), (CPUS, "${spark.executor.cores}")], Ok(1)),
        (&[(CORES, "${spark.driver.cores}")], Ok(1)),
        (&[(CORES, "${a}"), ("a", "8")], Err(ErrorKind::NotANumber)),
        (&[(CORES, "${spark.a}")], Err(ErrorKind::NotANumber)),
        (&[(CORES, "${spark.executor.cores}")], Err(ErrorKind::NotANumber)),
        (&[(GPUS, "${spark.a}"), ("spark.a", "2")], Err(ErrorKind::NotANumber)),
        (&[(GPUS, "2"), (SHARE, "${spark.a}"), ("spark.a", "1")], Err(ErrorKind::NotANumber)),
    ] {
        assert_eq!(tasks(conf), expected, "{conf:?}");
    }
}

#[test]
fn no_task_can_ask_for_one_of_sparks_own_resources() {
    for name in ["cores", "memory", "memoryOverhead", "offHeap", "Memory"] {
        let [executor, task] = [GPUS, SHARE].map(|key| key.replace("gpu", name));
        let expected = if name == "Memory" { Ok(2) } else { Err(ErrorKind::BadName) };
        assert_eq!(tasks(&[(CORES, "8"), (&executor, "2"), (&task, "1")]), expected, "{name}");
    }
    assert_eq!(tasks(&[(CORES, "8"), ("spark.executor.resource.memory.amount", "2")]), Ok(8));
}

#[test]
fn the_drivers_resources_are_checked() {
    let amount = "spark.driver.resource.gpu.amount";
    assert_eq!(tasks(&[(amount, "0.5")]), Err(ErrorKind::NotANumber));
    assert_eq!(tasks(&[("spark.driver.resource.gpu.vendor", "a")]), Err(ErrorKind::MissingAmount));
    assert_eq!(tasks(&[(amount, "0"), (CORES, "2")]), Ok(2));
    assert!(matches!(warnings(&[(amount, "1")])[..], [Warning::NoDiscoveryScript { .. }]));
}
