//! The object store of one started server: a one-drive MinIO on loopback, perhaps behind a proxy.
//!
//! No two servers share a MinIO. Its own background work, and the objects that it has yet to purge, therefore end with
//! the measurement that caused them.

mod proxy;
mod s3;
mod traffic;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;

pub use self::proxy::Proxy;
use self::s3::{ACCESS_KEY, BUCKET, Body, REGION, SECRET_KEY};
use crate::daemon::{Daemon, free_address};
use crate::pattern::Pattern;
use crate::report::median;

/// The size of the objects that zerofs-fast writes to a bucket under bulk writes.
const SEGMENT_LEN: u64 = 8 << 20;

#[derive(Clone)]
pub struct StoreLaunch {
    pub minio: PathBuf,
    /// The delay that its proxy begins with, if it has one.
    pub proxy_delay: Option<Duration>,
}

pub struct Store {
    pub proxy: Option<Proxy>,
    address: SocketAddr,
    pub minio: Daemon,
}

impl Store {
    /// Returns once there is an empty bucket. All files go under `dir`.
    pub fn start(launch: &StoreLaunch, dir: &Path) -> Result<Self> {
        let address = free_address()?;
        let mut command = Command::new(&launch.minio);
        command.args(["server", "--quiet", "--address", &address.to_string()]);
        command.arg("--certs-dir").arg(dir.join("certs")).arg(dir.join("data"));
        command.env_clear().env("HOME", dir).envs([
            ("MINIO_ROOT_USER", ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", SECRET_KEY),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let mut minio = Daemon::spawn(command, dir.join("minio.log"))?;
        minio.await_ready(|| s3::create_bucket(address)).inspect_err(|_| minio.show_log())?;
        let proxy = launch.proxy_delay.map(|delay| Proxy::start(address).inspect(|proxy| proxy.set_delay(delay)));
        let proxy = proxy.transpose()?;
        Ok(Self { proxy, address, minio })
    }

    pub fn url(&self) -> String {
        format!("s3://{BUCKET}/fs")
    }

    /// Where servers reach it.
    fn endpoint(&self) -> SocketAddr {
        self.proxy.as_ref().map_or(self.address, |proxy| proxy.address)
    }

    /// How long a full segment takes to upload, by the servers' route.
    pub fn segment_upload_us(&self) -> Result<f64> {
        static SEGMENT: LazyLock<Body<'_>> = LazyLock::new(|| Body::new(Pattern::new(0).bytes(0, SEGMENT_LEN).leak()));
        let times = (0..3).map(|_| s3::time_upload(self.endpoint(), &SEGMENT)).collect::<Result<Vec<_>>>()?;
        Ok(median(times.iter().map(|time| time.as_secs_f64() * 1e6)).expect("there are times"))
    }

    /// The section of a server's configuration that leads it here.
    pub fn aws_section(&self) -> String {
        let endpoint = self.endpoint();
        format!(
            r#"[aws]
access_key_id = "{ACCESS_KEY}"
secret_access_key = "{SECRET_KEY}"
region = "{REGION}"
endpoint = "http://{endpoint}"
allow_http = "true"
"#
        )
    }

    /// The sum of the objects' sizes. The proxy does not see the listing.
    pub fn stored_bytes(&self) -> Result<u64> {
        s3::stored_bytes(self.address)
    }
}
