//! Reading directories.

use std::ops::ControlFlow;

use crate::attrs::{Cookie, InodeId, Kind};
use crate::error::{Errno, Result, require};
use crate::pages::Listing;
use crate::txn::Txn;

/// One entry of a listing.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    pub cookie: Cookie,
    pub name: &'a [u8],
    pub ino: InodeId,
    pub kind: Kind,
}

impl Txn<'_> {
    /// Visits the entries that follow `after`, dots first, until `visit` breaks. It may stall after some visits.
    pub fn list(
        &mut self,
        root: InodeId,
        ino: InodeId,
        after: Cookie,
        mut visit: impl FnMut(Listed<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        let dir = self.stat(ino)?;
        require(dir.attrs.is_dir(), Errno::NOTDIR)?;
        if dir.attrs.nlink == 0 {
            return Ok(());
        }
        if after < Cookie::DOT_DOT {
            let parent = self.parent_within(root, &dir)?.ino;
            for (cookie, name, ino) in [(Cookie::DOT, &b"."[..], ino), (Cookie::DOT_DOT, b"..", parent)] {
                if cookie > after && visit(Listed { cookie, name, ino, kind: Kind::Directory }).is_break() {
                    return Ok(());
                }
            }
        }
        let first = Cookie(after.0.saturating_add(1));
        self.shard(ino)?.scan::<Listing>(ino, &first..=&Cookie(u64::MAX), |&cookie, (name, entry)| {
            visit(Listed { cookie, name, ino: entry.ino, kind: entry.kind })
        })
    }
}
