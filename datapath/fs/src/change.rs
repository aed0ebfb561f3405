//! What a record says, and how it is applied. Live mutations and replay share this code.

use std::ops::ControlFlow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zf_log::{FrameRef, Placed};

use crate::attrs::{Attrs, Cookie, InodeId};
use crate::error::Result;
use crate::ledger::Receipt;
use crate::name::Name;
use crate::pages::{Chores, Entry, Extent, Extents, Inode, Listing, Names, Shard, Xattrs};
use crate::space::Usage;

/// The metadata of one record.
#[derive(Default, Serialize, Deserialize)]
pub struct Body {
    pub(crate) changes: Vec<Change>,
    /// Sharing the record makes a receipt survive exactly when its mutation does.
    pub(crate) receipt: Option<Receipt>,
}

/// One put or delete in what belongs to inode `ino`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Change {
    pub ino: InodeId,
    pub edit: Edit,
}

/// Within one tree, a record's puts come before its deletes.
#[derive(Serialize, Deserialize)]
pub(crate) enum Edit {
    Create {
        attrs: Attrs,
        target: Bytes,
    },
    SetAttrs(Attrs),
    Destroy,
    Link {
        name: Name,
        cookie: Cookie,
        entry: Entry,
    },
    Unlink {
        name: Name,
        cookie: Cookie,
    },
    /// Maps the record's frames, one after another, from this file offset on.
    PutFrames {
        offset: u64,
    },
    PutExtent {
        end: u64,
        extent: Extent,
    },
    /// Both ends are keys that exist.
    RemoveExtents {
        first: u64,
        last: u64,
    },
    PutXattr {
        name: Name,
        value: Bytes,
    },
    RemoveXattr {
        name: Name,
    },
    PutChore(InodeId),
    RemoveChore(InodeId),
}

/// The keys of the extents that `frames` become when written at `offset`.
pub(crate) fn frame_ends(offset: u64, frames: &[FrameRef]) -> impl Iterator<Item = u64> {
    frames.iter().scan(offset, |end, frame| {
        *end += u64::from(frame.plain_len());
        Some(*end)
    })
}

impl Change {
    /// Reads every page that `apply` will need, so that nothing can stall once the record is in the log.
    pub fn prepare(&self, shard: &Shard, frames: &[FrameRef]) -> Result<()> {
        let ino = self.ino;
        match &self.edit {
            Edit::Create { .. } | Edit::SetAttrs(_) | Edit::Destroy => shard.inode(ino).map(drop),
            Edit::Link { name, cookie, .. } | Edit::Unlink { name, cookie } => {
                // Both are asked for before either stalls, so that they load together.
                shard.get::<Names>(ino, name).and(shard.get::<Listing>(ino, cookie)).map(drop)
            }
            Edit::PutFrames { offset } => {
                frame_ends(*offset, frames).try_for_each(|end| shard.get::<Extents>(ino, &end).map(drop))
            }
            Edit::PutExtent { end, .. } => shard.get::<Extents>(ino, end).map(drop),
            Edit::RemoveExtents { first, last } => shard.scan::<Extents>(ino, first..=last, |end, _| {
                if end < last { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            }),
            Edit::PutXattr { name, .. } | Edit::RemoveXattr { name } => shard.get::<Xattrs>(ino, name).map(drop),
            Edit::PutChore(chore) | Edit::RemoveChore(chore) => shard.get::<Chores>(ino, chore).map(drop),
        }
    }

    pub fn apply(self, shard: &mut Shard, frames: &[FrameRef], placed: Placed, usage: &mut Usage) {
        let ino = self.ino;
        shard.applying = placed.end;
        let slot = shard.change_inode(ino);
        match self.edit {
            Edit::Create { attrs, target } => {
                usage.add(&attrs);
                assert!(slot.replace(Box::new(Inode::new(ino, attrs, &target))).is_none(), "ids are never reused");
            }
            Edit::SetAttrs(attrs) => {
                let inode = slot.as_mut().expect("the inode exists");
                usage.subtract(&inode.attrs);
                usage.add(&attrs);
                inode.attrs = attrs;
            }
            Edit::Destroy => usage.subtract(&slot.take().expect("the inode exists").attrs),
            Edit::Link { name, cookie, entry } => {
                shard.insert::<Names>(ino, name.clone(), (cookie, entry));
                shard.insert::<Listing>(ino, cookie, (name, entry));
            }
            Edit::Unlink { name, cookie } => {
                shard.remove::<Names>(ino, &name..=&name);
                shard.remove::<Listing>(ino, &cookie..=&cookie);
            }
            Edit::PutFrames { offset } => {
                for (end, frame) in frame_ends(offset, frames).zip(frames) {
                    let extent = Extent { frame: frame.placed_at(placed.payload), skip: 0, len: frame.plain_len() };
                    shard.insert::<Extents>(ino, end, extent);
                }
            }
            Edit::PutExtent { end, extent } => shard.insert::<Extents>(ino, end, extent),
            Edit::RemoveExtents { first, last } => shard.remove::<Extents>(ino, &first..=&last),
            Edit::PutXattr { name, value } => shard.insert::<Xattrs>(ino, name, value),
            Edit::RemoveXattr { name } => shard.remove::<Xattrs>(ino, &name..=&name),
            Edit::PutChore(chore) => shard.insert::<Chores>(ino, chore, ()),
            Edit::RemoveChore(chore) => shard.remove::<Chores>(ino, &chore..=&chore),
        }
    }
}
