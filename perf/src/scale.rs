//! Fills one server with far more than its memory holds, restarts it, and reads everything back.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;
use zf_wire::Fid;

use crate::Protocol;
use crate::client::{Client, Lane, ROOT};
use crate::meter::{Meter, Process, Sample};
use crate::pattern::{Name, Pattern};
use crate::report::{COST_COLUMNS, Costs, figure, met_or_missed, table_heading, write_json};
use crate::server::{Instance, Server};
use crate::workload::MIB;

/// How far the server's peak memory may exceed its setting.
const MEMORY_ALLOWANCE_MB: f64 = 150.0;
/// The directory that holds the directories of small files.
const TREE: Fid = Fid(1);
const BIG_FILE: Fid = Fid(2);
const TREE_NAME: &[u8] = b"small";
const BIG_NAME: &[u8] = b"big";

#[derive(clap::Args)]
pub struct Scale {
    /// How many small files to create
    #[arg(long, default_value_t = 2_000_000)]
    files: u64,
    /// How many go in each directory; 0 puts all in one
    #[arg(long, default_value_t = 1000)]
    per_dir: u64,
    /// The size of each
    #[arg(long, default_value_t = 256)]
    file_bytes: u64,
    /// The size of the big file; 0 leaves it out
    #[arg(long, default_value_t = 10.0)]
    big_gb: f64,
    /// The server's memory setting, against which its peak is judged
    #[arg(long, default_value_t = 0.25, value_parser = crate::positive)]
    pub memory_size_gb: f64,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    protocol: Protocol,
}

#[derive(Default, Serialize)]
struct Results {
    phases: Vec<Phase>,
    restart_seconds: Option<f64>,
    peak_rss_mb: Option<f64>,
    allowed_rss_mb: f64,
}

#[derive(Serialize)]
struct Phase {
    name: &'static str,
    unit: &'static str,
    rate: f64,
    #[serde(flatten)]
    sample: Sample,
}

impl Scale {
    pub fn run(&self, server: &Server) -> Result<()> {
        let mut results = Results { allowed_rss_mb: allowed_rss_mb(self.memory_size_gb), ..Results::default() };
        let instance = self.protocol.start(server)?;
        print!("{}", table_heading(&[&["Phase", "Rate", "Seconds"][..], &COST_COLUMNS].concat()));
        instance.finish_after(|instance| self.exercise(instance, &mut results))?;

        println!();
        if let Some(seconds) = results.restart_seconds {
            println!("The restart took {} s.", figure(seconds));
        }
        results.peak_rss_mb =
            results.phases.iter().filter_map(|phase| phase.sample.server_peak_rss_mb).reduce(f64::max);
        if let Some(peak) = results.peak_rss_mb {
            let allowed = results.allowed_rss_mb;
            println!(
                "Peak RSS was {peak:.0} MB against a limit of {allowed:.0} MB: {}.",
                met_or_missed(peak <= allowed)
            );
        }
        write_json(self.json.as_deref(), &results)
    }

    fn exercise(&self, instance: &mut Instance, results: &mut Results) -> Result<()> {
        let contents = Pattern::fresh(false);
        let client = Client::connect(&instance.endpoint, 1)?;
        let dir = client.make_scratch_dir()?;
        let dir = dir.as_bytes();
        self.fill(Pass { client, server: instance.processes(), phases: &mut results.phases }, dir, contents)?;

        if let Some(owned) = &mut instance.owned {
            let start = Instant::now();
            owned.restart()?;
            results.restart_seconds = Some(start.elapsed().as_secs_f64());
        }
        let connect = || Client::connect(&instance.endpoint, 1);
        self.check(
            Pass { client: connect()?, server: instance.processes(), phases: &mut results.phases },
            dir,
            contents,
        )?;

        if instance.owned.is_none() {
            let removal = connect()?.removals()?[0];
            connect()?.remove_tree(removal, ROOT, dir)?;
        }
        Ok(())
    }

