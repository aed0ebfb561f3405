//! A volume that has gone back in time, because an outdated copy of it was promoted.
//!
//! Clients have seen a future that this copy lacks, perhaps over several further epochs. The next start takes a new
//! token, and leaps past those epochs, so that no token or inode id from that future comes to mean something else.

use std::path::Path;

use crate::disk::Disk;
use crate::epochs::random_leap;
use crate::error::{Context, Result};
use crate::outside::Outside;

/// An empty file of this name in a volume's directory says that acknowledged writes may be missing.
pub const LINEAGE_BREAK: &str = "lineage-break";

/// How many epochs this start skips.
pub(super) fn pending_leap(dir: &Path, Outside { disk, entropy, .. }: &Outside) -> Result<u32> {
    // Unlike `exists`, a listing does not take an error for "no".
    let is_broken = disk.list(dir).cannot("list", dir)?.contains(&dir.join(LINEAGE_BREAK));
    Ok(if is_broken { random_leap(&**entropy) } else { 0 })
}

/// Call once the index has the new token. A crash before this only makes the next start leap again.
pub(super) fn note_leapt(disk: &dyn Disk, dir: &Path) -> Result<()> {
    tracing::warn!("this copy was promoted by force; clients with writes from before get ESTALE when they fsync");
    let path = dir.join(LINEAGE_BREAK);
    disk.remove(&path).and_then(|()| disk.sync(dir)).cannot("remove", &path)
}
