//! No text panics, an amount or request that is read prints back as itself, and a plain number is
//! near its float.

#![no_main]

use slotwise::{Amount, Request, Total};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(amount) = text.parse::<Amount>() {
        assert_eq!(amount.to_string().parse(), Ok(amount));
    }
    if let Ok(request) = text.parse::<Request>() {
        assert_eq!(request.to_string().parse(), Ok(request));
    }
    if let Ok(total) = text.parse::<Total>() {
        assert_eq!(total.to_string().parse(), Ok(total));
        if let Ok(float) = text.parse::<f64>() {
            assert!((total.to_f64() - float).abs() <= 1e-14 * float.max(1.0));
        }
    }
});
