//! What the charts have in common: the page, its lettering and its colours.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// What GitHub shows of a README without scaling it.
const WIDTH: u32 = 880;
const MARGIN: u32 = 20;
/// The title, the subtitle and the legend.
const HEADER_HEIGHT: u32 = 92;
const FONTS: &str = "system-ui, Segoe UI, Helvetica, Arial, sans-serif";

pub const INK: RGBColor = RGBColor(31, 35, 40);
pub const MUTED: RGBColor = RGBColor(101, 109, 118);
pub const GRID: RGBColor = RGBColor(226, 230, 235);

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Returns an SVG on white, so that it can be read on a dark page too. `draw` gets `height` pixels below the header.
pub fn page(
    [title, subtitle]: [&str; 2],
    legend: &[(String, RGBColor)],
    height: u32,
    draw: impl FnOnce(Area<'_>) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, (WIDTH, HEADER_HEIGHT + height + MARGIN / 2)).into_drawing_area();
        root.fill(&WHITE)?;
        let (header, body) = root.margin(0, MARGIN / 2, MARGIN, MARGIN).split_vertically(HEADER_HEIGHT);
        header.draw_text(title, &bold(18.0), (0, 26))?;
        header.draw_text(subtitle, &text(12.5, MUTED, HPos::Left), (0, 49))?;
        let mut x = 0;
        for (name, colour) in legend {
            header.draw(&Rectangle::new([(x, 68), (x + 11, 79)], colour.filled()))?;
            header.draw_text(name, &text(12.0, INK, HPos::Left), (x + 16, 74))?;
            x += 40 + 13 * name.len() as i32 / 2;
        }
        draw(body)?;
        root.present()?;
    }
    Ok(svg)
}

pub fn text(pixels: f64, colour: RGBColor, anchor: HPos) -> TextStyle<'static> {
    font(pixels).color(&colour).pos(Pos::new(anchor, VPos::Center))
}

pub fn bold(pixels: f64) -> TextStyle<'static> {
    TextStyle { font: font(pixels).style(FontStyle::Bold), ..text(pixels, INK, HPos::Left) }
}

fn font(pixels: f64) -> FontDesc<'static> {
    // The SVG backend divides sizes by this.
    (FONTS, pixels * 1.24).into_font()
}

/// An area with coordinates of its own.
pub struct Plot<'a>(DrawingArea<SVGBackend<'a>, Cartesian2d<RangedCoordf64, RangedCoordf64>>);

impl<'a> Plot<'a> {
    /// `x` runs from left to right, and `y` from bottom to top.
    pub fn new(area: &Area<'a>, x: Range<f64>, y: Range<f64>) -> Result<Self> {
        Ok(Self(ChartBuilder::on(area).build_cartesian_2d(x, y)?.plotting_area().clone()))
    }

    pub fn line(&self, points: impl Into<Vec<(f64, f64)>>, colour: RGBColor, width: u32) -> Result<()> {
        Ok(self.0.draw(&PathElement::new(points, colour.stroke_width(width)))?)
    }

    pub fn dot(&self, at: (f64, f64), colour: RGBColor) -> Result<()> {
        Ok(self.0.draw(&Circle::new(at, 2, colour.filled()))?)
    }

    pub fn bar(&self, corners: [(f64, f64); 2], colour: RGBColor) -> Result<()> {
        Ok(self.0.draw(&Rectangle::new(corners, colour.filled()))?)
    }

    /// `shift` is in pixels, and may lead out of the area.
    pub fn label(&self, words: &str, at: (f64, f64), shift: (i32, i32), style: TextStyle<'_>) -> Result<()> {
        Ok(self.0.draw(&(EmptyElement::at(at) + Text::new(words.to_owned(), shift, style)))?)
    }
}
