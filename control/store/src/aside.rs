//! Looking at a volume from the side: nothing is written, and its writer is not disturbed.

use std::sync::Arc;

use zf_fs::Filesystem;
use zf_log::{Epoch, MasterKey};

use crate::bucket::{self, Search, Tail};
use crate::directory::{self, Files, Stock};
use crate::epochs::Epochs;
use crate::error::{Result, StoreError};
use crate::index::{Bystander, Caches, SnapshotId, Snapshots};
use crate::opening::{Indexed, Makings};
use crate::outside::Outside;
use crate::place::Place;
use crate::volume::VolumeOptions;

/// A volume whose key is known.
pub struct Aside {
    pub(crate) place: Place,
    pub(crate) master: MasterKey,
    pub(crate) outside: Outside,
}

impl Aside {
    pub async fn open(place: Place, password: &str, outside: Outside) -> Result<Self> {
        let header = match &place {
            Place::Directory(path) if !outside.disk.exists(path) => None,
            Place::Directory(path) => directory::read_header(&*outside.disk, path)?,
            Place::Bucket(bucket) => bucket::read_header(bucket).await?.map(|(header, _)| header),
        };
        let master = header.ok_or_else(|| StoreError::NoVolume(place.to_string()))?.open(password, &place)?;
        Ok(Self { place, master, outside })
    }

    pub async fn snapshots(&self, options: &VolumeOptions) -> Result<Snapshots> {
        Ok(self.index(None, options).await?.snapshots())
    }

    pub(crate) async fn snapshot(&self, name: &str, options: &VolumeOptions) -> Result<Bystander> {
        self.index(Some(self.snapshots(options).await?.named(name)?.id), options).await
    }

    /// As it is now, or as it was at a snapshot.
    pub(crate) async fn index(&self, at: Option<SnapshotId>, options: &VolumeOptions) -> Result<Bystander> {
        let caches = match (&self.place, Caches::new(options.index_memory)) {
            (Place::Directory(_), caches) => caches,
            (Place::Bucket(_), caches) => caches.with_tables(options.index_memory, None),
        };
        Bystander::open(&self.place, self.master.clone(), caches, &self.outside, at).await
    }

    pub(crate) fn makings(&self, index: Arc<dyn zf_fs::Index>, options: &VolumeOptions) -> Makings<'_> {
        let (log, fs) = (options.log.clone(), options.fs.clone());
        Makings { place: &self.place, master: self.master.clone(), index, log, fs, outside: &self.outside }
    }

    /// Replays the log, in memory only.
    pub(crate) async fn recover(
        &self,
        index: &Arc<Bystander>,
        options: &VolumeOptions,
    ) -> Result<(Arc<Filesystem>, Epochs)> {
        let mut indexed = Indexed::read(&index.rows).await?;
        let unindexed = indexed.unindexed().ok_or_else(|| index.rows.damaged("it is empty"))?;
        let (makings, epochs, disk) =
            (self.makings(index.clone(), options), indexed.epochs.clone(), &self.outside.disk);
        let fs = indexed.begin(Epoch::READER, unindexed.from.segment(), makings);
        match &self.place {
            Place::Directory(path) => {
                let limit = Stock::find(&**disk, path, Some(unindexed), &index.rows)?.first_free;
                let files = Files { disk: disk.clone(), dir: path.clone(), epochs: epochs.clone() };
                directory::replay(&fs, &mut fs.context(), &files, unindexed, limit).await?;
            }
            Place::Bucket(bucket) => {
                let search = Search { bucket, epochs: &epochs, master: &self.master, index: &index.rows };
                let tail = Tail::find(&search, unindexed.from).await?;
                tail.replay(bucket, &fs, &mut fs.context(), unindexed.from, options.log.window_len).await?;
            }
        }
        Ok((fs, epochs))
    }
}
