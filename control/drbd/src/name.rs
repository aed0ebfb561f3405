//! Which names a resource may have.

/// The kernel's field has 128 bytes, with the final NUL.
const MAX_NAME_BYTES: usize = 127;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} cannot name a DRBD resource: {reason}")]
pub struct NameError {
    name: String,
    reason: &'static str,
}

/// Accepts what DRBD 9 does under `strict_names`, less what a command would take for an option or a directory.
pub fn check_name(resource: &str) -> Result<(), NameError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"+-._".contains(&byte);
    let reason = match resource {
        "" => "it is empty",
        "all" | "." | ".." => "it is reserved",
        _ if resource.starts_with('-') => "it begins with '-'",
        _ if !resource.bytes().all(is_allowed) => "only ASCII letters, digits and + - . _ are allowed",
        _ if resource.len() > MAX_NAME_BYTES => "it has more than 127 characters",
        _ => return Ok(()),
    };
    Err(NameError { name: resource.into(), reason })
}
