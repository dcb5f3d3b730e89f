//! The rough units in which `least_waste` values things. Accounting never uses them.

use super::tuning::SECONDARIES;
use crate::amount::{STEPS, Total};

/// Shares are valued in hundredths of an address.
pub(super) const WHOLE: usize = 100;

/// An amount of each secondary resource.
pub(super) type Secondaries = [f32; SECONDARIES];

/// For each secondary that is a capacity of the primary's devices, a [`level`] of units on one device.
pub(super) type Beside = [u16; SECONDARIES];

/// Keeps the order of numbers, and the first nine bits of each.
#[inline]
pub(super) fn level(units: u64) -> u16 {
    ((units as f32).to_bits() >> 15) as u16
}

/// Rounds down, so that three thirds still fit one address.
#[inline]
pub(super) fn hundredths(steps: u64) -> usize {
    (steps / (STEPS / WHOLE as u64)) as usize
}

#[inline]
pub(super) fn addresses(hundredths: usize) -> f32 {
    f32::from(hundredths as u8) * (1.0 / WHOLE as f32)
}

/// The base-two logarithm in `2^fine` steps to the octave, rounded, from the bits of the float.
#[inline]
pub(super) fn octave(value: f32, fine: u32) -> u64 {
    ((value.to_bits() + (1 << (22 - fine))) >> (23 - fine)).into()
}

/// Close enough for scoring, and quicker than `Total::to_f64`, which divides.
#[inline]
pub(super) fn approximate(total: Total) -> f32 {
    // Signed integers convert in one instruction.
    let steps = total.steps();
    let (high, low) = ((steps >> 64) as i64 as f64, (steps as u64 >> 1) as i64 as f64);
    ((high * (1u128 << 64) as f64 + 2.0 * low) * (1.0 / STEPS as f64)) as f32
}
