//! Medians, ratios and verdicts.

mod markdown;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::markdown::{COST_COLUMNS, figure, met_or_missed, table_heading};
use crate::client::Removal;
use crate::meter::{Beside, Limit, Sample};
use crate::server::{OURS, Placement};
use crate::workload::{Case, Inputs};

/// One interleaved run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    pub servers: Vec<Terms>,
    pub baseline: Option<String>,
    #[serde(flatten)]
    pub placement: Placement,
    #[serde(flatten)]
    pub inputs: Inputs,
    pub seconds: f64,
    pub rounds: u32,
    pub cells: Vec<Cell>,
}

/// How one server was spoken to.
#[derive(Clone, Serialize, Deserialize)]
pub struct Terms {
    pub name: String,
    pub dialect: String,
    pub msize: u32,
    pub removal: Removal,
}

/// One case on every server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cell {
    #[serde(flatten)]
    pub case: Case,
    unit: String,
    pub results: Vec<Outcome>,
    failed: Vec<Failure>,
}

/// One server's samples of a cell, or why it has none. They are empty if it sat the cell out.
pub type Rounds = Result<Vec<Sample>>;

#[derive(Clone, Serialize, Deserialize)]
struct Failure {
    server: String,
    error: String,
}

/// One server's rounds of a cell.
#[derive(Clone, Serialize, Deserialize)]
pub struct Outcome {
    server: String,
    rate: f64,
    /// The range of the rounds' rates, as a fraction of their median.
    spread: f64,
    /// Whether a round met the write limit before its time was up.
    cut_short: bool,
    /// In how many rounds a pair's leader went Solo.
    pub solo_rounds: usize,
    /// What kept a round from its fixed rate.
    behind: Option<Limit>,
    #[serde(flatten)]
    costs: Costs,
    /// The medians over the rounds.
    beside: Option<Beside>,
    pub against_baseline: Option<Comparison>,
    pub rounds: Vec<Sample>,
}

/// The medians of some samples, but for memory, which is their greatest.
#[derive(Clone, Serialize, Deserialize)]
pub struct Costs {
    p50_us: f64,
    p99_us: f64,
    p999_us: f64,
    server_cpu_us_per_op: Option<f64>,
    server_peak_rss_mb: Option<f64>,
    generator_load: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Comparison {
    /// How many times better: in rate, or at a fixed rate in p99.
    pub ratio: f64,
    target: Option<f64>,
    /// `None` also if either pair went Solo.
    target_met: Option<bool>,
    p99_better: bool,
}

impl Report {
    pub fn ensure_no_failures<'a>(reports: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let failures: usize = reports.into_iter().flat_map(|report| &report.cells).map(|cell| cell.failed.len()).sum();
        ensure!(failures == 0, "{failures} of the measurements failed");
        Ok(())
    }
}

impl Cell {
    /// `samples` has the rounds of each of the report's servers.
    pub fn new(report: &Report, case: Case, samples: Vec<Rounds>) -> Self {
        let (mut results, mut failed) = (Vec::new(), Vec::new());
        for (Terms { name, .. }, rounds) in report.servers.iter().zip(samples) {
            match rounds {
                Ok(rounds) if rounds.is_empty() => {}
                Ok(rounds) => results.push(Outcome::new(name, case, rounds, report.seconds)),
                Err(error) => failed.push(Failure { server: name.clone(), error: format!("{error:#}") }),
            }
        }
        let mut cell = Self { case, unit: case.unit().0.into(), results, failed };
        let peer = report.baseline.as_ref().and_then(|name| cell.of(name));
        let comparisons: Vec<_> = cell.results.iter().map(|result| result.against(peer?, report, case)).collect();
        cell.results.iter_mut().zip(comparisons).for_each(|(result, comparison)| result.against_baseline = comparison);
        cell
    }

    pub fn of(&self, server: &str) -> Option<&Outcome> {
        self.results.iter().find(|result| result.server == server)
    }
}

impl Outcome {
    fn new(server: &str, case: Case, rounds: Vec<Sample>, seconds: f64) -> Self {
        let rates = || rounds.iter().map(|round| round.per_second() * case.unit().1);
        let rate = median(rates()).expect("there is a round");
        let beside = |field: fn(Beside) -> Option<f64>| median(rounds.iter().filter_map(|round| field(round.beside?)));
        let beside = beside(|round| Some(round.quiet_p99_us)).zip(beside(|round| Some(round.writer_mib_per_s))).map(
            |(quiet_p99_us, writer_mib_per_s)| {
                let segment_upload_us = beside(|round| round.segment_upload_us);
                Beside { quiet_p99_us, segment_upload_us, writer_mib_per_s }
            },
        );
        Self {
            server: server.into(),
            rate,
            spread: (rates().fold(rate, f64::max) - rates().fold(rate, f64::min)) / rate,
            cut_short: rounds.iter().any(|round| round.seconds < seconds),
            solo_rounds: rounds.iter().filter(|round| round.went_solo).count(),
            behind: rounds.iter().find_map(Sample::behind),
            costs: Costs::new(&rounds),
            beside,
            against_baseline: None,
            rounds,
        }
    }

