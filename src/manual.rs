//! Runs the Rust examples of the README and the manual as doctests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!($path)] mod $name {})*
    };
}

pages! {
    readme: "../README.md",
    linking: "../docs/linking.md",
    devices: "../docs/devices.md",
    sharing: "../docs/sharing.md",
    run: "../docs/run.md",
    clusters: "../docs/clusters.md",
    plans: "../docs/plans.md",
    scheduling: "../docs/scheduling.md",
    lab_queue: "../docs/lab-queue.md",
    spark: "../docs/spark.md",
    offers: "../docs/offers.md",
    autoscaling: "../docs/autoscaling.md",
}
