//! Checkpoints, backups, restores and replicas, on a small volume and on a large one.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;
use tempfile::TempDir;
use zf_wire::Dialect;

use crate::DEFAULT_MSIZE;
use crate::client::{Client, Endpoint, Lane, ROOT};
use crate::daemon::{await_ready, free_address};
use crate::meter::Process;
use crate::pattern::{Name, Pattern};
use crate::server::{Cache, Instance, Launch, Server, Source};
use crate::table::{Column, Figure, Table, Target};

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
    let mut tree = Tree { endpoint: instance.endpoint.clone(), contents: Pattern::fresh(false), files: 0 };
    let owned = instance.owned.as_mut().expect("we have started it");
    let node = &owned.nodes[0];
    let time = |words: &[&str]| {
        let began = Instant::now();
        node.ask(words).map(|()| began.elapsed().as_secs_f64() * 1e3)
    };
    tree.add(files)?;
    column.push(Figure::cost("ms for a checkpoint right after filling it", time(&["checkpoint", "create", "filled"])?));
    await_rest(node.daemon.process())?;
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        tree.add(CHANGES)?;
        times.push(time(&["checkpoint", "create", &round.to_string()])?);
    }
    column.push(spread(&format!("ms for a checkpoint after {CHANGES} new files"), times));

    let copy = &copy.path().to_string_lossy();
    column.push(Figure::cost("ms for a first backup to a directory", time(&["backup", copy])?));
    tree.add(CHANGES)?;
    column.push(Figure::cost(&format!("ms for the next, after {CHANGES} new files"), time(&["backup", copy])?));

    if owned.store.is_some() {
        let (_replica, endpoint) = node.spawn_replica()?;
        let lags = (0..ROUNDS).map(|_| tree.lag_of(&endpoint)).collect::<Result<_>>()?;
        column.push(spread("ms from an fsync until a replica shows it", lags).target(Target::AtMost(1000.0)));
    }

    owned.nodes[0].daemon.stop(Signal::TERM)?;
    let began = Instant::now();
    owned.nodes[0].ask(&["checkpoint", "restore", "filled"])?;
    column.push(Figure::cost("ms to restore the first checkpoint", began.elapsed().as_secs_f64() * 1e3));
    owned.start_again(Cache::Kept)?;
    tree.verify(files)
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

/// Numbered files in numbered directories.
struct Tree {
    endpoint: Endpoint,
    contents: Pattern,
    files: u64,
}

impl Tree {
    fn add(&mut self, count: u64) -> Result<Client> {
        let (client, new) = (Client::connect(&self.endpoint, 1)?, self.files..self.files + count);
        let dirs = new.start.div_ceil(PER_DIR)..new.end.div_ceil(PER_DIR);
        client.for_each(|_| dirs.clone(), async |lane, n| lane.mkdir(ROOT, &Name::new(n)).await)?;
        client.for_each(
            |_| new.clone(),
            async |lane, n| {
                lane.put_file(ROOT, &[&Name::new(n / PER_DIR)], &Name::new(n), self.contents.derive(n), FILE_BYTES)
                    .await
                    .map(drop)
            },
        )?;
        self.files = new.end;
        Ok(client)
    }

    /// In milliseconds, for one new file.
    fn lag_of(&mut self, replica: &Endpoint) -> Result<f64> {
        let (reader, contents) = (Client::connect(replica, 1)?, self.contents.derive(self.files));
        let (dir, name) = (Name::new(self.files / PER_DIR), Name::new(self.files));
        // At any point of the replica's round.
        sleep(Duration::from_millis(fastrand::u64(..1000)));
        self.add(1)?.once(async |lane| lane.fsync(lane.open(ROOT, &[&dir, &name]).await?).await)?;
        let began = Instant::now();
        let shows = async |lane: Lane<'_>| lane.verify_file(ROOT, &[&dir, &name], contents, FILE_BYTES).await;
        await_ready("the replica", || Ok(reader.once(shows)))?;
        Ok(began.elapsed().as_secs_f64() * 1e3)
    }

    /// It has just the first `files`.
    fn verify(&self, files: u64) -> Result<()> {
        let client = Client::connect(&self.endpoint, 1)?;
        client.once(async |lane| lane.verify_listing(ROOT, &[], 0..files.div_ceil(PER_DIR)).await)?;
        client.for_each(
            |_| 0..files.div_ceil(PER_DIR),
            async |lane, n| {
                lane.verify_listing(ROOT, &[&Name::new(n)], n * PER_DIR..files.min((n + 1) * PER_DIR)).await
            },
        )
    }
}
