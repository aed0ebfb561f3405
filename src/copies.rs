//! A server on a DRBD volume, and the `replica` command.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use zf_config::Cluster;
use zf_copies::{CHECK_LIMIT, Source, SourceError, source_for};
use zf_drbd::Device;
use zf_engine::{Endpoint, Listener};

use crate::admin::listen_on_unix;

#[derive(clap::Args)]
pub struct ReplicaArgs {
    /// The DRBD resource
    #[arg(long, value_name = "NAME", default_value = zf_config::DEFAULT_NAME)]
    resource: String,
    /// Where to listen; any user who can reach it may ask
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The server's data directory as this host sees it, to report a single-copy decision
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub async fn replica(ReplicaArgs { resource, socket, data }: ReplicaArgs) -> anyhow::Result<()> {
    zf_drbd::check_name(&resource)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let bound = Listener::bind(Endpoint::Unix { path: socket.clone(), owner_only: false })?;
    // The kernel tells every user as much.
    fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
    let listener = listen_on_unix(&bound)?;
    tracing::info!("telling the state of {resource} on {}", bound.endpoint());
    tokio::select! {
        served = zf_copies::serve_replica(listener, source_for(&resource, None), data) => Ok(served?),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// Returns the source of readings, once one has shown that the data directory is on the resource. Were the volume not
/// mounted, the server would make an empty filesystem in its place and serve that.
pub(crate) async fn locate(cluster: &Cluster) -> anyhow::Result<Box<dyn Source>> {
    let Cluster { resource: name, status_socket, data_dir, .. } = cluster;
    let mut source = source_for(name, status_socket.as_deref());
    let reading = tokio::time::timeout(2 * CHECK_LIMIT, spawn_blocking(|| (source.read(), source))).await;
    let cannot_tell = || format!("cannot tell whether {} is on the DRBD resource {name}", data_dir.display());
    let (resource, source) = reading.or(Err(SourceError::Late)).with_context(cannot_tell)??;
    let resource = resource.with_context(cannot_tell)?;

    let paths = parts_of(data_dir).with_context(cannot_tell)?;
    let device = Device::holding(&paths[0]).with_context(cannot_tell)?;
    for path in &paths {
        ensure!(
            resource.volume_on(device).is_some() && Device::holding(path).with_context(cannot_tell)? == device,
            "{} is not on the DRBD resource {name}; is its volume mounted?",
            path.display()
        );
    }
    Ok(source)
}

/// The directory, or the one that it will be made in, and then the directories in it, any of which could lead elsewhere.
fn parts_of(data_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let nearest = data_dir.ancestors().find(|dir| dir.exists()).unwrap_or(data_dir);
    let mut parts = vec![nearest.to_owned()];
    if nearest == data_dir {
        for entry in fs::read_dir(data_dir)? {
            parts.extend(Some(entry?.path()).filter(|path| path.is_dir()));
        }
    }
    Ok(parts)
}
