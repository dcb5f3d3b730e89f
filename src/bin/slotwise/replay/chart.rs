//! The drawing that the plots share: a page, line charts labelled at their ends, stacked bars.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
pub(super) use plotters::style::RGBColor;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::PolicyName;
use super::format;
use crate::text::printable;

pub(super) type ChartArea<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const LINE_COLORS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(204, 121, 167), RGBColor(0, 158, 115)];
/// For the parts of a bar, and unlike the lines' so that none is taken for a policy.
pub(super) const PART_COLORS: [RGBColor; 3] =
    [RGBColor(51, 52, 96), RGBColor(176, 128, 16), RGBColor(136, 34, 85)];
pub(super) const GREY: RGBColor = RGBColor(120, 120, 120);
pub(super) const PALE: RGBColor = RGBColor(220, 220, 220);
const INK: RGBColor = RGBColor(30, 30, 30);
const GRID: RGBColor = RGBColor(236, 236, 236);

const WIDTH: u32 = 960;
const MARGIN: i32 = 24;
const TITLE_HEIGHT: u32 = 76;
/// Room to the right of a chart for the labels of its lines.
const LABELS_WIDTH: u32 = 200;
const LINE_HEIGHT: i32 = 18;
const PARAGRAPH_PITCH: u32 = 22;
const BAR_PITCH: i32 = 32;
/// The text on either side of the bars gets room for at most this many letters.
const MAX_BAR_LETTERS: usize = 45;

/// An SVG page with a headline, and whatever `draw` puts in the `height` below it.
pub(super) fn page(
    headline: &str,
    subtitle: &str,
    height: u32,
    draw: impl FnOnce(&ChartArea) -> Result<()>,
) -> Result<String> {
    let mut svg = String::new();
    {
        let size = (WIDTH, TITLE_HEIGHT + height);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        write(&page, headline, (MARGIN, 30), bold(25))?;
        write(&page, subtitle, (MARGIN, 57), plain(17, GREY))?;
        draw(&page.split_vertically(TITLE_HEIGHT).1)?;
        page.present()?;
    }
    Ok(svg)
}

fn plain(size: u32, color: RGBColor) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&color).pos(Pos::new(HPos::Left, VPos::Center))
}

fn bold(size: u32) -> TextStyle<'static> {
    TextStyle { font: ("sans-serif", size, FontStyle::Bold).into_font(), ..plain(size, INK) }
}

fn write(area: &ChartArea, text: &str, at: (i32, i32), style: TextStyle) -> Result<()> {
    // The backend escapes markup; these are the characters that XML cannot hold at all.
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    Ok(area.draw_text(&text, &style, at)?)
}

/// The height that [`paragraph`] takes for so many lines.
pub(super) fn paragraph_height(lines: usize) -> u32 {
    (lines as u32 + 1) * PARAGRAPH_PITCH
}

pub(super) fn paragraph(area: &ChartArea, lines: &[String]) -> Result<()> {
    let middles = (12..).step_by(PARAGRAPH_PITCH as usize);
    lines
        .iter()
        .zip(middles)
        .try_for_each(|(it, down)| write(area, it, (MARGIN, down), plain(17, INK)))
}

/// A user's name, cut to fit a label.
pub(super) fn short(name: &str) -> String {
    match name.char_indices().nth(16) {
        Some((end, _)) => format!("{}...", &name[..end]),
        None => name.into(),
    }
}

const MAX_POINTS: usize = 4096;
const THINNED_COLUMNS: f64 = 500.0;

/// Points from left to right. Long curves are thinned, but keep their peaks and troughs.
#[derive(Default)]
pub(super) struct Curve(Vec<(f64, f64)>);

impl Curve {
    pub(super) fn push(&mut self, x: f64, y: f64) {
        self.0.push((x, y));
        if self.0.len() > MAX_POINTS {
            self.thin();
        }
    }

    /// Keeps the last value up to `x`, and changes it there.
    pub(super) fn step(&mut self, x: f64, y: f64) {
        match self.0[..] {
            [.., (_, before), (_, last)] if before == y && last == y => drop(self.0.pop()),
            [.., (_, last)] if last != y => self.push(x, last),
            _ => {}
        }
        self.push(x, y);
    }

    /// Carries it on, unchanged, as far as `x`.
    pub(super) fn end_at(&mut self, x: f64) {
        self.step(x, self.last().1);
    }

    pub(super) fn points(&self) -> &[(f64, f64)] {
        &self.0
    }

    pub(super) fn last(&self) -> (f64, f64) {
        self.0.last().copied().unwrap_or_default()
    }

    pub(super) fn peak(&self) -> f64 {
        self.0.iter().map(|point| point.1).fold(0.0, f64::max)
    }

