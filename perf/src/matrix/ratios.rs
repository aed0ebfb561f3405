//! The headline chart: for each setup, a bar from 1× to our ratio in every cell, losses included.

use anyhow::Result;
use plotters::style::RGBColor;
use plotters::style::text_anchor::HPos;

use super::canvas::{Area, GRID, INK, MUTED, Plot, bold, page, text};
use super::{Section, distinct};
use crate::server::{OURS, ZEROFS};
use crate::workload::{Case, Shape};

const BAR_HEIGHT: u32 = 11;
/// Between the bars of one workload and the next's.
const GAP: u32 = 8;
const TITLE_HEIGHT: u32 = 44;
const AXIS_HEIGHT: u32 = 30;
/// For the figure at the end of the longest bar.
const FIGURE_WIDTH: u32 = 44;
/// A setup with no more workloads than this gets a third of the page's width, and others a half.
const FEW_WORKLOADS: usize = 6;

struct Bar {
    case: Case,
    ratio: f64,
    went_solo: bool,
}

struct Panel {
    title: String,
    peer: String,
    bars: Vec<Bar>,
}

/// Returns `None` if nothing was compared.
pub fn draw(sections: &[Section]) -> Result<Option<String>> {
    let panels: Vec<_> = sections.iter().filter_map(Panel::new).collect();
    let shapes = distinct(panels.iter().flat_map(|panel| &panel.bars).map(|bar| bar.case.shape));
    let (small, large): (Vec<_>, Vec<_>) = panels.iter().partition(|panel| panel.workloads().len() <= FEW_WORKLOADS);
    let rows: Vec<_> = large.chunks(2).chain(small.chunks(3)).collect();
    let height = |row: &[&Panel]| row.iter().map(|panel| panel.height(&shapes)).max().unwrap_or(0);
    let Some(Section { report, .. }) = sections.first().filter(|_| !rows.is_empty()) else { return Ok(None) };

    let measure = if report.inputs.rate.is_some() { "p99 latency at a fixed rate" } else { "throughput" };
    let subtitle = format!("Ratio of {measure}, on a log scale. Medians of interleaved rounds on one machine.");
    let legend: Vec<_> = shapes.iter().map(|&shape| (look(shape).0.into(), look(shape).1)).collect();
    let titles = ["How many times faster zerofs-fast is", &subtitle];
    let chart = page(titles, &legend, rows.iter().map(|row| height(row)).sum(), |mut rest| {
        for row in &rows {
            let strip;
            (strip, rest) = rest.split_vertically(height(row));
            // Panels that stand side by side share a scale.
            let ratios = row.iter().flat_map(|panel| &panel.bars).map(|bar| bar.ratio);
            let scale = ratios.fold([1.0, 2.0], |[least, most], ratio| [ratio.min(least), ratio.max(most)]);
            let areas = strip.split_evenly((1, row.len()));
            row.iter().zip(&areas).try_for_each(|(panel, area)| panel.draw(area, &shapes, scale))?;
        }
        Ok(())
    });
    chart.map(Some)
}

impl Panel {
    fn new(Section { setup, report }: &Section) -> Option<Self> {
        let (ours, peer) = (&report.servers[0].name, report.baseline.as_ref()?);
        let bars = report.cells.iter().filter_map(|cell| {
            let (ours, peer) = (cell.of(ours)?, cell.of(peer)?);
            let went_solo = ours.solo_rounds + peer.solo_rounds > 0;
            Some(Bar { case: cell.case, ratio: ours.against_baseline?.ratio, went_solo })
        });
        let variant = if ours == OURS { String::new() } else { format!("{ours} ") };
        let peer = match peer.as_str() {
            ZEROFS if report.placement.pair => "a ZeroFS pair",
            ZEROFS => "ZeroFS",
            other => other,
        };
        let peer = format!("{variant}against {peer}");
        Some(Self { title: setup.title(), peer, bars: bars.collect() }).filter(|panel| !panel.bars.is_empty())
    }

    fn workloads(&self) -> Vec<String> {
        distinct(self.bars.iter().map(|bar| bar.case.title()))
    }

    fn height(&self, shapes: &[Shape]) -> u32 {
        TITLE_HEIGHT + self.workloads().len() as u32 * group_height(shapes) + AXIS_HEIGHT
    }

    fn draw(&self, area: &Area<'_>, shapes: &[Shape], [least, most]: [f64; 2]) -> Result<()> {
        area.draw_text(&self.title, &bold(13.0), (0, 14))?;
        area.draw_text(&self.peer, &text(12.0, MUTED, HPos::Left), (0, 31))?;

        let workloads = self.workloads();
        let names_width = 8 + 7 * workloads.iter().map(String::len).max().unwrap_or(0) as u32;
        let area = area.split_vertically(self.height(shapes)).0;
        let area = area.margin(TITLE_HEIGHT, AXIS_HEIGHT, names_width, FIGURE_WIDTH);
        // Downwards and in pixels, so that all bars are equally thick.
        let (left, bottom) = (least.log10(), f64::from(area.dim_in_pixel().1 - 1));
        let plot = Plot::new(&area, left..most.log10(), bottom..0.0)?;

        let pixels_per_decade = f64::from(area.dim_in_pixel().0) / (most / least).log10();
        let steps: &[f64] = if pixels_per_decade > 100.0 { &[1., 2., 5.] } else { &[1.] };
        let ticks = (-3..6).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        for tick in ticks.filter(|tick| (least..=most).contains(tick)) {
            plot.line([(tick.log10(), 0.0), (tick.log10(), bottom)], GRID, 1)?;
            plot.label(&format!("{tick}×"), (tick.log10(), bottom), (0, 10), text(11.0, MUTED, HPos::Center))?;
        }
        for (row, workload) in workloads.iter().enumerate() {
            let (group, thickness) = (f64::from(group_height(shapes)), f64::from(BAR_HEIGHT));
            plot.label(workload, (left, (row as f64 + 0.5) * group), (-8, -1), text(12.0, INK, HPos::Right))?;
            for (place, &shape) in shapes.iter().enumerate() {
                let is_here = |bar: &&Bar| bar.case.shape == shape && bar.case.title() == *workload;
                let Some(bar) = self.bars.iter().find(is_here) else { continue };
                let (end, top) =
                    (bar.ratio.log10(), row as f64 * group + f64::from(GAP / 2) + place as f64 * thickness);
                plot.bar([(0.0, top), (end, top + thickness - 1.0)], look(shape).1)?;
                plot.label(&bar.figure(), (end.max(0.0), top), (4, 5), text(9.5, INK, HPos::Left))?;
            }
        }
        plot.line([(0.0, 0.0), (0.0, bottom)], MUTED, 1)
    }
}

impl Bar {
    fn figure(&self) -> String {
        let decimals = match self.ratio {
            9.95.. => 0,
            1.0.. => 1,
            _ => 2,
        };
        format!("{:.decimals$}×{}", self.ratio, if self.went_solo { " Solo" } else { "" })
    }
}

fn group_height(shapes: &[Shape]) -> u32 {
    shapes.len() as u32 * BAR_HEIGHT + GAP
}

fn look(shape: Shape) -> (&'static str, RGBColor) {
    match shape {
        Shape::Depth1 => ("1 request in flight", RGBColor(134, 188, 240)),
        Shape::Depth32 => ("32 requests in flight", RGBColor(41, 121, 214)),
        Shape::Conns16 => ("16 connections", RGBColor(16, 56, 112)),
        Shape::Conns1000 => ("1,000 connections", RGBColor(130, 80, 223)),
    }
}
