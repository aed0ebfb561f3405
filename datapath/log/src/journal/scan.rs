//! Reading a journal after its writer has gone.
//!
//! The log's bytes never change, so every entry that authenticates is a true part of it, wherever it lies in the ring. The
//! newest entries that follow each other are the tail. Whether the bucket has all before them, the takeover finds out.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{JournalId, RING_START, entry};
use crate::aligned::BLOCK_LEN;
use crate::keys::MasterKey;
use crate::mirror::{Label, Mirror};
use crate::position::{Epoch, Position};

const CHUNK_LEN: usize = 8 << 20;

/// `read` returns up to that many bytes of the file at an offset, and fewer only where it ends.
pub fn scan_journal<E>(
    id: JournalId,
    epoch: Epoch,
    master: &MasterKey,
    mut read: impl FnMut(u64, usize) -> Result<Vec<u8>, E>,
) -> Result<Mirror, E> {
    let (key, mut offset) = (id.key(master), RING_START);
    let (mut found, mut durable) = (BTreeMap::<Position, (Label, Bytes)>::new(), Position::default());
    loop {
        let chunk = read(offset, CHUNK_LEN)?;
        let mut rest = &chunk[..];
        // An entry that begins in the second half is left to the next chunk, which has all of it.
        while rest.len() >= BLOCK_LEN && chunk.len() - rest.len() < CHUNK_LEN / 2 {
            let bytes = entry::claimed_len(id, rest).and_then(|len| rest.get(..len));
            let opened = bytes.and_then(|bytes| Some((entry::open(&key, Bytes::copy_from_slice(bytes))?, bytes.len())));
            let (runs, len) = opened.unwrap_or((Vec::new(), BLOCK_LEN));
            for (label, bytes) in runs {
                durable = durable.max(label.durable);
                found.insert(label.start, (label, bytes));
            }
            rest = rest.get(len.next_multiple_of(BLOCK_LEN)..).unwrap_or_default();
        }
        if rest.len() == chunk.len() {
            break;
        }
        offset += (chunk.len() - rest.len()) as u64;
        // No run spans two segments, and the bucket has whole ones.
        found = found.split_off(&durable);
    }

    let runs = Vec::from_iter(found.into_values());
    let newest = runs.chunk_by(|(one, bytes), (next, _)| one.start + bytes.len() == next.after).next_back();
    Ok(Mirror::restored(epoch, newest.unwrap_or_default()))
}
