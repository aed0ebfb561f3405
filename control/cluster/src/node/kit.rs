//! What a node needs before it can become active: the user, the agents, the units and the record of the installation.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::account;
use crate::files::{self, Access, Changes};
use crate::installation::{Installation, Layout, NODE_RECORD};
use crate::service::UNIT;
use crate::tool::{host_name, run, say};

const UNIT_DIR: &str = "/etc/systemd/system";
const AGENT_DIR: &str = "/usr/lib/ocf/resource.d/zerofs-fast";
const AGENTS: [(&str, &str); 2] = [
    ("server", include_str!("../../../../deploy/ocf/server")),
    ("units", include_str!("../../../../deploy/ocf/units")),
];
/// The names of the units that this node has from the volume.
const INSTALLED_UNITS: &str = "/etc/zerofs-fast/units.json";
const UNIT_SUFFIXES: [&str; 6] = [".service", ".timer", ".socket", ".path", ".slice", ".target"];
/// The settings by which a unit passes values, and so possibly secrets.
const VALUE_SETTINGS: [&str; 3] = ["Environment", "SetCredential", "StandardInput"];

#[derive(Serialize, Deserialize)]
pub struct Kit {
    pub installation: Installation,
    /// By their paths below the directory of units.
    units: BTreeMap<String, String>,
}

impl Kit {
    pub fn on_volume(layout: Layout<'_>) -> anyhow::Result<Self> {
        let installation = Installation::load(&layout.record())?;
        let installation = installation.context("the volume is not configured; run `zerofs-fast cluster configure`")?;
        let (dir, mut names) = (layout.units(), Vec::new());
        for name in list(&dir)? {
            if dir.join(&name).is_dir() {
                names.extend(list(&dir.join(&name))?.iter().map(|drop_in| format!("{name}/{drop_in}")));
            } else {
                names.push(name);
            }
        }
        // Editors leave other files behind.
        names.retain(|name| is_unit(name));
        Ok(Self { installation, units: read_units(&dir, names)? })
    }

    /// As this node last had it from the volume.
    pub fn on_node(installation: &Installation) -> anyhow::Result<Self> {
        Ok(Self { installation: installation.clone(), units: read_units(Path::new(UNIT_DIR), installed_units()?)? })
    }

    /// Leaves out the units that may hold a secret. A node gets those from the volume when it becomes active.
    pub fn without_secrets(mut self) -> Self {
        self.units.retain(|name, text| {
            let has_values = text.lines().any(|line| {
                VALUE_SETTINGS
                    .iter()
                    .any(|setting| line.contains(setting) && !line.trim_start().starts_with("EnvironmentFile"))
            });
            if has_values {
                say!("Left out {name}, whose values may be secret. The new node gets it when it becomes active.");
            }
            !has_values
        });
        self
    }

    /// Prepares a node for the first time.
    pub fn prepare(&self, changes: &mut Changes) -> anyhow::Result<()> {
        let installation = &self.installation;
        installation.require_node(&host_name())?;
        if let Some(other) =
            Installation::load(Path::new(NODE_RECORD))?.filter(|other| other.resource != installation.resource)
        {
            anyhow::bail!("this node is prepared for the resource {}, and can serve only one", other.resource);
        }
        let mounts_at_boot =
            run!("findmnt", "--fstab", "--noheadings", "--output", "OPTIONS", "--mountpoint", installation.mount);
        ensure!(
            mounts_at_boot.ok().is_none_or(|options| options.contains("noauto")),
            "/etc/fstab mounts {} at boot, which only Pacemaker may do; remove that line",
            installation.mount.display()
        );
        for tool in ["curl", "systemctl"] {
            run!(tool, "--version")?;
        }
        account::create(installation, changes)?;
        // Only Pacemaker may start them. Disabling drbd.service leaves resources that are up as they are.
        for unit in [UNIT, "drbd.service"] {
            if run!("systemctl", "is-enabled", unit).is_ok_and(|state| state.trim() == "enabled") {
                run!("systemctl", "disable", unit)?;
                changes.on_undo(move || run!("systemctl", "enable", unit).map(drop));
            }
        }
        changes.create_dir(&installation.mount, Access::root(0o755))?;
        self.install(changes)
    }

    /// Brings the node's files up to date. It is on the path of every failover, and costs little if nothing has changed.
    pub fn install(&self, changes: &mut Changes) -> anyhow::Result<()> {
        ensure!(self.units.keys().all(|name| is_unit(name)), "the kit names a file that is no unit");
        changes.on_undo(|| run!("systemctl", "daemon-reload").map(drop));
        let (before, mut has_changed) = (installed_units()?, false);
        for name in before.iter().filter(|name| !self.units.contains_key(*name)) {
            changes.remove(&Path::new(UNIT_DIR).join(name))?;
            has_changed = true;
        }
        for (name, text) in &self.units {
            // systemd reads them as root. Others need not see what the volume's modes may hide.
            has_changed |= changes.write(&Path::new(UNIT_DIR).join(name), text.as_bytes(), Access::root(0o640))?;
        }
        let names = serde_json::to_vec(&self.units.keys().collect::<Vec<_>>())?;
        changes.write(Path::new(INSTALLED_UNITS), &names, Access::root(0o644))?;
        for (name, script) in AGENTS {
            changes.write(&Path::new(AGENT_DIR).join(name), script.as_bytes(), Access::root(0o755))?;
        }
        changes.write(Path::new(NODE_RECORD), &self.installation.to_json(), Access::root(0o644))?;
        if has_changed {
            run!("systemctl", "daemon-reload")?;
        }
        Ok(())
    }
}

/// `NAME.service` and the like, or a drop-in `NAME.service.d/NAME.conf`.
fn is_unit(path: &str) -> bool {
    let is_plain =
        |name: &str| !name.starts_with('.') && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.@:".contains(c));
    let is_unit_name = |name: &str| is_plain(name) && UNIT_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    match path.split_once(".d/") {
        Some((unit, drop_in)) => is_unit_name(unit) && is_plain(drop_in) && drop_in.ends_with(".conf"),
        None => is_unit_name(path),
    }
}

fn installed_units() -> anyhow::Result<Vec<String>> {
    let bytes = files::read(Path::new(INSTALLED_UNITS))?.unwrap_or("[]".into());
    serde_json::from_slice(&bytes).with_context(|| format!("cannot understand {INSTALLED_UNITS}"))
}

fn list(dir: &Path) -> anyhow::Result<Vec<String>> {
    let names = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect());
    names.with_context(|| format!("cannot list {}", dir.display()))
}

fn read_units(dir: &Path, names: Vec<String>) -> anyhow::Result<BTreeMap<String, String>> {
    let read = |path: PathBuf| fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()));
    names.into_iter().map(|name| read(dir.join(&name)).map(|text| (name, text))).collect()
}
