//! A matrix of senders and receivers for each rail, as SVG.

use super::blame::Finding;
use super::matrix::{Cell, Matrix, RailMatrix};
use super::report::{all_clear, caption};
use super::results::{Attendance, Results, TrafficPattern, show};
use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const FONT: &str = "sans-serif";
const TEXT_PIXELS: i32 = 14;
/// About the width of a letter, and the height of a line.
const LETTER: i32 = 8;
const LINE: i32 = 22;
const MARGIN: i32 = 24;
const PAGE_WIDTH_MIN: i32 = 900;
const PAGE_WIDTH_WANTED: i32 = 1500;
/// A matrix grows to this width by its hosts, and then its cells shrink.
const MATRIX_PIXELS: i32 = 960;
/// The size of a cell with a short figure in it.
const CELL_PIXELS: (i32, i32) = (60, 30);
const FINDINGS_MAX: usize = 30;
/// These differ for the colour-blind too.
const BEST: RGBColor = RGBColor(0, 114, 178);
const SLOW: RGBColor = RGBColor(240, 180, 40);
const FAILED: RGBColor = RGBColor(140, 20, 20);
const UNMEASURED: RGBColor = RGBColor(232, 232, 232);

type Page<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The geometry that all rails' panels share.
struct Grid<'a> {
    results: &'a Results,
    /// The best figure of all, which has the deepest colour.
    best: f64,
    receivers: Vec<usize>,
    labels: Vec<String>,
    label_width: i32,
    cell: (i32, i32),
    /// Whether the cells have room for them.
    has_figures: bool,
}

pub fn svg(results: &Results, matrix: &Matrix, findings: &[Finding]) -> Result<String> {
    let grid = Grid::new(results, matrix);
    let captions =
        results.rails.iter().zip(&matrix.rails).map(|(rail, it)| caption(results, rail, it));
    let captions = Vec::from_iter(captions);
    let (width, height) = grid.size();
    let panel = (width.max(widest(&captions) * 9 / 8) + MARGIN, height + MARGIN);
    let columns = (PAGE_WIDTH_WANTED / panel.0).clamp(1, captions.len().max(1) as i32);
    let rows = (captions.len() as i32 + columns - 1) / columns;
    let page_width = (MARGIN + columns * panel.0).max(PAGE_WIDTH_MIN);

    let mut summary = Vec::from_iter(findings.iter().take(FINDINGS_MAX).map(Finding::to_string));
    let more = findings.len().saturating_sub(FINDINGS_MAX);
    summary.extend((more > 0).then(|| format!("and {more} more")));
    summary.extend(findings.is_empty().then(|| all_clear(results)));
    let letters = ((page_width - 2 * MARGIN) / LETTER) as usize;
    let lines = Vec::from_iter(summary.iter().map(|text| shortened(text, letters)));
    let top = MARGIN + LINE * (lines.len() as i32 + 4);

    let mut text = String::new();
    {
        let pixels = (page_width as u32, (top + rows * panel.1) as u32);
        let page = SVGBackend::with_string(&mut text, pixels).into_drawing_area();
        page.fill(&WHITE)?;
        let title = format!("tidewire bench: {}", results.title());
        page.draw(&Text::new(title, (MARGIN, MARGIN - 6), (FONT, 26)))?;
        for (line, row) in lines.iter().zip(2..) {
            put(&page, line, (MARGIN, MARGIN + LINE * row - 4), HPos::Left, BLACK)?;
        }
        legend(&page, top - LINE - LINE / 2, results)?;
        for ((caption, judged), index) in captions.iter().zip(&matrix.rails).zip(0..) {
            let corner = (MARGIN + index % columns * panel.0, top + index / columns * panel.1);
            page.draw(&Text::new(caption.as_str(), corner, (FONT, 20)))?;
            grid.draw(&page, corner, judged)?;
        }
        page.present()?;
    }
    Ok(text)
}

impl<'a> Grid<'a> {
    fn new(results: &'a Results, matrix: &Matrix) -> Self {
        let hosts = results.hosts.len();
        let receivers = match results.pattern {
            TrafficPattern::AllPairs => Vec::from_iter(0..hosts),
            TrafficPattern::Incast { target } => vec![target],
        };
        let label = |rank: usize| match results.hosts[rank].state {
            Attendance::Present => results.host(rank),
            Attendance::Absent => format!("absent: {}", results.host(rank)),
            Attendance::Lost(_) => format!("lost: {}", results.host(rank)),
        };
        let labels = Vec::from_iter((0..hosts).map(label));
        let cells = matrix.rails.iter().flat_map(|rail| rail.cells.values());
        let figures = cells.filter_map(Cell::figure);
        let best = figures.clone().map(|figure| results.speed(figure)).fold(0.0, f64::max);
        let digits = figures.map(|figure| show(figure).len()).max().unwrap_or(0);
        let wanted = CELL_PIXELS.0.max((LETTER + 1) * (digits as i32 + 1));
        let width = (MATRIX_PIXELS / receivers.len() as i32).clamp(1, wanted);
        let (cell, has_figures) = ((width, width.min(CELL_PIXELS.1)), width == wanted);
        let label_width = widest(&labels) + LETTER;
        Self { results, best, label_width, receivers, labels, cell, has_figures }
    }

