//! Encryption of the index's blocks and manifests: `salt[16] counter[8] ciphertext tag[16]`.
//!
//! Whatever is sealed must open only in its own place, or two objects that were swapped would serve old metadata. A
//! manifest is sealed with its name. SlateDB does not say whose a block is, so each table is masked as a whole instead.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use aes_gcm::aead::{AeadInOut, KeyInit};
use aes_gcm::aes::Aes256;
use aes_gcm::{Aes256Gcm, Nonce};
use bytes::{Bytes, BytesMut};
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
use parking_lot::Mutex;
use ulid::Ulid;
use zf_log::{MasterKey, Purpose, Salt};

const PREFIX_LEN: usize = size_of::<Salt>() + size_of::<u64>();
const TAG_LEN: usize = 16;

pub(super) struct BlockCipher {
    master: MasterKey,
    /// This run's. Blocks of earlier runs name their own.
    salt: Salt,
    counter: AtomicU64,
    keys: Mutex<HashMap<Salt, Arc<Aes256Gcm>>>,
}

impl BlockCipher {
    pub fn new(master: MasterKey, salt: Salt) -> Self {
        Self { master, salt, counter: AtomicU64::new(0), keys: Mutex::default() }
    }

    fn key(&self, salt: Salt) -> Arc<Aes256Gcm> {
        let derive = || Arc::new(Aes256Gcm::new((&*self.master.derive(salt, Purpose::Index)).into()));
        self.keys.lock().entry(salt).or_insert_with(derive).clone()
    }

    pub fn seal(&self, plain: &[u8], name: &str) -> Vec<u8> {
        let counter = self.counter.fetch_add(1, Ordering::Relaxed).to_le_bytes();
        let mut block = [&self.salt.0[..], &counter, plain, &[0; TAG_LEN]].concat();
        let (text, tag) = block[PREFIX_LEN..].split_at_mut(plain.len());
        let sealed = self.key(self.salt).encrypt_inout_detached(&nonce(counter), name.as_bytes(), text.into());
        tag.copy_from_slice(&sealed.expect("GCM takes any block"));
        block
    }

    pub fn open(&self, block: &[u8], name: &str) -> Option<Vec<u8>> {
        let (salt, rest) = block.split_first_chunk()?;
        let (counter, rest) = rest.split_first_chunk()?;
        let (text, tag) = rest.split_last_chunk::<TAG_LEN>()?;
        let mut plain = text.to_vec();
        self.key(Salt(*salt))
            .decrypt_inout_detached(&nonce(*counter), name.as_bytes(), plain.as_mut_slice().into(), tag.into())
            .ok()?;
        Some(plain)
    }

    /// Masks the bytes of a table that lie at `offset`, or unmasks them. With another table or offset, that gives noise.
    pub fn mask(&self, table: Ulid, offset: u64, bytes: impl Into<BytesMut>) -> Bytes {
        let key = self.master.derive(Salt(table.to_bytes()), Purpose::Table);
        let (mut stream, mut bytes) = (Ctr128BE::<Aes256>::new((&*key).into(), &Default::default()), bytes.into());
        stream.seek(offset);
        stream.apply_keystream(&mut bytes);
        bytes.freeze()
    }
}

fn nonce(counter: [u8; 8]) -> Nonce<aes_gcm::aead::consts::U12> {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&counter);
    nonce.into()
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
    use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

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
        let theirs = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &*key).unwrap());
        let first_nonce = || Nonce::assume_unique_for_key([0; 12]);

        let mut block = ours.seal(b"from aes-gcm", "");
        assert_eq!(
            theirs.open_in_place(first_nonce(), Aad::empty(), &mut block[PREFIX_LEN..]).unwrap(),
            b"from aes-gcm"
        );

        let mut text = b"from aws-lc".to_vec();
        theirs.seal_in_place_append_tag(first_nonce(), Aad::empty(), &mut text).unwrap();
        assert_eq!(ours.open(&[&block[..PREFIX_LEN], &text].concat(), "").unwrap(), b"from aws-lc");
    }
}
