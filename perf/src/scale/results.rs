//! The figures of `scale`, and how they compare with each other.

use std::fmt;

use anyhow::{Context, Result};
use serde::Serialize;

use super::allowed_rss_mb;
use crate::meter::{Meter, Process, Sample};
use crate::report::{COST_COLUMNS, Costs, figure, met_or_missed, table_heading};

/// How much dearer an operation may get, with ten times the size or as time passes.
const MOST_SLOWDOWN: f64 = 2.0;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Tenth,
    Full,
    /// One window of sustained work, counted from 1.
    Window(u32),
    /// After the windows.
    Afterwards,
    Import,
}

/// What a phase's rate counts.
#[derive(Clone, Copy)]
pub enum Unit {
    /// Timed operations, under this name.
    Each(&'static str),
    /// This many entries in all.
    Entries(u64),
}

#[derive(Serialize)]
pub struct Results {
    phases: Vec<Phase>,
    timings: Vec<Timing>,
    peak_rss_mb: Option<f64>,
    allowed_rss_mb: f64,
}

#[derive(Serialize)]
struct Phase {
    stage: Stage,
    name: &'static str,
    unit: &'static str,
    rate: f64,
    /// The server's CPU time for one of what the rate counts.
    cpu_us: Option<f64>,
    #[serde(flatten)]
    sample: Sample,
}

/// Something that is done once.
#[derive(Serialize)]
struct Timing {
    stage: Stage,
    name: String,
    seconds: f64,
}

impl Results {
    /// Prints the heading of the rows that follow.
    pub fn new(memory_size_gb: f64) -> Self {
        print!("{}", table_heading(&[&["Stage", "Phase", "Rate", "Seconds"][..], &COST_COLUMNS].concat()));
        let allowed_rss_mb = allowed_rss_mb(memory_size_gb);
        Self { phases: Vec::new(), timings: Vec::new(), peak_rss_mb: None, allowed_rss_mb }
    }

    /// Measures and prints `work`, unless it turns out to have nothing to do.
    pub fn phase(
        &mut self,
        server: &[Process],
        stage: Stage,
        name: &'static str,
        unit: Unit,
        work: impl FnOnce(&Meter) -> Result<()>,
    ) -> Result<()> {
        let meter = Meter::new(server.iter().copied());
        work(&meter).with_context(|| format!("{name} failed ({stage})"))?;
        let sample = meter.sample()?;
        if sample.operations == 0 {
            return Ok(());
        }
        let (unit, per_operation) = match unit {
            Unit::Each(unit) => (unit, 1.0),
            Unit::Entries(entries) => ("entries/s", entries as f64 / sample.operations as f64),
        };
        let (rate, costs) = (sample.per_second() * per_operation, Costs::new(std::slice::from_ref(&sample)));
        println!("| {stage} | {name} | {} {unit} | {} | {costs} |", figure(rate), figure(sample.seconds));
        self.peak_rss_mb = self.peak_rss_mb.into_iter().chain(sample.server_peak_rss_mb).reduce(f64::max);
        let cpu_us = sample.server_cpu_us_per_op.map(|cpu_us| cpu_us / per_operation);
        self.phases.push(Phase { stage, name, unit, rate, cpu_us, sample });
        Ok(())
    }

    pub fn timing(&mut self, stage: Stage, name: &str, seconds: f64) {
        println!("| {stage} | {name} | | {} |", figure(seconds));
        self.timings.push(Timing { stage, name: name.into(), seconds });
    }

    pub fn verdicts(&self) -> String {
        let memory = self.peak_rss_mb.map(|peak| {
            let allowed = self.allowed_rss_mb;
            format!(
                "\nPeak RSS was {peak:.0} MB against a limit of {allowed:.0} MB: {}.\n",
                met_or_missed(peak <= allowed)
            )
        });
        self.growth() + &self.endurance() + &memory.unwrap_or_default()
    }

    fn growth(&self) -> String {
        let at = |stage| self.phases.iter().filter(move |phase| phase.stage == stage);
        let rows = at(Stage::Tenth).filter_map(|tenth| {
            let full = at(Stage::Full).find(|full| full.name == tenth.name)?;
            let cpu = full.cpu_us.zip(tenth.cpu_us.filter(|&cpu_us| cpu_us > 0.0));
            let cpu = cpu.map(|(full, tenth)| format!("{:.2}×", full / tenth)).unwrap_or_default();
            Some(format!("{} {cpu} |\n", tenth.row_against(full)))
        });
        table(&["Phase", "At a tenth", "At full size", "Time per operation", "CPU per operation"], rows)
    }

    fn endurance(&self) -> String {
        let rows = self.phases.iter().filter(|phase| phase.stage == Stage::Window(1)).map(|first| {
            let windows = self.phases.iter().filter(|phase| phase.name == first.name);
            first.row_against(windows.min_by(|a, b| a.rate.total_cmp(&b.rate)).unwrap_or(first)) + "\n"
        });
        table(&["Phase", "First window", "Slowest window", "Time per operation"], rows)
    }
}

impl Phase {
    fn row_against(&self, later: &Self) -> String {
        let (Self { name, unit, .. }, slowdown) = (self, self.rate / later.rate);
        let (before, after, verdict) =
            (figure(self.rate), figure(later.rate), met_or_missed(slowdown <= MOST_SLOWDOWN));
        format!("| {name} | {before} {unit} | {after} {unit} | {slowdown:.2}×, at most {MOST_SLOWDOWN}× {verdict} |")
    }
}

/// Nothing, if there are no rows.
fn table(columns: &[&str], rows: impl Iterator<Item = String>) -> String {
    let rows: String = rows.collect();
    if rows.is_empty() { rows } else { format!("\n{}{rows}", table_heading(columns)) }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenth => f.write_str("a tenth"),
            Self::Full => f.write_str("full size"),
            Self::Window(number) => write!(f, "window {number}"),
            Self::Afterwards => f.write_str("afterwards"),
            Self::Import => f.write_str("import"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_size_is_held_against_a_tenth_and_the_slowest_window_against_the_first() {
        let phase =
            |(stage, name, rate)| Phase { stage, name, unit: "op/s", rate, cpu_us: None, sample: Sample::default() };
        let phases = [
            (Stage::Tenth, "stat", 100.0),
            (Stage::Tenth, "read", 100.0),
            (Stage::Full, "stat", 50.0),
            (Stage::Full, "read", 40.0),
            (Stage::Afterwards, "stat", 1.0),
            (Stage::Window(1), "write", 90.0),
            (Stage::Window(2), "write", 30.0),
            (Stage::Window(3), "write", 80.0),
        ];
        let text = Results { phases: phases.map(phase).into(), ..Results::new(1.0) }.verdicts();
        let verdicts: Vec<_> =
            text.lines().filter_map(|row| row.split(" | ").find(|cell| cell.contains('×'))).collect();
        assert_eq!(
            verdicts,
            ["2.00×, at most 2× met", "2.50×, at most 2× **missed**", "3.00×, at most 2× **missed** |"]
        );
    }
}
