//! Databases that fsync each commit, on the mount of a pair whose store is far away.

mod postgres;
mod sqlite;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Signal, geteuid};
use zf_wire::Dialect;

use self::postgres::Postgres;
use self::sqlite::Sqlite;
use crate::mount::Mounted;
use crate::server::{Cache, Server, Source};
use crate::table::{Figure, Table};
use crate::{DEFAULT_MSIZE, seconds};

#[derive(clap::Args)]
pub struct Settings {
    /// The directory of initdb, postgres, pgbench and psql
    #[arg(long, value_name = "DIR")]
    postgres: PathBuf,
    /// The round trip to the store
    #[arg(long, default_value_t = 20)]
    store_ms: u64,
    /// How long each database works
    #[arg(long, default_value = "10", value_parser = seconds)]
    secs: Duration,
}

trait Database {
    /// Commits for that long, and checks that exactly those transactions are there. Returns their number.
    fn work(&mut self, time: Duration) -> Result<u64>;
}

type Databases = [(&'static str, Box<dyn Database>); 2];

impl Settings {
    pub fn run(&self, servers: &[Server]) -> Result<()> {
        let launch = |server: &Server| match &server.source {
            Source::Launched(launch) => launch.clone(),
            Source::Running { .. } => unreachable!("the parser takes only binaries"),
        };
        let mut table = Table::new(servers);
        table.measure("own mount", servers, false, |server, column| {
            server.start(Dialect::Z, DEFAULT_MSIZE)?.finish_after(|instance| {
                let pair = instance.owned.as_mut().expect("we started it");
                // PostgreSQL refuses to run as root.
                let flags: &[&str] = if geteuid().is_root() { &["--access", "all"] } else { &[] };
                let mounted = Mounted::start(&launch(server).program, pair, flags)?;
                let mut databases = self.create(mounted.path())?;
                pair.proxy().set_delay(Duration::from_millis(self.store_ms));
                for (name, database) in &mut databases {
                    column.push(self.rate(name, database.work(self.secs)?));
                }
                for (name, database) in &mut databases {
                    let leader = &mut pair.nodes[0].daemon;
                    let count = thread::scope(|scope| {
                        let kill = scope.spawn(|| {
                            thread::sleep(self.secs / 2);
                            leader.stop(Signal::KILL)
                        });
                        let count = database.work(self.secs);
                        kill.join().expect("killing does not panic").and(count)
                    })?;
                    column.push(self.rate(&format!("{name} through a kill -9 of the leader"), count));
                    pair.nodes[0].respawn(Cache::Kept)?;
                    pair.await_connected()?;
                }
                pair.proxy().set_delay(Duration::ZERO);
                Ok(())
            })
        });

        let scratch = launch(&servers[0]).scratch.canonicalize()?;
        let local = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in(scratch)?;
        for (name, mut database) in self.create(local.path())? {
            println!(
                "On the local disk, {name} makes {} transactions a second.\n",
                self.rate(name, database.work(self.secs)?)
            );
        }
        table.finish()
    }

    fn create(&self, dir: &Path) -> Result<Databases> {
        let postgres = Postgres::create(&self.postgres, &dir.join("postgres")).context("cannot set PostgreSQL up")?;
        let sqlite = Sqlite::create(&dir.join("sqlite.db")).context("cannot set SQLite up")?;
        Ok([("pgbench", Box::new(postgres)), ("SQLite", Box::new(sqlite))])
    }

    fn rate(&self, name: &str, count: u64) -> Figure {
        Figure::rate(&format!("{name}, transactions a second"), count as f64 / self.secs.as_secs_f64())
    }
}
