//! Passing the volume from node to node before Pacemaker has it, and preparing a node without it afterwards.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use zf_drbd::{Disk, Reader, Role};
use zf_store::LINEAGE_BREAK;

use super::kit::Kit;
use crate::files::{self, Access, Changes};
use crate::installation::{FORCED_MARK, Installation, Layout};
use crate::operate::{end_decision_of_another_node, let_go_of};
use crate::pacemaker::refuse_if_managed;
use crate::service::{self, UNIT};
use crate::tool::{require_root, run, say};

const MAX_KIT_BYTES: u64 = 4 << 20;

pub fn release(installation: &Installation) -> anyhow::Result<()> {
    require_root("release")?;
    refuse_if_managed(&installation.resource, "use `zerofs-fast cluster switchover`")?;
    let_go_of(installation)?;
    Changes::all_or_none(|changes| {
        if service::is_running() {
            service::stop()?;
            changes.on_undo(|| run!("systemctl", "start", UNIT).map(drop));
        }
        if installation.is_mounted() {
            run!("umount", installation.mount)?;
        }
        Ok(())
    })?;
    run!("drbdadm", "secondary", installation.resource)?;
    say!("Released. Run `zerofs-fast cluster node` on each data node that is not prepared, then the plan's scripts.");
    Ok(())
}

/// Takes the volume just long enough to read it.
pub fn prepare_from_volume(name: &str) -> anyhow::Result<()> {
    require_root("node")?;
    zf_drbd::check_name(name)?;
    refuse_if_managed(name, "use `zerofs-fast cluster kit` on another node, and `cluster node --kit` here")?;
    let resource = Reader::new(name).read()?;
    let [volume] = &resource.volumes[..] else { anyhow::bail!("{name} has several volumes; use `cluster node --kit`") };
    ensure!(resource.role == Role::Secondary, "this node has the volume; run `zerofs-fast cluster release` first");
    ensure!(
        volume.peers.iter().all(|peer| peer.role != Role::Primary),
        "another node has the volume; run `zerofs-fast cluster release` there, or use `cluster node --kit`"
    );
    ensure!(volume.disk == Disk::UpToDate, "this node's disk is {}; wait until it is UpToDate", volume.disk);

    run!("drbdadm", "primary", name)?;
    let kit = with_volume(volume.device.minor, "ro", Kit::on_volume);
    run!("drbdadm", "secondary", name)?;
    prepare(&kit?)
}

/// Mounts the volume in a place of its own while `work` runs.
pub fn with_volume<T>(
    minor: u32,
    options: &str,
    work: impl FnOnce(Layout<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    // Never removed with its contents, which would be the volume's if it could not be unmounted.
    let dir = tempfile::Builder::new()
        .prefix("zerofs-fast-")
        .tempdir_in("/run")
        .context("cannot create a mount point")?
        .keep();
    let result = run!("mount", "-o", options, format!("/dev/drbd{minor}"), dir).and_then(|_| {
        let result = work(Layout(&dir));
        run!("umount", dir).and(result)
    });
    // An empty directory in /run does no harm.
    let _ = std::fs::remove_dir(&dir);
    result
}

pub fn prepare_from_kit(path: &Path) -> anyhow::Result<()> {
    require_root("node")?;
    let mut text = String::new();
    let read = File::open(path).and_then(|file| file.take(MAX_KIT_BYTES).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let kit = serde_json::from_str(text.trim_start_matches('\u{feff}'));
    prepare(&kit.with_context(|| format!("{} is no kit from `zerofs-fast cluster kit`", path.display()))?)
}

fn prepare(kit: &Kit) -> anyhow::Result<()> {
    Changes::all_or_none(|changes| kit.prepare(changes))?;
    let Installation { user, uid, gid, .. } = &kit.installation;
    say!("This node is prepared: it has the user {user} ({uid}:{gid}), the units and the resource agents.");
    Ok(())
}

pub fn write_kit(installation: &Installation, path: &Path) -> anyhow::Result<()> {
    require_root("kit")?;
    ensure!(!path.exists(), "{} exists already", path.display());
    let kit =
        if installation.is_mounted() { Kit::on_volume(installation.layout()) } else { Kit::on_node(installation) };
    files::write(path, &serde_json::to_vec_pretty(&kit?.without_secrets())?, Access::root(0o600))?;
    say!("Wrote {}. Copy it to the new node, and run `zerofs-fast cluster node --kit` with it there.", path.display());
    Ok(())
}

/// Runs between the mount and the server's start.
pub fn adopt(mount: &Path) -> anyhow::Result<()> {
    let kit = Kit::on_volume(Layout(mount))?;
    end_decision_of_another_node(&kit.installation.settings(Layout(mount)).data_dir)?;
    if Path::new(FORCED_MARK).exists() {
        mark_lineage_broken(&kit.installation, Layout(mount))?;
    }
    Changes::all_or_none(|changes| kit.install(changes))
}

/// Has the server's next start tell clients that writes were lost. From here on the volume knows, so the node need not.
pub fn mark_lineage_broken(installation: &Installation, layout: Layout<'_>) -> anyhow::Result<()> {
    let data_dir = installation.settings(layout).data_dir;
    let data_dir = layout.0.join(data_dir.strip_prefix(&installation.mount).context("the data is not on the volume")?);
    files::write(&data_dir.join(LINEAGE_BREAK), b"", Access::root(0o644))?;
    files::remove(Path::new(FORCED_MARK))
}
