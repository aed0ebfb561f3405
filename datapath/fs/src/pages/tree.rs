//! B+trees whose nodes are pages.
//!
//! Reading stalls on a node that is not resident. Changing cannot stall, so a record first reads the paths to all its
//! keys. A leaf is freed when it is empty and nodes are never merged, so a change needs no node beyond those paths, as
//! long as the record inserts before it removes. The shape of a tree depends only on the records applied to it.

use std::mem;
use std::ops::{ControlFlow, RangeInclusive};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::page::{Inode, Page, PageKey};
use super::shard::Shard;
use crate::attrs::InodeId;
use crate::error::Result;

const BRANCH_LEN: usize = 128;
const INLINE_BRANCH_LEN: usize = 8;
/// A scan that stalls also asks for this many of the nodes that it will need next.
const SCAN_AHEAD: usize = 64;

/// One kind of tree.
pub(crate) trait Table: Sized + 'static {
    type Key: Ord + Clone + Default + Serialize + DeserializeOwned;
    type Value: Serialize + DeserializeOwned;
    /// The most entries that stay in the inode.
    const INLINE_LEN: usize;
    /// A leaf splits when it reaches this many entries.
    const LEAF_LEN: usize;

    fn root(inode: &Inode) -> &Node<Self>;
    fn root_mut(inode: &mut Inode) -> &mut Node<Self>;
    fn node(page: &Page) -> Option<&Node<Self>>;
    fn node_mut(page: &mut Page) -> Option<&mut Node<Self>>;
    fn page(node: Node<Self>) -> Page;
    fn heap_len(key: &Self::Key, value: Option<&Self::Value>) -> usize;
}

/// A node among those of one inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    pub const ROOT: Self = Self(0);
}

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) enum Node<T: Table> {
    Leaf(Vec<(T::Key, T::Value)>),
    /// Children with their lowest possible keys. The first child takes all lower keys, whatever its own says.
    Branch(Vec<(T::Key, NodeId)>),
}

impl<T: Table> Default for Node<T> {
    fn default() -> Self {
        Self::Leaf(Vec::new())
    }
}

impl<T: Table> Node<T> {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch(children) => children.len(),
        }
    }

    pub fn weight(&self) -> usize {
        fn weight<E>(entries: &Vec<E>, heap_len: impl Fn(&E) -> usize) -> usize {
            entries.capacity() * size_of::<E>() + entries.iter().map(heap_len).sum::<usize>()
        }
        match self {
            Self::Leaf(entries) => weight(entries, |(key, value)| T::heap_len(key, Some(value))),
            Self::Branch(children) => weight(children, |(key, _)| T::heap_len(key, None)),
        }
    }

    fn is_overfull(&self, at: NodeId) -> bool {
        match (self, at) {
            (Self::Leaf(entries), NodeId::ROOT) => entries.len() > T::INLINE_LEN,
            (Self::Leaf(entries), _) => entries.len() >= T::LEAF_LEN,
            (Self::Branch(children), NodeId::ROOT) => children.len() > INLINE_BRANCH_LEN,
            (Self::Branch(children), _) => children.len() >= BRANCH_LEN,
        }
    }

    /// Splits off the upper part. Keys mostly arrive in order, so a node that grew at its end is left full.
    fn split(&mut self, grew_at: usize) -> (T::Key, Self) {
        let at = if grew_at == self.len() - 1 { grew_at } else { self.len() / 2 };
        match self {
            Self::Leaf(entries) => (entries[at].0.clone(), Self::Leaf(entries.split_off(at))),
            Self::Branch(children) => (children[at].0.clone(), Self::Branch(children.split_off(at))),
        }
    }
}

fn child_index<K: Ord>(children: &[(K, NodeId)], key: &K) -> usize {
    children[1..].partition_point(|(lowest, _)| lowest <= key)
}

fn search<K: Ord, V>(entries: &[(K, V)], key: &K) -> std::result::Result<usize, usize> {
    entries.binary_search_by(|(entry, _)| entry.cmp(key))
}

impl Shard {
    pub fn get<T: Table>(&self, ino: InodeId, key: &T::Key) -> Result<Option<&T::Value>> {
        let mut at = NodeId::ROOT;
        loop {
            match self.node::<T>(ino, at)? {
                Node::Leaf(entries) => return Ok(search(entries, key).ok().map(|index| &entries[index].1)),
                Node::Branch(children) => at = children[child_index(children, key)].1,
            }
        }
    }

    /// Visits entries in order from the start of `keys` until `visit` breaks. The end of `keys` bounds what is fetched
    /// ahead, but not the visit.
    pub fn scan<T: Table>(
        &self,
        ino: InodeId,
        keys: RangeInclusive<&T::Key>,
        mut visit: impl FnMut(&T::Key, &T::Value) -> ControlFlow<()>,
    ) -> Result<()> {
        self.scan_node::<T>(ino, NodeId::ROOT, &keys, &mut visit).map(drop)
    }

