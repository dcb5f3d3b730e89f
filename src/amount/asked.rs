//! How much of one resource is asked for, in any of the forms that a request can use.

use std::fmt;
use std::str::FromStr;

use super::number::{self, AmountError, AmountFault, STEPS};
use super::total::Total;

/// How much of one resource a request asks for.
///
/// | Text | On a pool | On a quantity |
/// |---|---|---|
/// | `2` | two whole addresses | 2 |
/// | `0.25`, `1/4`, `25%` | that share of one address, never split over two | 0.25 |
/// | `1.5` | one whole address and half of another | 1.5 |
/// | `2x0.5` | half of each of two different addresses | never fits |
/// | `2000 units` | that much of one address of a [sized pool](crate::Pool::sized) | never fits |
/// | `4x2000 units` | that much of each of four addresses | never fits |
/// | `1g.10gb` | that [partition](crate::devices::Partitions) of one address | never fits |
///
/// Values are exact for nine decimal places and for 1/n up to 16. Others are rounded down, so
/// for any n up to a million, n parts of 1/n fit in one address and n + 1 do not.
///
/// Amounts of different forms have no order and no sum; see [`Total`] for values that do.
///
/// ```
/// use slotwise::Amount;
///
/// assert_eq!("25%".parse::<Amount>()?, Amount::ratio(1, 4)?);
/// assert_eq!(Amount::ratio(1, 3)?.to_string(), "1/3");
/// assert!("-1".parse::<Amount>().is_err());
/// # Ok::<(), slotwise::AmountError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Amount {
    // A `Form` in two words, so that it travels in registers.
    low: u64,
    /// The top two bits say which form it is.
    high: u64,
}

const EACH: u64 = 1 << 62;
const UNITS: u64 = 2 << 62;
const PROFILE: u64 = 3 << 62;
/// A profile's count lies above the last six bytes of its name.
const PROFILE_COUNT_SHIFT: u32 = 48;

/// What an amount says. Only the allocator's resolver gives these a meaning.
///
/// Each value has one form, so that equal amounts compare equal. A `share` is below [`STEPS`].
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Plain {
        whole: u64,
        share: u64,
    },
    /// `count` is at least 2 and `share` at least 1.
    Each {
        count: u64,
        share: u64,
    },
    /// Both are at least 1.
    Units {
        count: u64,
        units: u64,
    },
    /// `count` is at least 1.
    Profile {
        count: u64,
        name: ProfileName,
    },
}

impl Amount {
    /// Asks for nothing.
    pub const ZERO: Self = Self::plain(0, 0);

    pub(crate) const fn plain(whole: u64, share: u64) -> Self {
        Self { low: whole, high: share }
    }

    #[inline]
    pub(crate) fn form(self) -> Form {
        let Self { low, high } = self;
        match high {
            ..EACH => Form::Plain { whole: low, share: high },
            EACH..UNITS => Form::Each { count: low, share: high - EACH },
            UNITS..PROFILE => Form::Units { count: high - UNITS, units: low },
            PROFILE.. => Form::Profile {
                count: (high - PROFILE) >> PROFILE_COUNT_SHIFT,
                name: ProfileName::from_words(low, high % (1 << PROFILE_COUNT_SHIFT)),
            },
        }
    }

    /// One partition of that profile.
    pub(crate) fn of_profile(name: ProfileName) -> Self {
        let (low, rest) = name.to_words();
        Self { low, high: PROFILE + (1 << PROFILE_COUNT_SHIFT) + rest }
    }

    /// This amount's part on each of `count` addresses, if the count can be written.
    pub(crate) fn part_on_each(self, count: u64) -> Option<Self> {
        Some(match self.form() {
            _ if count == 0 => Self::ZERO,
            Form::Plain { share: 0, .. } => Self::ZERO,
            Form::Plain { share, .. } | Form::Each { share, .. } => match count {
                1 => Self::plain(0, share),
                _ => Self { low: count, high: EACH + share },
            },
            Form::Units { units, .. } => {
                (count < EACH).then(|| Self { low: units, high: UNITS + count })?
            }
            Form::Profile { name, .. } => {
                let one = Self::of_profile(name);
                let more = (count < EACH >> PROFILE_COUNT_SHIFT).then(|| count - 1)?;
                Self { high: one.high + (more << PROFILE_COUNT_SHIFT), ..one }
            }
        })
    }

    /// `amount` parts of an address that is cut into `num_parts`, as Spark counts them.
    ///
    /// # Errors
    /// If `num_parts` is zero, or the result is positive but below one step.
    pub fn ratio(amount: u64, num_parts: u64) -> Result<Self, AmountError> {
        Total::ratio(amount, num_parts)?.try_into()
    }

    /// The same part of each of `count` different addresses, written `2x0.5` or `4x2000 units`.
    ///
    /// # Errors
    /// If `share` is not a number from 0 to 1, some units of one address or one partition.
    pub fn each(count: u64, share: Self) -> Result<Self, AmountError> {
        share.on_each(count).map_err(|fault| fault.of(&format!("{count}x{share}")))
    }

