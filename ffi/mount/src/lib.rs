//! A FUSE mount on the multi-target client.
//!
//! `channel` takes requests from the kernel, each on a thread that then waits for the server itself. `fs` says what they mean.

mod abi;
mod attach;
mod caller;
mod channel;
mod error;
mod fs;
mod message;
mod settings;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use zf_client::{Client, Error, Identity, Options};

use self::channel::{Device, Workers};
pub use self::error::MountError;
use self::fs::Filesystem;
pub use self::settings::{Audience, Settings};

/// In KiB. The kernel's default is 128, and only root may change it.
const READ_AHEAD: &str = "1024";

/// A filesystem that is mounted and being served.
pub struct Mount {
    mountpoint: PathBuf,
    device_number: (u32, u32),
    fs: Arc<Filesystem>,
    workers: Arc<Workers>,
}

impl Mount {
    pub fn start(mut settings: Settings) -> Result<Self, MountError> {
        let path = settings.mountpoint.clone();
        let cannot_attach = |source| MountError::Attach { path: path.clone(), source };
        settings.mountpoint = path.canonicalize().map_err(cannot_attach)?;
        let client = connect(&settings)?;
        let page_len = rustix::param::page_size();
        if client.root().max_transfer() < page_len {
            return Err(MountError::Msize(2 * page_len));
        }

        let device = Arc::new(Device::new(attach::attach(&settings).map_err(cannot_attach)?));
        let serve = || -> Result<Self, MountError> {
            let fs = Arc::new(Filesystem::new(client, device.clone(), &settings)?);
            let workers = Workers::start(device, fs.clone(), &settings)?;
            let (major, minor) = attach::device_at(&settings.mountpoint)?;
            if let Err(error) = std::fs::write(format!("/sys/class/bdi/{major}:{minor}/read_ahead_kb"), READ_AHEAD) {
                tracing::debug!("reading ahead stays at the kernel's default: {error}");
            }
            Ok(Self { mountpoint: settings.mountpoint.clone(), device_number: (major, minor), fs, workers })
        };
        serve().inspect_err(|_| drop(attach::detach(&settings.mountpoint)))
    }

    pub fn uses_io_uring(&self) -> bool {
        self.workers.use_rings()
    }

    /// Takes the mount out of the tree, if it is still there. It ends when its last file is closed.
    pub fn unmount(&self) -> io::Result<()> {
        match attach::device_at(&self.mountpoint)? == self.device_number {
            true => attach::detach(&self.mountpoint),
            false => Ok(()),
        }
    }

    /// Blocks until the mount has ended, and then makes everything durable.
    pub fn wait(&self) -> Result<(), MountError> {
        let ended = self.workers.wait();
        self.fs.finish()?;
        Ok(ended?)
    }
}

fn connect(settings: &Settings) -> Result<Client, MountError> {
    let options = Options {
        aname: settings.aname.clone(),
        identity: Identity { groups: None, ..Identity::of_process() },
        msize: settings.msize,
        connect_timeout: None,
        is_interrupted: Some(Arc::new(caller::has_been_killed)),
    };
    Client::connect_with(&settings.targets, options).map_err(|error| match error {
        Error::Os(_) => MountError::Aname { aname: settings.aname.clone(), source: error },
        error => error.into(),
    })
}
