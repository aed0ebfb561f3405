//! `cluster configure`: makes a mounted DRBD volume the server's home.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use zf_config::{Config, DrbdVersion, Site};
use zf_copies::REQUIRED_COPIES;
use zf_drbd::Role;

use super::account;
use super::kit::Kit;
use crate::files::{self, Access, Changes};
use crate::installation::{Installation, Layout, read_as_server};
use crate::pacemaker::refuse_if_managed;
use crate::service::{self, UNIT};
use crate::tool::{host_name, require_root, run, say};

pub fn configure(site: &Site) -> anyhow::Result<()> {
    require_root("configure")?;
    refuse_if_managed(&site.resource, "change its configuration on the active node, or use `cluster upgrade`")?;
    let layout = Layout(&site.mount);
    let old_text = files::read(&layout.config())?;
    let (text, config) = with_rule(site, old_text.clone()).with_context(|| layout.config().display().to_string())?;
    let installation = describe(site, &config)?;
    installation.require_node(&host_name())?;
    check_volume(&installation, &config)?;

    Changes::all_or_none(|changes| {
        let Installation { uid, gid, .. } = installation;
        if service::is_running() {
            service::stop()?;
            changes.on_undo(|| run!("systemctl", "start", UNIT).map(drop));
        }
        // Root runs what is on the volume, so the server's user must own nothing there but its data.
        changes.set_access(&site.mount, Access::root(0o755))?;
        changes.write(&layout.config(), text.as_bytes(), Access { uid: 0, gid, mode: 0o640 })?;
        changes.create_dir(&installation.data_dir, Access { uid, gid, mode: 0o700 })?;
        let release = service::add_release(&installation, Path::new("/proc/self/exe"), changes)?;
        changes.link(&layout.current(), &release)?;
        let unit = layout.units().join(UNIT);
        if !unit.exists() {
            changes.write(&unit, service::unit(&installation).as_bytes(), Access::root(0o644))?;
        }
        changes.write(&layout.record(), &installation.to_json(), Access::root(0o644))?;
        Kit::on_volume(layout)?.prepare(changes)?;
        changes.on_undo(service::stop);
        service::restart(&installation)
    })?;

    say!("The server runs from {}, and acknowledges only what is in two copies.", site.mount.display());
    if old_text.is_none() {
        say!(
            "{} has a generated password. Keep a copy: without it the data cannot be read.",
            layout.config().display()
        );
    }
    say!("Next: `zerofs-fast cluster release` here, then `zerofs-fast cluster node` on each other data node.");
    Ok(())
}

/// The configuration that is on the volume, or a new one, with the sections that a cluster needs.
fn with_rule(site: &Site, old_text: Option<Vec<u8>>) -> anyhow::Result<(String, Config)> {
    let mut text = match old_text {
        Some(bytes) => String::from_utf8(bytes)?,
        None => zf_config::template_for_site(site, &site.mount.join("data"))?,
    };
    let parse = |text: &str| Config::parse(text, &|name| std::env::var(name).ok());
    let (old, health) = (parse(&text)?, SocketAddr::from((Ipv4Addr::LOCALHOST, site.health_port)));
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    if old.metrics_addresses.is_empty() {
        text +=
            &format!("\n[prometheus]\n# Pacemaker asks this address for /health/ready.\naddresses = [\"{health}\"]\n")
                .replace('\n', newline);
    }
    if old.cluster.is_none() {
        text += &format!("\n[cluster]\nprofile = \"{}\"\nresource = \"{}\"\n", site.profile, site.resource)
            .replace('\n', newline);
    }

    let config = parse(&text)?;
    let covers = |addresses: &[SocketAddr], wanted: SocketAddr| {
        addresses
            .iter()
            .any(|address| *address == wanted || (address.ip().is_unspecified() && address.port() == wanted.port()))
    };
    let floating = SocketAddr::new(site.floating_ip, site.port);
    ensure!(covers(&config.metrics_addresses, health), "prometheus.addresses must include {health}, for Pacemaker");
    ensure!(covers(&config.addresses, floating), "servers.ninep.addresses must include {floating}, the floating IP");
    let agrees =
        config.cluster.as_ref().is_some_and(|ours| (ours.profile, &ours.resource) == (site.profile, &site.resource));
    ensure!(agrees, "[cluster] names another profile or resource than the site does");
    Ok((text, config))
}

fn describe(site: &Site, config: &Config) -> anyhow::Result<Installation> {
    let (uid, gid) = account::ids_for(&site.user)?;
    let data_dir: PathBuf = config.cluster.iter().map(|cluster| &cluster.data_dir).collect();
    Ok(Installation {
        profile: site.profile,
        resource: site.resource.clone(),
        minor: site.minor,
        mount: site.mount.clone(),
        data_dir,
        nodes: site.nodes.iter().map(|node| node.host.name.clone()).collect(),
        has_tiebreaker: site.witness.is_some() && site.drbd == DrbdVersion::V9,
        user: site.user.clone(),
        uid,
        gid,
        health_port: site.health_port,
    })
}

fn check_volume(installation: &Installation, config: &Config) -> anyhow::Result<()> {
    let Installation { mount, data_dir, user, uid, .. } = installation;
    let (resource, volume) = read_as_server(config.cluster.as_ref().expect("it has been added"), mount)?;
    ensure!(
        run!("mountpoint", "--quiet", mount).is_ok(),
        "{} is no mount point; mount the volume there",
        mount.display()
    );
    ensure!(resource.role == Role::Primary, "this node is not DRBD's Primary");
    ensure!(
        volume.copies() >= REQUIRED_COPIES,
        "the volume has {} full copies, and needs {REQUIRED_COPIES}; wait until `drbdadm status` shows them UpToDate",
        volume.copies()
    );
    ensure!(
        data_dir.starts_with(mount) && data_dir != mount && data_dir.to_str().is_some(),
        "storage.url must name a directory below {}",
        mount.display()
    );
    ensure!(
        !data_dir.exists() || Access::of(data_dir)?.uid == *uid,
        "{} does not belong to the user {user}; set `user` in the site's description, or create that user and chown it",
        data_dir.display()
    );
    for dir in ["units", "releases"].map(|name| mount.join(name)).iter().filter(|dir| dir.exists()) {
        let found = run!("find", dir, "!", "-uid", "0", "-print", "-quit")?;
        ensure!(found.is_empty(), "{:?} must belong to root, who runs what is there", found.trim_end());
    }
    Ok(())
}
