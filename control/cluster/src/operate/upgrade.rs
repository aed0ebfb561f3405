//! `cluster upgrade`: restarts the server with another release while Pacemaker looks away.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use crate::files::{self, Changes};
use crate::installation::Installation;
use crate::pacemaker::{State, set_maintenance};
use crate::service::{self, UNIT};
use crate::tool::{host_name, require_root, say};

pub fn upgrade(installation: &Installation, binary: &Path) -> anyhow::Result<()> {
    require_root("upgrade")?;
    let (group, current) = (&installation.resource, installation.layout().current());
    let state = State::read(group)?;
    let active = state.require_in_charge(group)?;
    ensure!(active == host_name(), "run this on {active}, which has the volume");
    ensure!(service::health(installation)?.ready, "the server is not ready, so a failure would prove nothing");
    let old = fs::read_link(&current).with_context(|| format!("cannot read the link {}", current.display()))?;

    let mut new = PathBuf::new();
    Changes::all_or_none(|changes| {
        new = service::add_release(installation, binary, changes)?;
        ensure!(new != old, "{} is in use already", old.display());
        let id = group.clone();
        changes.on_undo(move || set_maintenance(&id, false));
        set_maintenance(group, true)
    })?;
    let hand_back = format!("pcs resource meta {group} maintenance=");
    say!("Nothing fails over until the upgrade ends. If it is interrupted, `{hand_back}` hands the group back.");

    let switch_to = |release: &Path| {
        say!("Starting {}.", release.display());
        files::link(&current, release).and_then(|()| service::restart(installation))
    };
    let upgraded = switch_to(&new);
    if let Err(cause) = &upgraded
        && let Err(second_cause) = switch_to(&old)
    {
        return Err(anyhow!(
            "the upgrade failed ({cause:#}), and so did going back ({second_cause:#}).\n\
             Nothing serves. The group stays unmanaged, since another node would fail in the same way.\n\
             1. Find the cause with `journalctl -u {UNIT}`.\n\
             2. Point {} at a release that works: {} or {}.\n\
             3. Run `systemctl restart {UNIT}`, until `zerofs-fast cluster status` shows the server ready.\n\
             4. Hand the group back with `{hand_back}`.",
            current.display(),
            old.display(),
            new.display()
        ));
    }
    set_maintenance(group, false).with_context(|| format!("the server is ready, but unmanaged; run `{hand_back}`"))?;
    upgraded.with_context(|| format!("the upgrade failed, so {} serves again", old.display()))?;
    say!("{} serves, and Pacemaker manages the group again. {} is kept.", new.display(), old.display());
    Ok(())
}
