//! The object that makes a place a volume. It holds the random master key, wrapped with the password.

use aes_gcm::aead::{Aead, KeyInit};
use aes_gcm::{Aes256Gcm, Nonce};
use argon2::{Algorithm, Argon2, Params, Version};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;
use zf_log::{FORMAT_VERSION, MasterKey, Salt, UnknownVersion};

use crate::error::{Result, StoreError};
use crate::outside::Entropy;
use crate::place::Place;

pub(crate) const NAME: &str = "volume";
pub(crate) const MOST_LEN: usize = 4096;

const MAGIC: &[u8; 8] = b"ZFASTVOL";
const ARGON2_MEMORY_KIB: u32 = 32 << 10;
const ARGON2_PASSES: u32 = 3;
/// A damaged header must not make us allocate or compute without end.
const MOST_COST_FACTOR: u32 = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    memory_kib: u32,
    passes: u32,
    salt: Salt,
    wrapped_key: Vec<u8>,
}

pub(crate) fn new_key(entropy: &dyn Entropy) -> MasterKey {
    let mut key = Zeroizing::new([0; 32]);
    entropy.fill(&mut *key);
    MasterKey(key)
}

impl Header {
    /// The bytes of a header that gives `key` to whoever knows `password`.
    pub fn wrap(key: &MasterKey, password: &str, entropy: &dyn Entropy) -> Vec<u8> {
        let mut header = Self {
            memory_kib: ARGON2_MEMORY_KIB,
            passes: ARGON2_PASSES,
            salt: entropy.salt(),
            wrapped_key: Vec::new(),
        };
        let cipher = header.cipher(password).expect("our own parameters are valid");
        header.wrapped_key = cipher.encrypt(&Nonce::default(), &key.0[..]).expect("GCM takes a key as its message");
        let mut bytes = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        zf_log::encode_into(&header, &mut bytes);
        bytes
    }

    pub fn parse(bytes: &[u8], place: &Place) -> Result<Self> {
        let versioned = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let (version, body) = versioned.ok_or_else(|| StoreError::NotAVolume(place.to_string()))?;
        UnknownVersion::check(u32::from_le_bytes(*version), || place.locate(NAME))?;
        postcard::from_bytes(body).map_err(|error| damaged(place, error))
    }

    /// Takes a tenth of a second of CPU, on purpose.
    pub fn open(&self, password: &str, place: &Place) -> Result<MasterKey> {
        let cipher =
            self.cipher(password).ok_or_else(|| damaged(place, "its key derivation parameters are invalid"))?;
        let key = cipher.decrypt(&Nonce::default(), &self.wrapped_key[..]).map(Zeroizing::new);
        let key = key.ok().and_then(|key| key[..].try_into().ok());
        Ok(MasterKey(Zeroizing::new(key.ok_or_else(|| StoreError::WrongPassword(place.to_string()))?)))
    }

    /// Each salt wraps one message, so the nonce can be fixed.
    fn cipher(&self, password: &str) -> Option<Aes256Gcm> {
        if self.memory_kib > MOST_COST_FACTOR * ARGON2_MEMORY_KIB || self.passes > MOST_COST_FACTOR * ARGON2_PASSES {
            return None;
        }
        let argon2 =
            Argon2::new(Algorithm::Argon2id, Version::V0x13, Params::new(self.memory_kib, self.passes, 1, None).ok()?);
        let mut key = Zeroizing::new([0; 32]);
        argon2.hash_password_into(password.as_bytes(), &self.salt.0, &mut *key).ok()?;
        Some(Aes256Gcm::new((&*key).into()))
    }
}

fn damaged(place: &Place, reason: impl ToString) -> StoreError {
    StoreError::Damaged { object: place.locate(NAME), reason: reason.to_string() }
}
