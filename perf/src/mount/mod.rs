//! Real programs on real mounts. `docs/benchmarking.md` defines each workload in words.

mod fio;
mod mounted;
mod takeover;
mod tree;

use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;
use zf_wire::Dialect;

pub use self::mounted::Mounted;
use self::tree::Tree;
use crate::report::median;
use crate::server::{OURS, Server, Source};
use crate::table::{Figure, Table, Target};
use crate::{DEFAULT_MSIZE, option_name, or_all};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Workload {
    /// tar x of small files
    Untar,
    /// rm -r of the same
    Remove,
    /// git clone of the same
    GitClone,
    SeqWrite,
    SeqRead,
    /// The same, once the server has cached the file
    SeqReread,
    RandomRead,
    RandomWrite,
    /// 4 KiB writes, each with an fsync
    WriteFsync,
}

#[derive(clap::Args)]
pub struct Settings {
    /// Workloads to run, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The files of untar, remove and git-clone
    #[arg(long, default_value_t = 3000)]
    files: usize,
    /// Run the servers as Connected pairs
    #[arg(long, requires = "minio")]
    pub pair: bool,
    /// Instead, measure the pause of our mount while it holds this many inodes and its leader is lost
    #[arg(long, value_name = "INODES", requires_all = ["pair", "ours"], conflicts_with = "zerofs")]
    takeover: Option<usize>,
}

/// A server, and the binary whose `mount` command reaches it.
struct Setup<'a> {
    server: &'a Server,
    client: &'a Server,
    /// By workload, and then by round.
    results: Vec<Vec<f64>>,
}

fn program(server: &Server) -> &Path {
    let Source::Launched(launch) = &server.source else { unreachable!("the parser takes only binaries") };
    &launch.program
}

impl Settings {
    pub fn run(&self, servers: &[Server]) -> Result<()> {
        if let Some(inodes) = self.takeover {
            return takeover::run(&servers[0], program(&servers[0]), inodes, self.rounds);
        }
        let (workloads, tree) = (or_all(&self.workloads), Tree::generate(self.files)?);
        // Each server with its own mount, and ours with ZeroFS's.
        let pairings = servers.iter().map(|server| (server, server)).chain(servers.first().zip(servers.get(1)));
        let setup = |(server, client)| Setup { server, client, results: vec![Vec::new(); workloads.len()] };
        let mut setups: Vec<_> = pairings.map(setup).collect();
        for _ in 0..self.rounds {
            for setup in &mut setups {
                rustix::fs::sync();
                let title = format!("{} with the mount of {}", setup.server.name, setup.client.name);
                setup.run_round(&title, workloads, &tree).context(title)?;
            }
        }

        let mut table = Table::new(servers);
        for (index, &workload) in workloads.iter().enumerate() {
            for ours in setups.iter().filter(|setup| setup.server.name == servers[0].name) {
                let is_own_mount = ours.client.name == OURS;
                let scenario =
                    format!("{}, {}", option_name(&workload), if is_own_mount { "own mount" } else { "zerofs mount" });
                table.measure(&scenario, servers, false, |server, column| {
                    let setup = if server.name == ours.server.name { ours } else { &setups[1] };
                    column.push(workload.figure(
                        median(setup.results[index].iter().copied()).expect("there was a round"),
                        is_own_mount,
                    ));
                    Ok(())
                });
            }
        }
        table.finish()
    }
}

impl Setup<'_> {
    fn run_round(&mut self, title: &str, workloads: &[Workload], tree: &Tree) -> Result<()> {
        self.server.start(Dialect::Z, DEFAULT_MSIZE)?.finish_after(|instance| {
            let mounted = Mounted::start(program(self.client), instance.owned.as_ref().expect("we started it"), &[])?;
            for (workload, results) in workloads.iter().zip(&mut self.results) {
                let value = workload.run(mounted.path(), tree).with_context(|| option_name(workload))?;
                eprintln!("{title}: {}: {value:.3}", option_name(workload));
                results.push(value);
            }
            Ok(())
        })
    }
}

impl Workload {
    fn run(self, dir: &Path, tree: &Tree) -> Result<f64> {
        match self {
            Self::Untar => tree.untar(dir),
            Self::Remove => tree.remove(dir),
            Self::GitClone => tree.clone_into(dir),
            Self::SeqWrite => Ok(fio::write_in_order(dir)? / fio::MIB),
            Self::SeqRead => Ok(fio::read_in_order(dir)? / fio::MIB),
            Self::SeqReread => Ok(fio::read_in_order(dir).and_then(|_| fio::read_in_order(dir))? / fio::MIB),
            Self::RandomRead => fio::small_blocks(dir, &["--rw=randread"]),
            Self::RandomWrite => fio::small_blocks(dir, &["--rw=randwrite", "--end_fsync=1"]),
            Self::WriteFsync => fio::small_blocks(dir, &["--rw=randwrite", "--fsync=1"]),
        }
    }

    fn figure(self, value: f64, is_own_mount: bool) -> Figure {
        let figure = match self {
            Self::Untar | Self::Remove | Self::GitClone => Figure::cost("seconds", value),
            Self::SeqWrite | Self::SeqRead | Self::SeqReread => Figure::rate("MiB/s", value),
            _ => Figure::rate("operations a second", value),
        };
        match (self, is_own_mount) {
            (Self::Untar, true) => figure.target(Target::TimesBetter(4.0)),
            (Self::Untar, false) | (_, true) => figure.target(Target::TimesBetter(2.0)),
            _ => figure,
        }
    }
}
