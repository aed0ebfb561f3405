//! The figures of the scenarios, as one Markdown table with a column for each server.

use std::{fmt, thread};

use anyhow::{Result, ensure};

use crate::report::{figure, met_or_missed, table_heading};
use crate::server::{OURS, Server};

/// One server's value for one row.
pub struct Figure {
    name: String,
    value: Option<f64>,
    note: String,
    better: Better,
    target: Option<Target>,
}

#[derive(Clone, Copy)]
enum Better {
    Lower,
    Higher,
    Neither,
}

/// What zerofs-fast aims for.
#[derive(Clone, Copy)]
pub enum Target {
    TimesBetter(f64),
    AtMost(f64),
    Under(f64),
}

impl Figure {
    /// A figure that should be low.
    pub fn cost(name: &str, value: impl Into<Option<f64>>) -> Self {
        Self { name: name.into(), value: value.into(), note: String::new(), better: Better::Lower, target: None }
    }

    /// A figure that should be high.
    pub fn rate(name: &str, value: f64) -> Self {
        Self { better: Better::Higher, ..Self::cost(name, value) }
    }

    /// A figure that explains others, and is not compared.
    pub fn fact(name: &str, value: impl Into<Option<f64>>) -> Self {
        Self { better: Better::Neither, ..Self::cost(name, value) }
    }

    pub fn note(self, note: impl fmt::Display) -> Self {
        Self { note: note.to_string(), ..self }
    }

    pub fn note_if(self, applies: bool, note: impl fmt::Display) -> Self {
        if applies { self.note(note) } else { self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    fn times_better_than(&self, peer: &Self) -> Option<f64> {
        let ratio = match self.better {
            Better::Lower => peer.value? / self.value?,
            Better::Higher => self.value? / peer.value?,
            Better::Neither => return None,
        };
        ratio.is_finite().then_some(ratio)
    }

    fn verdict(&self, ratio: Option<f64>) -> Option<String> {
        let (aim, met) = match self.target? {
            Target::TimesBetter(times) => (format!("{times}×"), ratio? >= times),
            Target::AtMost(limit) => (format!("at most {limit}"), self.value? <= limit),
            Target::Under(limit) => (format!("under {limit}"), self.value? < limit),
        };
        Some(format!("{aim} {}", met_or_missed(met)))
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            Some(count) if count.fract() == 0.0 => write!(f, "{count}")?,
            Some(value) => f.write_str(&figure(value))?,
            None => f.write_str("none")?,
        }
        if self.note.is_empty() { Ok(()) } else { write!(f, " ({})", self.note) }
    }
}

/// One server's figures for one scenario. They go to standard error as they come, since a row must wait for all.
pub struct Column {
    title: String,
    figures: Vec<Figure>,
    failed: bool,
}

impl Column {
    fn new(title: String) -> Self {
        Self { title, figures: Vec::new(), failed: false }
    }

    pub fn push(&mut self, figure: Figure) {
        eprintln!("{}: {}: {figure}", self.title, figure.name);
        self.figures.push(figure);
    }

    fn fail(&mut self, error: &anyhow::Error) {
        eprintln!("{} failed: {error:#}", self.title);
        self.failed = true;
    }
}

/// Ours, if it takes part, is the first column.
pub struct Table {
    has_ours: bool,
    failures: usize,
}

impl Table {
    /// Prints the heading.
    pub fn new(servers: &[Server]) -> Self {
        let names: Vec<_> = servers.iter().map(|server| server.name.as_str()).collect();
        print!("{}", table_heading(&[&["Scenario", "Figure"][..], &names, &["Ours is better by", "Target"]].concat()));
        Self { has_ours: names[0] == OURS, failures: 0 }
    }

    /// Runs a scenario's `trial` on each server, and prints its rows. Servers that would not disturb each other, such
    /// as idle ones, can run `at_once`.
    pub fn measure(
        &mut self,
        scenario: &str,
        servers: &[Server],
        at_once: bool,
        trial: impl Fn(&Server, &mut Column) -> Result<()> + Sync,
    ) {
        let try_on = &|server: &Server| {
            let mut column = Column::new(format!("{scenario} on {}", server.name));
            // This server should not pay for the dirty pages of the last.
            rustix::fs::sync();
            if let Err(error) = trial(server, &mut column) {
                column.fail(&error);
            }
            column
        };
        let columns = match at_once {
            true => thread::scope(|scope| {
                let threads: Vec<_> = servers.iter().map(|server| scope.spawn(move || try_on(server))).collect();
                threads.into_iter().map(|thread| thread.join().expect("a trial does not panic")).collect()
            }),
            false => servers.iter().map(try_on).collect::<Vec<_>>(),
        };
        self.add(scenario, &columns);
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.failures == 0, "{} of the trials failed", self.failures);
        Ok(())
    }

    /// Prints a scenario's rows. Every server gives the same figures in the same order, until it fails.
    fn add(&mut self, scenario: &str, columns: &[Column]) {
        let longest = columns.iter().map(|column| &column.figures).max_by_key(|figures| figures.len());
        for (row, Figure { name, .. }) in longest.into_iter().flatten().enumerate() {
            let of = |column: usize| columns.get(column)?.figures.get(row);
            let values = join((0..columns.len()).map(|column| of(column).map(Figure::to_string).unwrap_or_default()));
            let ours = of(0).filter(|_| self.has_ours);
            let ratio = ours.zip(of(1)).and_then(|(ours, peer)| ours.times_better_than(peer));
            let verdict = ours.and_then(|ours| ours.verdict(ratio)).unwrap_or_default();
            let ratio = ratio.map(|ratio| figure(ratio) + "×").unwrap_or_default();
            println!("| {scenario} | {name} | {values} | {ratio} | {verdict} |");
        }
        let failures = columns.iter().filter(|column| column.failed).count();
        if failures > 0 {
            let outcomes =
                join(columns.iter().map(|column| if column.failed { "**failed**" } else { "passed" }.into()));
            println!("| {scenario} | outcome | {outcomes} | | |");
        }
        self.failures += failures;
    }
}

fn join(cells: impl Iterator<Item = String>) -> String {
    cells.collect::<Vec<_>>().join(" | ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_above_one_favours_ours_whichever_way_the_figure_runs() {
        assert_eq!(Figure::cost("", 2.0).times_better_than(&Figure::cost("", 6.0)), Some(3.0));
        assert_eq!(Figure::rate("", 2.0).times_better_than(&Figure::rate("", 4.0)), Some(0.5));
        assert_eq!(Figure::cost("", 0.0).times_better_than(&Figure::cost("", 6.0)), None);
        assert_eq!(Figure::cost("", None).target(Target::AtMost(2.0)).verdict(None), None);
    }
}
