//! A volume in a directory. A lock keeps other writers out. The data path reads and writes the segments' files itself;
//! the control plane makes and trims them.

mod ballast;
mod files;
mod lineage;
mod provision;
mod recovery;

use std::path::Path;
use std::sync::Arc;

use zf_config::BUCKET_SUBDIRECTORY;
use zf_log::{Epoch, MasterKey, REMOVAL_SPACE};

use self::ballast::Ballast;
pub(crate) use self::files::Files;
pub use self::lineage::LINEAGE_BREAK;
use self::provision::Directory;
pub(crate) use self::recovery::{Stock, replay};
use crate::disk::{Disk, DiskLock};
use crate::epochs::LOG_DIR;
use crate::error::{Context, Result, StoreError};
use crate::header::{self, Header};
use crate::index::{self, Caches, Index};
use crate::opening::Makings;
use crate::outside::Outside;
use crate::place::Place;
use crate::segments::Segments;
use crate::snapshots::finish_restore;
use crate::volume::{Recovered, Start, Token, Volume, VolumeOptions};

const NEW_HEADER: &str = "volume.new";
/// Free space that is left for the index, beyond what one checkpoint may need.
const LEAST_HEADROOM: u64 = 32 << 20;

impl Volume {
    /// Opens the volume in `path` and recovers it, or makes a new one if the directory is empty or missing.
    pub async fn in_directory(path: &Path, password: &str, options: &VolumeOptions, outside: &Outside) -> Result<Self> {
        outside.disk.create_dir_durably(path)?;
        let lock = lock(&*outside.disk, path)?;
        let master = open_or_create_key(path, password, outside)?;
        let (mut volume, directory) = Self::recover_directory(path, lock, master, options, outside).await?;
        volume.start_upkeep();

        let first = directory.files.epochs.last().first_segment;
        // Without even this much room the volume is still worth serving, for reads.
        if directory.files.create(first, REMOVAL_SPACE).is_ok() {
            directory.log.provisioned_for_removals();
        }
        let unprovisioned = directory.provision(first);
        volume.timers.spawn(directory.run_provisioning(unprovisioned));
        Ok(volume)
    }

    /// For a writer of the index alone.
    pub(crate) async fn dormant_in_directory(
        path: &Path,
        master: MasterKey,
        options: &VolumeOptions,
        outside: &Outside,
    ) -> Result<Self> {
        Ok(Self::recover_directory(path, lock(&*outside.disk, path)?, master, options, outside).await?.0)
    }

    async fn recover_directory(
        path: &Path,
        lock: DiskLock,
        master: MasterKey,
        options: &VolumeOptions,
        outside: &Outside,
    ) -> Result<(Self, Arc<Directory>)> {
        let (disk, place) = (&outside.disk, Place::Directory(path.into()));
        let ballast = Ballast::release(disk.clone(), path.join("ballast"))?;
        [LOG_DIR, index::DIR].iter().try_for_each(|dir| disk.create_dir_durably(&path.join(dir)))?;

        let index = Arc::new(Index::open(&place, master.clone(), Caches::new(options.index_memory), outside).await?);
        let mut indexed = finish_restore(&index).await?;
        let leap = lineage::pending_leap(path, outside)?;
        let (unindexed, epoch) = (indexed.unindexed(), Epoch(index.writer_epoch(&indexed)?.0 + leap));
        let stock = Stock::find(&**disk, path, unindexed, &index.rows)?;
        stock.leftovers.iter().try_for_each(|path| disk.remove(path).cannot("remove", path))?;
        let first = stock.first_free;

        let (log, fs) = (options.log.clone(), options.fs.clone());
        let fs = indexed.begin(epoch, first, Makings { place: &place, master, index: index.clone(), log, fs, outside });
        indexed.epochs.0.last_mut().expect("it has just begun").leap += leap;
        let files = Files { disk: disk.clone(), dir: path.into(), epochs: indexed.epochs.clone() };
        let (mut cx, mut empty_segment) = (fs.context(), None);
        if let Some(unindexed) = unindexed {
            let end = replay(&fs, &mut cx, &files, unindexed, first).await?;
            files.trim_epoch(end, first)?;
            empty_segment = (end.offset() == 0).then_some(end.segment());
        }
        files.create(first, 0)?;

        let headroom = LEAST_HEADROOM + options.fs.backlog_memory as u64 / 4;
        let directory = Arc::new(Directory { files, log: fs.log().clone(), ballast, headroom, _lock: lock });
        let (objects, epochs) = (place.objects(outside)?, indexed.epochs.clone());
        let segments = Arc::new(Segments { place, objects, epochs, cache: None });
        let recovered = Recovered { fs, cx, index, indexed, segments, medium: directory.clone() };
        let token = if leap > 0 { Token::New } else { Token::AsIndexed };
        let volume = Self::begin(recovered, token, Start::Checkpoint, options).await?;
        if leap > 0 {
            lineage::note_leapt(&**disk, path)?;
        }
        empty_segment.map_or(Ok(()), |segment| directory.files.remove(segment))?;
        Ok((volume, directory))
    }
}

pub(crate) fn lock(disk: &dyn Disk, dir: &Path) -> Result<DiskLock> {
    disk.lock(dir).cannot("lock", dir)?.ok_or_else(|| StoreError::InUse(dir.into()))
}

/// `None` if the directory is empty.
pub(crate) fn read_header(disk: &dyn Disk, dir: &Path) -> Result<Option<Header>> {
    let (path, entries) = (dir.join(header::NAME), disk.list(dir).cannot("list", dir)?);
    if entries.contains(&path) {
        let bytes = disk.read(&path, 0, header::MOST_LEN).cannot("read", &path)?;
        Header::parse(&bytes, &Place::Directory(dir.into())).map(Some)
    } else if entries.iter().all(|entry| entry.ends_with(NEW_HEADER) || entry.ends_with("lost+found")) {
        Ok(None)
    } else if disk.exists(&dir.join(BUCKET_SUBDIRECTORY).join(header::NAME)) {
        Err(StoreError::BelongsToPair(dir.display().to_string()))
    } else {
        Err(StoreError::NotAVolume(dir.display().to_string()))
    }
}

pub(crate) fn write_header(disk: &(dyn Disk + 'static), dir: &Path, bytes: &[u8]) -> Result<()> {
    disk.write_atomically(&dir.join(header::NAME), &dir.join(NEW_HEADER), bytes)
}

fn open_or_create_key(dir: &Path, password: &str, Outside { disk, entropy, .. }: &Outside) -> Result<MasterKey> {
    if let Some(header) = read_header(&**disk, dir)? {
        return header.open(password, &Place::Directory(dir.into()));
    }
    let key = header::new_key(&**entropy);
    write_header(&**disk, dir, &Header::wrap(&key, password, &**entropy))?;
    Ok(key)
}
