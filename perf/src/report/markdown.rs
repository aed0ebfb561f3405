//! A report as Markdown, in parts, so that each cell can be printed as it completes.

use std::fmt;

use super::{Cell, Comparison, Costs, Failure, Outcome, Report, Terms, median};
use crate::meter::{Beside, Limit};
use crate::server::NULL;

/// The headings of the columns that [`Costs`] fills.
pub const COST_COLUMNS: [&str; 6] = ["p50 µs", "p99 µs", "p99.9 µs", "CPU µs/op", "Peak RSS MB", "Generator"];

impl Report {
    pub fn heading(&self) -> String {
        let remarks: String = self.remarks().iter().map(|remark| format!("- {remark}\n")).collect();
        let mut columns = [&["Workload", "Shape", "Server", "Rate", "Spread"][..], &COST_COLUMNS].concat();
        let against = if self.inputs.rate.is_some() { "Lower p99 than" } else { "Against" };
        let ratio = self.baseline.as_ref().map(|baseline| format!("{against} {baseline}"));
        columns.extend(ratio.iter().flat_map(|ratio| [ratio, "Target", "p99"]));
        columns.push("Notes");
        format!("Medians of {} rounds of {} s.\n\n{remarks}\n{}", self.rounds, self.seconds, table_heading(&columns))
    }

    fn remarks(&self) -> Vec<String> {
        let (servers, placement, inputs) = (&self.servers, self.placement, self.inputs);
        let spoken = servers.iter().map(|Terms { name, dialect, msize, removal }| {
            let canned = if name == NULL { ". It stores nothing, so its replies are not verified." } else { "" };
            format!("{name}: {dialect}, msize {msize}, unlinks by {removal:?}{canned}")
        });
        let when = |applies: bool, remark: &str| applies.then(|| remark.to_owned());
        let others = [
            when(placement.pair, "They run as Connected pairs. CPU and memory are the sums over both nodes."),
            when(placement.journals, "Our nodes have journals."),
            when(placement.store_ms > 0, &format!("The store is {} ms away.", placement.store_ms)),
            inputs.rate.map(|rate| format!("Open loop at {rate} op/s. Latency counts from when an operation was due.")),
            when(inputs.compressible, "The data is compressible."),
            inputs.working_set.map(|size| format!("The working set is {size}.")),
            inputs.lookup_files.map(|count| format!("lookup chooses among {count} files.")),
            when(
                servers.iter().any(|terms| terms.msize != servers[0].msize),
                "The msizes differ, which affects list and large transfers; `--msize` can make them equal.",
            ),
            when(
                servers.iter().any(|terms| terms.removal != servers[0].removal),
                "These servers have no way to unlink in common; WalkAndRemove costs an extra round trip.",
            ),
        ];
        spoken.chain(others.into_iter().flatten()).collect()
    }

    pub fn rows(&self, cell: &Cell) -> String {
        let (case, mut text) = (format!("| {} | {}", cell.case.title(), cell.case.shape), String::new());
        let ceiling = cell.of(NULL).filter(|_| self.inputs.rate.is_none()).map(|null| null.rate);
        for result @ Outcome { server, rate, spread, costs, .. } in &cell.results {
            text +=
                &format!("{case} | {server} | {} {} | {:.0}% | {costs} |", figure(*rate), cell.unit, spread * 100.0);
            if let Some(Comparison { ratio, target, target_met, p99_better }) = result.against_baseline {
                let target =
                    target.map(|target| format!("{target}× {}", target_met.map_or("**not judged**", met_or_missed)));
                let p99 = if p99_better { "better" } else { "**worse**" };
                text += &format!(" {ratio:.2}× | {} | {p99} |", target.unwrap_or_default());
            } else if self.baseline.is_some() {
                text += " | | |";
            }
            text += &format!(" {} |\n", result.notes(ceiling).join("; "));
        }
        cell.failed
            .iter()
            .fold(text, |text, Failure { server, .. }| format!("{text}{case} | {server} | **failed** |\n"))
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

impl Outcome {
    fn notes(&self, ceiling: Option<f64>) -> Vec<String> {
        let paces = || self.rounds.iter().filter_map(|round| round.pace);
        let unsent: u64 = paces().map(|pace| pace.unsent).sum();
        let lag_us = median(paces().map(|pace| pace.lag_p99_us)).filter(|_| self.behind.is_none());
        let notes = [
            ceiling.filter(|_| self.server != NULL).map(|rate| format!("{:.0}% of null", self.rate / rate * 100.0)),
            self.cut_short.then(|| "cut short".into()),
            (self.solo_rounds > 0).then(|| format!("**Solo** in {} of {} rounds", self.solo_rounds, self.rounds.len())),
            self.behind.map(|limit| match limit {
                Limit::Generator => "**the generator fell behind**".into(),
                Limit::Server => "**the server fell behind**".into(),
            }),
            (unsent > 0).then(|| format!("{unsent} never sent, so the tail is longer still")),
            lag_us.map(|lag_us| format!("the generator woke {} µs late at p99", figure(lag_us))),
            self.beside.map(|beside| beside.judge(self.costs.p99_us)),
        ];
        notes.into_iter().flatten().collect()
    }
}

impl Beside {
    fn judge(self, p99_us: f64) -> String {
        let upload = self.segment_upload_us.map(|upload_us| format!(", an upload takes {} µs", figure(upload_us)));
        format!(
            "beside {} MiB/s, p99 is {}× the quiet {} µs{}: {}",
            figure(self.writer_mib_per_s),
            figure(p99_us / self.quiet_p99_us),
            figure(self.quiet_p99_us),
            upload.unwrap_or_default(),
            met_or_missed(p99_us <= self.allowed_p99_us()),
        )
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
