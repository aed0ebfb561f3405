//! Works out what a failed attempt means, and says it in plain words.
//!
//! `object_store` gives the same variant for a missing object and a missing bucket, so the reply itself is looked at.
//! Some failures can be told apart only by their text, whose form the tests over HTTP pin down.

use std::error::Error;
use std::{fmt, iter};

use object_store::RetryError;
use object_store::client::{HttpError, HttpErrorKind};

use crate::directory;

#[derive(Debug)]
pub(crate) struct Failure {
    pub kind: Kind,
    /// The HTTP status, if the store refused.
    pub status: Option<u16>,
    /// Whether the request is known to have had no effect, now or later.
    pub is_void: bool,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The store itself says that there is no such object.
    Absent,
    /// The range starts at or after the end of the object.
    PastEnd,
    /// The object has been moved to an archive, from which it cannot be read.
    Archived,
    /// It may well pass: a broken connection, a server error, throttling.
    Transient,
    /// The deadline passed. `is_transfer` if most of it was allowed for moving bytes.
    TimedOut { is_transfer: bool },
    /// A write was refused although its condition holds. A race explains that once, but not again and again.
    Contradictory,
    /// Another writer holds the object's lock in Redis.
    Locked,
    /// The store does not do this at all.
    Unsupported,
    /// Somebody has to put it right.
    Lasting,
}

const ABSENT_CODES: &[&str] = &["NoSuchKey", "NoSuchVersion", "NoSuchObject", "BlobNotFound", "PathNotFound"];
/// Where each provider's client asks for the machine's identity when it is given none.
const IDENTITY_PATHS: &[&str] = &["/latest/api/token", "/computeMetadata/", "/metadata/identity/"];
const MAX_QUOTED_CHARS: usize = 160;

