//! Takes servers in turn through each cell, a workload in one shape, so that drift in the machine hits all alike.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::client::{Client, Removal};
use crate::meter::{Meter, Sample};
use crate::report::{Cell, Report, Rounds, Terms, write_json};
use crate::server::{Server, Source};
use crate::workload::{Bench, Limits, Shape, Workload};
use crate::{Protocol, or_all};

/// What to measure, and for how long.
#[derive(clap::Args)]
pub struct Plan {
    /// Workloads to run, separated by commas [default: all, or with --pair those that have a target]
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Shapes to run them in, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// Seconds in each measurement
    #[arg(short, long, default_value_t = 2.0, value_parser = crate::positive)]
    duration: f64,
    /// Measurements of each server in each cell
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// End a measurement early once it has written this much
    #[arg(long, default_value_t = 30.0, value_parser = crate::positive)]
    write_limit_gb: f64,
    /// Also write the results, with every round, to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    protocol: Protocol,
}

impl Plan {
    /// Prints each cell as it completes, and goes on after a server has failed in one.
    pub fn run(&self, servers: &[Server], baseline: Option<&str>) -> Result<()> {
        let pair = servers.iter().any(Server::is_pair);
        let workloads = if pair && self.workloads.is_empty() { &Workload::FOR_PAIRS } else { or_all(&self.workloads) };
        let mut report = Report::new(self.agree_terms(servers)?, baseline, pair, self.duration, self.rounds);
        print!("{}", report.heading());
        for &workload in workloads {
            for &shape in or_all(&self.shapes) {
                let cell = Cell::new(&report, workload, shape, self.measure_cell(servers, &report, workload, shape));
                print!("{cell}");
                report.cells.push(cell);
                write_json(self.json.as_deref(), &report)?;
            }
        }
        print!("{}", report.verdict());
        let failures: usize = report.cells.iter().map(|cell| cell.failed.len()).sum();
        ensure!(failures == 0, "{failures} of the measurements failed");
        Ok(())
    }

    /// Returns each server's rounds, or its first failure, after which it is left out.
    fn measure_cell(&self, servers: &[Server], report: &Report, workload: Workload, shape: Shape) -> Vec<Rounds> {
        let mut all: Vec<Rounds> = servers.iter().map(|_| Ok(Vec::new())).collect();
        for _ in 0..self.rounds {
            for ((server, terms), rounds) in servers.iter().zip(&report.servers).zip(&mut all) {
                let Ok(samples) = rounds else { continue };
                match self.measure(server, terms.removal, workload, shape) {
                    Ok(sample) => samples.push(sample),
                    Err(error) => {
                        eprintln!("{workload} {shape} failed on {}: {error:#}", server.name);
                        *rounds = Err(error);
                    }
                }
            }
        }
        all
    }

    /// Asks each server what it supports, and chooses the same messages for as many as possible.
    fn agree_terms(&self, servers: &[Server]) -> Result<Vec<Terms>> {
        let mut offers = Vec::new();
        for (index, server) in servers.iter().enumerate() {
            ensure!(servers[..index].iter().all(|s| s.name != server.name), "two servers are called {}", server.name);
            let offer = self.protocol.start(server)?.finish_after(|instance| {
                let client = Client::connect(&instance.endpoint, 1)?;
                Ok((instance.endpoint.dialect, client.msize(), client.removals()?))
            });
            offers.push(offer.with_context(|| format!("cannot use {}", server.name))?);
        }
        let lacking = |how: &Removal| offers.iter().filter(|(.., removals)| !removals.contains(how)).count();
        let terms = servers.iter().zip(&offers).map(|(server, (dialect, msize, removals))| Terms {
            name: server.name.clone(),
            dialect: dialect.token().escape_ascii().to_string(),
            msize: *msize,
            removal: removals.iter().copied().min_by_key(lacking).expect("a server has some way to remove"),
        });
        Ok(terms.collect())
    }

    fn measure(&self, server: &Server, removal: Removal, workload: Workload, shape: Shape) -> Result<Sample> {
        let duration = Duration::try_from_secs_f64(self.duration)?;
        let limits = Limits { duration, written_bytes: (self.write_limit_gb * 1e9) as u64 };
        // This server should not pay for the dirty pages of the last.
        rustix::fs::sync();
        self.protocol.start(server)?.finish_after(|instance| {
            let (meter, solo_count) = (Meter::new(instance.processes()), instance.solo_count()?);
            let client = Client::connect(&instance.endpoint, shape.connections())?;
            let dir = client.make_scratch_dir()?;
            workload.run(&Bench::new(&client, &dir, &meter, shape, limits, removal)?)?;
            let sample = Sample { went_solo: instance.solo_count()? > solo_count, ..meter.sample()? };
            if matches!(server.source, Source::Running { .. }) {
                // Closing the connections first frees their fids, so that no file outlives its name.
                drop(client);
                Client::connect(&instance.endpoint, 1)?.remove_tree(removal, crate::client::ROOT, dir.as_bytes())?;
            }
            Ok(sample)
        })
    }
}
