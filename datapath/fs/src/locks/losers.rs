//! The one stored fact about locks: who was away when a lock of theirs went to somebody else.
//!
//! Without it, a server that came later would find the lock free, and give it back as if nothing had happened. It is an
//! extended attribute in a namespace that no client can reach.

use bytes::Bytes;
use zf_log::Effect;

use crate::attrs::InodeId;
use crate::change::Edit;
use crate::error::Result;
use crate::name::Name;
use crate::pages::Xattrs;
use crate::txn::Txn;

pub(crate) const LOSERS_XATTR: &[u8] = b"locks.lost";
/// For each file. Clients that have died stay until they are the oldest.
const MOST_LOSERS: usize = 32;

type ClientId = Box<[u8]>;

fn name() -> Name {
    Name::xattr(LOSERS_XATTR).expect("it is a valid name")
}

impl Txn<'_> {
    pub fn has_lost_lock(&mut self, ino: InodeId, client_id: &[u8]) -> Result<bool> {
        Ok(self.losers(ino)?.iter().any(|loser| **loser == *client_id))
    }

    /// Adds `losers`, and takes out `winner`, which is starting afresh. The file's attributes stay as they are.
    pub fn note_lost_locks(&mut self, ino: InodeId, losers: &[ClientId], winner: &[u8]) -> Result<()> {
        let mut all = self.losers(ino)?;
        all.retain(|old| **old != *winner && !losers.contains(old));
        all.extend_from_slice(losers);
        let value = Bytes::from(postcard::to_vec(&all[all.len().saturating_sub(MOST_LOSERS)..]).expect("it encodes"));
        // A full disk is often mended under a lock, so this may use the room that is kept for removals.
        self.effect = Effect::Shrinks;
        self.change(ino, Edit::PutXattr { name: name(), value });
        Ok(())
    }

    fn losers(&mut self, ino: InodeId) -> Result<Vec<ClientId>> {
        self.stat(ino)?;
        let value = self.shard(ino)?.get::<Xattrs>(ino, &name())?;
        Ok(value.map(|value| postcard::from_bytes(value).expect("only we write it")).unwrap_or_default())
    }
}
