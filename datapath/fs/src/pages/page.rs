//! What a page holds, and how it is named and stored.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::tables::{Chores, Extents, Listing, Names, Xattrs};
use super::tree::{Node, NodeId};
use crate::attrs::{Attrs, InodeId, Kind};
use crate::outside::IndexKey;

pub(crate) const INODES_PER_PAGE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PageKey {
    pub ino: InodeId,
    pub node: NodeId,
}

impl PageKey {
    /// The page that holds the inode itself, and with it the roots of its trees.
    pub fn of_inode(ino: InodeId) -> Self {
        Self { ino: InodeId(ino.0 - ino.0 % INODES_PER_PAGE), node: NodeId::ROOT }
    }

    pub fn index_key(self) -> IndexKey {
        IndexKey::new(if self.node == NodeId::ROOT { b'I' } else { b'N' }, self.ino.0, self.node.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Page {
    Inodes(Box<[Option<Box<Inode>>; INODES_PER_PAGE as usize]>),
    Extents(Node<Extents>),
    Names(Node<Names>),
    Listing(Node<Listing>),
    Xattrs(Node<Xattrs>),
    Chores(Node<Chores>),
    /// A node that has been freed. It is never stored.
    Freed,
}

impl Page {
    pub fn no_inodes() -> Self {
        Self::Inodes(Box::default())
    }

    /// The value for the index, or `None` if the page's key is to be deleted.
    pub fn encode(&self) -> Option<Bytes> {
        match self {
            Self::Freed => None,
            Self::Inodes(inodes) if inodes.iter().all(Option::is_none) => None,
            _ => {
                let mut encoded = Vec::with_capacity(4096);
                zf_log::encode_into(self, &mut encoded);
                Some(Bytes::copy_from_slice(&encoded))
            }
        }
    }

    /// The memory that the page owns.
    pub fn weight(&self) -> usize {
        match self {
            Self::Inodes(inodes) => size_of_val(&**inodes) + inodes.iter().flatten().map(|i| i.weight()).sum::<usize>(),
            Self::Extents(node) => node.weight(),
            Self::Names(node) => node.weight(),
            Self::Listing(node) => node.weight(),
            Self::Xattrs(node) => node.weight(),
            Self::Chores(node) => node.weight(),
            Self::Freed => 0,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Inode {
    pub attrs: Attrs,
    pub contents: Contents,
    pub xattrs: Node<Xattrs>,
    /// The id of the newest node in any of the inode's trees.
    pub last_node: NodeId,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Contents {
    File(Node<Extents>),
    Directory { names: Node<Names>, listing: Node<Listing> },
    Symlink(Bytes),
    Special,
    Chores(Node<Chores>),
}

impl Inode {
    pub fn new(ino: InodeId, attrs: Attrs, target: &Bytes) -> Self {
        let contents = match attrs.kind {
            _ if ino == InodeId::CHORES => Contents::Chores(Node::default()),
            Kind::File => Contents::File(Node::default()),
            Kind::Directory => Contents::Directory { names: Node::default(), listing: Node::default() },
            Kind::Symlink => Contents::Symlink(target.clone()),
            Kind::Fifo | Kind::CharDevice | Kind::BlockDevice | Kind::Socket => Contents::Special,
        };
        Self { attrs, contents, xattrs: Node::default(), last_node: NodeId::ROOT }
    }

    pub fn has_entries(&self) -> bool {
        matches!(&self.contents, Contents::Directory { names, .. } if !names.is_empty())
    }

    /// Whether removing the inode would leave pages behind. Only empty directories are ever removed.
    pub fn has_nodes(&self) -> bool {
        matches!(self.xattrs, Node::Branch(_)) || matches!(self.contents, Contents::File(Node::Branch(_)))
    }

    fn weight(&self) -> usize {
        let contents = match &self.contents {
            Contents::File(extents) => extents.weight(),
            Contents::Directory { names, listing } => names.weight() + listing.weight(),
            Contents::Symlink(target) => target.len(),
            Contents::Special => 0,
            Contents::Chores(chores) => chores.weight(),
        };
        size_of::<Self>() + contents + self.xattrs.weight()
    }
}
