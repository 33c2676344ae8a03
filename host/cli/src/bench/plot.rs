//! Latency percentiles and bandwidth by size, as SVG.

use super::case::{Mode, Op, name};
use super::report::shape;
use super::row::{Latency, Row};
use crate::ends::FirstRail;
use crate::printable;
use crate::settings::show_size;
use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use std::ops::Range;

const FONT: &str = "sans-serif";
const PANEL_PIXELS: (u32, u32) = (960, 380);
const LEGEND_PIXELS: u32 = 150;
/// One for each operation. They differ for the colour-blind too.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

/// A name, a figure, and the width and opacity of its line.
type Percentile = (&'static str, fn(Latency) -> u64, u32, f64);
const PERCENTILES: [Percentile; 3] = [
    ("p50", |latency| latency.p50_ns, 3, 1.0),
    ("p99", |latency| latency.p99_ns, 2, 0.55),
    ("p99.9", |latency| latency.p999_ns, 1, 0.35),
];

struct Series {
    label: String,
    style: ShapeStyle,
    /// The size's binary logarithm, and the figure.
    points: Vec<(f64, f64)>,
}

impl Series {
    fn new(rows: &[Row], op: Op, label: String, figure: impl Fn(&Row) -> Option<f64>) -> Self {
        let point = |row: &Row| Some(((row.case.size as f64).log2(), figure(row)?));
        let mut points: Vec<_> =
            rows.iter().filter(|row| row.case.op == op).filter_map(point).collect();
        points.sort_by(|left, right| left.0.total_cmp(&right.0));
        Self { label, style: COLOURS[op as usize].stroke_width(3), points }
    }
}

/// A panel for each kind of figure that the rows have.
pub fn svg(path: &FirstRail, rows: &[Row]) -> Result<String> {
    let latency = |op: Op, (label, pick, width, opacity): Percentile| {
        let micros = |row: &Row| Some((pick(row.latency?).max(1) as f64 / 1e3).log10());
        let series = Series::new(rows, op, format!("{} {label}", name(op)), micros);
        Series { style: series.style.color.mix(opacity).stroke_width(width), ..series }
    };
    let bandwidth = |op| {
        Series::new(rows, op, name(op), |row| {
            (row.is_timed() && row.case.mode == Mode::Rate).then_some(row.gbit_per_s)
        })
    };
    let latencies = Op::ALL.into_iter().flat_map(|op| PERCENTILES.map(|each| latency(op, each)));
    let mut panels =
        vec![(true, Vec::from_iter(latencies)), (false, Op::ALL.map(bandwidth).into())];
    panels.iter_mut().for_each(|(_, all)| all.retain(|series| !series.points.is_empty()));
    panels.retain(|(_, all)| !all.is_empty());

    let mut title = format!("tidewire bench: {}", path.driver);
    title.extend(path.device.iter().map(|device| format!(" on {}", printable(device))));
    title.extend(rows.first().and_then(|row| shape(row.case)).map(|shape| format!(", {shape}")));
    let mut text = String::new();
    {
        let pixels = (PANEL_PIXELS.0, PANEL_PIXELS.1 * panels.len() as u32 + 40);
        let page = SVGBackend::with_string(&mut text, pixels).into_drawing_area();
        page.fill(&WHITE)?;
        let areas = page.titled(&title, (FONT, 24))?.split_evenly((panels.len(), 1));
        for (area, (is_latency, all)) in areas.iter().zip(&panels) {
            draw(area, *is_latency, all)?;
        }
        page.present()?;
    }
    Ok(text)
}

/// Sizes are on a logarithmic scale, and so are latencies.
fn draw(area: &DrawingArea<SVGBackend<'_>, Shift>, is_latency: bool, all: &[Series]) -> Result<()> {
    let bounds = |pick: fn(&(f64, f64)) -> f64| {
        let values = all.iter().flat_map(|series| &series.points).map(pick);
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)))
    };
    let ((left, right), (low, high)) = (bounds(|point| point.0), bounds(|point| point.1));
    let step = ((right - left) / 10.0).ceil().max(1.0) as usize;
    let marks = |from: f64, to: f64, step| (from as i32..=to as i32).step_by(step).map(f64::from);
    let (left, right) = (left.floor(), right.ceil());
    let sizes = Axis(left - 0.5..right + 0.5, marks(left, right, step).collect());
    let figures = if is_latency {
        let (low, high) = (low.floor(), high.floor() + 1.0);
        Axis(low..high, marks(low, high, 1).collect())
    } else {
        let range = 0.0..high * 1.1;
        Axis(range.clone(), RangedCoordf64::from(range).key_points(8))
    };

    let (area, legend) = area.split_horizontally(PANEL_PIXELS.0 - LEGEND_PIXELS);
    let mut chart = ChartBuilder::on(&area);
    chart.margin(16).x_label_area_size(44).y_label_area_size(76);
    let mut chart = chart.build_cartesian_2d(sizes, figures)?;
    let figure = |&value: &f64| {
        let value = if is_latency { 10_f64.powf(value) } else { value };
        ((value * 1e9).round() / 1e9).to_string()
    };
    (chart.configure_mesh())
        .x_desc("Size")
        .y_desc(if is_latency { "Latency (µs)" } else { "Bandwidth (Gbit/s)" })
        .x_label_formatter(&|power| show_size(power.exp2() as u64))
        .y_label_formatter(&figure)
        .label_style((FONT, 16))
        .light_line_style(TRANSPARENT)
        .bold_line_style(BLACK.mix(0.12))
        .draw()?;
    for (Series { label, style, points }, y) in all.iter().zip((24..).step_by(22)) {
        let line = LineSeries::new(points.iter().copied(), style.filled());
        chart.draw_series(line.point_size(style.stroke_width + 1))?;
        legend.draw(&PathElement::new([(0, y), (28, y)], *style))?;
        legend.draw(&Text::new(label.as_str(), (36, y - 6), (FONT, 16)))?;
    }
    Ok(())
}

/// A linear axis with marks at these values.
struct Axis(Range<f64>, Vec<f64>);

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, pixels: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range()).map(value, pixels)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.1.clone()
    }

    fn range(&self) -> Range<f64> {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::case::Case;
    use crate::bench::row::Checked;

    #[test]
    fn a_devices_name_stays_text() {
        let mut path = FirstRail::default();
        path.device = Some("<script>&\u{1}:1".into());
        let case = Case {
            op: Op::Put,
            mode: Mode::Rate,
            size: 1,
            batch: None,
            depth: 1,
            bidirectional: false,
            paced_per_s: None,
        };
        let row = Row { iters: 1, gbit_per_s: 8e-9, ..Row::untimed(case, Checked::default()) };
        let text = svg(&path, &[row]).unwrap();
        assert!(
            text.contains("on &lt;script&gt;&amp;\u{fffd}:1") && !text.contains("<script"),
            "{text}"
        );
    }
}
