//! The options that several commands share: which servers to use, and how to speak to them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use zf_wire::{Dialect, MAX_MSIZE};

use crate::meter::Process;
use crate::pattern::BLOCK;
use crate::server::{DIOD, DISK_SIZE_GB, Flavor, Instance, Launch, NULL, OURS, Server, Source, Variant, ZEROFS};
use crate::size::Size;
use crate::store::StoreLaunch;
use crate::{DEFAULT_MSIZE, positive};

#[derive(Args)]
pub struct Running {
    /// HOST:PORT, or the path of a Unix socket
    address: Option<String>,
    /// The directory to attach to
    #[arg(long, default_value = "")]
    aname: String,
    /// The server's process, for figures on its CPU and memory
    #[arg(long)]
    pid: Option<u32>,
}

impl Running {
    pub fn server(self) -> Option<Server> {
        let name = self.address?;
        let source =
            Source::Running { address: name.as_str().into(), aname: self.aname, process: self.pid.map(Process) };
        Some(Server { name, source })
    }
}

#[derive(Clone, Args)]
pub struct Programs {
    /// Start this zerofs-fast binary
    #[arg(long, value_name = "PATH", requires = "dir")]
    ours: Option<PathBuf>,
    /// Start this diod binary
    #[arg(long, value_name = "PATH", requires = "dir")]
    diod: Option<PathBuf>,
    /// Start this ZeroFS binary
    #[arg(long, value_name = "PATH", requires = "dir")]
    zerofs: Option<PathBuf>,
    /// Start this MinIO binary for each started server, as its storage
    #[arg(long, value_name = "PATH", requires = "dir", conflicts_with = "diod")]
    minio: Option<PathBuf>,
    /// Where started servers keep their data
    #[arg(long, value_name = "SCRATCH")]
    dir: Option<PathBuf>,
    /// Reach started servers by Unix socket, not TCP
    #[arg(long)]
    unix: bool,
    /// Give each node of our pairs a journal
    #[arg(long, requires = "minio")]
    journals: bool,
    /// The size of the disk cache of zerofs-fast and ZeroFS
    #[arg(long, default_value_t = DISK_SIZE_GB, value_parser = positive)]
    disk_size_gb: f64,
}

impl Programs {
    /// With a `proxy_delay`, the servers reach their stores through a proxy.
    pub fn servers(&self, memory_size_gb: f64, pair: bool, proxy_delay: Option<Duration>) -> Vec<Server> {
        let zerofs = Flavor::Zerofs { memory_size_gb, disk_size_gb: self.disk_size_gb };
        let all = [(OURS, &self.ours, zerofs), (DIOD, &self.diod, Flavor::Diod), (ZEROFS, &self.zerofs, zerofs)];
        let server = |(name, program, flavor): (&str, &Option<PathBuf>, _)| {
            let store = self.minio.clone().map(|minio| StoreLaunch { minio, proxy_delay });
            let journals = self.journals && pair && name == OURS;
            let launch = Launch { pair, journals, store, ..self.launch(program.clone()?, flavor) };
            Some(Server { name: name.into(), source: Source::Launched(launch) })
        };
        all.into_iter().filter_map(server).collect()
    }

    /// Like `servers`, with a proxy only where it has a delay to add, since it takes CPU time from them.
    pub fn placed(&self, memory_size_gb: f64, pair: bool, store_ms: u64) -> Vec<Server> {
        self.servers(memory_size_gb, pair, (store_ms > 0).then(|| Duration::from_millis(store_ms)))
    }

    /// ZeroFS does not start in a directory, which lacks conditional writes.
    pub fn in_directory(&self) -> Self {
        Self { minio: None, zerofs: None, ..self.clone() }
    }

    pub fn on_minio(&self, journals: bool) -> Result<Self> {
        ensure!(self.minio.is_some(), "it needs --minio");
        Ok(Self { diod: None, journals, ..self.clone() })
    }

    pub fn null(&self) -> Result<Server> {
        let program = std::env::current_exe().context("cannot find this program, which is the null server")?;
        Ok(Server { name: NULL.into(), source: Source::Launched(self.launch(program, Flavor::Null)) })
    }

    fn launch(&self, program: PathBuf, flavor: Flavor) -> Launch {
        Launch {
            program,
            flavor,
            scratch: self.dir.clone().expect("the parser requires it of whatever starts a server"),
            unix: self.unix,
            pair: false,
            journals: false,
            store: None,
            more_config: String::new(),
            variant: Variant::default(),
        }
    }
}

/// What every server is asked for.
#[derive(Clone, Copy, Args)]
pub struct Protocol {
    /// The dialect to speak; the server called diod is always spoken to in plain
    #[arg(long, default_value = "plain")]
    dialect: DialectName,
    /// The message size to ask for; transfers are split to fit what is granted [default: 1 MiB or the largest of
    /// --sizes, plus 4 KiB]
    #[arg(long, value_parser = clap::value_parser!(u32).range(8192..=i64::from(MAX_MSIZE)))]
    msize: Option<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum DialectName {
    /// 9P2000.L
    Plain,
    /// 9P2000.L.Z
    Z,
}

impl Protocol {
    /// Unless an msize was chosen, asks for one that carries `largest` in one message, or as much of it as any can.
    pub fn fitting(self, largest: Option<Size>) -> Self {
        let needed = largest.map(|size| size.0.next_multiple_of(BLOCK) + BLOCK);
        let fitted = needed.map(|msize| msize.clamp(DEFAULT_MSIZE.into(), MAX_MSIZE.into()) as u32);
        Self { msize: self.msize.or(fitted), ..self }
    }

    pub fn start(&self, server: &Server) -> Result<Instance> {
        let dialect = match self.dialect {
            DialectName::Plain => Dialect::Plain,
            DialectName::Z => Dialect::Z,
        };
        server.start(dialect, self.msize.unwrap_or(DEFAULT_MSIZE))
    }
}

pub fn choose_baseline<'a>(servers: &'a [Server], wanted: Option<&str>) -> Result<Option<&'a str>> {
    let names = || servers.iter().map(|server| server.name.as_str());
    let find = |wanted| names().find(|&name| name == wanted);
    match wanted {
        Some(wanted) => find(wanted).map(Some).with_context(|| format!("no server is called {wanted}")),
        None => {
            let real: Vec<_> = names().filter(|&name| name != NULL).collect();
            Ok(find(DIOD).or(find(ZEROFS)).or(real.last().copied()).filter(|_| real.len() > 1))
        }
    }
}
