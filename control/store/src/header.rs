//! The file that makes a directory a volume. It holds the random master key, wrapped with the password.

use std::path::Path;

use aes_gcm::aead::{Aead, KeyInit};
use aes_gcm::{Aes256Gcm, Nonce};
use argon2::{Algorithm, Argon2, Params, Version};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;
use zf_log::{FORMAT_VERSION, MasterKey, Salt, UnknownVersion};

use crate::error::{Context, Result, StoreError};
use crate::outside::Outside;

const MAGIC: &[u8; 8] = b"ZFASTVOL";
const MOST_LEN: usize = 4096;
const ARGON2_MEMORY_KIB: u32 = 32 << 10;
const ARGON2_PASSES: u32 = 3;
/// A damaged header must not make us allocate or compute without end.
const MOST_COST_FACTOR: u32 = 64;

#[derive(Serialize, Deserialize)]
struct Header {
    memory_kib: u32,
    passes: u32,
    salt: Salt,
    wrapped_key: Vec<u8>,
}

/// Opens the volume's master key, or makes a volume of an empty directory.
pub(crate) fn open_or_create(dir: &Path, password: &str, Outside { disk, entropy, .. }: &Outside) -> Result<MasterKey> {
    let (path, temporary) = (dir.join("volume"), dir.join("volume.new"));
    let entries = disk.list(dir).cannot("list", dir)?;
    if entries.contains(&path) {
        return open(&disk.read(&path, MOST_LEN).cannot("read", &path)?, &path, dir, password);
    }
    if !entries.iter().all(|entry| *entry == temporary || entry.ends_with("lost+found")) {
        return Err(StoreError::NotAVolume(dir.into()));
    }
    let mut key = Zeroizing::new([0; 32]);
    entropy.fill(&mut *key);
    let mut header =
        Header { memory_kib: ARGON2_MEMORY_KIB, passes: ARGON2_PASSES, salt: entropy.salt(), wrapped_key: Vec::new() };
    let cipher = header.cipher(password).expect("our own parameters are valid");
    header.wrapped_key = cipher.encrypt(&Nonce::default(), &key[..]).expect("GCM takes a key as its message");

    let prefix = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
    disk.write_atomically(&path, &temporary, &postcard::to_extend(&header, prefix).expect("a header serialises"))?;
    Ok(MasterKey(key))
}

fn open(bytes: &[u8], path: &Path, volume: &Path, password: &str) -> Result<MasterKey> {
    let (version, body) =
        bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(StoreError::NotAVolume(volume.into()))?;
    UnknownVersion::check(u32::from_le_bytes(*version), || path.display().to_string())?;

    let damaged = |reason: String| StoreError::Damaged { path: path.into(), reason };
    let header: Header = postcard::from_bytes(body).map_err(|error| damaged(error.to_string()))?;
    let cipher = header.cipher(password).ok_or_else(|| damaged("its key derivation parameters are invalid".into()))?;
    let key = cipher.decrypt(&Nonce::default(), &header.wrapped_key[..]).map(Zeroizing::new);
    let key = key.ok().and_then(|key| key[..].try_into().ok()).ok_or(StoreError::WrongPassword(volume.into()))?;
    Ok(MasterKey(Zeroizing::new(key)))
}

impl Header {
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
