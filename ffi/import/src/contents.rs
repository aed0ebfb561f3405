//! What an inode holds, as opposed to its attributes: data or a link's target, and extended attributes.

use std::ffi::{OsStr, OsString};
use std::iter;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use zf_client::{Bytes, Kind, Metadata, Result};

use crate::error::Problem;
use crate::inode::{BLOCK_LEN, Found, Later, Pieces, Xattrs};
use crate::stamp;

/// Equal for equal contents, wherever their holes are. No contents have the default.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Digest([u8; 32]);

/// Contents that are being read. Whatever `next_run` has given is in the digest.
pub(crate) struct Contents {
    /// Those that can be stored, without any stamp.
    pub xattrs: Xattrs,
    /// One for each that cannot.
    pub losses: Vec<Problem>,
    pub link_target: OsString,
    pieces: Pieces,
    /// What is left of the last piece.
    rest: (u64, Bytes),
    hash: Sha256,
}

impl Contents {
    pub fn request(found: &Found) -> Later<Self> {
        let (Found { inode, metadata, .. }, kind) = (found.clone(), found.metadata.kind());
        let xattrs = inode.xattrs();
        let link_target = (kind == Kind::Symlink).then(|| inode.link_target());
        let pieces = (kind == Kind::RegularFile && metadata.size > 0).then(|| inode.data(metadata.size));
        Box::new(move || {
            let (xattrs, losses) = storable(xattrs()?);
            let link_target = link_target.map_or(Ok(OsString::new()), |target| target())?;
            let pieces = pieces.map_or(Ok(Box::new(iter::empty()) as Pieces), |pieces| pieces())?;
            let hash = hash_all_but_data(&metadata, &link_target, &xattrs);
            Ok(Self { xattrs, losses, link_target, pieces, rest: Default::default(), hash })
        })
    }

    /// The next blocks in a row that are not all zeroes, and their offset.
    pub fn next_run(&mut self) -> Result<Option<(u64, Bytes)>> {
        loop {
            let (at, rest) = &mut self.rest;
            let leading_len = |data: &[u8], zeroes: bool| -> usize {
                let is_zero = |block: &[u8]| block == &[0; BLOCK_LEN][..block.len()];
                data.chunks(BLOCK_LEN).take_while(|block| is_zero(block) == zeroes).map(<[u8]>::len).sum()
            };
            let start = *at + rest.split_to(leading_len(rest, true)).len() as u64;
            let run = rest.split_to(leading_len(rest, false));
            *at = start + run.len() as u64;
            for (offset, block) in iter::zip((start..).step_by(BLOCK_LEN), run.chunks(BLOCK_LEN)) {
                self.hash.update(offset.to_le_bytes());
                self.hash.update(block);
            }
            if !run.is_empty() {
                return Ok(Some((start, run)));
            }
            let Some(piece) = self.pieces.next() else { return Ok(None) };
            self.rest = piece?;
        }
    }

    /// Reads whatever is left.
    pub fn digest(mut self) -> Result<Digest> {
        while self.next_run()?.is_some() {}
        Ok(Digest(self.hash.finalize().into()))
    }
}

fn hash_all_but_data(metadata: &Metadata, link_target: &OsStr, xattrs: &Xattrs) -> Sha256 {
    let size = if metadata.kind() == Kind::RegularFile { metadata.size } else { 0 };
    let xattrs: Vec<_> = xattrs.iter().map(|(name, value)| (name.as_bytes(), &value[..])).collect();
    let all = (metadata.kind().as_raw_mode(), size, metadata.rdev, link_target.as_bytes(), xattrs);
    Sha256::new_with_prefix(postcard::to_vec(&all).expect("numbers and bytes can be encoded"))
}

/// Separates the extended attributes that zerofs-fast can store from the others.
pub(crate) fn storable(mut xattrs: Xattrs) -> (Xattrs, Vec<Problem>) {
    xattrs.remove(OsStr::new(stamp::XATTR));
    let is_in =
        |name: &OsStr, spaces: &[&str]| spaces.iter().any(|space| name.as_bytes().starts_with(space.as_bytes()));
    let others = xattrs.extract_if(.., |name, _| !is_in(name, &["user.", "trusted.", "security."]));
    let loss = |(name, _): (OsString, _)| match is_in(&name, &["system.posix_acl_", "system.nfs4_acl"]) {
        true => Problem::Acl(name),
        false => Problem::Xattr(name),
    };
    let losses = others.map(loss).collect();
    (xattrs, losses)
}
