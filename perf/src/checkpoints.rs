//! Checkpoints, backups, restores and replicas, on a small volume and on a large one.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;
use tempfile::TempDir;
use zf_wire::Dialect;

use crate::DEFAULT_MSIZE;
use crate::client::{Client, Endpoint, ROOT};
use crate::daemon::{await_ready, free_address};
use crate::meter::{Meter, Process};
use crate::server::{Cache, Instance, Launch, Server, Source};
use crate::table::{Column, Figure, Table, Target};
use crate::tree::Tree;

const PER_DIR: u64 = 1000;
const FILE_BYTES: u64 = 256;
/// Each checkpoint follows this many new files.
const CHANGES: u64 = 100;
const ROUNDS: u64 = 15;
/// Longer than the index keeps superseded files.
const REST: Duration = Duration::from_secs(16);

#[derive(clap::Args)]
pub struct Settings {
    /// The sizes of the volumes, in files
    #[arg(long, value_delimiter = ',', default_value = "1000,1000000")]
    files: Vec<u64>,
}

impl Settings {
    pub fn run(&self, servers: &[Server]) -> Result<()> {
        let mut table = Table::new(servers);
        for &files in &self.files {
            table.measure(&format!("{files} files"), servers, false, |server, column| {
                let Source::Launched(launch) = &server.source else { unreachable!("the parser requires a binary") };
                let more_config = format!("\n[servers.rpc]\naddresses = [\"{}\"]\n", free_address()?);
                let server =
                    Server { source: Source::Launched(Launch { more_config, ..launch.clone() }), ..server.clone() };
                fs::create_dir_all(&launch.scratch)?;
                let copy = TempDir::new_in(&launch.scratch)?;
                server.start(Dialect::Z, DEFAULT_MSIZE)?.finish_after(|instance| trial(instance, files, &copy, column))
            });
        }
        table.finish()
    }
}

fn trial(instance: &mut Instance, files: u64, copy: &TempDir, column: &mut Column) -> Result<()> {
    let (mut tree, untimed) = (Tree::new(ROOT, PER_DIR, FILE_BYTES), Meter::new(None));
    let connect = || Client::connect(&instance.endpoint, 1);
    let owned = instance.owned.as_mut().expect("we have started it");
    let node = &owned.nodes[0];
    let time = |words: &[&str]| {
        let began = Instant::now();
        node.ask(words).map(|()| began.elapsed().as_secs_f64() * 1e3)
    };
    tree.add(&connect()?, &untimed, files)?;
    let filled = tree;
    column.push(Figure::cost("ms for a checkpoint right after filling it", time(&["checkpoint", "create", "filled"])?));
    await_rest(node.daemon.process())?;
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        tree.add(&connect()?, &untimed, CHANGES)?;
        times.push(time(&["checkpoint", "create", &round.to_string()])?);
    }
    column.push(spread(&format!("ms for a checkpoint after {CHANGES} new files"), times));

    let copy = &copy.path().to_string_lossy();
    column.push(Figure::cost("ms for a first backup to a directory", time(&["backup", copy])?));
    tree.add(&connect()?, &untimed, CHANGES)?;
    column.push(Figure::cost(&format!("ms for the next, after {CHANGES} new files"), time(&["backup", copy])?));

    if owned.store.is_some() {
        let (_replica, endpoint) = node.spawn_replica()?;
        let lags = (0..ROUNDS).map(|_| lag(&mut tree, &connect()?, &endpoint)).collect::<Result<_>>()?;
        column.push(spread("ms from an fsync until a replica shows it", lags).target(Target::AtMost(1000.0)));
    }

    owned.nodes[0].daemon.stop(Signal::TERM)?;
    let began = Instant::now();
    owned.nodes[0].ask(&["checkpoint", "restore", "filled"])?;
    column.push(Figure::cost("ms to restore the first checkpoint", began.elapsed().as_secs_f64() * 1e3));
    owned.start_again(Cache::Kept)?;
    filled.verify_listings(&connect()?, &untimed)
}

/// The filling is followed by compaction and collection, which would compete for the cores.
fn await_rest(server: Process) -> Result<()> {
    loop {
        let before = server.cpu_time()?;
        sleep(REST);
        if server.cpu_time()? - before < REST / 50 {
            return Ok(());
        }
    }
}

fn spread(name: &str, mut times: Vec<f64>) -> Figure {
    times.sort_by(f64::total_cmp);
    Figure::cost(name, times[times.len() / 2]).note(format!("at most {:.0}", times[times.len() - 1]))
}

/// In milliseconds, for one new file.
fn lag(tree: &mut Tree, client: &Client, replica: &Endpoint) -> Result<f64> {
    let (reader, file) = (Client::connect(replica, 1)?, tree.files);
    let [dir, name] = tree.path(file);
    // At any point of the replica's round.
    sleep(Duration::from_millis(fastrand::u64(..1000)));
    tree.add(client, &Meter::new(None), 1)?;
    client.once(async |lane| lane.fsync(lane.open(ROOT, &[&dir, &name]).await?).await)?;
    let began = Instant::now();
    await_ready("the replica", || Ok(reader.once(async |lane| tree.verify_file(lane, file).await)))?;
    Ok(began.elapsed().as_secs_f64() * 1e3)
}
