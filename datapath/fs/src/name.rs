//! Names of directory entries and of extended attributes.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use crate::error::{Errno, Result, require};

pub const MAX_NAME_LEN: usize = 255;

/// Up to 255 bytes, not necessarily UTF-8. Most names fit inline and so cost no allocation.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(SmallVec<u8, 24>);

impl Name {
    /// A name that a directory entry may have.
    pub fn entry(bytes: &[u8]) -> Result<Self> {
        require(bytes.len() <= MAX_NAME_LEN, Errno::NAMETOOLONG)?;
        let special = matches!(bytes, b"" | b"." | b"..") || bytes.iter().any(|byte| matches!(byte, b'/' | 0));
        require(!special, Errno::INVAL)?;
        Ok(Self(bytes.into()))
    }

    /// A name that an extended attribute may have.
    pub fn xattr(bytes: &[u8]) -> Result<Self> {
        require((1..=MAX_NAME_LEN).contains(&bytes.len()), Errno::RANGE)?;
        require(!bytes.contains(&0), Errno::INVAL)?;
        Ok(Self(bytes.into()))
    }

    pub(crate) fn heap_len(&self) -> usize {
        if self.0.spilled() { self.0.capacity() } else { 0 }
    }
}

impl Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(bytes.into()))
    }
}