    fn fill(&self, mut pass: Pass<'_>, dir: &[u8], contents: Pattern) -> Result<()> {
        pass.client.once(async |lane| {
            lane.walk_to(ROOT, &[dir], BIG_FILE).await?;
            lane.mkdir(BIG_FILE, TREE_NAME).await?;
            lane.walk_to(BIG_FILE, &[TREE_NAME], TREE).await?;
            lane.create(BIG_FILE, BIG_NAME).await
        })?;
        pass.client.for_each(|_| 0..self.dirs(), async |lane, n| lane.mkdir(TREE, &Name::new(n)).await)?;
        pass.phase("create files", "files/s", self.files, |client, meter| {
            timed(client, meter, self.files, async |lane, n| {
                let parent = Name::new(n / self.per_dir());
                lane.put_file(TREE, &[&parent], &Name::new(n), contents.derive(n), self.file_bytes).await.map(drop)
            })
        })?;
        pass.phase("write and fsync big file", "MiB/s", self.big_mib(), |client, meter| {
            timed(client, meter, self.big_mib(), async |lane, n| lane.write(BIG_FILE, contents, n * MIB, MIB).await)?;
            client.once(async |lane| lane.fsync(BIG_FILE).await)
        })
    }

    fn check(&self, mut pass: Pass<'_>, dir: &[u8], contents: Pattern) -> Result<()> {
        pass.client.once(async |lane| {
            lane.walk_to(ROOT, &[dir, TREE_NAME], TREE).await?;
            lane.verify_listing(TREE, &[], 0..self.dirs()).await?;
            lane.walk_to(ROOT, &[dir, BIG_NAME], BIG_FILE).await?;
            lane.open_for_reading(BIG_FILE).await?;
            lane.verify_size(BIG_FILE, self.big_mib() * MIB).await
        })?;
        pass.phase("list directories", "entries/s", self.files, |client, meter| {
            timed(client, meter, self.dirs(), async |lane, n| {
                let files = n * self.per_dir()..self.files.min((n + 1) * self.per_dir());
                lane.verify_listing(TREE, &[&Name::new(n)], files).await
            })
        })?;
        pass.phase("read files", "files/s", self.files, |client, meter| {
            timed(client, meter, self.files, async |lane, n| {
                let parent = Name::new(n / self.per_dir());
                lane.verify_file(TREE, &[&parent, &Name::new(n)], contents.derive(n), self.file_bytes).await
            })
        })?;
        pass.phase("read big file", "MiB/s", self.big_mib(), |client, meter| {
            timed(client, meter, self.big_mib(), async |lane, n| lane.read(BIG_FILE, contents, n * MIB, MIB).await)
        })
    }

    fn per_dir(&self) -> u64 {
        if self.per_dir == 0 { self.files.max(1) } else { self.per_dir }
    }

    fn dirs(&self) -> u64 {
        self.files.div_ceil(self.per_dir())
    }

    fn big_mib(&self) -> u64 {
        ((self.big_gb * 1e9) as u64).div_ceil(MIB)
    }
}

/// The phases on one side of the restart.
struct Pass<'a> {
    client: Client,
    server: Vec<Process>,
    phases: &'a mut Vec<Phase>,
}

impl Pass<'_> {
    /// Measures and prints `work`, which gets through `amount` of whatever `unit` counts.
    fn phase(
        &mut self,
        name: &'static str,
        unit: &'static str,
        amount: u64,
        work: impl FnOnce(&Client, &Meter) -> Result<()>,
    ) -> Result<()> {
        if amount == 0 {
            return Ok(());
        }
        let meter = Meter::new(self.server.clone());
        meter.window(|| work(&self.client, &meter)).with_context(|| format!("cannot {name}"))?;
        let sample = meter.sample()?;
        let (rate, costs) = (amount as f64 / sample.seconds, Costs::new(std::slice::from_ref(&sample)));
        println!("| {name} | {} {unit} | {} | {costs} |", figure(rate), figure(sample.seconds));
        self.phases.push(Phase { name, unit, rate, sample });
        Ok(())
    }
}

/// The peak memory that a setting allows.
pub fn allowed_rss_mb(memory_size_gb: f64) -> f64 {
    memory_size_gb * 1e3 + MEMORY_ALLOWANCE_MB
}

fn timed(client: &Client, meter: &Meter, count: u64, work: impl AsyncFn(Lane<'_>, u64) -> Result<()>) -> Result<()> {
    client.for_each(
        |_| 0..count,
        async |lane, n| {
            let start = Instant::now();
            work(lane, n).await?;
            meter.record(start);
            Ok(())
        },
    )
}