    fn on_each(self, count: u64) -> Result<Self, AmountFault> {
        match (self.whole_count(), self.part_count()) {
            (0, 0 | 1) => self.part_on_each(count).ok_or(AmountFault::TooMany),
            (1, 0) => Ok(count.into()),
            _ => Err(AmountFault::NotAShare),
        }
    }

    /// That many units, such as MiB, of one address of a [sized pool](crate::Pool::sized).
    pub const fn units(units: u64) -> Self {
        if units == 0 { Self::ZERO } else { Self { low: units, high: UNITS + 1 } }
    }

    /// One [partition](crate::devices::Partitions) with the named profile, such as `1g.10gb`.
    ///
    /// A name that does not start as NVIDIA's do is written with a word after it: `half profile`.
    ///
    /// # Errors
    /// If the name is not 1 to 14 letters, digits and `.+-_`. Letter case plays no part.
    pub fn profile(name: &str) -> Result<Self, AmountError> {
        ProfileName::new(name)
            .map(Self::of_profile)
            .ok_or_else(|| AmountFault::NotAProfile.of(name))
    }

    /// Whether this asks for nothing.
    #[inline]
    pub fn is_zero(self) -> bool {
        self == Self::ZERO
    }

    /// How many whole addresses it asks for: 1 for `1.5`. On a quantity, the whole part.
    #[inline]
    pub fn whole_count(self) -> u64 {
        if let Form::Plain { whole, .. } = self.form() { whole } else { 0 }
    }

    /// How many further addresses it asks for a part of: 1 for `1.5`, and 2 for `2x0.5`.
    #[inline]
    pub fn part_count(self) -> u64 {
        match self.form() {
            Form::Plain { share, .. } => u64::from(share != 0),
            Form::Each { count, .. } | Form::Units { count, .. } | Form::Profile { count, .. } => {
                count
            }
        }
    }

    /// The size of each of those parts, if it is given as a share: 0.5 for `1.5` and for `2x0.5`.
    #[inline]
    pub fn part_share(self) -> Option<Total> {
        match self.form() {
            Form::Plain { share: 0, .. } | Form::Units { .. } | Form::Profile { .. } => None,
            Form::Plain { share, .. } | Form::Each { share, .. } => Some(Total::of_share(share)),
        }
    }

    /// The size of each of those parts, if it is given in units.
    ///
    /// ```
    /// use slotwise::Amount;
    ///
    /// let memory: Amount = "4x2000 units".parse()?;
    /// assert_eq!((memory.part_count(), memory.part_units()), (4, Some(2000)));
    /// assert_eq!((memory.whole_count(), memory.part_share()), (0, None));
    /// # Ok::<(), slotwise::AmountError>(())
    /// ```
    #[inline]
    pub fn part_units(self) -> Option<u64> {
        if let Form::Units { units, .. } = self.form() { Some(units) } else { None }
    }

    /// The profile of each of those parts, if it names one.
    pub fn part_profile(self) -> Option<String> {
        if let Form::Profile { name, .. } = self.form() { Some(name.as_str().into()) } else { None }
    }

    /// What a resource's largest fit must reach: the whole addresses, or else one part. Units
    /// count as wholes, and a profile as the least share there is.
    #[inline]
    pub(crate) fn largest_piece(self) -> Total {
        match self.form() {
            Form::Plain { whole: 0, share } | Form::Each { share, .. } => Total::of_share(share),
            Form::Plain { whole, .. } | Form::Units { units: whole, .. } => whole.into(),
            Form::Profile { .. } => Total::of_share(1),
        }
    }

    /// Whether both have the same form, and this one asks for at least as much as `other`.
    pub(crate) fn includes(self, other: Self) -> bool {
        match (self.form(), other.form()) {
            (Form::Plain { .. }, Form::Plain { .. }) => self.total() >= other.total(),
            (Form::Units { count, units }, Form::Units { count: fewer, units: less }) => {
                count >= fewer && units >= less
            }
            _ => self == other,
        }
    }

    /// The sum over all addresses: 1 for `2x0.5`. `None` for units and profiles, whose share
    /// depends on the address that serves them.
    #[inline]
    pub fn total(self) -> Option<Total> {
        match self.form() {
            Form::Plain { whole, share } => Some(Total::from(whole) + Total::of_share(share)),
            Form::Each { count, share } => Some(Total::of_share(share).saturating_mul(count)),
            Form::Units { .. } | Form::Profile { .. } => None,
        }
    }

    /// A plain amount of `total`, or the largest there is.
    pub(crate) fn at_most(total: Total) -> Self {
        total.try_into().unwrap_or(Self::plain(u64::MAX, STEPS - 1))
    }

