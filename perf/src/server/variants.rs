//! Several ways to run one zerofs-fast binary, each of which is a server of its own in a comparison.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Launch, OURS, Server, Source};

#[derive(clap::Args)]
pub struct Variants {
    /// Start --ours once with each of these ring drivers, such as compio,glommio,tokio-uring
    #[arg(long, value_delimiter = ',', requires = "ours")]
    rings: Vec<String>,
    /// Start --ours once on each of these numbers of CPUs, such as 1,2
    #[arg(long, value_delimiter = ',', requires = "ours")]
    cores: Vec<usize>,
}

#[derive(Clone, Default)]
pub struct Variant {
    ring: Option<String>,
    cpus: Option<Vec<usize>>,
}

impl Variants {
    /// Puts every combination in the place of ours.
    pub fn expand(&self, servers: Vec<Server>) -> Result<Vec<Server>> {
        let cpu_sets = self.cores.iter().map(|&count| last_cpus(count)).collect::<Result<Vec<_>>>()?;
        let mut expanded = Vec::new();
        for server in servers {
            let (Source::Launched(launch), OURS) = (&server.source, server.name.as_str()) else {
                expanded.push(server);
                continue;
            };
            for ring in each_or_none(&self.rings) {
                for cpus in each_or_none(&cpu_sets) {
                    let variant = Variant { ring: ring.clone(), cpus };
                    let name = variant.name();
                    expanded.push(Server { name, source: Source::Launched(Launch { variant, ..launch.clone() }) });
                }
            }
        }
        Ok(expanded)
    }
}

impl Variant {
    fn name(&self) -> String {
        let cpus = self.cpus.as_ref().map(|cpus| format!("{}cpu", cpus.len()));
        [Some(OURS.into()), self.ring.clone(), cpus].into_iter().flatten().collect::<Vec<_>>().join("-")
    }

    pub fn command(&self, program: &Path) -> Command {
        // taskset becomes the program, so the pid is the server's.
        let mut command = Command::new(if self.cpus.is_some() { Path::new("taskset") } else { program });
        if let Some(cpus) = &self.cpus {
            let list: Vec<_> = cpus.iter().map(usize::to_string).collect();
            command.args(["--cpu-list", &list.join(",")]).arg(program);
        }
        command.envs(self.ring.as_ref().map(|ring| ("ZEROFS_FAST_RING", ring)));
        command
    }
}

/// The last, because interrupts tend to go to the first.
fn last_cpus(count: usize) -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    let mut cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    ensure!((1..=cpus.len()).contains(&count), "--cores must be from 1 to {}, not {count}", cpus.len());
    Ok(cpus.split_off(cpus.len() - count))
}

fn each_or_none<T: Clone>(choices: &[T]) -> Vec<Option<T>> {
    if choices.is_empty() { vec![None] } else { choices.iter().cloned().map(Some).collect() }
}
