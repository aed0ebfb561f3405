//! Metadata in pages: the unit that is cached, loaded from the index and written back to it.
//!
//! Sixteen consecutive inodes share a page. An inode's directory entries, extents and extended attributes are
//! B+trees whose roots sit in the inode and whose other nodes are pages. So a small file needs no page of its own,
//! every index read is a point lookup, and a resident page answers "no such name" as well as it answers anything.

mod cache;
mod page;
mod shard;
mod tables;
mod tree;

pub(crate) use cache::{Cache, ShardNo};
pub(crate) use page::{Contents, INODES_PER_PAGE, Inode, Page};
pub(crate) use shard::{Fill, Shard};
pub(crate) use tables::{Chores, Entry, Extent, Extents, Listing, Names, Xattrs};
pub(crate) use tree::{Node, Table};
