//! An inode of a server.
//!
//! No request here names a node that is still being made. Against ZeroFS it would have to wait for that, and so would every
//! request of every thread behind it.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::iter;
use std::sync::Arc;

use zf_client::{Access, DirEntry, Errno, Error, Kind, Metadata, Node, Pending, Result};

use super::{BLOCK_LEN, Found, Inode, Later, Listed, PIECE_LEN, PIECES_IN_FLIGHT, Pages, Pieces, Xattrs, reads_of};

/// Each search for data is a round trip of its own, so short holes are read rather than skipped.
const SHORTEST_RUN: u64 = 1 << 20;

pub(crate) fn found(node: Node, metadata: Metadata) -> Found {
    Found { inode: Arc::new(node), metadata, device: 0, filesystem: 0 }
}

fn later<T: 'static>(pending: Pending<T>) -> Later<T> {
    Box::new(|| pending.wait())
}

impl Inode for Node {
    fn child(&self, name: &OsStr) -> Later<Found> {
        let (node, walk) = self.walk(&[name]);
        Box::new(|| walk.wait().map(|metadata| found(node, metadata)))
    }

    fn metadata(&self) -> Later<Metadata> {
        later(Node::metadata(self))
    }

    fn xattrs(&self) -> Later<Xattrs> {
        let (node, names) = (self.clone(), self.xattr_names());
        Box::new(move || {
            let names = match names.wait() {
                Err(Error::Os(Errno::OPNOTSUPP)) => Vec::new(),
                names => names?,
            };
            let values: Vec<_> = names.iter().map(|name| node.xattr(name)).collect();
            iter::zip(names, values).map(|(name, value)| Ok((name, value.wait()?))).collect()
        })
    }

    fn link_target(&self) -> Later<OsString> {
        later(self.read_link())
    }

    fn data(&self, size: u64) -> Later<Pieces> {
        let (file, opened) = self.open_and_read(if size <= PIECE_LEN as u64 { PIECE_LEN as u32 } else { 0 });
        Box::new(move || match opened.wait()? {
            Some(whole) => Ok(Box::new(iter::once(Ok((0u64, whole)))) as Pieces),
            None => Ok(read_ahead(file, size)),
        })
    }

    fn list(&self) -> Result<Pages> {
        let (dir, opened) = self.open(Access::Read);
        opened.wait()?;
        let mut cookie = Some(0);
        Ok(Box::new(iter::from_fn(move || {
            Some(dir.list(cookie.take()?).wait().map(|page| {
                cookie = page.entries.last().filter(|_| !page.is_last).map(|last| last.cookie);
                page.entries.iter().filter(|entry| !entry.is_dot_or_dot_dot()).map(listed).collect()
            }))
        })))
    }
}

fn listed(entry: &DirEntry) -> Listed {
    let size = if entry.metadata.kind() == Kind::RegularFile { entry.metadata.size } else { 0 };
    Listed { name: entry.name().into(), is_dir: entry.metadata.is_dir(), size }
}

fn read_ahead(file: Node, size: u64) -> Pieces {
    let (sought, step) = (file.clone(), file.max_transfer().clamp(BLOCK_LEN, PIECE_LEN));
    let next_run = move |at| match sought.next_data(at).wait() {
        // ZeroFS tells of no holes.
        Err(Error::Os(Errno::OPNOTSUPP)) => Ok(Some(at..size)),
        run => run.map(|run| (!run.is_empty()).then(|| run.start..run.end.max(run.start.saturating_add(SHORTEST_RUN)))),
    };
    let mut reads =
        reads_of(size, step, next_run).map(move |read| read.map(|(at, len)| (at, file.read(at, len)))).fuse();
    let mut in_flight = VecDeque::new();
    Box::new(iter::from_fn(move || {
        in_flight.extend(reads.by_ref().take(PIECES_IN_FLIGHT - in_flight.len()));
        Some(in_flight.pop_front()?.and_then(|(at, read)| Ok((at, read.wait()?))))
    }))
}
