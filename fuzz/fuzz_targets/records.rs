//! No text panics as a stored record or a need, and what is read is written back as itself.

#![no_main]

use serde_json::{from_str, to_string};
use slotwise::machine::Need;
use slotwise::{Allocator, Gang, Holding, Pool, Request};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let gpus = Pool::numbered(2).capacity("gpu_memory", [80_000]);
    let mut host = Allocator::builder().pool("gpu", gpus).quantity("memory", 64).build().unwrap();
    if let Ok(request) = from_str::<Request>(text) {
        assert_eq!(from_str::<Request>(&to_string(&request).unwrap()).unwrap(), request);
        assert_eq!(host.check(&request).is_ok(), host.acquire(&request).is_ok());
    }
    if let Ok(holding) = from_str::<Holding>(text) {
        assert_eq!(from_str::<Holding>(&to_string(&holding).unwrap()).unwrap(), holding);
        let _ = host.restore(&holding);
    }
    if let Ok(gang) = from_str::<Gang>(text) {
        assert_eq!(from_str::<Gang>(&to_string(&gang).unwrap()).unwrap(), gang);
    }
    if let Ok(need) = text.parse::<Need>() {
        assert_eq!(need.to_string().parse::<Need>().unwrap(), need);
    }
    host.audit();
});
