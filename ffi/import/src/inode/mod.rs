//! Reading an inode, on this host or on a server. Copies are read back by the same code that reads a source.

mod local;
mod remote;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use zf_client::{Bytes, Metadata, Result};

pub(crate) use self::local::open_directory;
pub(crate) use self::remote::found;

/// The unit in which zeroes are left unwritten.
pub(crate) const BLOCK_LEN: usize = 4096;
const PIECE_LEN: usize = 64 * BLOCK_LEN;
/// How many reads of one file are under way.
const PIECES_IN_FLIGHT: usize = 16;

/// An answer that a server has been asked for already. Calling it waits.
pub(crate) type Later<T> = Box<dyn FnOnce() -> Result<T>>;
pub(crate) type Xattrs = BTreeMap<OsString, Bytes>;
/// A directory in parts, without `.` and `..`. It is of no use after an error.
pub(crate) type Pages = Box<dyn Iterator<Item = Result<Vec<Listed>>> + Send>;
/// A file's data with its offsets, in order and perhaps without its holes. Each piece starts at a block.
pub(crate) type Pieces = Box<dyn Iterator<Item = Result<(u64, Bytes)>>>;

/// It stays the same inode whatever happens to its names, and symbolic links are not followed.
pub(crate) trait Inode: Send + Sync {
    fn child(&self, name: &OsStr) -> Later<Found>;
    fn metadata(&self) -> Later<Metadata>;
    /// None, where the filesystem has no such thing.
    fn xattrs(&self) -> Later<Xattrs>;
    fn link_target(&self) -> Later<OsString>;
    fn data(&self, size: u64) -> Later<Pieces>;
    fn list(&self) -> Result<Pages>;
}

#[derive(Clone)]
pub(crate) struct Found {
    pub inode: Arc<dyn Inode>,
    /// As it was when it was found.
    pub metadata: Metadata,
    /// A local tree may span filesystems, whose inode numbers overlap.
    pub device: u64,
    /// The `f_fsid` of a local filesystem. Unlike `device`, it mostly outlasts a reboot.
    pub filesystem: u64,
}

pub(crate) struct Listed {
    pub name: OsString,
    pub is_dir: bool,
    /// Only for dividing the work, and showing progress.
    pub size: u64,
}

/// The offsets and lengths in which to read a run of data, widened to whole blocks.
fn pieces_of(run: std::ops::Range<u64>, size: u64, step: usize) -> impl Iterator<Item = (u64, usize)> {
    let block = BLOCK_LEN as u64;
    let end = run.end.next_multiple_of(block).min(size);
    (run.start / block * block..end).step_by(step).map(move |at| (at, (end - at).min(step as u64) as usize))
}

/// All the reads that a file takes. `next_run` finds the first data from an offset on, if there is any.
fn reads_of(
    size: u64,
    step: usize,
    next_run: impl Fn(u64) -> Result<Option<std::ops::Range<u64>>>,
) -> impl Iterator<Item = Result<(u64, usize)>> {
    let (mut at, mut pieces) = (0, pieces_of(0..0, size, step));
    std::iter::from_fn(move || {
        if let Some(piece) = pieces.next() {
            return Some(Ok(piece));
        }
        let run = (at < size).then(|| next_run(at))?.transpose()?;
        at = run.as_ref().map_or(size, |run| run.end.next_multiple_of(BLOCK_LEN as u64));
        run.map(|run| {
            pieces = pieces_of(run, size, step);
            pieces.next()
        })
        .transpose()
    })
}