    fn thin(&mut self) {
        let width = (self.last().0 / THINNED_COLUMNS).max(f64::MIN_POSITIVE);
        let mut kept = Vec::with_capacity(MAX_POINTS);
        for column in self.0.chunk_by(|a, b| (a.0 / width) as u64 == (b.0 / width) as u64) {
            let by_height = |a: &usize, b: &usize| column[*a].1.total_cmp(&column[*b].1);
            let lowest = (0..column.len()).min_by(by_height).unwrap_or(0);
            let highest = (0..column.len()).max_by(by_height).unwrap_or(0);
            let picks = [0, lowest.min(highest), lowest.max(highest), column.len() - 1];
            kept.extend(picks.map(|index| column[index]));
        }
        kept.dedup();
        self.0 = kept;
    }
}

/// What the numbers along an axis are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AxisUnit {
    Percent,
    Count,
    Seconds,
}

pub(super) struct ChartLine<'a> {
    label: String,
    pub(super) curve: &'a Curve,
    color: RGBColor,
    is_reference: bool,
}

impl<'a> ChartLine<'a> {
    pub(super) fn new(label: impl ToString, curve: &'a Curve, color: RGBColor) -> ChartLine<'a> {
        ChartLine { label: label.to_string(), curve, color, is_reference: false }
    }

    /// A line that is wide and pale, so that it shows behind another that follows it.
    pub(super) fn reference(
        label: impl ToString,
        curve: &'a Curve,
        color: RGBColor,
    ) -> ChartLine<'a> {
        ChartLine { is_reference: true, ..ChartLine::new(label, curve, color) }
    }
}

pub(super) fn color_of(policy: PolicyName) -> RGBColor {
    LINE_COLORS[policy as usize]
}

/// A point of a chart that has its own label.
pub(super) struct ChartSpot {
    pub(super) at: (f64, f64),
    pub(super) label: String,
    pub(super) color: RGBColor,
}

pub(super) struct LineChart<'a> {
    pub(super) heading: String,
    pub(super) x_title: String,
    pub(super) x: (Range<f64>, AxisUnit),
    pub(super) y: (Range<f64>, AxisUnit),
    pub(super) lines: Vec<ChartLine<'a>>,
    pub(super) marks: Vec<ChartSpot>,
}

impl LineChart<'_> {
    pub(super) fn draw(&self, area: &ChartArea) -> Result<()> {
        let ((x, x_unit), (y, y_unit)) = (&self.x, &self.y);
        let unit_of =
            |unit: &AxisUnit, end: f64| (*unit == AxisUnit::Seconds).then(|| time_unit(end));
        let (scale, x_title) = unit_of(x_unit, x.end)
            .map_or((1.0, self.x_title.clone()), |(it, name)| {
                (it, format!("{name} {}", self.x_title))
            });
        let (y_scale, heading) = unit_of(y_unit, y.end)
            .map_or((1.0, self.heading.clone()), |(it, name)| {
                (it, format!("{}, in {name}", self.heading))
            });
        let scaled = |(across, up): (f64, f64)| (across / scale, up.min(y.end) / y_scale);
        write(area, &heading, (MARGIN, 16), bold(18))?;
        let mut chart = ChartBuilder::on(area)
            .margin_top(42)
            .margin_right(LABELS_WIDTH)
            .margin_bottom(10)
            .x_label_area_size(46)
            .y_label_area_size(80)
            .build_cartesian_2d(
                x.start / scale..x.end / scale,
                y.start / y_scale..y.end / y_scale,
            )?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .axis_style(PALE)
            .y_labels(if *y_unit == AxisUnit::Count { (y.end as usize + 2).min(8) } else { 8 })
            .label_style(("sans-serif", 16).into_font().color(&GREY))
            .x_label_formatter(&|value| tick(*value, *x_unit))
            .y_label_formatter(&|value| tick(*value, *y_unit))
            .x_desc(printable(&x_title))
            .draw()?;

        let (left, top) = area.get_base_pixel();
        let mut labels = Vec::new();
        for line in &self.lines {
            let visible =
                line.curve.points().iter().filter(|at| at.0 >= x.start && at.1 >= y.start);
            let points = visible.copied().map(scaled);
            let style = match line.is_reference {
                true => line.color.mix(0.35).stroke_width(7),
                false => line.color.stroke_width(2),
            };
            let mut points: Vec<_> = points.collect();
            if *x_unit == AxisUnit::Percent {
                // Points fall on whole pixels, so a slope through too many looks like stairs.
                let last = points.last().copied();
                points.dedup_by(|next, kept| next.0 - kept.0 < (x.end - x.start) / 80.0);
                points.extend(last);
            }
            chart.draw_series(LineSeries::new(points, style))?;
            let end = scaled((x.end, line.curve.last().1.max(y.start)));
            let (across, down) = chart.backend_coord(&end);
            labels.extend(
                (!line.label.is_empty()).then_some(((across - left + 10, down - top), line)),
            );
        }
        let mut taken: Option<(i32, i32)> = None;
        for ChartSpot { at, label, color } in &self.marks {
            let (across, down) = chart.backend_coord(&scaled(*at));
            let (across, down) = (across - left, down - top);
            area.draw(&Circle::new((across, down), 7, color.filled()))?;
            // A label goes above the one before, if it would lie across it.
            let before = taken.filter(|it| it.0.abs_diff(across) < 220 && it.1.abs_diff(down) < 22);
            let above = before.map_or(down, |it| it.1 - 22);
            area.draw(&PathElement::new([(across, down), (across + 6, above - 12)], color))?;
            write(area, label, (across + 8, above - 20), bold(18).color(color))?;
            taken = Some((across, above));
        }
        let floor = chart.backend_coord(&scaled((x.start, y.start))).1 - top;
        write_line_labels(area, labels, floor)
    }
}

