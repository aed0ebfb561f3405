//! Latency by percentile: a small plot for each cell of a setup, with a line for each server.

use anyhow::Result;
use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;

use super::canvas::{Area, GRID, MUTED, Plot, bold, page, text};
use super::{Section, distinct};
use crate::meter::TAIL;
use crate::report::{Cell, Outcome, median};
use crate::server::{DIOD, NULL, ZEROFS};

const PLOT_HEIGHT: u32 = 170;
/// For zerofs-fast and its variants.
const OUR_COLOURS: [RGBColor; 6] = [
    RGBColor(41, 121, 214),
    RGBColor(130, 80, 223),
    RGBColor(16, 56, 112),
    RGBColor(86, 190, 233),
    RGBColor(204, 121, 167),
    RGBColor(170, 40, 70),
];

pub fn draw(Section { setup, report }: &Section) -> Result<String> {
    let colour = |(index, name): (usize, &str)| match name {
        ZEROFS => RGBColor(230, 126, 34),
        DIOD => RGBColor(0, 158, 115),
        NULL => RGBColor(165, 172, 180),
        _ => OUR_COLOURS[index % OUR_COLOURS.len()],
    };
    let names = report.servers.iter().map(|terms| terms.name.as_str());
    let legend: Vec<_> = names.enumerate().map(|server| (server.1.to_owned(), colour(server))).collect();
    let load = match report.inputs.rate {
        Some(rate) => format!("Open loop at {rate} op/s, counted from when each operation was due."),
        None => "Closed loop, each server at its own highest rate.".into(),
    };
    let titles = [&format!("{}: latency by percentile", setup.title()), &format!("{load} Lower is better.")];

    // With three shapes, each workload has a row to itself.
    let shapes = distinct(report.cells.iter().map(|cell| cell.case.shape)).len();
    let columns = if shapes > 1 { shapes } else { 3 };
    let rows = report.cells.len().div_ceil(columns);
    page(titles.map(String::as_str), &legend, rows as u32 * PLOT_HEIGHT, |body| {
        let areas = body.split_evenly((rows, columns));
        report.cells.iter().zip(&areas).try_for_each(|(cell, area)| draw_cell(area, cell, &legend))
    })
}

fn draw_cell(area: &Area<'_>, cell: &Cell, legend: &[(String, RGBColor)]) -> Result<()> {
    area.draw_text(&format!("{}, {}", cell.case.title(), cell.case.shape), &bold(12.0), (0, 12))?;
    let curves = legend.iter().filter_map(|(server, colour)| Some((curve(cell.of(server)?), *colour)));
    let curves: Vec<_> = curves.collect();
    let heights = || curves.iter().flat_map(|(points, _)| points).map(|&(_, height)| height);
    let Some((least, most)) = heights().reduce(f64::min).zip(heights().reduce(f64::max)) else { return Ok(()) };

    let (bottom, top) = (least.floor(), most.floor() + 1.0);
    let (left, right) = (nines(TAIL[0]), nines(TAIL[TAIL.len() - 1]));
    let plot = Plot::new(&area.margin(30, 28, 46, 24), left..right, bottom..top)?;
    for power in bottom as i32..=top as i32 {
        let height = f64::from(power);
        plot.line([(left, height), (right, height)], GRID, 1)?;
        plot.label(&time_label(power), (left, height), (-6, 0), text(10.0, MUTED, HPos::Right))?;
    }
    for (quantile, name) in [(0.5, "p50"), (0.9, "p90"), (0.99, "p99"), (0.999, "p99.9"), (0.9999, "p99.99")] {
        plot.line([(nines(quantile), bottom), (nines(quantile), top)], GRID, 1)?;
        plot.label(name, (nines(quantile), bottom), (0, 11), text(10.0, MUTED, HPos::Center))?;
    }
    // Ours comes first in the legend, and is drawn last.
    for (points, colour) in curves.into_iter().rev() {
        points.last().map(|&end| plot.dot(end, colour)).transpose()?;
        plot.line(points, colour, 2)?;
    }
    Ok(())
}

/// Nines against the logarithm of the median latency, as far as every round had enough operations.
fn curve(outcome: &Outcome) -> Vec<(f64, f64)> {
    let point = |(index, quantile)| {
        let rounds: Option<Vec<f64>> = outcome.rounds.iter().map(|round| round.tail_us.get(index).copied()).collect();
        Some((nines(quantile), median(rounds?.into_iter())?.log10()))
    };
    TAIL.into_iter().enumerate().map_while(point).collect()
}

/// 2 for 0.99, and 3 for 0.999.
fn nines(quantile: f64) -> f64 {
    -(1.0 - quantile).log10()
}

/// For ten to the `power` microseconds.
fn time_label(power: i32) -> String {
    let unit = (power / 3).clamp(0, 2);
    format!("{} {}", 10f64.powi(power - 3 * unit), ["µs", "ms", "s"][unit as usize])
}
