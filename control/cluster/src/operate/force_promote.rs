//! `cluster force-promote`: gives up acknowledged writes so that an outdated copy can serve, and lets clients know.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use zf_drbd::{Connection, Disk, Role, Volume};

use crate::files::{Access, Changes};
use crate::installation::{FORCED_MARK, Installation};
use crate::node::{mark_lineage_broken, with_volume};
use crate::pacemaker::{Barrier, Condition, Configuration, State, clone_id, set_maintenance};
use crate::tool::{host_name, require_root, run, say};

pub fn force_promote(installation: &Installation, is_accepted: bool) -> anyhow::Result<()> {
    require_root("force-promote")?;
    let (name, clone) = (&installation.resource, clone_id(&installation.resource));
    let (_, volume) = installation.read_drbd().context("DRBD must be up here, as it is while Pacemaker has quorum")?;
    let (configuration, is_resumed) = (Configuration::read()?, Path::new(FORCED_MARK).exists());
    check(installation, &volume, is_resumed || configuration.barrier_to(&host_name()).is_some())?;

    say!(
        "This node's copy is {}. Promoting it loses every write that was acknowledged since it fell behind, fsynced or not.\n\
         Those writes are only on the other nodes' disks, which must then be overwritten from this one.\n\
         Files go back to how they were. Clients hear of that only for writes that they have yet to fsync; mount them again.\n\
         If another node can be brought back, do that instead.",
        volume.disk
    );
    ensure!(is_accepted, "nothing was changed; add --yes to accept that loss");

    // First, so that however this ends, the server does not start on this copy with the old token.
    Changes::all_or_none(|changes| changes.write(Path::new(FORCED_MARK), b"", Access::root(0o644)).map(drop))?;
    let promote = || {
        set_maintenance(&clone, true)?;
        if volume.quorum == Some(false) {
            run!("drbdsetup", "resource-options", name, "--quorum=off")?;
        }
        run!("drbdadm", "primary", "--force", name)?;
        let marked = with_volume(installation.minor, "rw", |layout| mark_lineage_broken(installation, layout));
        run!("drbdadm", "secondary", name).and(marked)?;
        for Barrier { id, .. } in &configuration.barriers {
            run!("cibadmin", "--delete", "--xml-text", format!("<rsc_location id=\"{id}\"/>"))?;
        }
        set_maintenance(&clone, false)?;
        run!("crm_resource", "--refresh", "--resource", clone)
    };
    promote().context("the promotion did not finish; run this command again")?;

    say!(
        "This copy is now the volume, and Pacemaker will start the server here. Writes need a second copy, or `cluster single-copy`."
    );
    say!(
        "Before an old node returns, give it new DRBD metadata. Once it has caught up, run `drbdadm adjust {name}` here."
    );
    Ok(())
}

/// `is_barred`: Pacemaker will not promote this copy, although DRBD may not know that it is behind.
fn check(installation: &Installation, volume: &Volume, is_barred: bool) -> anyhow::Result<()> {
    let state = State::read(&installation.resource)?;
    ensure!(state.active.is_none() && !installation.is_mounted(), "a node has the volume, so nothing needs forcing");
    for peer in volume.peers.iter().filter(|peer| peer.connection == Connection::Connected) {
        ensure!(
            peer.role != Role::Primary && peer.disk != Disk::UpToDate,
            "{} has a current copy, so nothing needs forcing",
            peer.name
        );
    }
    match volume.disk {
        Disk::Outdated | Disk::Consistent => {}
        Disk::UpToDate if is_barred => {}
        Disk::UpToDate => {
            bail!("this node's copy is current, so nothing needs forcing; see `zerofs-fast cluster status`")
        }
        disk => bail!("this node's disk is {disk}, which is no filesystem of any moment; restore a backup instead"),
    }
    // A node that runs, and that DRBD cannot reach, may well be Primary.
    for node in installation.nodes.iter().filter(|node| **node != host_name()) {
        let is_connected = installation.peer(volume, node).is_some_and(|peer| peer.connection == Connection::Connected);
        match state.condition(node) {
            Condition::Offline => {}
            Condition::Unfenced => {
                bail!("{node} is not known to be off; switch it off, and then run `pcs stonith confirm {node}`")
            }
            Condition::Online | Condition::Standby => ensure!(
                is_connected,
                "{node} runs and may have the current copy; connect its DRBD, or switch it off if its disk is lost"
            ),
        }
    }
    ensure!(
        state.has_quorum,
        "the cluster has no quorum; once the other nodes are off for certain, run `pcs quorum unblock`"
    );
    Ok(())
}
