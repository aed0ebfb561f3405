//! DRBD's generic netlink interface. Only `socket` does I/O, so recorded replies can drive all the rest.

mod dialogue;
mod entry;
mod family;
mod message;
mod socket;

pub use self::dialogue::{Dialogue, Next};
pub use self::family::{Family, Unusable, Version};
pub(crate) use self::socket::Socket;
