//! Medians, ratios and verdicts, as Markdown and as JSON.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::client::Removal;
use crate::meter::Sample;
use crate::server::OURS;
use crate::workload::{Shape, Workload};

/// The headings of the columns that [`Costs`] fills.
pub const COST_COLUMNS: [&str; 6] = ["p50 µs", "p99 µs", "p99.9 µs", "CPU µs/op", "Peak RSS MB", "Generator"];

#[derive(Serialize)]
pub struct Report {
    pub servers: Vec<Terms>,
    baseline: Option<String>,
    pair: bool,
    seconds: f64,
    rounds: u32,
    pub cells: Vec<Cell>,
}

/// How one server was spoken to.
#[derive(Serialize)]
pub struct Terms {
    pub name: String,
    pub dialect: String,
    pub msize: u32,
    pub removal: Removal,
}

/// One workload in one shape, on every server.
#[derive(Serialize)]
pub struct Cell {
    workload: Workload,
    shape: Shape,
    unit: &'static str,
    results: Vec<Outcome>,
    pub failed: Vec<Failure>,
}

/// One server's samples of a cell, or why it has none.
pub type Rounds = Result<Vec<Sample>>;

#[derive(Serialize)]
pub struct Failure {
    server: String,
    error: String,
}

/// One server's rounds of a cell.
#[derive(Serialize)]
struct Outcome {
    server: String,
    rate: f64,
    /// The range of the rounds' rates, as a fraction of their median.
    spread: f64,
    /// Whether a round met the write limit before its time was up.
    cut_short: bool,
    /// In how many rounds a pair's leader went Solo.
    solo_rounds: usize,
    #[serde(flatten)]
    costs: Costs,
    against_baseline: Option<Comparison>,
    rounds: Vec<Sample>,
}

/// The medians of some samples, but for memory, which is their greatest.
#[derive(Serialize)]
pub struct Costs {
    p50_us: f64,
    p99_us: f64,
    p999_us: f64,
    server_cpu_us_per_op: Option<f64>,
    server_peak_rss_mb: Option<f64>,
    generator_load: f64,
}

#[derive(Clone, Copy, Serialize)]
struct Comparison {
    ratio: f64,
    target: Option<f64>,
    /// `None` also if either pair went Solo.
    target_met: Option<bool>,
    p99_better: bool,
}

impl Report {
    pub fn new(servers: Vec<Terms>, baseline: Option<&str>, pair: bool, seconds: f64, rounds: u32) -> Self {
        Self { servers, baseline: baseline.map(Into::into), pair, seconds, rounds, cells: Vec::new() }
    }

    pub fn heading(&self) -> String {
        let mut text = format!("Medians of {} rounds of {} s.\n\n", self.rounds, self.seconds);
        for Terms { name, dialect, msize, removal } in &self.servers {
            text += &format!("- {name}: {dialect}, msize {msize}, unlinks by {removal:?}\n");
        }
        if self.pair {
            text += "- Each is a Connected pair. CPU and memory are the sums over both nodes.\n";
        }
        if self.servers.iter().any(|terms| terms.msize != self.servers[0].msize) {
            text += "- The msizes differ, which affects list, seq-write and seq-read; `--msize` can make them equal.\n";
        }
        if self.servers.iter().any(|terms| terms.removal != self.servers[0].removal) {
            text += "- These servers have no way to unlink in common; WalkAndRemove costs an extra round trip.\n";
        }
        let mut columns = [&["Workload", "Shape", "Server", "Rate", "Spread"][..], &COST_COLUMNS].concat();
        let ratio = self.baseline.as_ref().map(|baseline| format!("Against {baseline}"));
        columns.extend(ratio.iter().flat_map(|ratio| [ratio, "Target", "p99"]));
        text + "\n" + &table_heading(&columns)
    }

