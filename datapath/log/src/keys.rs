//! Keys. The master key encrypts nothing itself: every writer start derives fresh keys from a random salt, so that
//! counters can serve as nonces and no restart or restore repeats one.

use std::collections::BTreeMap;
use std::iter;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, Ordering};

use aws_lc_rs::aead::{AES_256_GCM, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::{hkdf, hmac};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::position::Epoch;

pub(crate) const TAG_LEN: usize = 16;

/// The volume's root secret.
#[derive(Clone)]
pub struct MasterKey(pub Zeroizing<[u8; 32]>);

/// Random bytes that set one derived key apart from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Salt(pub [u8; 16]);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Signature(pub [u8; 32]);

/// What a derived key protects.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    Log,
    Index,
    Table,
    /// A connection between the nodes of a pair.
    Peer,
    /// The word of a witness that a server has exited.
    Witness,
    Marker,
    Journal,
}

impl MasterKey {
    /// HKDF-SHA256.
    pub fn derive(&self, salt: Salt, purpose: Purpose) -> Zeroizing<[u8; 32]> {
        let info: &[u8] = match purpose {
            Purpose::Log => b"zerofs-fast log",
            Purpose::Index => b"zerofs-fast index",
            Purpose::Table => b"zerofs-fast table",
            Purpose::Peer => b"zerofs-fast peer",
            Purpose::Witness => b"zerofs-fast witness",
            Purpose::Marker => b"zerofs-fast marker",
            Purpose::Journal => b"zerofs-fast journal",
        };
        let mut key = Zeroizing::new([0; 32]);
        hkdf::Salt::new(hkdf::HKDF_SHA256, &salt.0)
            .extract(&*self.0)
            .expand(&[info], &AES_256_GCM)
            .and_then(|material| material.fill(&mut *key))
            .expect("HKDF yields 32 bytes");
        key
    }

    /// HMAC-SHA256.
    pub fn sign(&self, purpose: Purpose, message: &[u8]) -> Signature {
        Signature(hmac::sign(&self.signer(purpose), message).as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    pub fn has_signed(&self, purpose: Purpose, message: &[u8], signature: &Signature) -> bool {
        hmac::verify(&self.signer(purpose), message, &signature.0).is_ok()
    }

    fn signer(&self, purpose: Purpose) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &*self.derive(Salt([0; _]), purpose))
    }

    pub(crate) fn cipher(&self, salt: Salt, purpose: Purpose) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &*self.derive(salt, purpose)).expect("the key has 32 bytes"))
    }
}

/// The log keys of every epoch. The newest is the one that this process writes with.
pub struct KeyRing {
    master: MasterKey,
    epochs: BTreeMap<Epoch, (Salt, OnceLock<LessSafeKey>)>,
    lanes: AtomicU16,
    /// A replica outlives the epochs that it knew at its start.
    later: OnceLock<Box<Self>>,
}

impl KeyRing {
    pub fn new(master: MasterKey, salts: impl IntoIterator<Item = (Epoch, Salt)>) -> Self {
        let epochs = salts.into_iter().map(|(epoch, salt)| (epoch, (salt, OnceLock::new()))).collect();
        Self { master, epochs, lanes: AtomicU16::new(0), later: OnceLock::new() }
    }

    /// Adds those of the epochs that it lacks, for reading. Only one thread may do so.
    pub fn learn(&self, salts: impl IntoIterator<Item = (Epoch, Salt)>) {
        let more = Self::new(self.master.clone(), salts.into_iter().filter(|(epoch, _)| self.find(*epoch).is_none()));
        if !more.epochs.is_empty() {
            self.rings().last().expect("this is one").later.get_or_init(|| more.into());
        }
    }

    fn rings(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |ring| ring.later.get().map(AsRef::as_ref))
    }

    fn find(&self, epoch: Epoch) -> Option<&(Salt, OnceLock<LessSafeKey>)> {
        self.rings().find_map(|ring| ring.epochs.get(&epoch))
    }

    pub fn epoch(&self) -> Epoch {
        *self.epochs.last_key_value().expect("a key ring has an epoch").0
    }

    pub(crate) fn key(&self, epoch: Epoch) -> Option<&LessSafeKey> {
        let (salt, key) = self.find(epoch)?;
        Some(key.get_or_init(|| self.derive(*salt)))
    }

    /// The current epoch's key, with nonces that nobody else has.
    pub(crate) fn lane(&self) -> Lane {
        let lane = self.lanes.try_update(Ordering::Relaxed, Ordering::Relaxed, |lanes| lanes.checked_add(1));
        let first = u64::from(lane.expect("fewer than 65,535 sealers")) << Lane::COUNTER_BITS;
        let epoch = self.epoch();
        Lane { key: self.derive(self.epochs[&epoch].0), epoch, next: first, end: first + (1 << Lane::COUNTER_BITS) }
    }

    fn derive(&self, salt: Salt) -> LessSafeKey {
        self.master.cipher(salt, Purpose::Log)
    }
}

/// A key and a private range of its nonces.
pub(crate) struct Lane {
    pub key: LessSafeKey,
    pub epoch: Epoch,
    next: u64,
    end: u64,
}

impl Lane {
    const COUNTER_BITS: u32 = 48;

    pub fn next_counter(&mut self) -> Counter {
        assert!(self.next < self.end, "the lane has used all its nonces");
        self.next += 1;
        Counter(self.next - 1)
    }
}

/// The part of a nonce that varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counter(pub u64);

impl Counter {
    pub fn nonce(self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[..8].copy_from_slice(&self.0.to_le_bytes());
        Nonce::assume_unique_for_key(nonce)
    }
}
