//! How single fields are laid out: little-endian integers, counted strings, payloads and lists.

use std::marker::PhantomData;

use bytes::BytesMut;

/// Why a frame is not a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the frame ends inside a field")]
    Truncated,
    #[error("the frame has {0} bytes after its last field")]
    Surplus(usize),
    #[error("message type {0} is unknown")]
    UnknownType(u8),
    #[error("a frame of {len} bytes is outside the limits of 7 to {max}")]
    BadLength { len: u32, max: u32 },
}

/// A value with a wire layout.
pub trait Field<'a>: Sized {
    fn put(&self, out: &mut BytesMut);
    fn take(input: &mut &'a [u8]) -> Result<Self, DecodeError>;
}

#[inline]
fn take_bytes<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], DecodeError> {
    input.split_off(..len).ok_or(DecodeError::Truncated)
}

macro_rules! integer_fields {
    ($($int:ty),*) => {$(
        impl Field<'_> for $int {
            #[inline]
            fn put(&self, out: &mut BytesMut) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<Self, DecodeError> {
                let (bytes, rest) = input.split_first_chunk().ok_or(DecodeError::Truncated)?;
                *input = rest;
                Ok(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}
integer_fields!(u8, u16, u32, u64, i64, u128);

macro_rules! counted_bytes {
    ($(#[$doc:meta])* $name:ident, $count:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name<'a>(pub &'a [u8]);

        impl<'a> Field<'a> for $name<'a> {
            #[inline]
            fn put(&self, out: &mut BytesMut) {
                <$count>::try_from(self.0.len()).expect("the field fits its count").put(out);
                out.extend_from_slice(self.0);
            }

            #[inline]
            fn take(input: &mut &'a [u8]) -> Result<Self, DecodeError> {
                let len = <$count>::take(input)?;
                take_bytes(input, len as usize).map(Self)
            }
        }
    };
}
counted_bytes!(
    /// Bytes behind a 2-byte length. They need not be UTF-8.
    Str,
    u16
);
counted_bytes!(
    /// A payload behind a 4-byte length. It is always the last field of its message.
    Data,
    u32
);

/// Items behind a 2-byte count, kept in their encoded form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<'a, T> {
    len: u16,
    encoded: &'a [u8],
    item: PhantomData<T>,
}

impl<'a, T: Field<'a>> List<'a, T> {
    pub const EMPTY: Self = Self { len: 0, encoded: &[], item: PhantomData };

    /// Encodes `items` in `scratch`, replacing what it held.
    pub fn new(items: impl IntoIterator<Item = T>, scratch: &'a mut BytesMut) -> Self {
        scratch.clear();
        let len = items.into_iter().map(|item| item.put(scratch)).count();
        Self { len: len.try_into().expect("the list fits its count"), encoded: scratch, item: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.len.into()
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> ListIter<'a, T> {
        ListIter { rest: self.encoded, item: PhantomData }
    }
}

impl<'a, T: Field<'a>> Field<'a> for List<'a, T> {
    fn put(&self, out: &mut BytesMut) {
        self.len.put(out);
        out.extend_from_slice(self.encoded);
    }

    fn take(input: &mut &'a [u8]) -> Result<Self, DecodeError> {
        let len = u16::take(input)?;
        let all = *input;
        for _ in 0..len {
            T::take(input)?;
        }
        Ok(Self { len, encoded: &all[..all.len() - input.len()], item: PhantomData })
    }
}

/// The items of a [`List`].
pub struct ListIter<'a, T> {
    rest: &'a [u8],
    item: PhantomData<T>,
}

impl<'a, T: Field<'a>> Iterator for ListIter<'a, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        T::take(&mut self.rest).ok()
    }
}

/// Declares a struct whose wire layout is its fields in order.
macro_rules! wire_struct {
    ($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name $(<$life>)? { $($(#[$field_doc])* pub $field: $type),* }

        impl<'a> $crate::field::Field<'a> for $name $(<$life>)? {
            #[inline]
            fn put(&self, out: &mut bytes::BytesMut) {
                $(self.$field.put(out);)*
            }

            #[inline]
            fn take(input: &mut &'a [u8]) -> Result<Self, $crate::DecodeError> {
                Ok(Self { $($field: $crate::field::Field::take(input)?),* })
            }
        }
    };
}
pub(crate) use wire_struct;
