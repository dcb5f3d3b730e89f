//! Any history of calls keeps the scheduler's promises and passes its audit, and goes the same way if the
//! scheduler is saved and loaded on the way.

#![no_main]

#[path = "../../tests/scheduler/model/mod.rs"]
mod model;

use slotwise::scheduler::Scheduler;

fn restart(scheduler: &Scheduler) -> Scheduler {
    serde_json::from_str(&serde_json::to_string(scheduler).unwrap()).unwrap()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    model::run(bytes.as_chunks().0, restart);
});
