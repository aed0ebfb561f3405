//! The admin token, which opens the details that HTTP otherwise withholds.

use std::ffi::OsStr;

use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// It is no key of the configuration, since ZeroFS's commands must go on reading that file.
pub const TOKEN_VARIABLE: &str = "ZEROFS_ADMIN_TOKEN";
/// Guesses are not throttled, so the length must defeat them.
const MIN_BYTES: usize = 16;

/// Only a digest is kept, so that a comparison does not betray the length either. The default admits nobody.
#[derive(Clone, Copy, Default)]
pub struct AdminToken(Option<[u8; 32]>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("{TOKEN_VARIABLE} has {0} bytes, and needs at least {MIN_BYTES}; `openssl rand -hex 16` makes a good one")]
    Short(usize),
    #[error("{TOKEN_VARIABLE} must fit into an HTTP header: only ASCII, without spaces or a newline")]
    Unsendable,
}

/// What a request has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Access {
    Admin,
    Anonymous,
    /// It sees what `Anonymous` does, so a probe with an outdated token cannot take a node out of service.
    Refused,
    /// The server has no token.
    Disabled,
}

impl AdminToken {
    /// From the value of [`TOKEN_VARIABLE`]. An empty one sets no token.
    pub fn new(value: &OsStr) -> Result<Self, TokenError> {
        match value.as_encoded_bytes() {
            [] => Ok(Self(None)),
            bytes if bytes.len() < MIN_BYTES => Err(TokenError::Short(bytes.len())),
            bytes if !bytes.iter().all(u8::is_ascii_graphic) => Err(TokenError::Unsendable),
            bytes => Ok(Self(Some(Sha256::digest(bytes).into()))),
        }
    }

    pub(crate) fn check(&self, headers: &HeaderMap) -> Access {
        let credentials = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let shown = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"));
        match (&self.0, shown.map(|(_, token)| Sha256::digest(token.trim()))) {
            (None, _) => Access::Disabled,
            (_, None) => Access::Anonymous,
            (Some(ours), Some(shown)) if ours.ct_eq(&shown).into() => Access::Admin,
            _ => Access::Refused,
        }
    }
}