    fn size(&self) -> (i32, i32) {
        let (columns, rows) = (self.receivers.len() as i32, self.labels.len() as i32);
        (self.label_width + columns * self.cell.0, 2 * LINE + rows * self.cell.1)
    }

    fn draw(&self, page: &Page, corner: (i32, i32), judged: &RailMatrix) -> Result<()> {
        let (left, top, (width, height)) =
            (corner.0 + self.label_width, corner.1 + 2 * LINE, self.cell);
        // Where cells are small, only every so many have a label.
        let every = |room: i32, cell: i32| ((room + cell - 1) / cell) as usize;
        put(page, "from \\ to", (left - LETTER, top - LINE / 2), HPos::Right, BLACK)?;
        for (to, column) in self.receivers.iter().zip(0..).step_by(every(3 * LETTER, width)) {
            let place = (left + column * width + width / 2, top - LINE / 2);
            put(page, &to.to_string(), place, HPos::Center, BLACK)?;
        }
        for (label, row) in self.labels.iter().zip(0..).step_by(every(TEXT_PIXELS, height)) {
            put(page, label, (left - LETTER, top + row * height + height / 2), HPos::Right, BLACK)?;
        }
        let gap = i32::from(width > 8);
        for from in 0..self.labels.len() {
            for (&to, column) in self.receivers.iter().zip(0..).filter(|(to, _)| **to != from) {
                let (x, y) = (left + column * width, top + from as i32 * height);
                let (fill, ink, text) = self.look(judged.cells.get(&(from, to)));
                page.draw(&Rectangle::new(
                    [(x, y), (x + width - gap, y + height - gap)],
                    fill.filled(),
                ))?;
                if self.has_figures && !text.is_empty() {
                    put(page, &text, (x + width / 2, y + height / 2), HPos::Center, ink)?;
                }
            }
        }
        Ok(())
    }

    /// A cell's colour, that of its text, and the text.
    fn look(&self, cell: Option<&Cell>) -> (RGBColor, RGBColor, String) {
        match cell {
            None => (UNMEASURED, BLACK, String::new()),
            Some(Cell::Failed(_)) => (FAILED, WHITE, "failed".into()),
            Some(&Cell::Slow(figure)) => (SLOW, BLACK, show(figure)),
            Some(&Cell::Good(figure)) => {
                let depth = 0.2 + 0.8 * (self.results.speed(figure) / self.best).clamp(0.0, 1.0);
                let mix = |part: u8| (255.0 - depth * f64::from(255 - part)) as u8;
                let ink = if depth > 0.7 { WHITE } else { BLACK };
                (RGBColor(mix(BEST.0), mix(BEST.1), mix(BEST.2)), ink, show(figure))
            }
        }
    }
}

fn legend(page: &Page, y: i32, results: &Results) -> Result<()> {
    let good = format!("good, in {}: the paler, the slower", results.unit());
    let mut x = MARGIN;
    for (colour, text) in
        [(BEST, &*good), (SLOW, "slow"), (FAILED, "failed"), (UNMEASURED, "not measured")]
    {
        page.draw(&Rectangle::new([(x, y - 7), (x + 20, y + 7)], colour.filled()))?;
        put(page, text, (x + 26, y), HPos::Left, BLACK)?;
        x += 44 + LETTER * text.chars().count() as i32;
    }
    Ok(())
}

fn put(page: &Page, text: &str, place: (i32, i32), anchor: HPos, ink: RGBColor) -> Result<()> {
    // plotters gives a font's size as the height of its line.
    let style =
        (FONT, TEXT_PIXELS * 5 / 4).into_font().color(&ink).pos(Pos::new(anchor, VPos::Center));
    Ok(page.draw(&Text::new(text, place, style))?)
}

fn widest(texts: &[String]) -> i32 {
    LETTER * texts.iter().map(|text| text.chars().count()).max().unwrap_or(0) as i32
}

fn shortened(text: &str, letters: usize) -> String {
    text.char_indices().nth(letters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}
