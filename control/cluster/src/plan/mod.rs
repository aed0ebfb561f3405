//! Turns a site's description into files that an operator reviews and then applies.

mod drbd;
mod pcs;

use std::fs;
use std::path::Path;

use anyhow::Context;
use zf_config::Site;

pub use self::drbd::{FENCE_PEER_SECS, RESYNC_FLOOR_MIB};
use crate::files::{self, Access};
use crate::tool::{print, say};

pub const EXAMPLE: &str = include_str!("../../../../deploy/site.toml");

pub fn plan(site: &Site, out: Option<&Path>) -> anyhow::Result<()> {
    let parts = [
        (format!("{}.res", site.resource), 0o644, drbd::resource_file(site)),
        ("cluster.sh".into(), 0o755, pcs::cluster_script(site)),
        // It may hold the passwords of the fence devices.
        ("resources.sh".into(), 0o700, pcs::resources_script(site)),
    ];
    let Some(dir) = out else {
        return print(&parts.map(|(name, _, text)| format!("##### {name}\n{text}")).join("\n"));
    };
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    for (name, mode, text) in parts {
        files::write(&dir.join(&name), text.as_bytes(), Access::own(mode))?;
        say!("Wrote {}", dir.join(name).display());
    }
    Ok(())
}