impl Failure {
    pub fn new(kind: Kind, text: impl Into<String>) -> Self {
        Self { kind, status: None, is_void: false, text: text.into() }
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn absent() -> Self {
        Self::new(Kind::Absent, meaning(Kind::Absent, 404, ""))
    }

    fn refusal(status: u16, body: &str) -> Self {
        let code = element(body, "Code").unwrap_or_default();
        let kind = match (status, code) {
            // A bare 404 may come from a proxy that has lost its route.
            (404, code) if ABSENT_CODES.contains(&code) => Kind::Absent,
            (_, "InvalidObjectState" | "BlobArchived") => Kind::Archived,
            (416, _) => Kind::PastEnd,
            (405 | 501, _) | (_, "NotImplemented") => Kind::Unsupported,
            (408 | 409 | 429 | 499.., _) => Kind::Transient,
            (_, "RequestTimeout" | "IncompleteBody" | "BadDigest" | "XAmzContentSHA256Mismatch") => Kind::Transient,
            _ => Kind::Lasting,
        };
        let meaning = match element(body, "Region").filter(|_| is_about_region(code)) {
            Some(region) => format!("the region is wrong; set region = \"{region}\""),
            None => meaning(kind, status, code).to_owned(),
        };
        let text = format!("{meaning} ({})", format!("HTTP {status} {code}").trim_end());
        // A gateway that gave up waiting says nothing about the store behind it.
        let is_void = (matches!(status, 400..499) && status != 408) || code == "SlowDown";
        Self { kind, status: Some(status), is_void, text }
    }

    fn transport(kind: HttpErrorKind, cause: &str) -> Self {
        match kind {
            HttpErrorKind::InvalidRequest if cause.contains("scheme is not allowed") => {
                Self::new(Kind::Lasting, "the endpoint is plain http, which needs allow_http = \"true\"")
            }
            HttpErrorKind::InvalidRequest => {
                Self::new(Kind::Lasting, format!("the settings do not make a valid request: {cause}"))
            }
            HttpErrorKind::Connect => {
                let kind = if cause.contains("certificate") { Kind::Lasting } else { Kind::Transient };
                Self { is_void: true, ..Self::new(kind, format!("cannot reach the endpoint: {cause}")) }
            }
            _ => Self::new(Kind::Transient, format!("the connection failed: {cause}")),
        }
    }
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        let text = error.to_string();
        let reply = causes(&error).find_map(|cause| cause.downcast_ref::<RetryError>());
        let cause = causes(&error).last().map(|cause| first_words(&cause.to_string())).unwrap_or_default();
        let http = causes(&error).find_map(|cause| cause.downcast_ref::<HttpError>());

        if IDENTITY_PATHS.iter().any(|path| text.contains(path)) {
            return Self::new(Kind::Transient, "no credentials are set, and the machine's metadata service gave none");
        }
        if let Some(reply) = reply
            && let Some(status) = reply.status()
        {
            return Self::refusal(status.as_u16(), reply.body().unwrap_or_default());
        }
        match (&error, http) {
            (_, Some(http)) => Self::transport(http.kind(), &cause),
            // Without a status, these come from memory or a directory, or are single entries in the reply to a bulk delete.
            (object_store::Error::NotFound { .. }, _) => Self::absent(),
            _ if text.ends_with("(code: NoSuchKey)") => Self::absent(),
            (object_store::Error::NotModified { .. }, _) => Self::refusal(304, ""),
            (object_store::Error::Precondition { .. }, _) => Self::refusal(412, ""),
            (object_store::Error::PermissionDenied { .. }, _) => Self::refusal(403, ""),
            (object_store::Error::NotImplemented { .. }, _) => Self::new(Kind::Unsupported, "it is turned off"),
            _ if text.contains("redirect without LOCATION") => Self::refusal(301, ""),
            _ if text.contains("Wanted range starting at") => Self::refusal(416, ""),
            _ if text.contains("non-partial response") => Self::new(Kind::Unsupported, "the store ignored a range"),
            _ if text.ends_with("(code: AccessDenied)") => Self::refusal(403, "<Code>AccessDenied</Code>"),
            (object_store::Error::InvalidPath { .. }, _) => Self::new(Kind::Lasting, cause),
            (object_store::Error::Generic { store: directory::STORE | "LocalFileSystem", .. }, _) => {
                Self::new(Kind::Lasting, format!("cannot use the directory: {cause}"))
            }
            _ => Self::new(Kind::Transient, format!("the reply cannot be used: {cause}")),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn meaning(kind: Kind, status: u16, code: &str) -> &'static str {
    match (kind, status, code) {
        (Kind::Absent, ..) => "there is no such object",
        (Kind::Archived, ..) => "the object is archived; restore it, and let no lifecycle rule archive the volume",
        (Kind::PastEnd, ..) => "the range starts past the end of the object",
        (Kind::Unsupported, ..) => "the store does not implement the request",
        (.., "SignatureDoesNotMatch") => "the secret key is wrong; check secret_access_key",
        (.., "InvalidAccessKeyId") => "the store does not know the access key; check access_key_id",
        (.., "ExpiredToken" | "InvalidToken" | "InvalidTokenId") => "the session token is wrong or has expired",
        (.., "AuthenticationFailed") => "the credentials are wrong; check the account's name and key",
        (.., "RequestTimeTooSkewed") => "this machine's clock is too far from the store's",
        (.., "NoSuchBucket" | "ContainerNotFound") => "there is no such bucket; create it, or check storage.url",
        (.., "InvalidBucketName") => "the bucket's name is not valid; check storage.url",
        (.., "InvalidStorageClass") => "the store does not know the storage class; check storage.storage_class",
        _ if status == 301 || is_about_region(code) => "the bucket is in another region; check region",
        (_, 304 | 412, _) => "the request's condition is false",
        (_, 401 | 403, _) => "access is denied; the credentials must allow reading, writing, listing and deleting",
        (_, 404, _) => "the endpoint does not answer as an object store; check endpoint",
        (_, 409, _) => "the request conflicts with another",
        (_, 429 | 503, _) => "the store is busy or unavailable",
        (_, 500.., _) => "the store has failed",
        _ => "the store refused the request",
    }
}

fn is_about_region(code: &str) -> bool {
    matches!(code, "AuthorizationHeaderMalformed" | "PermanentRedirect" | "InvalidRegion")
}

/// The text of an XML element, if it is one short word. Anything longer might echo the request.
fn element<'a>(body: &'a str, name: &str) -> Option<&'a str> {
    let (text, _) = body.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    let is_word = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    (is_word && text.len() <= 64).then_some(text)
}

/// The start of a message, up to any markup.
fn first_words(text: &str) -> String {
    text.chars().take_while(|&c| !c.is_control() && c != '<' && c != '{').take(MAX_QUOTED_CHARS).collect()
}

/// An error and all its sources.
pub(crate) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}
