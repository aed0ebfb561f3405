//! Takes servers in turn through each cell, so that drift in the machine hits all alike.

mod supply;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::supply::Supply;
use crate::Protocol;
use crate::client::{Client, ROOT, Removal};
use crate::meter::{Meter, Sample};
use crate::report::{Cell, Report, Rounds, Terms};
use crate::server::{NULL, Placement, Server, Source};
use crate::size::Size;
use crate::workload::{Bench, Case, Inputs, Job, Limits, Shape, Workload};

/// What to measure, and for how long.
#[derive(clap::Args)]
pub struct Plan {
    /// Workloads to run, separated by commas [default: getattr to write-fsync; for pairs and distant stores, create,
    /// random-write, seq-write and write-fsync]
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Shapes to run them in, separated by commas
    #[arg(short, long, value_delimiter = ',', default_value = "depth1,depth32,conns16")]
    shapes: Vec<Shape>,
    /// The sizes of each read or write, such as 512,64K,10M [default: each workload's own]
    #[arg(long, value_delimiter = ',')]
    sizes: Vec<Size>,
    #[command(flatten)]
    inputs: Inputs,
    /// Seconds in each measurement
    #[arg(short, long, default_value = "2", value_parser = crate::seconds)]
    duration: Duration,
    /// Measurements of each server in each cell
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// End a measurement early once it has written this much
    #[arg(long, default_value_t = 30.0, value_parser = crate::positive)]
    write_limit_gb: f64,
    /// How many ZeroFS pairs to start at once; they idle until their turn
    #[arg(long, default_value = "6")]
    start_together: NonZeroUsize,
    #[command(flatten)]
    protocol: Protocol,
}

impl Plan {
    /// Prints each cell as it completes and has the report so far saved. It goes on after a server has failed in one.
    pub fn run(
        &self,
        servers: &[Server],
        baseline: Option<&str>,
        mut save: impl FnMut(&Report) -> Result<()>,
    ) -> Result<Report> {
        let placement = servers[0].placement();
        let cases = self.cases(placement);
        let protocol = self.protocol.fitting(self.sizes.iter().copied().max());
        let (measurements, together) = (cases.len() * self.rounds as usize, self.start_together.get());
        let mut supplies: Vec<_> =
            servers.iter().map(|server| Supply::new(server, protocol, measurements, together)).collect();
        let mut report = Report {
            servers: agree_terms(&mut supplies)?,
            baseline: baseline.map(Into::into),
            placement,
            inputs: self.inputs,
            seconds: self.duration.as_secs_f64(),
            rounds: self.rounds,
            cells: Vec::new(),
        };
        print!("{}", report.heading());
        for case in cases {
            let cell = Cell::new(&report, case, self.measure_cell(&mut supplies, &report.servers, case));
            print!("{}", report.rows(&cell));
            report.cells.push(cell);
            save(&report)?;
        }
        print!("{}", report.verdict());
        Ok(report)
    }

    fn cases(&self, placement: Placement) -> Vec<Case> {
        let is_plain = placement == Placement::default();
        let usual: &[_] = if is_plain { &Workload::STANDARD } else { &Workload::WRITERS };
        let mut cases = Vec::new();
        for &workload in if self.workloads.is_empty() { usual } else { &self.workloads } {
            let sizes = match workload.usual_size() {
                Some(_) if !self.sizes.is_empty() => self.sizes.iter().copied().map(Some).collect(),
                usual => vec![usual],
            };
            for size in sizes {
                cases.extend(self.shapes.iter().map(|&shape| Case { workload, shape, size }));
            }
        }
        cases
    }

    /// Returns each server's rounds, or its first failure, after which it is left out.
    fn measure_cell(&self, supplies: &mut [Supply<'_>], terms: &[Terms], case: Case) -> Vec<Rounds> {
        let mut all: Vec<Rounds> = supplies.iter().map(|_| Ok(Vec::new())).collect();
        for _ in 0..self.rounds {
            for ((supply, terms), rounds) in supplies.iter_mut().zip(terms).zip(&mut all) {
                let Ok(samples) = rounds else { continue };
                if terms.name == NULL && !case.workload.has_ceiling() {
                    continue;
                }
                match self.measure(supply, terms.removal, case) {
                    Ok(sample) => samples.push(sample),
                    Err(error) => {
                        eprintln!("{} {} failed on {}: {error:#}", case.title(), case.shape, terms.name);
                        *rounds = Err(error);
                    }
                }
            }
        }
        all
    }

    fn measure(&self, supply: &mut Supply<'_>, removal: Removal, case: Case) -> Result<Sample> {
        let limits = Limits { duration: self.duration, written_bytes: (self.write_limit_gb * 1e9) as u64 };
        let job = Job { case, inputs: self.inputs, limits, removal };
        supply.take()?.finish_after(|instance| {
            // This server should not pay for the dirty pages of the last.
            rustix::fs::sync();
            let (meter, solo_count) = (Meter::new(instance.processes()), instance.solo_count()?);
            let client = Client::connect(&instance.endpoint, case.shape.connections())?;
            let dir = client.make_scratch_dir()?;
            let sample = case.workload.run(&Bench::new(job, instance, &client, &dir, &meter)?)?;
            let sample = Sample { went_solo: instance.solo_count()? > solo_count, ..sample };
            if matches!(supply.server.source, Source::Running { .. }) {
                // Closing the connections first frees their fids, so that no file outlives its name.
                drop(client);
                Client::connect(&instance.endpoint, 1)?.remove_tree(removal, ROOT, dir.as_bytes())?;
            }
            Ok(sample)
        })
    }
}

/// Asks each server what it supports, and chooses the same messages for as many as possible.
fn agree_terms(supplies: &mut [Supply<'_>]) -> Result<Vec<Terms>> {
    let mut offers: Vec<(String, _, _, Vec<Removal>)> = Vec::new();
    for supply in supplies {
        let name = supply.server.name.clone();
        ensure!(offers.iter().all(|(other, ..)| *other != name), "two servers are called {name}");
        let offer = supply.peek().and_then(|instance| {
            let client = Client::connect(&instance.endpoint, 1)?;
            Ok((name.clone(), instance.endpoint.dialect, client.msize(), client.removals()?))
        });
        offers.push(offer.with_context(|| format!("cannot use {name}"))?);
    }
    let lacking = |how: &Removal| offers.iter().filter(|(.., removals)| !removals.contains(how)).count();
    let terms = offers.iter().map(|(name, dialect, msize, removals)| Terms {
        name: name.clone(),
        dialect: dialect.token().escape_ascii().to_string(),
        msize: *msize,
        removal: removals.iter().copied().min_by_key(lacking).expect("a server has some way to remove"),
    });
    Ok(terms.collect())
}
