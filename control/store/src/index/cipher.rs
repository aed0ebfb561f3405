//! Encryption of the index's blocks and manifests: `salt[16] counter[8] ciphertext tag[16]`.
//!
//! Whatever is sealed must open only in its own place, or two objects that were swapped would serve old metadata. A
//! manifest is sealed with its name. SlateDB does not say whose a block is, so each table is masked as a whole instead.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{AES_256, EncryptingKey, EncryptionContext, UnboundCipherKey};
use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use ulid::Ulid;
use zf_log::{MasterKey, Purpose, Salt};

const PREFIX_LEN: usize = size_of::<Salt>() + size_of::<u64>();
const TAG_LEN: usize = 16;
const AES_BLOCK_LEN: usize = 16;

pub(super) struct BlockCipher {
    master: MasterKey,
    /// This run's. Blocks of earlier runs name their own.
    salt: Salt,
    counter: AtomicU64,
    keys: Mutex<HashMap<Salt, Arc<LessSafeKey>>>,
}

impl BlockCipher {
    pub fn new(master: MasterKey, salt: Salt) -> Self {
        Self { master, salt, counter: AtomicU64::new(0), keys: Mutex::default() }
    }

    fn key(&self, salt: Salt) -> Arc<LessSafeKey> {
        let derive = || {
            let key = UnboundKey::new(&AES_256_GCM, &*self.master.derive(salt, Purpose::Index));
            Arc::new(LessSafeKey::new(key.expect("it has 256 bits")))
        };
        self.keys.lock().entry(salt).or_insert_with(derive).clone()
    }

    pub fn seal(&self, plain: &[u8], name: &str) -> Vec<u8> {
        let counter = self.counter.fetch_add(1, Ordering::Relaxed).to_le_bytes();
        let mut block = [&self.salt.0[..], &counter, plain, &[0; TAG_LEN]].concat();
        let (text, tag) = block[PREFIX_LEN..].split_at_mut(plain.len());
        let sealed = self.key(self.salt).seal_in_place_separate_tag(nonce(counter), Aad::from(name), text);
        tag.copy_from_slice(sealed.expect("GCM takes any block").as_ref());
        block
    }

    pub fn open(&self, block: &[u8], name: &str) -> Option<Vec<u8>> {
        let (salt, rest) = block.split_first_chunk()?;
        let (counter, rest) = rest.split_first_chunk()?;
        let mut plain = rest.to_vec();
        let len = self.key(Salt(*salt)).open_in_place(nonce(*counter), Aad::from(name), &mut plain).ok()?.len();
        plain.truncate(len);
        Some(plain)
    }

    /// Masks the bytes of a table that lie at `offset`, or unmasks them. With another table or offset, that gives noise.
    pub fn mask(&self, table: Ulid, offset: u64, bytes: impl Into<BytesMut>) -> Bytes {
        let key = self.master.derive(Salt(table.to_bytes()), Purpose::Table);
        let key = UnboundCipherKey::new(&AES_256, &*key).and_then(EncryptingKey::ctr).expect("it has 256 bits");
        let apply = |block: u64, text: &mut [u8]| {
            let counter = EncryptionContext::Iv128(u128::from(block).to_be_bytes().into());
            key.less_safe_encrypt(text, counter).expect("counter mode takes any length");
        };
        // The key stream can be entered only where a block begins.
        let (mut bytes, block, skip) = (bytes.into(), offset / AES_BLOCK_LEN as u64, offset as usize % AES_BLOCK_LEN);
        let (mut first, head_len) = ([0; AES_BLOCK_LEN], bytes.len().min(AES_BLOCK_LEN - skip));
        let (head, rest) = bytes.split_at_mut(head_len);
        apply(block, &mut first);
        head.iter_mut().zip(&first[skip..]).for_each(|(byte, mask)| *byte ^= mask);
        apply(block + 1, rest);
        bytes.freeze()
    }
}

fn nonce(counter: [u8; 8]) -> Nonce {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&counter);
    Nonce::assume_unique_for_key(nonce)
}

#[async_trait::async_trait]
impl slatedb::BlockTransformer for BlockCipher {
    async fn encode(&self, data: Bytes) -> Result<Bytes, slatedb::Error> {
        Ok(self.seal(&data, "").into())
    }

    async fn decode(&self, data: Bytes) -> Result<Bytes, slatedb::Error> {
        self.open(&data, "")
            .map(Bytes::from)
            .ok_or_else(|| slatedb::Error::data("a block does not authenticate".into()))
    }

    fn encoded_overhead(&self) -> usize {
        PREFIX_LEN + TAG_LEN
    }
}

#[cfg(test)]
mod tests {
    use aes_gcm::Aes256Gcm;
    use aes_gcm::aead::{Aead, KeyInit};
    use ctr::cipher::{KeyIvInit, StreamCipher};

    use super::*;

    fn cipher(salt: u8) -> BlockCipher {
        BlockCipher::new(MasterKey([7; 32].into()), Salt([salt; 16]))
    }

    #[test]
    fn blocks_of_an_earlier_run_open_and_damaged_ones_do_not() {
        let block = cipher(1).seal(b"some rows", "");
        assert_eq!(cipher(2).open(&block, "").unwrap(), b"some rows");
        for index in 0..block.len() {
            let mut damaged = block.clone();
            damaged[index] ^= 1;
            assert_eq!(cipher(2).open(&damaged, ""), None);
            assert_eq!(cipher(2).open(&block[..index], ""), None);
        }
    }

    #[test]
    fn nothing_opens_in_another_place() {
        let cipher = cipher(1);
        assert_eq!(cipher.open(&cipher.seal(b"a manifest", "1"), "2"), None);

        let masked = cipher.mask(Ulid(1), 0, &b"the blocks of a table"[..]);
        assert_eq!(cipher.mask(Ulid(1), 4, &masked[4..]), "blocks of a table");
        assert_ne!(cipher.mask(Ulid(2), 4, &masked[4..]), "blocks of a table");
        assert_ne!(cipher.mask(Ulid(1), 5, &masked[4..]), "blocks of a table");
    }

    #[test]
    fn equal_blocks_are_sealed_differently() {
        let cipher = cipher(1);
        assert_ne!(cipher.seal(b"some rows", "")[PREFIX_LEN..], cipher.seal(b"some rows", "")[PREFIX_LEN..]);
    }

    #[test]
    fn the_two_gcm_libraries_open_each_others_output() {
        let ours = cipher(1);
        let key = ours.master.derive(ours.salt, Purpose::Index);
        let (theirs, first_nonce) = (Aes256Gcm::new((&*key).into()), Default::default());

        let block = ours.seal(b"from aws-lc", "");
        assert_eq!(theirs.decrypt(&first_nonce, &block[PREFIX_LEN..]).unwrap(), b"from aws-lc");

        let text = theirs.encrypt(&first_nonce, &b"from aes-gcm"[..]).unwrap();
        assert_eq!(ours.open(&[&block[..PREFIX_LEN], &text].concat(), "").unwrap(), b"from aes-gcm");
    }

    #[test]
    fn every_range_of_a_mask_is_that_of_another_library() {
        let (ours, table, mut whole) = (cipher(1), Ulid(1), [0; 70]);
        let key = ours.master.derive(Salt(table.to_bytes()), Purpose::Table);
        ctr::Ctr128BE::<aes_gcm::aes::Aes256>::new((&*key).into(), &Default::default()).apply_keystream(&mut whole);
        for (start, end) in (0..=whole.len()).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            assert_eq!(ours.mask(table, start as u64, BytesMut::zeroed(end - start)), whole[start..end]);
        }
    }
}
