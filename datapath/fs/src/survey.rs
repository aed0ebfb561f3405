//! Reading the index's rows in bulk, past the cache, to learn which frames files refer to.

use std::ops::{Range, RangeInclusive};

use zf_log::{DecodeError, FrameRef};

use crate::attrs::InodeId;
use crate::outside::IndexKey;
use crate::pages::{Contents, Extent, Extents, Node, Page};
use crate::space::Usage;

/// The keys of all pages begin with one of these bytes.
pub const PAGE_ROWS: RangeInclusive<u8> = b'I'..=b'N';

/// Extents of one file that follow each other, though perhaps with holes in between. There is at least one.
pub struct Leaf<'a> {
    pub ino: InodeId,
    entries: &'a [(u64, Extent)],
}

impl Leaf<'_> {
    /// Each extent's place in the file, and the frame that holds its bytes.
    pub fn extents(&self) -> impl ExactSizeIterator<Item = (Range<u64>, FrameRef)> {
        self.entries.iter().map(|(end, extent)| (end - u64::from(extent.len)..*end, extent.frame))
    }
}

/// Visits the extents in the page that a row holds, and adds the page's inodes to `usage`.
pub fn survey(
    key: IndexKey,
    value: &[u8],
    usage: &mut Usage,
    mut visit: impl FnMut(Leaf<'_>),
) -> Result<(), DecodeError> {
    let mut visit_node = |ino, node: &Node<Extents>| match node {
        Node::Leaf(entries) if !node.is_empty() => visit(Leaf { ino: InodeId(ino), entries }),
        _ => {}
    };
    match postcard::from_bytes(value)? {
        Page::Extents(node) => visit_node(key.major(), &node),
        Page::Inodes(inodes) => {
            for (ino, inode) in (key.major()..).zip(inodes.iter()) {
                let Some(inode) = inode else { continue };
                usage.add(&inode.attrs);
                if let Contents::File(root) = &inode.contents {
                    visit_node(ino, root);
                }
            }
        }
        Page::Names(_) | Page::Listing(_) | Page::Xattrs(_) | Page::Chores(_) | Page::Freed => {}
    }
    Ok(())
}
