//! `run --read-only` and `run --checkpoint`.

use std::sync::Arc;

use zf_admin::{Copies, Latency, Role, Status, Subject};
use zf_config::Config;
use zf_engine::ring::Driver;
use zf_engine::{Farewell, Lineage, Listener, Served};
use zf_fs::Filesystem;
use zf_store::{Aside, Place, ReadOnly, Unlocked};

use crate::admin::{Admin, Verdict, refuse};
use crate::memory::Shares;
use crate::server::{bucket_options, place, start_engine, system, volume_options};

/// Serves the checkpoint of that name, or else follows the volume, until `stop` returns.
pub(crate) async fn serve_read_only(
    config: &Config,
    driver: Driver,
    checkpoint: Option<&str>,
    listeners: &[Listener],
    admin: &Admin,
    announce: impl Fn(),
    stop: impl AsyncFn(),
) -> anyhow::Result<()> {
    let (options, (bucket_options, _threads)) =
        (volume_options(config, &Shares::of(config)), bucket_options(config, admin)?);
    let place = place(&config.storage)?;
    if let Place::Bucket(bucket) = &place {
        admin.watch_bucket(bucket);
    }
    let open = async {
        let aside = Aside::open(place, config.password.expose(), system()).await?;
        let bucket = Unlocked::of(&aside, options.clone(), bucket_options);
        ReadOnly::open(aside, bucket, checkpoint, &options).await
    };
    let mut volume = tokio::select! { volume = open => volume?, () = stop() => return Ok(()) };
    let (fs, storage, readers) = (volume.fs.clone(), volume.storage.clone(), volume.readers.clone());
    // No client has unsynced writes here, or locks to come back for.
    let lineage = Lineage { token: volume.epoch.0.into(), epoch: volume.epoch };
    let served = Served { fs: fs.clone(), storage, readers, lineage, is_new: true, pairing: None };
    let engine = start_engine(config, served, listeners, admin, move || driver.ring())?;
    admin.show(Arc::new(Reader(fs)));
    announce();

    let failure = tokio::select! { () = stop() => None, failure = volume.failure() => Some(failure) };
    tokio::task::spawn_blocking(|| engine.stop(Farewell::Thorough)).await?;
    match failure {
        None => Ok(volume.close().await?),
        Some(failure) => Err(failure.into()),
    }
}

struct Reader(Arc<Filesystem>);

impl Subject for Reader {
    fn status(&self) -> Status {
        let serving = self.0.log().gate().has_authority(|| self.0.clock().boot_time());
        let note = "this replica has fallen behind the bucket, and answers again when it has caught up";
        Status {
            role: Role::Replica,
            serving,
            replication: Copies { copies: 1, required: 1, single_copy_until: None },
            note: (!serving).then(|| note.into()),
            ..Status::default()
        }
    }

    fn latencies(&self) -> Vec<Latency> {
        Vec::new()
    }

    fn switchover(&self) -> Verdict {
        refuse("this server only reads")
    }
}