    pub fn verdict(&self) -> String {
        let comparisons = self.cells.iter().flat_map(|cell| &cell.results).filter_map(|result| result.against_baseline);
        let (judged, solo): (Vec<_>, Vec<_>) = comparisons
            .filter(|comparison| comparison.target.is_some())
            .partition(|comparison| comparison.target_met.is_some());
        let met = judged.iter().filter(|comparison| comparison.target_met == Some(true)).count();
        let better = judged.iter().filter(|comparison| comparison.p99_better).count();
        let mut text = String::new();
        if !judged.is_empty() {
            text +=
                &format!("\nOf {} cells, {met} meet their target and {better} have the better p99.\n", judged.len());
        }
        if !solo.is_empty() {
            text += &format!("\nCells not judged, because a leader went Solo: {}.\n", solo.len());
        }
        text
    }
}

impl Cell {
    /// `samples` has the rounds of each of the report's servers.
    pub fn new(report: &Report, workload: Workload, shape: Shape, samples: Vec<Rounds>) -> Self {
        let (mut results, mut failed) = (Vec::new(), Vec::new());
        for (Terms { name, .. }, rounds) in report.servers.iter().zip(samples) {
            match rounds {
                Ok(rounds) => results.push(Outcome::new(name, rounds, report.seconds)),
                Err(error) => failed.push(Failure { server: name.clone(), error: format!("{error:#}") }),
            }
        }
        if let Some(peer) = results.iter().find(|result| Some(&result.server) == report.baseline.as_ref()) {
            let peer_solo_rounds = peer.solo_rounds;
            let (peer, peer_rate, peer_p99_us) = (peer.server.clone(), peer.rate, peer.costs.p99_us);
            let target = if report.pair { workload.pair_target(shape, &peer) } else { workload.target(shape, &peer) };
            for result in results.iter_mut().filter(|result| result.server != peer) {
                let ratio = result.rate / peer_rate;
                let target = target.filter(|_| result.server == OURS);
                let target_met =
                    target.filter(|_| result.solo_rounds + peer_solo_rounds == 0).map(|target| ratio >= target);
                let p99_better = result.costs.p99_us < peer_p99_us;
                result.against_baseline = Some(Comparison { ratio, target, target_met, p99_better });
            }
        }
        Self { workload, shape, unit: workload.unit(), results, failed }
    }
}

impl Outcome {
    fn new(server: &str, rounds: Vec<Sample>, seconds: f64) -> Self {
        let rates = || rounds.iter().map(Sample::per_second);
        let rate = median(rates()).expect("there is a round");
        Self {
            server: server.into(),
            rate,
            spread: (rates().fold(rate, f64::max) - rates().fold(rate, f64::min)) / rate,
            cut_short: rounds.iter().any(|round| round.seconds < seconds),
            solo_rounds: rounds.iter().filter(|round| round.went_solo).count(),
            costs: Costs::new(&rounds),
            against_baseline: None,
            rounds,
        }
    }
}

impl Costs {
    pub fn new(samples: &[Sample]) -> Self {
        let median_of = |field: fn(&Sample) -> f64| median(samples.iter().map(field)).expect("there is a sample");
        Self {
            p50_us: median_of(|sample| sample.p50_us),
            p99_us: median_of(|sample| sample.p99_us),
            p999_us: median_of(|sample| sample.p999_us),
            server_cpu_us_per_op: median(samples.iter().filter_map(|sample| sample.server_cpu_us_per_op)),
            server_peak_rss_mb: samples.iter().filter_map(|sample| sample.server_peak_rss_mb).reduce(f64::max),
            generator_load: median_of(|sample| sample.generator_load),
        }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, shape, unit, results, failed } = self;
        for Outcome { server, rate, spread, cut_short, solo_rounds, costs, against_baseline, rounds } in results {
            let (rate, mut note) = (figure(*rate), String::from(if *cut_short { " (cut short)" } else { "" }));
            if *solo_rounds > 0 {
                note += &format!(" (**Solo** in {solo_rounds} of {} rounds)", rounds.len());
            }
            write!(f, "| {workload} | {shape} | {server} | {rate} {unit}{note} | {:.0}% | {costs} |", spread * 100.0)?;
            if let Some(Comparison { ratio, target, target_met, p99_better }) = against_baseline {
                let target =
                    target.map(|target| format!("{target}× {}", target_met.map_or("**not judged**", met_or_missed)));
                let p99 = if *p99_better { "better" } else { "**worse**" };
                write!(f, " {ratio:.2}× | {} | {p99} |", target.unwrap_or_default())?;
            }
            writeln!(f)?;
        }
        failed
            .iter()
            .try_for_each(|Failure { server, .. }| writeln!(f, "| {workload} | {shape} | {server} | **failed** |"))
    }
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let latencies = [self.p50_us, self.p99_us, self.p999_us].map(Some);
        for value in latencies.into_iter().chain([self.server_cpu_us_per_op, self.server_peak_rss_mb]) {
            write!(f, "{} | ", value.map(figure).unwrap_or_default())?;
        }
        write!(f, "{:.0}%", self.generator_load * 100.0)
    }
}

