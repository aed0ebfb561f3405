//! The blocks of a journal's file. `docs/format.md` has the layout.

use aws_lc_rs::aead::{Aad, LessSafeKey};
use bytes::{Buf, BufMut, Bytes};

use super::JournalId;
use crate::aligned::{BLOCK_LEN, aligned_blocks};
use crate::encode::encode_into;
use crate::keys::{Counter, TAG_LEN};
use crate::layout::FORMAT_VERSION;
use crate::mirror::Label;

pub const JOURNAL_MAGIC: &[u8; 8] = b"ZFASTJNL";
/// Copying and signing this much keeps a core from its clients for a fifth of a millisecond.
pub(super) const MOST_LOG_LEN: usize = 1 << 20;
/// The id, the counter, the body's length and its tag.
pub(super) const HEAD_LEN: usize = 16 + 8 + 4 + TAG_LEN;

/// What a file of `len` bytes begins with.
pub fn journal_header(len: u64) -> Vec<u8> {
    [&JOURNAL_MAGIC[..], &FORMAT_VERSION.to_le_bytes(), &len.to_le_bytes()].concat()
}

/// An entry whose length is known, and for which nothing has been copied yet.
pub(super) struct Layout<'a> {
    runs: &'a [(Label, Bytes)],
    list: Vec<u8>,
    body_len: usize,
}

impl<'a> Layout<'a> {
    pub fn of(runs: &'a [(Label, Bytes)]) -> Self {
        let adjoin = |(one, bytes): &(Label, Bytes), (next, _): &(Label, Bytes)| one.start + bytes.len() == next.start;
        let len_of = |runs: &[(Label, Bytes)]| runs.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        let mut list = Vec::new();
        encode_into(&Vec::from_iter(runs.chunk_by(adjoin).map(|runs| (runs[0].0, len_of(runs)))), &mut list);
        Self { runs, body_len: list.len() + len_of(runs), list }
    }

    pub fn stored_len(&self) -> u64 {
        (HEAD_LEN + self.body_len).next_multiple_of(BLOCK_LEN) as u64
    }

    /// The log's bytes are ciphertext already, so they are only signed.
    pub fn seal(&self, key: &LessSafeKey, id: JournalId, counter: Counter) -> Bytes {
        aligned_blocks(HEAD_LEN + self.body_len, |out| {
            out.put_u128_le(id.0);
            out.put_u64_le(counter.0);
            out.put_u32_le(self.body_len as u32);
            let tag_at = out.len();
            out.put_bytes(0, TAG_LEN);
            out.put_slice(&self.list);
            self.runs.iter().for_each(|(_, bytes)| out.put_slice(bytes));
            let (tag, body) = out[tag_at..].split_at_mut(TAG_LEN);
            let made = key.seal_in_place_separate_tag(counter.nonce(), Aad::from(&*body), &mut []);
            tag.copy_from_slice(made.expect("GCM takes any entry").as_ref());
        })
    }
}

/// The length of the entry that `block` begins, if that may be one of this journal's.
pub(super) fn claimed_len(id: JournalId, mut block: &[u8]) -> Option<usize> {
    let (found, _counter, body_len) = (block.get_u128_le(), block.get_u64_le(), block.get_u32_le() as usize);
    (found == id.0 && body_len <= 2 * MOST_LOG_LEN).then_some(HEAD_LEN + body_len)
}

/// `None` if the entry is torn, or partly overwritten.
pub(super) fn open(key: &LessSafeKey, mut entry: Bytes) -> Option<Vec<(Label, Bytes)>> {
    let (_id, counter, _len) = (entry.get_u128_le(), Counter(entry.get_u64_le()), entry.get_u32_le());
    let mut tag = entry.get_u128_le().to_le_bytes();
    key.open_in_place(counter.nonce(), Aad::from(&*entry), &mut tag).ok()?;
    let (list, rest) = postcard::take_from_bytes::<Vec<(Label, usize)>>(&entry).expect("we signed it");
    let mut bytes = entry.slice_ref(rest);
    Some(list.into_iter().map(|(label, len)| (label, bytes.split_to(len))).collect())
}
