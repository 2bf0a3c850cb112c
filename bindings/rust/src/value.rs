//! What a field can hold.

use crate::ffi::{self, Type};

/// The value of a field. Text and bytes are copied when the event is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// A signed integer.
    I64(i64),
    /// An unsigned integer.
    U64(u64),
    /// A floating-point number.
    F64(f64),
    /// True or false.
    Bool(bool),
    /// Text.
    Str(&'a str),
    /// Bytes, which are shown in hexadecimal.
    Bytes(&'a [u8]),
    /// No value.
    Null,
}

impl Value<'_> {
    #[inline]
    pub(crate) fn kind(self) -> Type {
        match self {
            Value::I64(_) => Type::I64,
            Value::U64(_) => Type::U64,
            Value::F64(_) => Type::F64,
            Value::Bool(_) => Type::Bool,
            Value::Str(_) | Value::Null => Type::Str,
            Value::Bytes(_) => Type::Bytes,
        }
    }

    #[inline]
    pub(crate) fn raw(self) -> ffi::Value {
        let (bits, size) = match self {
            Value::I64(number) => (number as u64, 0),
            Value::U64(number) => (number, 0),
            Value::F64(number) => (number.to_bits(), 0),
            Value::Bool(truth) => (truth.into(), 0),
            Value::Str(text) => (text.as_ptr() as u64, text.len() as u64),
            Value::Bytes(bytes) => (bytes.as_ptr() as u64, bytes.len() as u64),
            Value::Null => (0, 0),
        };
        ffi::Value { bits, size }
    }
}

/// A type that can be a field. Implement it for your own types.
pub trait ToValue {
    /// The value to record.
    fn to_value(&self) -> Value<'_>;
}

/// A type that can be the level of a [`counter!`](crate::counter).
pub trait Number: ToValue {}

macro_rules! numbers {
    ($variant:ident: $($number:ty),*) => {$(
        impl ToValue for $number {
            #[inline]
            fn to_value(&self) -> Value<'_> {
                Value::$variant(*self as _)
            }
        }

        impl Number for $number {}
    )*};
}

numbers!(I64: i8, i16, i32, i64, isize);
numbers!(U64: u8, u16, u32, u64, usize);
numbers!(F64: f32, f64);

macro_rules! borrowed {
    ($variant:ident: $($owner:ty),*) => {$(
        impl ToValue for $owner {
            #[inline]
            fn to_value(&self) -> Value<'_> {
                Value::$variant(self)
            }
        }
    )*};
}

borrowed!(Str: str, String, Box<str>, std::sync::Arc<str>, std::borrow::Cow<'_, str>);
borrowed!(Bytes: [u8], Vec<u8>);

impl<const N: usize> ToValue for [u8; N] {
    fn to_value(&self) -> Value<'_> {
        Value::Bytes(self)
    }
}

impl ToValue for bool {
    #[inline]
    fn to_value(&self) -> Value<'_> {
        Value::Bool(*self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    fn to_value(&self) -> Value<'_> {
        T::to_value(self)
    }
}

impl<T: Number> Number for &T {}
