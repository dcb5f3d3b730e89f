//! Any run of operations on any host keeps the model's promises, and passes the audit at each step.

#![no_main]

#[path = "../../tests/allocator/model/mod.rs"]
mod model;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const REPORT_EVERY: u64 = 1_000_000;
/// Ends the bytes of one pool or operation, so that a mutation in one leaves the others alone.
const SEPARATOR: u8 = u8::MAX;

static OPERATIONS: AtomicU64 = AtomicU64::new(0);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut choices = bytes.split(|&byte| byte == SEPARATOR);
    let pools = std::array::from_fn(|_| choices.next().unwrap_or_default());
    // The fuzzer counts runs, which differ a hundredfold in length.
    let done = choices.clone().count() as u64;
    model::run(pools, choices, &mut |_| {});
    let before = OPERATIONS.fetch_add(done, Relaxed);
    if (before + done) / REPORT_EVERY > before / REPORT_EVERY {
        eprintln!("{} operations", before + done);
    }
});
