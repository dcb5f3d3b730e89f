//! Numbers to and from text, with no float in between, and why some text is none.

/// Steps to the whole: 720,720 divides by every number up to 16, and 10⁹ gives nine decimals.
pub(crate) const STEPS: u64 = 720_720 * 1_000_000_000;
const WIDE_STEPS: u128 = STEPS as u128;
/// A share prints as a fraction if one with at most this many parts gives it.
const MOST_PARTS_PRINTED: u128 = 1_000_000;

/// Reads a decimal, a percentage or a fraction as steps, rounding down.
pub(super) fn parse(text: &str) -> Result<u128, AmountFault> {
    let text = text.trim();
    if let Some(magnitude) = text.strip_prefix('-') {
        return match unsigned(magnitude) {
            Ok(0) => Ok(0),
            Err(AmountFault::NotANumber) => Err(AmountFault::NotANumber),
            _ => Err(AmountFault::Negative),
        };
    }
    unsigned(text.strip_prefix('+').unwrap_or(text))
}

/// The whole part and steps of a float below a million that prints with at most nine places, at a
/// small part of the cost of printing and parsing it.
///
/// No two decimals of up to 15 digits have the same float, so one that gives `value` is how it prints.
pub(super) fn short_float(value: f64) -> Option<(u64, u64)> {
    const BILLION: u64 = 1_000_000_000;
    let billionths = (value * BILLION as f64 + 0.5) as u64;
    (value < 1e6 && billionths as f64 / BILLION as f64 == value)
        .then(|| (billionths / BILLION, billionths % BILLION * (STEPS / BILLION)))
}

fn unsigned(text: &str) -> Result<u128, AmountFault> {
    if text.contains(',') {
        Err(AmountFault::Comma)
    } else if let Some((amount, parts)) = text.split_once('/') {
        ratio(integer(amount.trim())?, integer(parts.trim())?)
    } else if let Some(percent) = text.strip_suffix('%') {
        decimal(percent.trim_end(), -2)
    } else {
        decimal(text, 0)
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn integer<T: std::str::FromStr>(text: &str) -> Result<T, AmountFault> {
    if !is_digits(text) {
        return Err(AmountFault::NotANumber);
    }
    text.parse().map_err(|_| AmountFault::TooLarge)
}

pub(super) fn ratio(amount: u128, parts: u64) -> Result<u128, AmountFault> {
    let parts = u128::from(parts);
    let whole = amount.checked_div(parts).ok_or(AmountFault::NoParts)?;
    join(whole, amount % parts * WIDE_STEPS / parts, amount > 0)
}

fn join(whole: u128, share: u128, positive: bool) -> Result<u128, AmountFault> {
    match whole.checked_mul(WIDE_STEPS).and_then(|steps| steps.checked_add(share)) {
        None => Err(AmountFault::TooLarge),
        Some(0) if positive => Err(AmountFault::TooSmall),
        Some(steps) => Ok(steps),
    }
}

/// Reads `text`, times ten to the power of `shift`.
fn decimal(text: &str, shift: i64) -> Result<u128, AmountFault> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (before, after) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [before, after].concat();
    let magnitude = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if !is_digits(&digits) || !is_digits(magnitude) {
        return Err(AmountFault::NotANumber);
    }
    let magnitude = i64::from(magnitude.parse().unwrap_or(u32::MAX));
    let exponent = if exponent.starts_with('-') { -magnitude } else { magnitude };

    let digits = digits.trim_start_matches('0').as_bytes();
    if digits.is_empty() {
        return Ok(0);
    }
    // The count of digits before the point. Beyond 40 either way the answer is the same error.
    let point = (digits.len() as i64 - after.len() as i64 + exponent + shift).clamp(-40, 40);
    let digit = |place: i64| {
        let digit = usize::try_from(place).ok().and_then(|place| digits.get(place));
        digit.map_or(0, |digit| u128::from(digit - b'0'))
    };
    let whole = (0..point)
        .try_fold(0_u128, |whole, place| whole.checked_mul(10)?.checked_add(digit(place)))
        .ok_or(AmountFault::TooLarge)?;
    // Long multiplication from the last digit, so that any number of digits rounds just once.
    let places = (point..digits.len() as i64).rev();
    let share = places.fold(0, |carry, place| (digit(place) * WIDE_STEPS + carry) / 10);
    join(whole, share, true)
}

/// The text that a person would write, and that reads back as the same value.
pub(super) fn print(whole: u128, share: u64) -> String {
    if share == 0 {
        return whole.to_string();
    }
    let share = u128::from(share);
    let has_nine_places = share.is_multiple_of(WIDE_STEPS / 1_000_000_000);
    if !has_nine_places && let Some((amount, parts)) = simplest_fraction(share) {
        return format!("{}/{parts}", whole * parts + amount);
    }
    // Reading rounds down, so the digits are rounded up. Fifteen places are finer than a step.
    let digits = |places: u32| (share * 10_u128.pow(places)).div_ceil(WIDE_STEPS);
    let reads_back = |&places: &u32| digits(places) * WIDE_STEPS / 10_u128.pow(places) == share;
    let places = (1..15).find(reads_back).unwrap_or(15);
    format!("{whole}.{:0width$}", digits(places), width = places as usize)
}

/// The fraction with the fewest parts that rounds down to `share`.
///
/// One with so few parts and so close to the value is among its continued fraction's convergents.
fn simplest_fraction(share: u128) -> Option<(u128, u128)> {
    let (mut dividend, mut divisor) = (WIDE_STEPS, share);
    let (mut older, mut fraction) = ((1, 0), (0, 1));
    while let Some(term) = dividend.checked_div(divisor) {
        (dividend, divisor) = (divisor, dividend % divisor);
        (older, fraction) = (fraction, (term * fraction.0 + older.0, term * fraction.1 + older.1));
        if fraction.1 > MOST_PARTS_PRINTED {
            break;
        }
        if fraction.0 * WIDE_STEPS / fraction.1 == share {
            return Some(fraction);
        }
    }
    None
}

/// A value that is not an [`Amount`](crate::Amount) or a [`Total`](crate::Total). The message
/// quotes the value and says what would be accepted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {fault}")]
pub struct AmountError {
    text: String,
    fault: AmountFault,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum AmountFault {
    #[error("is not an amount; write a number such as 2, 0.25, 1/4 or 25%")]
    NotANumber,
    #[error("has a comma; write 0.5 with a point, and 1000 with no separator")]
    Comma,
    #[error("is negative; amounts start at 0")]
    Negative,
    #[error("divides by zero; there must be at least 1 part")]
    NoParts,
    #[error("is too small to count; the least is 1/720720000000000, and 0 asks for nothing")]
    TooSmall,
    #[error("is too large; amounts are below 2^64")]
    TooLarge,
    #[error("needs a whole number of addresses or units, as in 2x0.5 or 2000 units")]
    NotWhole,
    #[error("needs a share from 0 to 1 of each address, as in 2x0.5")]
    NotAShare,
    #[error("asks for too many addresses; ask for fewer")]
    TooMany,
    #[error("is not a profile's name; write up to 14 letters, digits and .+-_, as in 1g.10gb")]
    NotAProfile,
}

impl AmountFault {
    pub(super) fn of(self, text: &str) -> AmountError {
        let mut rest = text.chars();
        let mut text: String = rest.by_ref().take(48).collect();
        text.extend(rest.next().map(|_| '…'));
        AmountError { text, fault: self }
    }
}
