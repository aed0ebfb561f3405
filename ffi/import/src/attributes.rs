//! Owners, modes and times.

use zf_client::{Changes, Kind, Metadata, SetTime};

use crate::error::{Problem, Result};

/// What gives a copy the attributes of `source`.
pub(crate) fn changes(source: &Metadata) -> Changes {
    Changes {
        permissions: Some(source.permissions()),
        uid: Some(source.uid),
        gid: Some(source.gid),
        size: (source.kind() == Kind::RegularFile).then_some(source.size),
        atime: Some(SetTime::To(source.atime)),
        mtime: Some(SetTime::To(source.mtime)),
    }
}

/// The first way in which a copy differs. Reading the source may change its access time, so that does not count.
pub(crate) fn difference(source: &Metadata, copy: &Metadata) -> Option<&'static str> {
    let checks = [
        ("type and mode", source.mode == copy.mode),
        ("owner", (source.uid, source.gid) == (copy.uid, copy.gid)),
        ("size", source.kind() != Kind::RegularFile || source.size == copy.size),
        ("device number", source.rdev == copy.rdev),
        ("modification time", source.mtime == copy.mtime),
    ];
    checks.into_iter().find_map(|(what, is_same)| (!is_same).then_some(what))
}

/// Checks a copy that has just been given the `changes`.
pub(crate) fn verify(source: &Metadata, copy: &Metadata) -> Result<()> {
    let difference = difference(source, copy).or((source.atime != copy.atime).then_some("access time"));
    difference.map_or(Ok(()), |what| Err(Problem::Mismatch(what)))
}

/// Checks that a source has stayed as it was.
pub(crate) fn require_steady(before: &Metadata, after: zf_client::Result<Metadata>) -> Result<()> {
    let after = after.map_err(Problem::Source)?;
    if before.ctime == after.ctime && difference(before, &after).is_none() { Ok(()) } else { Err(Problem::Changed) }
}
