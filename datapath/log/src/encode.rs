//! Encoding with postcard, into a buffer that is reused.

use std::convert::Infallible;

use postcard::ser_flavors::Flavor;
use postcard::{DeserializerError, UnexpectedEnd};
use serde::Serialize;

/// Why bytes do not decode.
pub type DecodeError = DeserializerError<UnexpectedEnd, Infallible>;

/// Appends the encoding of `value` to `out`.
#[inline]
pub fn encode_into(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Append(out)).expect("our types have no part that postcard refuses");
}

struct Append<'a>(&'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();
    type PushError = Infallible;
    type FinalizeError = Infallible;

    #[inline]
    fn try_push(&mut self, byte: u8) -> Result<(), Infallible> {
        self.0.push(byte);
        Ok(())
    }

    /// Nearly every call is for one integer of a few bytes, where calling memcpy cost a tenth of a rename.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Result<(), Infallible> {
        if bytes.len() <= 10 {
            bytes.iter().for_each(|&byte| self.0.push(byte));
        } else {
            self.0.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn finalize(self) -> Result<(), Infallible> {
        Ok(())
    }
}
