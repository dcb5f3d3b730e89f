//! A bar per device, cut into its holders.

use ratatui::prelude::*;
use slotwise::Total;
use slotwise::internal::{Gpu, Inventory};

use super::Scene;
use super::tally::Scoreboard;
use crate::run::jobs::JobNumber;

const MIN_COLUMN_WIDTH: u16 = 19;
const COLUMN_GAP: u16 = 2;
/// Enough of a UUID to tell GPUs apart.
const MAX_LABEL: usize = 12;
/// Red is kept for failures.
const COLOURS: [Color; 5] =
    [Color::Cyan, Color::Green, Color::Yellow, Color::Magenta, Color::LightBlue];

pub(super) fn colour_of(job: JobNumber) -> Color {
    COLOURS[job.get() % COLOURS.len()]
}

struct Bar {
    label: String,
    capacity: Total,
    stretches: Vec<Stretch>,
}

/// The part of a bar that one holder fills.
struct Stretch {
    name: String,
    colour: Color,
    held: Total,
}

/// The GPUs in as many columns as it takes, then a row for the CPUs and one for any host memory.
pub(super) struct Bars {
    gpus: Vec<Bar>,
    host: Vec<Bar>,
    columns: usize,
    rows: usize,
}

impl Bars {
    pub(super) fn new(scene: &Scene<'_>, width: u16, max_gpu_rows: u16) -> Self {
        let Scene { inventory: Inventory { gpus, host: budgets, .. }, tally, .. } = scene;
        let gpus =
            Vec::from_iter((0..).zip(&gpus.list).map(|(at, gpu)| Bar::of_gpu(gpu, at, tally)));
        let needs = || tally.running.values().map(|active| active.job.need);
        let cpus = needs().map(|need| need.cpu).sum();
        let mut host = vec![Bar::of_quantity("CPUs", cpus, budgets.cpus.size, "")];
        let memory: Total = needs().map(|need| Total::from(need.memory.0)).sum();
        if !memory.is_zero() {
            host.push(Bar::of_quantity("Mem", memory, budgets.memory.size, " MiB"));
        }
        let max_rows = usize::from(max_gpu_rows.max(1));
        let max_columns =
            usize::from((width + COLUMN_GAP) / (MIN_COLUMN_WIDTH + COLUMN_GAP)).max(1);
        let columns = gpus.len().div_ceil(max_rows).clamp(1, max_columns);
        let rows = gpus.len().div_ceil(columns).min(max_rows);
        Self { gpus, host, columns, rows }
    }

    pub(super) fn height(&self) -> u16 {
        (self.rows + self.host.len()) as u16
    }
}

impl Widget for Bars {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let [grid, last_rows] =
            area.layout(&Layout::vertical([self.rows as u16, self.host.len() as u16]));
        let labels = self.gpus.iter().chain(&self.host).map(|bar| bar.label.len());
        let label_width = labels.max().unwrap_or(0);
        let columns = Layout::horizontal(vec![Constraint::Fill(1); self.columns]);
        let columns = columns.spacing(COLUMN_GAP).split(grid);
        let cells: Vec<_> = columns.iter().flat_map(|column| column.rows()).collect();
        for (at, (cell, bar)) in cells.iter().zip(&self.gpus).enumerate() {
            if at + 1 == cells.len() && self.gpus.len() > cells.len() {
                format!("and {} more GPUs", self.gpus.len() - at).render(*cell, buffer);
            } else {
                bar.line(label_width, cell.width).render(*cell, buffer);
            }
        }
        for (row, bar) in last_rows.rows().zip(&self.host) {
            bar.line(label_width, row.width).render(row, buffer);
        }
    }
}

impl Bar {
    fn of_gpu(gpu: &Gpu, at: usize, tally: &Scoreboard<'_>) -> Self {
        let label = match gpu.name.parse::<u16>() {
            Ok(index) => format!("GPU {index}"),
            Err(_) => gpu.name.chars().take(MAX_LABEL).collect(),
        };
        let jobs = tally.running.values().filter_map(|active| {
            let held = active.gpus.iter().find(|share| gpu.is_gpu_of(share))?.share;
            let number = active.job.number;
            Some(Stretch { name: number.to_string(), colour: colour_of(number), held })
        });
        let others = tally.held_by_others.get(at);
        let others =
            others.map(|&held| Stretch { name: "others".to_owned(), colour: Color::Gray, held });
        Self { label, capacity: Total::ONE, stretches: others.into_iter().chain(jobs).collect() }
    }

    /// One stretch for all jobs, since each alone would be too narrow to name.
    fn of_quantity(label: &str, held: Total, capacity: u64, unit: &str) -> Self {
        let all =
            Stretch { name: format!("{held} of {capacity}{unit}"), colour: Color::Gray, held };
        Self { label: label.to_owned(), capacity: capacity.into(), stretches: vec![all] }
    }

    fn line(&self, label_width: usize, width: u16) -> Line<'static> {
        let cells = usize::from(width).saturating_sub(label_width + "  100%".len());
        let part = |held: Total| held.to_f64() / self.capacity.to_f64();
        let mut spans = vec![format!("{:label_width$} ", self.label).into()];
        let (mut held, mut drawn) = (Total::ZERO, 0);
        for stretch in &self.stretches {
            held += stretch.held;
            // Edges are rounded, not widths, so that a full device has a full bar.
            let edge = ((part(held) * cells as f64).round() as usize).clamp(drawn, cells);
            spans.push(stretch.span(edge - drawn));
            drawn = edge;
        }
        spans.push("·".repeat(cells - drawn).dark_gray());
        spans.push(format!(" {:>3.0}%", 100.0 * part(held)).into());
        Line::from(spans)
    }
}

impl Stretch {
    /// Its edge is a character, so that it reads without colour too.
    fn span(&self, cells: usize) -> Span<'static> {
        let text = match cells.checked_sub(1) {
            None => String::new(),
            Some(inside) if self.name.len() <= inside => format!("▏{:inside$}", self.name),
            Some(inside) => format!("▏{:inside$}", ""),
        };
        text.black().bg(self.colour)
    }
}
