//! `zerofs-fast mount`: its arguments, and a life in the foreground or in the background.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Stdio};
use std::sync::Arc;
use std::{env, thread};

use anyhow::{Context, bail};
use clap::{ArgAction, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use zf_mount::{Audience, Mount, Settings};

/// Under this name the binary is the helper that mount(8) runs for the type `zerofs-fast`.
pub const MOUNT_HELPER_NAME: &str = "mount.zerofs-fast";
/// Set for the process that `--background` leaves behind.
const IS_DAEMON: &str = "ZEROFS_FAST_MOUNT_DAEMON";

#[derive(Clone, Copy, ValueEnum)]
enum Access {
    /// Only the user who mounts
    Owner,
    /// That user and root
    Root,
    /// Everybody, as far as the permissions of each file allow
    All,
}

#[derive(clap::Args)]
pub struct MountArgs {
    /// The servers, separated by commas: HOST[:PORT] or unix:PATH
    targets: String,
    /// An existing directory
    mountpoint: PathBuf,
    /// Refuse all changes
    #[arg(long)]
    read_only: bool,
    /// The directory of the filesystem to mount
    #[arg(long, value_name = "PATH", default_value = "/")]
    aname: PathBuf,
    /// Who may use the mount
    #[arg(long, value_enum, default_value = "owner")]
    access: Access,
    /// The largest 9P message
    #[arg(long, value_name = "BYTES", default_value_t = 10 << 20)]
    msize: u32,
    /// Let a write return before the server has answered; close and fsync wait
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    writeback: bool,
    /// Cache names and attributes for a second; false also turns writeback off
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    relaxed_consistency: bool,
    /// Use FUSE over io_uring if the kernel offers it
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    io_uring: bool,
    /// Return once the filesystem is mounted, and serve it from a process of its own
    #[arg(long)]
    background: bool,
    /// As in fstab: ro, suid, dev, noexec, or any of the above as NAME=VALUE
    #[arg(short = 'o', value_name = "OPTIONS", value_delimiter = ',')]
    options: Vec<String>,
    /// mount(8) passes these on
    #[arg(short = 'n', short_aliases = ['s', 'v'], hide = true, action = ArgAction::Count)]
    _ignored: u8,
}

impl MountArgs {
    fn settings(self) -> anyhow::Result<Settings> {
        let Self { targets, mountpoint, read_only, aname, msize, writeback, relaxed_consistency, io_uring, .. } = self;
        let mut settings = Settings {
            targets,
            mountpoint,
            aname,
            msize,
            audience: self.access.into(),
            read_only,
            writeback,
            relaxed_consistency,
            allows_setuid: false,
            allows_devices: false,
            allows_exec: true,
            io_uring,
        };
        for option in &self.options {
            apply(option, &mut settings).with_context(|| format!("cannot use the option {option:?}"))?;
        }
        Ok(settings)
    }
}

impl From<Access> for Audience {
    fn from(access: Access) -> Self {
        match access {
            Access::Owner => Self::Owner,
            Access::Root => Self::OwnerAndRoot,
            Access::All => Self::All,
        }
    }
}

fn apply(option: &str, settings: &mut Settings) -> anyhow::Result<()> {
    let (name, value) = option.split_once('=').unwrap_or((option, "true"));
    match &*name.replace('_', "-") {
        // mount(8) says "rw" whenever it is not told otherwise, so that overrides nothing.
        "rw" => {}
        "ro" => settings.read_only = true,
        "suid" | "nosuid" => settings.allows_setuid = name == "suid",
        "dev" | "nodev" => settings.allows_devices = name == "dev",
        "exec" | "noexec" => settings.allows_exec = name == "exec",
        "allow-other" => settings.audience = Audience::All,
        "allow-root" => settings.audience = Audience::OwnerAndRoot,
        "access" => settings.audience = Access::from_str(value, false).map_err(anyhow::Error::msg)?.into(),
        "aname" => settings.aname = option.split_once('=').context("it needs a path")?.1.into(),
        "msize" => settings.msize = value.parse()?,
        "read-only" => settings.read_only = value.parse()?,
        "writeback" => settings.writeback = value.parse()?,
        "relaxed-consistency" => settings.relaxed_consistency = value.parse()?,
        "io-uring" => settings.io_uring = value.parse()?,
        // These are for mount(8) and systemd, or about access times, which reading never changes.
        "" | "defaults" | "auto" | "noauto" | "user" | "users" | "nouser" | "owner" | "group" | "nofail"
        | "-netdev" => {}
        "comment" | "atime" | "noatime" | "relatime" | "nodiratime" | "async" => {}
        name if name.starts_with(['x', 'X']) && name[1..].starts_with('-') => {}
        "remount" => bail!("`mount -i -o remount,...` changes the kernel's options; for others, unmount first"),
        _ => bail!("there is no such option"),
    }
    Ok(())
}

pub fn mount(args: MountArgs, is_helper: bool) -> anyhow::Result<()> {
    let (is_daemon, detaches) = (env::var_os(IS_DAEMON).is_some(), args.background || is_helper);
    let settings = args.settings()?;
    if detaches && !is_daemon {
        return start_daemon();
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let announcement = format!("{} is mounted on {}", settings.targets, settings.mountpoint.display());
    let mount = Arc::new(Mount::start(settings)?);
    let outcome = runtime.block_on(serve(&mount, &announcement, is_daemon));
    // Left in place without its process, the directory would give errors until somebody unmounted it.
    outcome.inspect_err(|_| drop(mount.unmount()))
}

/// Errors reach the user through the inherited standard error, and success through a byte on standard output.
fn start_daemon() -> anyhow::Result<()> {
    let mut args = env::args_os();
    let mut command = process::Command::new("/proc/self/exe");
    command.arg0(args.next().unwrap_or_default()).args(args).env(IS_DAEMON, "1");
    let mut daemon = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().context("cannot start a process")?;
    if daemon.stdout.take().expect("it is piped").read(&mut [0])? == 0 {
        process::exit(daemon.wait()?.code().unwrap_or(1));
    }
    Ok(())
}

/// Whoever started us may be reading our output to its end.
fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    env::set_current_dir("/")?;
    let nowhere = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stderr(&nowhere)?;
    io::stdout().write_all(b"\n")?;
    Ok(rustix::stdio::dup2_stdout(&nowhere)?)
}

async fn serve(mount: &Arc<Mount>, announcement: &str, is_daemon: bool) -> anyhow::Result<()> {
    let [terminate, interrupt, hangup] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt) = (terminate?, interrupt?);
    // A closed terminal is no reason to drop acknowledged writes.
    let _ignored = hangup?;
    let mut stop_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    if is_daemon {
        detach()?;
    }
    tracing::info!("{announcement}{}", if mount.uses_io_uring() { ", with FUSE over io_uring" } else { "" });

    let ((sender, ended), served) = (oneshot::channel(), mount.clone());
    thread::spawn(move || sender.send(served.wait()));
    let gives_up = async {
        stop_signal().await;
        tracing::info!("unmounting; open files are served until they are closed, or until another signal");
        if let Err(error) = mount.unmount() {
            tracing::warn!("cannot unmount: {error}");
        }
        stop_signal().await;
    };
    tokio::select! {
        ended = ended => ended?.context("the mount has not ended cleanly"),
        () = gives_up => bail!("ended before everything was synced"),
    }
}
