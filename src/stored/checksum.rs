//! A checksum of a value's content, whatever format it is stored in.
//!
//! It is 64-bit FNV-1a over what the value tells a serialiser, which unlike `Hash` is the same on
//! every platform and in every release. It catches accidents and edits, and is no signature.

use std::fmt::Error;

use serde::ser::{self, Impossible, Serialize, Serializer};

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