    fn parse(text: &str) -> Result<Self, AmountFault> {
        // A profile's name can have an x in it too, but never straight after a number.
        let is_number = |text| number::parse(text) != Err(AmountFault::NotANumber);
        match text.split_once(['x', '×']).filter(|&(count, _)| is_number(count)) {
            // `0x10` is somebody's hexadecimal, not zero addresses.
            Some(("0", _)) => Err(AmountFault::NotANumber),
            Some((count, part)) => Self::parse_one(part.trim())?.on_each(Self::parse_count(count)?),
            None => Self::parse_one(text),
        }
    }

    fn parse_one(text: &str) -> Result<Self, AmountFault> {
        let profile =
            text.strip_suffix(" profile").or(ProfileName::is_nvidias(text).then_some(text));
        if let Some(name) = profile {
            return ProfileName::new(name.trim())
                .map(Self::of_profile)
                .ok_or(AmountFault::NotAProfile);
        }
        match text.strip_suffix("units").or_else(|| text.strip_suffix("unit")) {
            Some(units) => Self::parse_count(units).map(Self::units),
            None => Self::parse_plain(text),
        }
    }

    fn parse_plain(text: &str) -> Result<Self, AmountFault> {
        Self::try_from(Total::from_steps(number::parse(text)?)).map_err(|_| AmountFault::TooLarge)
    }

    fn parse_count(text: &str) -> Result<u64, AmountFault> {
        let number = Self::parse_plain(text)?;
        if number.part_count() == 0 { Ok(number.whole_count()) } else { Err(AmountFault::NotWhole) }
    }
}

impl Default for Amount {
    fn default() -> Self {
        Self::ZERO
    }
}

impl From<u64> for Amount {
    #[inline]
    fn from(whole: u64) -> Self {
        Self::plain(whole, 0)
    }
}

impl TryFrom<Total> for Amount {
    type Error = AmountError;

    /// Fails at 2⁶⁴ and above.
    fn try_from(total: Total) -> Result<Self, AmountError> {
        let (whole, share) = total.split();
        let whole = whole.try_into().map_err(|_| AmountFault::TooLarge.of(&total.to_string()))?;
        Ok(Self::plain(whole, share))
    }
}

impl TryFrom<f64> for Amount {
    type Error = AmountError;

    /// Reads the float as it prints, so `0.1` is exactly a tenth.
    fn try_from(value: f64) -> Result<Self, AmountError> {
        match number::short_float(value) {
            Some((whole, share)) => Ok(Self::plain(whole, share)),
            None => format!("{value:?}").parse(),
        }
    }
}

impl FromStr for Amount {
    type Err = AmountError;

    fn from_str(text: &str) -> Result<Self, AmountError> {
        Self::parse(&text.trim().to_ascii_lowercase()).map_err(|fault| fault.of(text))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = match self.form() {
            Form::Plain { whole, share } => number::print(whole.into(), share),
            Form::Each { share, .. } => number::print(0, share),
            Form::Units { units: 1, .. } => "1 unit".to_owned(),
            Form::Units { units, .. } => format!("{units} units"),
            Form::Profile { name, .. } if ProfileName::is_nvidias(name.as_str()) => {
                name.as_str().to_owned()
            }
            Form::Profile { name, .. } => format!("{} profile", name.as_str()),
        };
        let text = match self.part_count() {
            0 | 1 => part,
            count => format!("{count}x{part}"),
        };
        f.pad_integral(true, "", &text)
    }
}

impl fmt::Debug for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Amount({self})")
    }
}

const MAX_BYTES: usize = 14;

/// Lower-case ASCII, padded with zeros.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ProfileName([u8; 16]);

impl ProfileName {
    pub(crate) fn new(text: &str) -> Option<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".+-_".contains(&byte);
        // `2xl` would read back as two of something.
        let is_multiple = text.split_once(['x', 'X']).is_some_and(|(count, _)| {
            super::number::parse(count) != Err(super::number::AmountFault::NotANumber)
        });
        if !(1..=MAX_BYTES).contains(&text.len()) || !text.bytes().all(is_allowed) || is_multiple {
            return None;
        }
        let mut bytes = [0; 16];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes.make_ascii_lowercase();
        Some(Self(bytes))
    }

    /// Whether the text starts as a MIG profile does, with a count of compute slices: `3g.`.
    pub(super) fn is_nvidias(text: &str) -> bool {
        let rest = text.trim_start_matches(|character: char| character.is_ascii_digit());
        rest.len() < text.len() && rest.len() > 2 && rest.starts_with("g.")
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("names are ASCII").trim_end_matches('\0')
    }

    /// The first eight bytes, and the other six.
    pub(super) fn to_words(self) -> (u64, u64) {
        let all = u128::from_le_bytes(self.0);
        (all as u64, (all >> 64) as u64)
    }

    #[inline]
    pub(super) fn from_words(first: u64, rest: u64) -> Self {
        Self((u128::from(rest) << 64 | u128::from(first)).to_le_bytes())
    }
}
