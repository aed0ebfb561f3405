//! The medians of each scenario, and the ratios between scenarios.

use std::fmt;

use clap::ValueEnum;

use super::Scenario;
use super::stopwatch::Outcome;
use crate::option_name;
use crate::report::{figure, median, met_or_missed, table_heading};

const MAX_ADDED_PERCENT: f64 = 10.0;
const MIN_SCALING: f64 = 20.0;

#[derive(Default)]
pub struct Rounds(Vec<(Scenario, Outcome)>);

impl Rounds {
    pub fn push(&mut self, scenario: Scenario, outcome: Outcome) {
        self.0.push((scenario, outcome));
    }

    fn of(&self, wanted: Scenario) -> impl Iterator<Item = &Outcome> {
        self.0.iter().filter(move |(scenario, _)| *scenario == wanted).map(|(_, outcome)| outcome)
    }

    /// Compares within each round, where the machine was most alike. Gives `None` unless both scenarios ran.
    fn compare(&self, a: Scenario, b: Scenario, how: impl Fn(&Outcome, &Outcome) -> f64) -> Option<Spread> {
        let values = || self.of(a).zip(self.of(b)).map(|(a, b)| how(a, b));
        Some(Spread { median: median(values())?, least: values().reduce(f64::min)?, most: values().reduce(f64::max)? })
    }
}

impl fmt::Display for Rounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Scenario::{Checked, CheckedConns64, CheckedDepth64, Naive, Naive64, Unchecked};

        f.write_str(&table_heading(&["Scenario", "Rate, op/s", "p50, ms", "p99, ms", "Device writes per op"]))?;
        for &scenario in Scenario::value_variants().iter().filter(|&&scenario| self.of(scenario).next().is_some()) {
            let cell = |value: fn(&Outcome) -> Option<f64>| {
                median(self.of(scenario).filter_map(value)).map(figure).unwrap_or_default()
            };
            let (rate, writes) = (cell(|one| Some(one.per_second)), cell(|one| one.device_writes_per_op));
            let (p50, p99) = (cell(|one| Some(one.p50_us / 1e3)), cell(|one| Some(one.p99_us / 1e3)));
            writeln!(f, "| {} | {rate} | {p50} | {p99} | {writes} |", option_name(&scenario))?;
        }

        write!(f, "\n{}", table_heading(&["Figure", "Median (least to greatest)", "Target"]))?;
        if let Some(added) = self.compare(Checked, Unchecked, |a, b| (a.p50_us / b.p50_us - 1.0) * 100.0) {
            let verdict = met_or_missed(added.median <= MAX_ADDED_PERCENT);
            writeln!(f, "| latency added by the check, % | {added} | at most {MAX_ADDED_PERCENT} {verdict} |")?;
        }
        for (a, b, target) in [
            (CheckedDepth64, Checked, Some(MIN_SCALING)),
            (CheckedConns64, Checked, Some(MIN_SCALING)),
            (Naive64, Naive, None),
            (Checked, Naive, None),
            (CheckedConns64, Naive64, None),
        ] {
            let Some(times) = self.compare(a, b, |a, b| a.per_second / b.per_second) else { continue };
            let verdict = target.map(|least| format!("at least {least} {}", met_or_missed(times.median >= least)));
            let (a, b, verdict) = (option_name(&a), option_name(&b), verdict.unwrap_or_default());
            writeln!(f, "| rate of {a} over {b} | {times} | {verdict} |")?;
        }
        Ok(())
    }
}

struct Spread {
    median: f64,
    least: f64,
    most: f64,
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} to {})", figure(self.median), figure(self.least), figure(self.most))
    }
}