    fn against(&self, peer: &Self, report: &Report, case: Case) -> Option<Comparison> {
        let (p99_us, peer_p99_us) = (self.costs.p99_us, peer.costs.p99_us);
        let ratio = if report.inputs.rate.is_some() { peer_p99_us / p99_us } else { self.rate / peer.rate };
        let target = case.target(report.placement, report.inputs, &peer.server).filter(|_| self.server == OURS);
        let target_met = target.filter(|_| self.solo_rounds + peer.solo_rounds == 0).map(|target| ratio >= target);
        let p99_better = p99_us < peer_p99_us;
        (self.server != peer.server).then_some(Comparison { ratio, target, target_met, p99_better })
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
impl Report {
    /// An empty one, of ours and `peer`.
    pub fn against(peer: &str) -> Self {
        let terms = |name: &str| Terms { name: name.into(), dialect: "".into(), msize: 0, removal: Removal::Unlinkat };
        let (servers, baseline) = (vec![terms(OURS), terms(peer)], Some(peer.into()));
        let (placement, inputs) = Default::default();
        Self { servers, baseline, placement, inputs, seconds: 1.0, rounds: 1, cells: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Pace;
    use crate::server::{DIOD, ZEROFS};
    use crate::size::Size;
    use crate::workload::{Shape, Workload};

    fn case(workload: Workload, shape: Shape) -> Case {
        Case { workload, shape, size: workload.usual_size() }
    }

    fn sample(operations: u64, p99_us: f64) -> Sample {
        Sample { operations, seconds: 1.0, p99_us, ..Sample::default() }
    }

    #[test]
    fn median_of_odd_even_and_no_values() {
        assert_eq!(median([9.0, 1.0, 2.0].into_iter()), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 4.0].into_iter()), Some(3.0));
        assert_eq!(median([].into_iter()), None);
    }

    #[test]
    fn a_cell_in_which_either_pair_went_solo_is_not_judged() {
        let report = Report { placement: Placement { pair: true, ..Placement::default() }, ..Report::against(ZEROFS) };
        let round = |operations, went_solo| Ok(vec![Sample { went_solo, ..sample(operations, 1.0) }]);
        for (ours, peer, met) in [(false, false, Some(true)), (true, false, None), (false, true, None)] {
            let rounds = vec![round(16, ours), round(1, peer)];
            let cell = Cell::new(&report, case(Workload::Create, Shape::Depth32), rounds);
            let comparison = cell.results[0].against_baseline.unwrap();
            assert_eq!((comparison.target, comparison.target_met), (Some(15.0), met));
            assert_eq!(report.rows(&cell).contains("Solo"), met.is_none());
        }
    }

    #[test]
    fn a_cell_is_judged_on_medians_against_the_target_of_its_shape() {
        let rounds = |counts: [u64; 3], p99_us| Ok(counts.map(|operations| sample(operations, p99_us)).to_vec());
        let samples = || vec![rounds([900, 400, 300], 20.0), rounds([100, 90, 110], 10.0)];
        for (shape, met) in [(Shape::Depth1, Some(true)), (Shape::Depth32, Some(false)), (Shape::Conns1000, None)] {
            let results = Cell::new(&Report::against(DIOD), case(Workload::Getattr, shape), samples()).results;
            let ours = results[0].against_baseline.unwrap();
            assert_eq!((ours.ratio, ours.target_met, ours.p99_better), (4.0, met, false));
            assert_eq!(results[0].spread, 1.5);
            assert!(results[1].against_baseline.is_none());
        }
    }

    #[test]
    fn another_size_scales_the_rate_and_has_no_target() {
        let case = Case { size: Some(Size(10 << 20)), ..case(Workload::SeqRead, Shape::Depth1) };
        let cell = Cell::new(&Report::against(DIOD), case, vec![Ok(vec![sample(7, 1.0)]), Ok(vec![sample(1, 1.0)])]);
        assert_eq!((cell.results[0].rate, cell.results[0].against_baseline.unwrap().target), (70.0, None));
    }

    #[test]
    fn a_fixed_rate_compares_tails_and_names_what_fell_behind() {
        let report = Report { inputs: Inputs { rate: Some(1000.0), ..Inputs::default() }, ..Report::against(DIOD) };
        let cases = [(1, 0.5, None), (300, 0.5, Some(Limit::Server)), (300, 0.99, Some(Limit::Generator))];
        for (backlog, generator_load, behind) in cases {
            let pace = Some(Pace { due: 1000, backlog, unsent: 0, lag_p99_us: 0.0 });
            let rounds =
                vec![Ok(vec![Sample { pace, generator_load, ..sample(1000, 10.0) }]), Ok(vec![sample(1000, 50.0)])];
            let cell = Cell::new(&report, case(Workload::Getattr, Shape::Depth1), rounds);
            assert_eq!((cell.results[0].behind, cell.results[0].against_baseline.unwrap().ratio), (behind, 5.0));
            assert_eq!(report.rows(&cell).contains("fell behind"), behind.is_some());
        }
    }

    #[test]
    fn beside_a_writer_p99_may_triple_or_take_one_upload() {
        let cases =
            [(300.0, None, true), (301.0, None, false), (900.0, Some(900.0), true), (901.0, Some(900.0), false)];
        for (p99_us, segment_upload_us, met) in cases {
            let beside = Some(Beside { quiet_p99_us: 100.0, segment_upload_us, writer_mib_per_s: 1.0 });
            let (report, rounds) = (Report::against(DIOD), vec![Ok(vec![Sample { beside, ..sample(1, p99_us) }])]);
            let cell = Cell::new(&report, case(Workload::FsyncBesideWriter, Shape::Depth1), rounds);
            assert_eq!(report.rows(&cell).contains("missed"), !met);
        }
    }
}
