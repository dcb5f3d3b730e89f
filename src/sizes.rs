//! The one reader of sizes, such as `16GiB`, for the command and for leases. Every size is in MiB.

#![cfg_attr(not(feature = "cli"), allow(dead_code, unreachable_pub, reason = "see `internal`"))]

use crate::{AmountError, Total};

/// Why some text gives no size.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SizeError {
    /// It has a unit, and no number before that.
    #[error("`{}` is not a size such as 16GiB", .0.escape_debug())]
    Malformed(String, #[source] AmountError),
    /// It cannot be counted.
    #[error("a size is at most 2^64 - 1 bytes")]
    TooLarge,
}

type Result<T> = std::result::Result<T, SizeError>;

const MEBIBYTE: u64 = 1 << 20;
/// Each is a thousand times the one before, or 1,024 times if binary.
const PREFIXES: [&str; 6] = ["", "k", "m", "g", "t", "p"];

/// A size such as `16GiB`, `1.5 TB` or `512m` in any letter case, exact to the byte or better. A
/// unit with no `i` in it is decimal. `None` for text that does not end in a unit of size.
pub fn mebibytes(text: &str) -> Result<Option<Total>> {
    read(text, 1000)
}

/// As [`mebibytes`], where a share may stand too. There `500m` is thousandths, and so no size.
pub fn in_amount(text: &str) -> Result<Option<Total>> {
    let unit = text.trim().trim_start_matches(|character: char| !character.is_alphabetic());
    if unit == "m" { Ok(None) } else { mebibytes(text) }
}

/// As [`mebibytes`], for text that Slurm wrote, in which every unit is binary.
pub fn binary(text: &str) -> Result<Option<Total>> {
    read(text, 1024)
}

/// `plain_base` is the step between units that have no `i` in them.
fn read(text: &str, plain_base: u64) -> Result<Option<Total>> {
    let text = text.trim();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].to_ascii_lowercase();
    let prefix = unit.strip_suffix('b').unwrap_or(&unit);
    let letter = prefix.strip_suffix('i').filter(|letter| !letter.is_empty()).unwrap_or(prefix);
    let power = PREFIXES.iter().position(|known| *known == letter);
    let Some(power) = power.filter(|_| !unit.is_empty()) else { return Ok(None) };
    let base = if letter == prefix { plain_base } else { 1024 };
    let count: Total =
        number.trim().parse().map_err(|cause| SizeError::Malformed(text.to_owned(), cause))?;
    let bytes_each = base.pow(power as u32);
    if bytes_each.is_multiple_of(MEBIBYTE) {
        return Ok(Some(count.saturating_mul(bytes_each / MEBIBYTE)));
    }
    of_bytes(count.saturating_mul(bytes_each)).map(Some)
}

/// A number of bytes in MiB. A part of a byte counts as one.
pub fn of_bytes(bytes: Total) -> Result<Total> {
    let size = rounded_up(bytes).and_then(|bytes| Total::ratio(bytes, MEBIBYTE).ok());
    size.ok_or(SizeError::TooLarge)
}

/// The bytes in a size, for a count that borrows the units of sizes, such as `2K`.
pub fn as_count(size: Total) -> Option<u64> {
    rounded_up(size.saturating_mul(MEBIBYTE))
}

/// The next whole number, so that nobody gets less than they asked for. `None` past 2⁶⁴ - 1.
pub fn rounded_up(size: Total) -> Option<u64> {
    let whole = u64::try_from(size.floor()).ok()?;
    whole.checked_add(u64::from(Total::from(whole) < size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_in_every_spelling() {
        let cases = [
            ("16GiB", "16384"),
            (" 0.1 gi ", "102.4"),
            ("512Ki", "0.5"),
            ("1048576B", "1"),
            ("2PiB", "2147483648"),
            ("1.5 GB", "1500000000/1048576"),
            ("500M", "500000000/1048576"),
        ];
        for (text, size) in cases {
            assert_eq!(mebibytes(text).unwrap(), size.parse().ok(), "{text}");
            assert_eq!(in_amount(text).unwrap(), size.parse().ok(), "{text}");
        }
        for text in ["64G", "65536m", "64GiB"] {
            assert_eq!(binary(text).unwrap(), Some(Total::from(65536u64)), "{text}");
        }
    }

    #[test]
    fn other_text_is_no_size_and_a_bad_size_is_an_error() {
        for text in ["", "16", "0.5", "2x0.5", "3 units", "4i", "4ib", "big", "500m"] {
            assert_eq!(in_amount(text).unwrap(), None, "{text}");
        }
        for text in ["GiB", "-1GiB", "1.2.3MiB", "1e20KiB"] {
            assert!(mebibytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn any_part_rounds_up() {
        let rounded = ["0", "2", "2.000000001", "1e20"].map(|n| rounded_up(n.parse().unwrap()));
        assert_eq!(rounded, [Some(0), Some(2), Some(3), None]);
    }
}
