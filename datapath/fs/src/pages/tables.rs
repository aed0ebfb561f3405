//! The trees that an inode can own.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zf_log::FrameRef;

use super::page::{Contents, Inode, Page};
use super::tree::{Node, Table};
use crate::attrs::{Cookie, InodeId, Kind};
use crate::name::Name;

/// What a directory entry points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub ino: InodeId,
    pub kind: Kind,
}

/// `len` bytes of a file, found `skip` bytes into a frame's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub frame: FrameRef,
    pub skip: u16,
    pub len: u16,
}

macro_rules! table {
    (
        $(#[$doc:meta])* $name:ident: $key:ty => $value:ty,
        root: $pattern:pat => $root:ident, inline: $inline:literal, leaf: $leaf:literal, heap: $heap:expr
    ) => {
        $(#[$doc])*
        pub(crate) struct $name;

        impl Table for $name {
            type Key = $key;
            type Value = $value;
            const INLINE_LEN: usize = $inline;
            const LEAF_LEN: usize = $leaf;

            fn root(inode: &Inode) -> &Node<Self> {
                #[allow(irrefutable_let_patterns, reason = "every inode has extended attributes")]
                let $pattern = inode else { unreachable!("the inode's kind was checked") };
                $root
            }

            fn root_mut(inode: &mut Inode) -> &mut Node<Self> {
                #[allow(irrefutable_let_patterns, reason = "every inode has extended attributes")]
                let $pattern = inode else { unreachable!("the inode's kind was checked") };
                $root
            }

            fn node(page: &Page) -> Option<&Node<Self>> {
                if let Page::$name(node) = page { Some(node) } else { None }
            }

            fn node_mut(page: &mut Page) -> Option<&mut Node<Self>> {
                if let Page::$name(node) = page { Some(node) } else { None }
            }

            fn page(node: Node<Self>) -> Page {
                Page::$name(node)
            }

            fn heap_len(key: &$key, value: Option<&$value>) -> usize {
                let heap: fn(&$key, Option<&$value>) -> usize = $heap;
                heap(key, value)
            }
        }
    };
}

table!(
    /// A file's data, keyed by the offset at which each extent ends: the first key above an offset covers or follows it.
    Extents: u64 => Extent,
    root: Inode { contents: Contents::File(root), .. } => root, inline: 4, leaf: 64, heap: |_, _| 0
);
table!(
    /// A directory by name. Names arrive in any order, so each change may rewrite a leaf, and leaves are small.
    Names: Name => (Cookie, Entry),
    root: Inode { contents: Contents::Directory { names, .. }, .. } => names, inline: 4, leaf: 32,
    heap: |name, _| name.heap_len()
);
table!(
    /// A directory in the order of creation, which is also the order of its inodes' pages.
    Listing: Cookie => (Name, Entry),
    root: Inode { contents: Contents::Directory { listing, .. }, .. } => listing, inline: 4, leaf: 64,
    heap: |_, value| value.map_or(0, |(name, _)| name.heap_len())
);
table!(
    /// Extended attributes. Values can be large, so none sit in the inode.
    Xattrs: Name => Bytes,
    root: Inode { xattrs, .. } => xattrs, inline: 0, leaf: 8,
    heap: |name, value| name.heap_len() + value.map_or(0, Bytes::len)
);
table!(
    /// The inodes that are unlinked or being swept.
    Chores: InodeId => (),
    root: Inode { contents: Contents::Chores(root), .. } => root, inline: 16, leaf: 128, heap: |_, _| 0
);