pub fn table_heading(columns: &[&str]) -> String {
    format!("| {} |\n|{}\n", columns.join(" | "), "---|".repeat(columns.len()))
}

pub fn met_or_missed(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

/// About three significant digits, which is all that a measurement has.
pub fn figure(value: f64) -> String {
    match value {
        99_950.0.. => format!("{:.0}k", value / 1e3),
        10_000.0.. => format!("{:.1}k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        0.001..0.1 => format!("{value:.3}"),
        _ => format!("{value:.2}"),
    }
}

pub fn write_json(path: Option<&Path>, results: &impl Serialize) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    std::fs::write(path, serde_json::to_vec_pretty(results)?)
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::{DIOD, ZEROFS};

    #[test]
    fn median_of_odd_even_and_no_values() {
        assert_eq!(median([9.0, 1.0, 2.0].into_iter()), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 4.0].into_iter()), Some(3.0));
        assert_eq!(median([].into_iter()), None);
    }

    fn terms(name: &str) -> Terms {
        Terms { name: name.into(), dialect: "".into(), msize: 0, removal: Removal::Unlinkat }
    }

    #[test]
    fn a_cell_in_which_either_pair_went_solo_is_not_judged() {
        let report = Report::new(vec![terms(OURS), terms(ZEROFS)], Some(ZEROFS), true, 1.0, 1);
        let round =
            |operations, went_solo| Ok(vec![Sample { operations, seconds: 1.0, went_solo, ..Sample::default() }]);
        for (ours, peer, met) in [(false, false, Some(true)), (true, false, None), (false, true, None)] {
            let cell = Cell::new(&report, Workload::Create, Shape::Depth32, vec![round(16, ours), round(1, peer)]);
            let comparison = cell.results[0].against_baseline.unwrap();
            assert_eq!((comparison.target, comparison.target_met), (Some(15.0), met));
            assert_eq!(cell.to_string().contains("Solo"), met.is_none());
        }
    }

    #[test]
    fn a_cell_is_judged_on_medians_against_the_target_of_its_shape() {
        let report = Report::new(vec![terms(OURS), terms(DIOD)], Some(DIOD), false, 1.0, 3);
        let rounds = |counts: [u64; 3], p99_us| {
            counts.map(|operations| Sample { operations, seconds: 1.0, p99_us, ..Sample::default() }).to_vec()
        };
        let samples = || vec![Ok(rounds([900, 400, 300], 20.0)), Ok(rounds([100, 90, 110], 10.0))];
        for (shape, met) in [(Shape::Depth1, true), (Shape::Depth32, false)] {
            let results = Cell::new(&report, Workload::Getattr, shape, samples()).results;
            let ours = results[0].against_baseline.unwrap();
            assert_eq!((ours.ratio, ours.target_met, ours.p99_better), (4.0, Some(met), false));
            assert_eq!(results[0].spread, 1.5);
            assert!(results[1].against_baseline.is_none());
        }
    }
}
