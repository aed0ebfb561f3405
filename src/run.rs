//! `zerofs-fast run`: the listeners, the signals, and which kind of server it is.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::{Context, bail, ensure};
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use zf_config::{Config, DEFAULT_PATH};
use zf_engine::ring::Driver;
use zf_engine::{Endpoint, ListenError, Listener};
use zf_pair::{Exit, Seat};

use crate::admin::Admin;
use crate::pair::run_node;
use crate::read_only::serve_read_only;
use crate::ring::chosen_driver;
use crate::server::{Server, block_on, system};

#[derive(clap::Args)]
pub struct RunArgs {
    /// The configuration file [default: zerofs.toml, created if missing]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also serve on this IP:port, or only there if nothing is written; 9P has no authentication
    #[arg(long, value_name = "ADDR")]
    listen: Vec<SocketAddr>,
    /// Be a read replica, which follows the log in the bucket
    #[arg(long)]
    read_only: bool,
    /// Serve this checkpoint, read-only
    #[arg(long, value_name = "NAME", conflicts_with = "read_only")]
    checkpoint: Option<String>,
}

impl RunArgs {
    fn is_read_only(&self) -> bool {
        self.read_only || self.checkpoint.is_some()
    }

    /// A reader can run with the writer's own file, and beside it.
    fn adapt(&self, mut config: Config) -> Config {
        if self.is_read_only() {
            config = Config { replication: None, cluster: None, rpc_addresses: Vec::new(), rpc_socket: None, ..config };
            // Our files would be in the way of the server whose cache that is.
            if config.cache_dir.metadata().is_ok_and(|dir| ![0, geteuid().as_raw()].contains(&dir.uid())) {
                config.cache_bytes = 0;
            }
            if !self.listen.is_empty() {
                config = Config { addresses: Vec::new(), unix_socket: None, metrics_addresses: Vec::new(), ..config };
            }
        }
        let added: Vec<_> = self.listen.iter().filter(|address| !config.addresses.contains(address)).collect();
        config.addresses.extend(added);
        config
    }
}

pub fn init(path: &Path) -> anyhow::Result<()> {
    if path == Path::new("-") {
        return Ok(io::stdout().write_all(zf_config::template(&env::current_dir()?)?.as_bytes())?);
    }
    zf_config::create(path)?;
    eprintln!("Wrote {} with a generated password. Keep a copy: without it the data cannot be read.", path.display());
    Ok(())
}

pub fn run(args: RunArgs) -> anyhow::Result<()> {
    let driver = chosen_driver()?;
    let path = args.config.as_deref().unwrap_or(Path::new(DEFAULT_PATH));
    if args.config.is_none() && !path.exists() && !args.is_read_only() {
        init(path)?;
    }
    let config = args.adapt(Config::load(path)?);
    config.notices.iter().for_each(|notice| tracing::warn!("{notice}"));

    let take_seat = |replication| Seat::take(replication, &system());
    let seat = config.replication.as_ref().map(take_seat).transpose()?;
    let bind_all = |unix: &Option<PathBuf>, tcp: &[SocketAddr]| {
        let unix = unix.clone().map(|path| Endpoint::Unix { path, owner_only: args.config.is_none() });
        unix.into_iter()
            .chain(tcp.iter().copied().map(Endpoint::Tcp))
            .map(|at| bind(&config, at))
            .collect::<Result<Vec<_>, _>>()
    };
    let listeners = bind_all(&config.unix_socket, &config.addresses)?;
    ensure!(!listeners.is_empty(), "{} has no address under [servers.ninep]; add one, or use --listen", path.display());
    let rpc = bind_all(&config.rpc_socket, &config.rpc_addresses)?;

    raise_file_limit()?;

    if block_on(serve(&args, &config, driver, seat, &listeners, &rpc))? == Exit::StartAgain {
        // The same binary in the same process, whatever has been installed meanwhile and whoever supervises it.
        let mut args = env::args_os();
        let error = process::Command::new("/proc/self/exe").arg0(args.next().unwrap_or_default()).args(args).exec();
        return Err(error).context("cannot start again as the standby");
    }
    Ok(())
}

pub(crate) fn bind(config: &Config, endpoint: Endpoint) -> Result<Listener, ListenError> {
    // Pacemaker brings the floating IP up only once the server is ready.
    if config.cluster.is_some() { Listener::bind_early(endpoint) } else { Listener::bind(endpoint) }
}

/// The usual soft limit of 1,024 files is less than the connections that a server allows, or the files that an import holds.
pub fn raise_file_limit() -> anyhow::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })
        .context("cannot raise the limit on open files")
}

async fn serve(
    args: &RunArgs,
    config: &Config,
    driver: Driver,
    seat: Option<Seat>,
    listeners: &[Listener],
    rpc: &[Listener],
) -> anyhow::Result<Exit> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let (admin, must_stop) = (Admin::start(config)?, watch::Sender::new(false));
    rpc.iter().try_for_each(|listener| admin.serve_rpc(listener))?;
    let gives_up = async {
        stop_signal().await;
        tell_systemd(NotifyState::Stopping);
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
        let announce = || announce(config, listeners);
        match seat {
            Some(seat) => return run_node(config, driver, seat, listeners, &admin, announce, stop).await,
            None if args.is_read_only() => {
                serve_read_only(config, driver, args.checkpoint.as_deref(), listeners, &admin, announce, stop).await?
            }
            None => serve_alone(config, driver, listeners, &admin, stop).await?,
        }
        Ok(Exit::End)
    };
    tokio::select! {
        exit = life => exit.map(|exit| if *must_stop.borrow() { Exit::End } else { exit }),
        () = gives_up => bail!("ended before everything was stored"),
    }
}

async fn serve_alone(
    config: &Config,
    driver: Driver,
    listeners: &[Listener],
    admin: &Admin,
    stop: impl AsyncFn(),
) -> anyhow::Result<()> {
    let outside = system();
    let mut server = tokio::select! {
        server = Server::start(config, listeners, admin, &outside, move || driver.ring()) => server?,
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
    tell_systemd(NotifyState::Ready);
}

/// It does nothing unless systemd has asked for it.
pub(crate) fn tell_systemd(state: NotifyState<'_>) {
    sd_notify::notify(&[state]).unwrap_or_else(|error| tracing::warn!("cannot notify systemd: {error}"));
}
