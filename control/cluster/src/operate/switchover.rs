//! `cluster switchover`: asks Pacemaker to move the group, and leaves no preference behind.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use zf_drbd::Device;

use crate::installation::{BINARY_NAME, Installation};
use crate::pacemaker::{Condition, Configuration, State};
use crate::tool::{require_root, run, say, wait_until};

const MOVE_LIMIT: Duration = Duration::from_secs(300);

pub fn switchover(installation: &Installation, wanted: Option<&str>) -> anyhow::Result<()> {
    require_root("switchover")?;
    wanted.map_or(Ok(()), |node| installation.require_node(node))?;
    let_go_of(installation)?;
    let group = &installation.resource;
    let (state, (_, volume)) = (State::read(group)?, installation.read_drbd()?);
    let (active, configuration) = (state.require_in_charge(group)?, Configuration::read()?);

    let objection = |node: &str| {
        // A node without a disk can be Primary too, by reading over the network, and would have one copy fewer.
        let has_copy = installation.has_copy(&volume, node);
        match state.condition(node) {
            _ if node == active => Some(format!("{node} is active already")),
            Condition::Online if has_copy => configuration
                .barrier_to(node)
                .map(|_| format!("Pacemaker takes the copy of {node} for outdated; see `zerofs-fast cluster check`")),
            Condition::Online => Some(format!("{node} has no full copy of its own")),
            _ => Some(format!("{node} is not online")),
        }
    };
    let candidates =
        || installation.nodes.iter().filter(|node| wanted.map_or(*node != active, |wanted| *node == wanted));
    let target = candidates().find(|node| objection(node).is_none());
    let target =
        target.with_context(|| candidates().filter_map(|node| objection(node)).collect::<Vec<_>>().join(", and "))?;

    say!("Moving the server from {active} to {target}.");
    // The preference lapses by itself if this command is killed.
    run!(
        "crm_resource",
        "--resource",
        group,
        "--move",
        "--node",
        target,
        "--lifetime",
        format!("PT{}S", MOVE_LIMIT.as_secs())
    )?;
    let moved = wait_until(&format!("{target} is active"), MOVE_LIMIT, || {
        let now = State::read(group)?;
        let is_new = |what: &String| state.failed_actions.iter().all(|old| old.what != *what);
        let failure = now.failed_actions.iter().find(|failure| failure.node == *target && is_new(&failure.what));
        ensure!(failure.is_none(), "{target} has failed at {:?}", failure.map_or("", |failure| &failure.what));
        Ok(now.active.as_ref() == Some(target))
    });
    run!("crm_resource", "--resource", group, "--clear", "--node", target)?;
    moved.context("the switchover did not finish; see `zerofs-fast cluster status`")?;
    say!("{target} is active.");
    Ok(())
}

/// A process that has its directory or its program on the volume keeps it from being unmounted, and is killed for that.
pub fn let_go_of(installation: &Installation) -> anyhow::Result<()> {
    let volume = Device::holding(&installation.mount).ok().filter(|_| installation.is_mounted());
    let is_on_volume = |path: &str| volume.is_some() && Device::holding(path.as_ref()).ok() == volume;
    if is_on_volume(".") {
        say!("A shell whose directory is in {} holds the volume busy, and may be ended.", installation.mount.display());
    }
    env::set_current_dir("/")?;
    if is_on_volume("/proc/self/exe") {
        let mut copy = File::from(memfd_create(BINARY_NAME, MemfdFlags::CLOEXEC)?);
        io::copy(&mut File::open("/proc/self/exe")?, &mut copy)?;
        let mut again = Command::new(format!("/proc/self/fd/{}", copy.as_raw_fd()));
        return Err(again.arg0(BINARY_NAME).args(env::args_os().skip(1)).exec()).context("cannot leave the volume");
    }
    Ok(())
}