    fn scan_node<T: Table>(
        &self,
        ino: InodeId,
        at: NodeId,
        keys: &RangeInclusive<&T::Key>,
        visit: &mut impl FnMut(&T::Key, &T::Value) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let children = match self.node::<T>(ino, at)? {
            Node::Leaf(entries) => {
                let first = entries.partition_point(|(key, _)| key < keys.start());
                return Ok(entries[first..].iter().try_for_each(|(key, value)| visit(key, value)));
            }
            Node::Branch(children) => &children[child_index(children, keys.start())..],
        };
        for (index, (_, child)) in children.iter().enumerate() {
            let flow = self.scan_node::<T>(ino, *child, keys, visit).inspect_err(|_| {
                let ahead = children[index + 1..].iter().take(SCAN_AHEAD).take_while(|(key, _)| key <= keys.end());
                ahead.for_each(|&(_, node)| self.prefetch(PageKey { ino, node }));
            })?;
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Inserts or replaces. The path to `key` must be resident.
    pub fn insert<T: Table>(&mut self, ino: InodeId, key: T::Key, value: T::Value) {
        self.insert_below::<T>(ino, NodeId::ROOT, key, value);
    }

    /// Returns the new sibling, if the node split.
    fn insert_below<T: Table>(
        &mut self,
        ino: InodeId,
        at: NodeId,
        key: T::Key,
        value: T::Value,
    ) -> Option<(T::Key, NodeId)> {
        let (node, grew_at) = if let Node::Branch(children) = self.resident_node::<T>(ino, at) {
            let index = child_index(children, &key);
            let sibling = self.insert_below::<T>(ino, children[index].1, key, value)?;
            let node = self.node_mut::<T>(ino, at);
            let Node::Branch(children) = node else { unreachable!("it was a branch") };
            children.insert(index + 1, sibling);
            (node, index + 1)
        } else {
            let node = self.node_mut::<T>(ino, at);
            let Node::Leaf(entries) = node else { unreachable!("it was a leaf") };
            let index = match search(entries, &key) {
                Ok(index) => {
                    entries[index].1 = value;
                    return None;
                }
                Err(index) => index,
            };
            if entries.is_empty() {
                // Most files never get a second extent.
                entries.reserve_exact(1);
            }
            entries.insert(index, (key, value));
            (node, index)
        };
        if !node.is_overfull(at) {
            return None;
        }
        if at != NodeId::ROOT {
            let (lowest, upper) = node.split(grew_at);
            return Some((lowest, self.add_node(ino, upper)));
        }
        let old_root = mem::take(node);
        let child = self.add_node(ino, old_root);
        *self.node_mut::<T>(ino, at) = Node::Branch(vec![(T::Key::default(), child)]);
        None
    }

    /// Removes a range of keys. The paths to all of them, and to both ends, must be resident.
    pub fn remove<T: Table>(&mut self, ino: InodeId, keys: RangeInclusive<&T::Key>) {
        if self.remove_below::<T>(ino, NodeId::ROOT, &keys) {
            *self.node_mut::<T>(ino, NodeId::ROOT) = Node::default();
        }
    }

    /// Returns whether the node is now empty.
    fn remove_below<T: Table>(&mut self, ino: InodeId, at: NodeId, keys: &RangeInclusive<&T::Key>) -> bool {
        let Node::Branch(children) = self.resident_node::<T>(ino, at) else {
            let Node::Leaf(entries) = self.node_mut::<T>(ino, at) else { unreachable!("it was a leaf") };
            let first = entries.partition_point(|(key, _)| key < keys.start());
            let len = entries[first..].iter().take_while(|(key, _)| key <= keys.end()).count();
            entries.drain(first..first + len);
            return entries.is_empty();
        };
        let touched = &children[child_index(children, keys.start())..=child_index(children, keys.end())];
        let mut emptied: SmallVec<NodeId, 4> = touched.iter().map(|(_, child)| *child).collect();
        emptied.retain(|child| self.remove_below::<T>(ino, *child, keys));
        if emptied.is_empty() {
            return false;
        }
        for &node in &emptied {
            *self.page_mut(PageKey { ino, node }) = Page::Freed;
        }
        let Node::Branch(children) = self.node_mut::<T>(ino, at) else { unreachable!("it was a branch") };
        children.retain(|(_, child)| !emptied.contains(child));
        children.is_empty()
    }

    fn node<T: Table>(&self, ino: InodeId, node: NodeId) -> Result<&Node<T>> {
        Ok(match node {
            NodeId::ROOT => T::root(self.inode(ino)?.expect("a tree's inode exists")),
            _ => T::node(self.page(PageKey { ino, node })?).expect("a branch points to a node of its own tree"),
        })
    }

    fn resident_node<T: Table>(&self, ino: InodeId, node: NodeId) -> &Node<T> {
        self.node(ino, node).expect("a record reads its paths before it changes them")
    }

    fn node_mut<T: Table>(&mut self, ino: InodeId, node: NodeId) -> &mut Node<T> {
        match node {
            NodeId::ROOT => T::root_mut(self.inode_mut(ino)),
            _ => T::node_mut(self.page_mut(PageKey { ino, node })).expect("a branch points to a node of its own tree"),
        }
    }

    fn add_node<T: Table>(&mut self, ino: InodeId, content: Node<T>) -> NodeId {
        let last = &mut self.inode_mut(ino).last_node;
        last.0 += 1;
        let key = PageKey { ino, node: *last };
        self.add_page(key, T::page(content));
        self.page_mut(key);
        key.node
    }
}
