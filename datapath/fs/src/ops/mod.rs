//! The filesystem's operations, as methods of [`crate::Txn`].

mod attributes;
mod data;
mod listing;
mod lookup;
mod namespace;
mod xattr;

pub use attributes::{SetAttrs, SetTime};
pub use data::{Allocation, Piece};
pub use listing::Listed;
pub use namespace::{Expect, NewNode};
pub use xattr::{MAX_XATTR_LEN, XattrMode};
