//! The `zerofs-fast` command.

use std::ffi::CString;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::{env, panic};

use anyhow::{Context, bail, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing_subscriber::EnvFilter;
use zerofs_fast::{Admin, ImportArgs, MOUNT_HELPER_NAME, MountArgs, ReplicaArgs, Server};
use zf_config::{Config, DEFAULT_PATH};
use zf_engine::ring::CompioRing;
use zf_engine::{Endpoint, Listener};
use zf_pair::{Exit, Seat};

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
    Run {
        /// The configuration file [default: zerofs.toml, created if missing]
        #[arg(short, long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Also serve on this IP:port; 9P has no authentication
        #[arg(long, value_name = "ADDR")]
        listen: Vec<SocketAddr>,
    },
    /// Mount the filesystem with FUSE, and follow the leader through failovers
    Mount(MountArgs),
    /// Copy a local directory, or the files of a running ZeroFS server, into the filesystem
    Import(ImportArgs),
    /// Show the role and state of the pair's node that runs on this host
    Status {
        /// The node's configuration file
        #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PATH)]
        config: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make the leader that runs on this host hand over to its standby, and become the standby itself
    Switchover {
        /// The leader's configuration file
        #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PATH)]
        config: PathBuf,
    },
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
        /// The configuration file
        #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PATH)]
        config: PathBuf,
        /// Also read and authenticate all file data
        #[arg(long)]
        data: bool,
    },
    /// Replace the password in the configuration file's volume by the one on standard input
    ChangePassword {
        /// The configuration file, with the current password
        #[arg(short, long, value_name = "FILE", default_value = DEFAULT_PATH)]
        config: PathBuf,
    },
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
        Command::Init { path } => init(&path),
        Command::Run { config, listen } => run(config.as_deref(), listen),
        Command::Status { config, json } => block_on(status(&config, json)),
        Command::Switchover { config } => block_on(switchover(&config)),
        Command::Cluster(command) => command.run(),
        Command::Replica(args) => block_on(zerofs_fast::replica(args)),
        Command::Witness { server, peer } => witness(server, &peer),
        Command::Fsck { config, data } => block_on(async { zerofs_fast::fsck(&Config::load(&config)?, data).await }),
        Command::ChangePassword { config } => {
            block_on(async { zerofs_fast::change_password(&Config::load(&config)?).await })
        }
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

fn init(path: &Path) -> anyhow::Result<()> {
    if path == Path::new("-") {
        return Ok(io::stdout().write_all(zf_config::template(&env::current_dir()?)?.as_bytes())?);
    }
    zf_config::create(path)?;
    eprintln!("Wrote {} with a generated password. Keep a copy: without it the data cannot be read.", path.display());
    Ok(())
}

fn run(config_path: Option<&Path>, listen: Vec<SocketAddr>) -> anyhow::Result<()> {
    let path = config_path.unwrap_or(Path::new(DEFAULT_PATH));
    if config_path.is_none() && !path.exists() {
        init(path)?;
    }
    let config = Config::load(path)?;
    config.notices.iter().for_each(|notice| tracing::warn!("{notice}"));

    let take_seat = |replication| Seat::take(replication, &*zerofs_fast::system().entropy);
    let seat = config.replication.as_ref().map(take_seat).transpose()?;
    let added = listen.into_iter().filter(|address| !config.addresses.contains(address));
    let tcp = config.addresses.iter().copied().chain(added).map(Endpoint::Tcp);
    let unix = config.unix_socket.clone().map(|path| Endpoint::Unix { path, owner_only: config_path.is_none() });
    // Pacemaker brings the floating IP up only once the server is ready.
    let bind = if config.cluster.is_some() { Listener::bind_early } else { Listener::bind };
    let listeners = unix.into_iter().chain(tcp).map(bind).collect::<Result<Vec<_>, _>>()?;
    ensure!(!listeners.is_empty(), "{} has no address under [servers.ninep]; add one, or use --listen", path.display());

    raise_file_limit()?;

    if block_on(serve(&config, seat, &listeners))? == Exit::StartAgain {
        // The same binary in the same process, whatever has been installed meanwhile and whoever supervises it.
        let mut args = env::args_os();
        let error = process::Command::new("/proc/self/exe").arg0(args.next().unwrap_or_default()).args(args).exec();
        return Err(error).context("cannot start again as the standby");
    }
    Ok(())
}

/// The usual soft limit of 1,024 files is less than the connections that a server allows, or the files that an import holds.
fn raise_file_limit() -> anyhow::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .context("cannot raise the limit on open files")
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = zerofs_fast::control_plane()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

async fn serve(config: &Config, seat: Option<Seat>, listeners: &[Listener]) -> anyhow::Result<Exit> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let (admin, must_stop) = (Admin::start(config)?, watch::Sender::new(false));
    let gives_up = async {
        stop_signal().await;
        admin.note_stop();
        must_stop.send_replace(true);
        stop_signal().await;
        tracing::warn!(
            "still storing what was acknowledged; one more signal ends the process and loses what is not synced"
        );
        stop_signal().await;
    };
    let stop = async || drop(must_stop.subscribe().wait_for(|must_stop| *must_stop).await);

    let life = async {
        let Some(seat) = seat else {
            return serve_alone(config, listeners, &admin, stop).await.map(|()| Exit::End);
        };
        zerofs_fast::run_node(config, seat, listeners, &admin, || announce(config, listeners), stop).await
    };
    tokio::select! {
        exit = life => exit.map(|exit| if *must_stop.borrow() { Exit::End } else { exit }),
        () = gives_up => bail!("ended before everything was stored"),
    }
}

async fn serve_alone(
    config: &Config,
    listeners: &[Listener],
    admin: &Admin,
    stop: impl AsyncFn(),
) -> anyhow::Result<()> {
    let outside = zerofs_fast::system();
    let mut server = tokio::select! {
        server = Server::start(config, listeners, admin, &outside, CompioRing::new) => server?,
        // Recovery is safe to interrupt at any point.
        () = stop() => return Ok(()),
    };
    announce(config, listeners);

    let failure = tokio::select! {
        () = stop() => None,
        failure = server.failure() => Some(failure),
    };
    tracing::info!("stopping");
    server.stop().await?;
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}

fn announce(config: &Config, listeners: &[Listener]) {
    let mut text = format!("Serving {}\n", config.storage);
    for endpoint in listeners.iter().map(Listener::endpoint) {
        let (transport, source) = match endpoint {
            Endpoint::Tcp(address) => (format!("tcp,port={}", address.port()), address.ip().to_string()),
            Endpoint::Unix { path, .. } => ("unix".into(), path.display().to_string()),
        };
        let [target, source] = [endpoint.to_string(), source].map(|word| shell_words::quote(&word).into_owned());
        text += &format!("Listening on {endpoint}\n  zerofs-fast mount {target} MOUNTPOINT\n");
        text += &format!("  mount -t 9p -o trans={transport},version=9p2000.L {source} MOUNTPOINT\n");
    }
    // Nobody may be reading, and that is no reason to stop serving.
    let _ = io::stdout().write_all(text.as_bytes());
}
