//! The server as systemd runs it, and its releases on the volume.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::files::{Access, Changes};
use crate::installation::{BINARY_NAME, Installation, health_url};
use crate::tool::{run, wait_until};

pub const UNIT: &str = "zerofs-fast.service";
/// For recovery after a crash on a slow disk.
pub const START_LIMIT: Duration = Duration::from_secs(120);
/// After this the server is killed, which loses nothing that it has acknowledged.
pub const STOP_LIMIT: Duration = Duration::from_secs(20);

/// Nothing in it needs quoting: see [`zf_config::Site`].
pub fn unit(installation: &Installation) -> String {
    let (layout, Installation { uid, gid, .. }) = (installation.layout(), installation);
    let (mount, binary, config) = (layout.0.display(), layout.current().join(BINARY_NAME), layout.config());
    format!(
        "# Change this file on the volume, in {mount}/units. A node takes it from there when it becomes active.
# Pacemaker starts and restarts the server, so there is neither [Install] nor Restart=.

[Unit]
Description=zerofs-fast on DRBD
AssertPathIsMountPoint={mount}
# At shutdown, Pacemaker moves the server away before systemd would stop it.
Before=pacemaker.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={binary} run --config {config}
EnvironmentFile=-{mount}/zerofs.env
WorkingDirectory={mount}
RuntimeDirectory=zerofs-fast
RuntimeDirectoryMode=0750
User={uid}
Group={gid}
LimitNOFILE=65536
LimitMEMLOCK=64M
TimeoutStartSec=infinity
TimeoutStopSec={stop}
NoNewPrivileges=yes
# Nothing here gives it a mount namespace, whose copy of the volume's mount could keep DRBD from being demoted.
CapabilityBoundingSet=
LockPersonality=yes
MemoryDenyWriteExecute=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
",
        binary = binary.display(),
        config = config.display(),
        stop = STOP_LIMIT.as_secs(),
    )
}

/// The body of `/health/ready`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Health {
    pub ready: bool,
    pub writes: Option<String>,
    pub reason: Option<String>,
}

pub fn health(installation: &Installation) -> anyhow::Result<Health> {
    let body = run!("curl", "-qsS", "--noproxy", "*", "--max-time", "5", health_url(installation.health_port))?;
    serde_json::from_str(&body).context("something other than the server answers on its health port")
}

/// Also while it starts or stops.
pub fn is_running() -> bool {
    let state = run!("systemctl", "show", "--value", "--property=ActiveState", UNIT);
    state.is_ok_and(|state| !matches!(state.trim(), "inactive" | "failed"))
}

pub fn stop() -> anyhow::Result<()> {
    run!("systemctl", "stop", UNIT).map(drop)
}

/// Returns once the server is ready, with the rule on.
pub fn restart(installation: &Installation) -> anyhow::Result<()> {
    run!("timeout", START_LIMIT.as_secs().to_string(), "systemctl", "restart", UNIT)
        .with_context(|| format!("the server does not start; see `journalctl -u {UNIT}`"))?;
    wait_until("the server is ready", START_LIMIT, || {
        let health = health(installation).ok().filter(|health| health.ready);
        ensure!(is_running(), "the server has ended; see `journalctl -u {UNIT}`");
        ensure!(health.as_ref().is_none_or(|health| health.writes.is_some()), "the server does not check its copies");
        Ok(health.is_some())
    })
}

/// Copies a binary to the volume. Returns its directory, as the target for the link `current`.
pub fn add_release(installation: &Installation, binary: &Path, changes: &mut Changes) -> anyhow::Result<PathBuf> {
    let binary = fs::canonicalize(binary).with_context(|| format!("cannot find {}", binary.display()))?;
    let said = run!(binary, "--version")?;
    let is_plain = |version: &&str| version.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c));
    let version = said.trim().strip_prefix(BINARY_NAME).and_then(|rest| rest.strip_prefix(' ')).filter(is_plain);
    let version = version.with_context(|| format!("{} is no {BINARY_NAME}", binary.display()))?;

    let bytes = fs::read(&binary).with_context(|| format!("cannot read {}", binary.display()))?;
    let release = Path::new("releases").join(format!("{version}-{}", hex::encode(&Sha256::digest(&bytes)[..4])));
    changes.write(&installation.mount.join(&release).join(BINARY_NAME), &bytes, Access::root(0o755))?;
    Ok(release)
}
