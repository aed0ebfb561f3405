//! Scenarios in which a pair starts, idles or loses a node. `docs/benchmarking.md` defines each in words.

mod round;
mod writer;

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rustix::process::Signal;
use zf_wire::Dialect;

use self::round::{Fault, Round};
use self::writer::PAUSE;
use crate::client::{Client, ROOT};
use crate::report::median;
use crate::server::{OURS, Owned, Server};
use crate::table::{Column, Figure, Table, Target};
use crate::{DEFAULT_MSIZE, idle, option_name, or_all, positive, seconds};

/// The wait before a new pair's first fault. ZeroFS logs that it is Connected while its standby may still be choosing
/// a role, and a standby that loses its leader then never takes over.
const SETTLE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// SIGTERM to the leader
    Sigterm,
    /// `zerofs-fast switchover`, which ZeroFS lacks
    Switchover,
    /// kill -9 of the leader
    Kill,
    /// The leader falls silent with its connections open
    HostLost,
    /// The standby falls silent for a while
    StandbyFrozen,
    /// From starting both nodes on an empty store to a write while Connected
    FirstStart,
    /// Requests and CPU while nothing happens
    Idle,
}

#[derive(clap::Args)]
pub struct Settings {
    /// Scenarios to run, separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    scenarios: Vec<Scenario>,
    /// The most times that a scenario is repeated on each server
    #[arg(short, long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Begin no further round once a scenario has taken this long on a server
    #[arg(long, default_value = "15", value_parser = seconds)]
    budget_secs: Duration,
    /// Further clients, which write 256 KiB files without rest during each fault
    #[arg(long, default_value_t = 0)]
    load: usize,
    /// The round trip to the store
    #[arg(long, default_value_t = 0)]
    pub store_ms: u64,
    /// Seconds for which the standby is frozen
    #[arg(long, default_value = "7", value_parser = seconds)]
    frozen_secs: Duration,
    /// Seconds of idleness that are counted
    #[arg(long, default_value = "60", value_parser = seconds)]
    idle_secs: Duration,
    /// The memory setting of each node
    #[arg(long, default_value_t = 2.0, value_parser = positive)]
    pub memory_size_gb: f64,
}

impl Settings {
    /// A failure costs only that server's part of that scenario.
    pub fn run(&self, servers: &[Server]) -> Result<()> {
        let mut table = Table::new(servers);
        for &scenario in or_all(&self.scenarios) {
            table.measure(&option_name(&scenario), servers, scenario == Scenario::Idle, |server, column| {
                let mut strike = |fault, target| self.strike(server, column, fault, target);
                match scenario {
                    Scenario::Sigterm => strike(Fault::Signal(Signal::TERM), Target::Under(0.5)),
                    Scenario::Switchover if server.name != OURS => Ok(()),
                    Scenario::Switchover => strike(Fault::Switchover, Target::Under(0.5)),
                    Scenario::Kill => strike(Fault::Signal(Signal::KILL), Target::Under(1.0)),
                    Scenario::HostLost => strike(Fault::HostLost, Target::AtMost(11.5)),
                    Scenario::StandbyFrozen => strike(Fault::StandbyFrozen(self.frozen_secs), Target::AtMost(1.0)),
                    Scenario::FirstStart => self.first_start(server, column),
                    Scenario::Idle => with_pair(server, |pair| self.idle(pair, column)),
                }
            });
        }
        table.finish()
    }

    /// The numbers of the rounds, for as long as the budget lasts.
    fn rounds(&self) -> impl Iterator<Item = u32> {
        let deadline = Instant::now() + self.budget_secs;
        (0..self.rounds).take_while(move |&round| round == 0 || Instant::now() < deadline)
    }

    /// Repeats a fault on one pair. Rounds that came before a failure are still reported.
    fn strike(&self, server: &Server, column: &mut Column, fault: Fault, target: Target) -> Result<()> {
        with_pair(server, |pair| {
            sleep(SETTLE);
            let mut rounds = Vec::new();
            let result = self.rounds().try_for_each(|number| {
                if number > 0 {
                    fault.repair(pair)?;
                }
                fault.run(pair, self.load).map(|round| rounds.push(round))
            });
            if !rounds.is_empty() {
                report_rounds(column, fault, &rounds, target);
            }
            ensure!(rounds.iter().all(|round| round.lost == 0), "acknowledged files were lost");
            result
        })
    }

    fn first_start(&self, server: &Server, column: &mut Column) -> Result<()> {
        let start = |_| with_pair(server, |pair| Ok(pair.spawned.elapsed().as_secs_f64()));
        let seconds = self.rounds().map(start).collect::<Result<Vec<_>>>()?;
        report_seconds(column, "start to a write while Connected", &seconds, Target::Under(2.0));
        Ok(())
    }

    fn idle(&self, pair: &mut Owned, column: &mut Column) -> Result<()> {
        let (client, solo_count) = (Client::connect(&pair.nodes[0].endpoint(), 1)?, pair.solo_count()?);
        client.once(async |lane| lane.fsync(ROOT).await)?;
        // What was written is indexed a minute later, and the index is then tidied.
        sleep(self.idle_secs * 3 / 2);
        idle::measure(pair, self.idle_secs)?.into_iter().for_each(|figure| column.push(figure));
        ensure!(pair.solo_count()? == solo_count, "the leader went Solo");
        Ok(())
    }
}

/// Gives `work` a new, Connected pair.
fn with_pair<T>(server: &Server, work: impl FnOnce(&mut Owned) -> Result<T>) -> Result<T> {
    let instance = server.start(Dialect::Z, DEFAULT_MSIZE)?;
    instance.finish_after(|instance| work(instance.owned.as_mut().expect("we started the pair")))
}

fn report_rounds(column: &mut Column, fault: Fault, rounds: &[Round], target: Target) {
    let longest: Vec<_> = rounds.iter().map(|round| round.longest_pause.as_secs_f64()).collect();
    report_seconds(column, "longest pause", &longest, target);
    if matches!(fault, Fault::StandbyFrozen(_)) {
        let most = rounds.iter().map(|round| round.pauses as f64).reduce(f64::max);
        let name = format!("pauses over {} s, worst", PAUSE.as_secs_f64());
        column.push(Figure::cost(&name, most).target(Target::AtMost(1.0)));
    }
    let errors = || rounds.iter().flat_map(|round| &round.errors).map(String::as_str);
    let kinds = Vec::from_iter(errors().collect::<BTreeSet<_>>()).join("; ");
    column.push(Figure::fact("client errors", errors().count() as f64).note(kinds).target(Target::AtMost(0.0)));
    let (files, lost) = rounds.iter().fold((0, 0), |(files, lost), round| (files + round.files, lost + round.lost));
    let lost = Figure::fact("acknowledged files lost", lost as f64);
    column.push(lost.note(format!("of {files}")).target(Target::AtMost(0.0)));
}

pub fn report_seconds(column: &mut Column, name: &str, rounds: &[f64], target: Target) {
    let (middle, worst) = (median(rounds.iter().copied()), rounds.iter().copied().reduce(f64::max));
    column
        .push(Figure::cost(&format!("{name}, median, s"), middle).note(format!("of {}", rounds.len())).target(target));
    column.push(Figure::cost(&format!("{name}, worst, s"), worst).target(target));
}
