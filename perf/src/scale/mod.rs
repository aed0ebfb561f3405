//! Fills one server with far more than its memory holds, and compares what operations cost at a tenth of the way and
//! at the end.

mod results;
mod run;
mod volume;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use self::results::{Results, Stage};
use self::run::Run;
use self::volume::{LEAST_BIG_MIB, TREE, Volume};
use crate::client::{Client, ROOT};
use crate::daemon::seconds_for;
use crate::meter::Meter;
use crate::report::write_json;
use crate::server::{Instance, Launch, OURS, Server, Source};
use crate::tree::Tree;
use crate::workload::MIB;
use crate::{Protocol, positive, seconds};

/// How far the server's peak memory may exceed its setting.
const MEMORY_ALLOWANCE_MB: f64 = 150.0;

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
    /// How many operations of each kind to time at random places, at each size
    #[arg(long, default_value_t = 100_000)]
    probes: u64,
    /// The most small files to read back at each size
    #[arg(long, default_value_t = 2_000_000)]
    read_back: u64,
    /// At full size, go on creating files for this long, and then overwrite the big file for as long
    #[arg(long, value_parser = seconds)]
    sustain_secs: Option<Duration>,
    /// How many windows to report that in
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    windows: u32,
    /// Time an import of this many local files into a new server
    #[arg(long, default_value_t = 0)]
    import_files: u64,
    /// Likewise for one local file of this size
    #[arg(long, default_value_t = 0.0)]
    import_gb: f64,
    /// The server's memory setting, against which its peak is judged
    #[arg(long, default_value_t = 0.25, value_parser = positive)]
    pub memory_size_gb: f64,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    protocol: Protocol,
}

impl Scale {
    /// What was measured before a failure is still reported.
    pub fn run(&self, server: &Server) -> Result<()> {
        let ours = match &server.source {
            Source::Launched(launch) if server.name == OURS => Some(launch),
            _ => None,
        };
        let imports = [(self.import_files, 0), (0, mib(self.import_gb))].into_iter().filter(|&sizes| sizes != (0, 0));
        let imports = imports.map(|sizes| Ok((ours.context("only --ours can import")?, sizes)));
        let imports = imports.collect::<Result<Vec<_>>>()?;
        let (big_mib, least_gb) = (mib(self.big_gb), (10 * LEAST_BIG_MIB * MIB) as f64 / 1e9);
        ensure!(big_mib == 0 || big_mib / 10 >= LEAST_BIG_MIB, "--big-gb must be 0, or at least {least_gb:.2}");

        let mut results = Results::new(self.memory_size_gb);
        let mut measure = || {
            if self.files > 0 || big_mib > 0 {
                self.protocol
                    .start(server)?
                    .finish_after(|instance| self.grow(instance, ours.is_some(), &mut results))?;
            }
            imports.iter().try_for_each(|&(launch, sizes)| {
                self.protocol.start(server)?.finish_after(|instance| self.import(instance, launch, sizes, &mut results))
            })
        };
        let outcome = measure();
        print!("{}", results.verdicts());
        outcome.and(write_json(self.json.as_deref(), &results))
    }

    fn grow(&self, instance: &mut Instance, is_ours: bool, results: &mut Results) -> Result<()> {
        let client = Client::connect(&instance.endpoint, 1)?;
        let (removal, volume) = (client.removals()?[0], self.new_volume(&client)?);
        volume.create(&client)?;
        drop(client);

        let mut run = Run { scale: self, instance, results, volume, stage: Stage::Tenth };
        for (stage, divisor) in [(Stage::Tenth, 10), (Stage::Full, 1)] {
            run.stage = stage;
            run.grow_to(self.files / divisor, mib(self.big_gb) / divisor)?;
            run.probe(removal)?;
            run.restart(is_ours)?;
            run.read_back()?;
        }
        if let Some(length) = self.sustain_secs {
            run.sustain(length)?;
            run.stage = Stage::Afterwards;
            run.read_back()?;
        }
        if run.instance.owned.is_none() {
            Client::connect(&run.instance.endpoint, 1)?.remove_tree(removal, ROOT, run.volume.dir.as_bytes())?;
        }
        Ok(())
    }

    fn import(
        &self,
        instance: &Instance,
        ours: &Launch,
        (files, mib): (u64, u64),
        results: &mut Results,
    ) -> Result<()> {
        let mut volume = self.new_volume(&Client::connect(&instance.endpoint, 1)?)?;
        let source = TempDir::with_prefix_in("zf-perf-", &ours.scratch)?;
        volume.create_local(source.path(), files, mib).context("cannot write the files to import")?;
        // The import's fsyncs should not wait behind its source's dirty pages.
        rustix::fs::sync();

        let mut command = Command::new(&ours.program);
        command.arg("import").arg(source.path()).arg(instance.endpoint.address.to_string());
        let name = if files > 0 { format!("{files} files") } else { format!("{mib} MiB in one file") };
        results.timing(Stage::Import, &name, seconds_for(command.args(["--to", &format!("/{}", volume.dir)]))?);

        let (client, untimed) = (volume.open(&instance.endpoint)?, Meter::new(None));
        volume.tree.verify_listings(&client, &untimed)?;
        volume.tree.verify_files(&client, &untimed, self.read_back)?;
        volume.verify_big(&client, &untimed)
    }

    fn new_volume(&self, client: &Client) -> Result<Volume> {
        let per_dir = if self.per_dir == 0 { u64::MAX } else { self.per_dir };
        Ok(Volume::new(client.make_scratch_dir()?, Tree::new(TREE, per_dir, self.file_bytes)))
    }
}

/// The peak memory that a setting allows.
pub fn allowed_rss_mb(memory_size_gb: f64) -> f64 {
    memory_size_gb * 1e3 + MEMORY_ALLOWANCE_MB
}

fn mib(gb: f64) -> u64 {
    ((gb * 1e9) as u64).div_ceil(MIB)
}
