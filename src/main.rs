//! The `zerofs-fast` command.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::{env, panic};

use anyhow::{Context, ensure};
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use tracing_subscriber::EnvFilter;
use zerofs_fast::{
    BackupArgs, CheckpointCommand, ConfigArg, ImportArgs, MOUNT_HELPER_NAME, MountArgs, ReplicaArgs, RunArgs, block_on,
    raise_file_limit,
};
use zf_config::{Config, DEFAULT_PATH};

/// It reuses freed buffers instead of returning them to the kernel, which would fault them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// SlateDB's dispatcher reports being fenced as an error, which a handover is not. We report what ends the index.
const LOG_FILTER: &str = "error,slatedb::dispatcher=off,zerofs_fast=info,zf_=info";

/// An encrypted POSIX filesystem, served over 9P.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Write a configuration file with a generated password
    Init {
        /// Where to write it; "-" prints it
        #[arg(default_value = DEFAULT_PATH)]
        path: PathBuf,
    },
    /// Serve the filesystem until SIGTERM or Ctrl-C
    Run(RunArgs),
    /// Mount the filesystem with FUSE, and follow the leader through failovers
    Mount(MountArgs),
    /// Copy a local directory, or the files of a running ZeroFS server, into the filesystem
    Import(ImportArgs),
    /// Show the role and state of the pair's node that runs on this host
    Status {
        #[command(flatten)]
        config: ConfigArg,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make the leader that runs on this host hand over to its standby, and become the standby itself
    Switchover {
        #[command(flatten)]
        config: ConfigArg,
    },
    /// Have the running server make everything durable that it has acknowledged
    Flush(ConfigArg),
    /// Create, list, delete and restore checkpoints
    #[command(subcommand)]
    Checkpoint(CheckpointCommand),
    /// Copy a checkpoint to another place, sending only what that lacks; the copy opens as a volume
    Backup(BackupArgs),
    /// Plan, build and operate a DRBD cluster
    #[command(subcommand)]
    Cluster(zf_cluster::Command),
    /// Tell DRBD's state on a read-only Unix socket, for a server in a container
    Replica(ReplicaArgs),
    /// A pair's node starts this itself
    #[command(name = zf_pair::WITNESS_COMMAND, hide = true)]
    Witness { server: i32, peer: String },
    /// Check a volume that no server is using, and name its damaged files; changes nothing
    Fsck {
        #[command(flatten)]
        config: ConfigArg,
        /// Also read and authenticate all file data
        #[arg(long)]
        data: bool,
    },
    /// Replace the password in the configuration file's volume by the one on standard input
    ChangePassword {
        #[command(flatten)]
        config: ConfigArg,
    },
    /// Print the completions for a shell
    Completions { shell: Shell },
}

fn main() -> ExitCode {
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        // A broken invariant anywhere must not leave the rest of the process acknowledging writes.
        report_panic(panic);
        process::abort();
    }));
    take_name();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| LOG_FILTER.into());
    tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(io::stderr).init();

    let mut args: Vec<_> = env::args_os().collect();
    let is_mount_helper = args.first().is_some_and(|started_as| Path::new(started_as).ends_with(MOUNT_HELPER_NAME));
    if is_mount_helper {
        args.insert(1, "mount".into());
    }
    let result = match Command::parse_from(args) {
        Command::Mount(args) => raise_file_limit().and_then(|()| zerofs_fast::mount(args, is_mount_helper)),
        Command::Import(args) => raise_file_limit().and_then(|()| zerofs_fast::import(args)),
        Command::Init { path } => zerofs_fast::init(&path),
        Command::Run(args) => zerofs_fast::run(args),
        Command::Flush(config) => block_on(zerofs_fast::flush(&config)),
        Command::Checkpoint(command) => block_on(command.run()),
        Command::Backup(args) => block_on(zerofs_fast::backup(args)),
        Command::Completions { shell } => completions(shell),
        Command::Status { config, json } => block_on(status(&config.path, json)),
        Command::Switchover { config } => block_on(switchover(&config.path)),
        Command::Cluster(command) => command.run(),
        Command::Replica(args) => block_on(zerofs_fast::replica(args)),
        Command::Witness { server, peer } => witness(server, &peer),
        Command::Fsck { config, data } => block_on(async { zerofs_fast::fsck(&config.load()?, data).await }),
        Command::ChangePassword { config } => block_on(async { zerofs_fast::change_password(&config.load()?).await }),
    };
    result.inspect_err(|error| eprintln!("error: {error:#}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// A process that was started as /proc/self/exe would be called "exe".
fn take_name() {
    let started_as = PathBuf::from(env::args_os().next().unwrap_or_default());
    if let Ok(name) = CString::new(started_as.file_name().unwrap_or_default().as_bytes()) {
        // The name is only for people.
        let _ = rustix::thread::set_name(&name);
    }
}

fn state_dir(config: &Path) -> anyhow::Result<PathBuf> {
    let Config { replication, cluster, .. } = Config::load(config)?;
    ensure!(cluster.is_none(), "{} is for a DRBD cluster; see `zerofs-fast cluster --help`", config.display());
    Ok(replication
        .with_context(|| format!("{} has no [replication], so it is no node of a pair", config.display()))?
        .state_dir)
}

async fn status(config: &Path, as_json: bool) -> anyhow::Result<()> {
    let status = zf_admin::ask_status(&state_dir(config)?).await?;
    let text = if as_json { serde_json::to_string_pretty(&status)? + "\n" } else { status.to_string() };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

async fn switchover(config: &Path) -> anyhow::Result<()> {
    let outcome = zf_admin::ask_switchover(&state_dir(config)?).await?;
    Ok(writeln!(io::stdout(), "{outcome}")?)
}

fn witness(server: i32, peer: &str) -> anyhow::Result<()> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(zf_pair::bear_witness(server, peer))?)
}

fn completions(shell: Shell) -> anyhow::Result<()> {
    // It would panic if nobody read to the end.
    let mut script = Vec::new();
    let (name, all) = (env!("CARGO_BIN_NAME"), Command::command());
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    clap_complete::generate(
        shell,
        &mut clap::Command::new(name).version(env!("CARGO_PKG_VERSION")).subcommands(shown),
        name,
        &mut script,
    );
    // For bash it takes the hyphen in the name for the start of a subcommand, but only in the labels of its cases.
    let script = String::from_utf8(script)?.replace("zerofs__subcmd__fast", "zerofs__fast");
    Ok(io::stdout().write_all(script.as_bytes())?)
}
