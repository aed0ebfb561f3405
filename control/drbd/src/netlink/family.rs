//! Finds DRBD's family. The kernel gives it a new id whenever the module is loaded.

use std::io::ErrorKind;

use super::message::{Attributes, Exchange, Reply, required, text_attribute};
use crate::ReadError;

/// The first exchange on a socket, with the family that knows all others.
const WITH_CONTROLLER: Exchange = Exchange { family: 0x10, sequence: 1 };
const CTRL_VERSION: u8 = 1;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;
const CTRL_ATTR_VERSION: u16 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Family {
    pub id: u16,
    pub version: Version,
}

/// The versions whose numbers we know. They differ: UpToDate on 8.4 has the number of Consistent on 9.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Drbd84 = 1,
    Drbd9 = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    #[error("the kernel offers no DRBD (its module is not loaded, or is hidden from this network namespace)")]
    Absent,
    #[error("DRBD's netlink interface has the unknown version {0}")]
    UnknownVersion(u32),
}

impl Family {
    pub fn request() -> Vec<u8> {
        let (name, mut request) = (text_attribute(CTRL_ATTR_FAMILY_NAME, "drbd"), Vec::new());
        WITH_CONTROLLER.encode(0, CTRL_CMD_GETFAMILY, CTRL_VERSION, &name, &mut request);
        request
    }

    pub fn from_reply(mut datagram: &[u8]) -> Result<Result<Self, Unusable>, ReadError> {
        let attributes = match WITH_CONTROLLER.decode(&mut datagram) {
            Ok(Reply::Entry { payload, .. }) => Attributes(payload),
            Ok(Reply::Done) => return Err(ReadError::BadReply("is empty")),
            Err(ReadError::Refused(error)) if error.kind() == ErrorKind::NotFound => return Ok(Err(Unusable::Absent)),
            Err(error) => return Err(error),
        };
        let id = required(attributes.u16(CTRL_ATTR_FAMILY_ID))?;
        Ok(match required(attributes.u32(CTRL_ATTR_VERSION))? {
            1 => Ok(Self { id, version: Version::Drbd84 }),
            2 => Ok(Self { id, version: Version::Drbd9 }),
            other => Err(Unusable::UnknownVersion(other)),
        })
    }

    /// Where the numbering of requests goes on.
    pub(super) fn after_lookup(self) -> Exchange {
        Exchange { family: self.id, ..WITH_CONTROLLER }
    }
}
