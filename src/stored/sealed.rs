//! What saving a scheduler and saving a cluster share: a checksum over a versioned record, and lists
//! in which like things are written once.

use std::collections::HashMap;
use std::fmt::Error;
use std::hash::Hash;

use serde::ser::{self, Impossible, Serializer};
use serde::{Serialize, de};

use super::Fault;

/// The checksum to write beside `content`.
pub(crate) fn seal<E: ser::Error>(content: &impl Serialize) -> Result<String, E> {
    checksum(content).map_err(E::custom)
}

/// Refuses a saved `form` whose content is not as it was written.
pub(crate) fn check_seal<E: de::Error>(
    form: &str,
    content: &impl Serialize,
    written: &str,
) -> Result<(), E> {
    if checksum(content).map_err(E::custom)? == written {
        return Ok(());
    }
    Err(E::custom(format_args!(
        "this saved {form} was edited or damaged, as its checksum shows; load an earlier copy, and \
         make changes through the {form}'s calls"
    )))
}

/// The error for a saved `form` that has the right checksum, and cannot be built.
pub(crate) fn invalid<E: de::Error>(form: &str, fault: &Fault) -> E {
    E::custom(format_args!("this saved {form} is not valid: {fault}; load an earlier copy"))
}

/// Gives each distinct value a position, in the order that they first come.
pub(crate) struct Positions<T>(HashMap<T, usize>);

impl<T: Eq + Hash> Positions<T> {
    pub(crate) fn new() -> Self {
        Self(HashMap::new())
    }

    pub(crate) fn of(&mut self, value: T) -> usize {
        let next = self.0.len();
        *self.0.entry(value).or_insert(next)
    }

    pub(crate) fn into_list(self) -> impl Iterator<Item = T> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|it| it.1);
        all.into_iter().map(|it| it.0)
    }
}

// A checksum of a value's content, whatever format it is stored in.
//
// It is 64-bit FNV-1a over what the value tells a serialiser, which unlike `Hash` is the same on
// every platform and in every release. It catches accidents and edits, and is no signature.

const OFFSET_BASIS: u64 = 0xCBF2_9CE4_8422_2325;
const PRIME: u64 = 0x100_0000_01B3;

pub(super) fn checksum(value: &impl Serialize) -> Result<String, Error> {
    let mut sum = Checksum(OFFSET_BASIS);
    value.serialize(&mut sum)?;
    Ok(format!("{:016x}", sum.0))
}

struct Checksum(u64);

impl Checksum {
    /// The length keeps one piece from running into the next.
    fn add(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for &byte in (bytes.len() as u32).to_le_bytes().iter().chain(bytes) {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(PRIME);
        }
        Ok(())
    }

    fn open(&mut self, name: &str) -> Result<&mut Self, Error> {
        self.add(name.as_bytes()).map(|()| self)
    }
}

macro_rules! numbers {
    ($($method:ident: $type:ty),*) => {
        $(fn $method(self, number: $type) -> Result<(), Error> {
            self.add(&number.to_le_bytes())
        })*
    };
}

impl Serializer for &mut Checksum {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Impossible<(), Error>;
    type SerializeTupleVariant = Impossible<(), Error>;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    numbers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    numbers!(serialize_f32: f32, serialize_f64: f64);

    fn serialize_bool(self, value: bool) -> Result<(), Error> {
        self.serialize_u8(value.into())
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_u32(value.into())
    }

    fn serialize_str(self, text: &str) -> Result<(), Error> {
        self.add(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<(), Error> {
        self.add(bytes)
    }

    fn serialize_none(self) -> Result<(), Error> {
        self.add(b"")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        value.serialize(self.open("?")?)
    }

    fn serialize_unit(self) -> Result<(), Error> {
        self.add(b"")
    }

    fn serialize_unit_struct(self, _: &str) -> Result<(), Error> {
        self.add(b"")
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<(), Error> {
        value.serialize(self.open(variant)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, Error> {
        self.open("[")
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Error> {
        self.open("[")
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Impossible<(), Error>, Error> {
        Err(Error)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        _: &str,
        _: usize,
    ) -> Result<Impossible<(), Error>, Error> {
        Err(Error)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self, Error> {
        self.open("{")
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Error> {
        self.open("{")
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Self, Error> {
        self.open(variant)
    }
}

/// The parts of a compound are summed in order, without the names of fields.
macro_rules! compound {
    ($trait:ident: $($method:ident($($name:ty)?)),*) => {
        impl ser::$trait for &mut Checksum {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? part: &T) -> Result<(), Error> {
                part.serialize(&mut **self)
            })*

            fn end(self) -> Result<(), Error> {
                self.add(b"]")
            }
        }
    };
}

compound!(SerializeSeq: serialize_element());
compound!(SerializeTuple: serialize_element());
compound!(SerializeMap: serialize_key(), serialize_value());
compound!(SerializeStruct: serialize_field(&'static str));
compound!(SerializeStructVariant: serialize_field(&'static str));