/// Writes each label beside the end of its line, moved as needed to keep them apart.
fn write_line_labels(
    area: &ChartArea,
    mut labels: Vec<((i32, i32), &ChartLine)>,
    floor: i32,
) -> Result<()> {
    labels.sort_by(|a, b| b.1.curve.last().1.total_cmp(&a.1.curve.last().1));
    let mut next_free = i32::MIN;
    for (index, ((across, down), line)) in labels.iter().enumerate() {
        let lowest = floor - (labels.len() - 1 - index) as i32 * LINE_HEIGHT;
        let down = next_free.max(*down).min(lowest);
        write(area, &line.label, (*across, down), plain(17, line.color))?;
        next_free = down + LINE_HEIGHT;
    }
    Ok(())
}

fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    units.into_iter().find(|(unit, _)| seconds >= 3.0 * unit).unwrap_or((1.0, "seconds"))
}

fn tick(value: f64, unit: AxisUnit) -> String {
    match unit {
        AxisUnit::Percent => format!("{}%", format::number(value)),
        AxisUnit::Count if (value - value.round()).abs() > 1e-6 => String::new(),
        AxisUnit::Count | AxisUnit::Seconds => format::number(value),
    }
}

pub(super) struct ChartBar {
    pub(super) name: String,
    /// One value for each of the chart's parts.
    pub(super) values: Vec<f64>,
    pub(super) note: String,
}

pub(super) struct BarChart {
    pub(super) heading: String,
    pub(super) parts: Vec<(String, RGBColor)>,
    pub(super) bars: Vec<ChartBar>,
    /// Whether each part of a bar shows its value.
    pub(super) has_figures: bool,
}

impl BarChart {
    pub(super) fn height(&self) -> u32 {
        (76 + BAR_PITCH * self.bars.len() as i32) as u32
    }

    pub(super) fn draw(&self, area: &ChartArea) -> Result<()> {
        write(area, &self.heading, (MARGIN, 16), bold(18))?;
        let mut across = MARGIN;
        for (name, color) in &self.parts {
            area.draw(&Rectangle::new([(across, 36), (across + 12, 48)], color.filled()))?;
            write(area, name, (across + 17, 42), plain(16, INK))?;
            across += 36 + 7 * name.chars().count() as i32;
        }
        let longest = self.bars.iter().map(|bar| bar.values.iter().sum()).fold(1e-9, f64::max);
        let room_for = |text: fn(&ChartBar) -> &str| {
            let letters = self.bars.iter().map(|bar| text(bar).chars().count()).max().unwrap_or(0);
            40 + 7 * letters.min(MAX_BAR_LETTERS) as u32
        };
        let start = room_for(|bar| &bar.name).max(120);
        let end = WIDTH - room_for(|bar| &bar.note).max(LABELS_WIDTH);
        let pixels_per_unit = f64::from(end - start) / longest;
        for (bar, middle) in self.bars.iter().zip((76..).step_by(BAR_PITCH as usize)) {
            write(area, &bar.name, (MARGIN, middle), plain(17, INK))?;
            let mut left = start as i32;
            for (value, (_, color)) in bar.values.iter().zip(&self.parts) {
                let right = left + (value * pixels_per_unit).round() as i32;
                let corners = [(left, middle - 12), (right, middle + 12)];
                if right > left {
                    area.draw(&Rectangle::new(corners, color.filled()))?;
                }
                let figure = format::number((value * 10.0).round() / 10.0);
                if self.has_figures && right - left > 10 + 8 * figure.len() as i32 {
                    let ink = if *color == PALE { INK } else { WHITE };
                    write(area, &figure, (left + 6, middle), plain(16, ink))?;
                }
                left = right;
            }
            write(area, &bar.note, (left + 10, middle), plain(17, INK))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_stays_small_and_in_order_and_keeps_its_peak_and_end() {
        let mut curve = Curve::default();
        for x in 0..50_000 {
            curve.step(f64::from(x), if x == 777 { 99.0 } else { f64::from(x % 7) });
        }
        assert!(curve.points().len() <= MAX_POINTS);
        assert!(curve.points().is_sorted_by_key(|point| point.0));
        assert_eq!((curve.peak(), curve.last()), (99.0, (49_999.0, 5.0)));
    }
}
