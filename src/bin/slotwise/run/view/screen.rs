//! One frame of the live view: progress, devices, running jobs and the queue.

use std::time::Duration;

use ratatui::prelude::*;
use ratatui::widgets::LineGauge;
use slotwise::Total;
use slotwise::internal::{Gpu, Inventory};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Active, Scene, Scoreboard, advice};
use crate::run::jobs::{JobNumber, ShellJob};
use crate::run::progress::RunPhase;
use crate::run::report::gpu_list;
use crate::text::printable;
use crate::times;

/// The width of a list's second column, enough for `gpu=0.25,cpu=2`.
const DETAIL_WIDTH: usize = 15;
/// How many of the latest failures are named.
const MAX_FAILURES: usize = 6;
/// How many of the latest warnings are shown.
const MAX_WARNINGS: usize = 3;

pub(super) struct Screen<'a> {
    pub(super) scene: &'a Scene<'a>,
    pub(super) elapsed: Duration,
}

impl Widget for Screen<'_> {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        use Constraint::{Fill, Length};
        let bars = Bars::new(self.scene, area.width, area.height / 3);
        let warnings = self.warnings();
        let [noted, drawn] = [warnings.height().max(1) as u16, bars.height()].map(Length);
        let rows = [Length(1), Length(1), noted, drawn, Length(1), Fill(1), Length(1)];
        let [heading, progress, notes, devices, _, lists, footer] =
            area.layout(&Layout::vertical(rows));
        self.scene.heading.as_str().bold().render(heading, buffer);
        self.progress().render(progress, buffer);
        warnings.render(notes, buffer);
        bars.render(devices, buffer);

        // Each list has a title. The running jobs get half the room, or all that the queue leaves.
        let lines = |count: usize| u16::try_from(count + 1).unwrap_or(u16::MAX);
        let spare = lists.height.saturating_sub(lines(self.scene.tally.waiting.len()));
        let height = lines(self.scene.tally.running.len()).min(spare.max(lists.height.div_ceil(2)));
        let [running, waiting] = lists.layout(&Layout::vertical([Length(height), Fill(1)]));
        self.running(running).render(running, buffer);
        self.waiting(waiting).render(waiting, buffer);
        self.footer().render(footer, buffer);
    }
}

impl Screen<'_> {
    fn progress(&self) -> LineGauge<'_> {
        let (failed, total) = (self.scene.tally.failed.len(), self.scene.jobs.len());
        let finished = self.scene.tally.finished;
        let mut label = Line::from(format!("{finished}/{total} finished"));
        if failed > 0 {
            label.extend([", ".into(), format!("{failed} failed").red().bold()]);
        }
        label.push_span(format!(", {}", times::shown(self.elapsed)));
        label.extend(self.scene.time_left().map(Span::from));
        LineGauge::default()
            .ratio(finished as f64 / total as f64)
            .label(label)
            .filled_symbol("━")
            .filled_style(Color::Green)
            .unfilled_style(Color::DarkGray)
    }

    fn warnings(&self) -> Text<'_> {
        let all = &self.scene.tally.warnings;
        let latest = &all[all.len().saturating_sub(MAX_WARNINGS)..];
        latest.iter().map(|text| printable(text).yellow()).collect()
    }

    fn running(&self, area: Rect) -> Text<'_> {
        let rows = self.scene.tally.running.values().map(|Active { job, gpus, started, peak }| {
            let time = times::shown(started.elapsed());
            let detail = match gpus.as_slice() {
                [] => time,
                gpus => format!("{time:10} GPU {}", gpu_list(gpus)),
            };
            let peak = peak.map(|peak| match peak.is_over {
                true => format!("{:>9} over ", peak.mib).red().bold(),
                false => format!("{:>9} peak ", peak.mib).into(),
            });
            let style = Style::new().fg(colour_of(job.number));
            self.row(job, style, &detail, peak.unwrap_or_default(), area.width)
        });
        list("Running", self.scene.tally.running.len(), rows, area)
    }

    fn waiting(&self, area: Rect) -> Text<'_> {
        let row = |job: &&ShellJob| {
            self.row(job, Style::new(), &job.need.to_string(), Span::default(), area.width)
        };
        let waiting = &self.scene.tally.waiting;
        list("Waiting", waiting.len(), waiting.values().map(row), area)
    }

    fn row(
        &self,
        job: &ShellJob,
        style: Style,
        detail: &str,
        peak: Span<'static>,
        width: u16,
    ) -> Line<'_> {
        let digits = self.scene.jobs.last().map_or(0, |last| last.number.to_string().len());
        let number = format!("  {:>digits$}  ", job.number);
        let detail = format!("{:DETAIL_WIDTH$} ", shortened(detail, 2 * DETAIL_WIDTH));
        let room =
            usize::from(width).saturating_sub(number.width() + detail.width() + peak.width());
        let command = shortened(&printable(&job.command), room);
        Line::from(vec![Span::styled(number, style), detail.into(), peak, command.into()])
    }

    fn footer(&self) -> Line<'_> {
        let advice = advice(self.scene.tally.phase);
        if self.scene.tally.phase != RunPhase::Running {
            return advice.yellow().bold().into();
        }
        let mut line = Line::from(advice.dim());
        let failed = &self.scene.tally.failed;
        let (earlier, latest) = failed.split_at(failed.len().saturating_sub(MAX_FAILURES));
        if !latest.is_empty() {
            let latest: Vec<_> = latest.iter().map(JobNumber::to_string).collect();
            let more = if earlier.is_empty() { "" } else { "… " };
            line.push_span(format!("  Failed: {more}{}", latest.join(", ")).red());
        }
        line
    }
}

fn list<'a>(
    title: &str,
    count: usize,
    rows: impl Iterator<Item = Line<'a>>,
    area: Rect,
) -> Text<'a> {
    let room = usize::from(area.height.saturating_sub(1));
    let mut title = Line::from(format!("{title}: {count}").bold());
    if (1..count).contains(&room) {
        title.push_span(format!(" (first {room} shown)").dim());
    }
    [title].into_iter().chain(rows.take(room)).collect()
}

/// Cuts out the middle, since the lines of a sweep differ mostly at their ends.
fn shortened(text: &str, width: usize) -> String {
    fn within(width: usize, characters: impl Iterator<Item = char>) -> Vec<char> {
        let mut used = 0;
        let fits = |character: &char| {
            used += character.width().unwrap_or(0);
            used <= width
        };
        characters.take_while(fits).collect()
    }
    if text.width() <= width {
        return text.to_owned();
    }
    let head = within(width / 3, text.chars());
    let tail = within((width - width / 3).saturating_sub(1), text.chars().rev());
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

const MIN_COLUMN_WIDTH: u16 = 19;
const COLUMN_GAP: u16 = 2;
/// Enough of a UUID to tell GPUs apart.
const MAX_LABEL: usize = 12;
/// Red is kept for failures.
const COLOURS: [Color; 5] =
    [Color::Cyan, Color::Green, Color::Yellow, Color::Magenta, Color::LightBlue];

fn colour_of(job: JobNumber) -> Color {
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
struct Bars {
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

    fn height(&self) -> u16 {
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

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use slotwise::internal::{Gpu, Gpus, HostBudgets, Inventory, MachineRoom};
    use slotwise::machine::Mib;

    use super::*;
    use crate::run::jobs;
    use crate::run::progress::{Notice, Peak};
    use crate::run::queue::{JobQueue, Restraints};
    use crate::run::view::Scoreboard;

    /// Draws the start of a run of 100 quarter-GPU jobs.
    fn draw(gpus: u32, width: u16, height: u16) -> Vec<String> {
        let gpu = |at: u32| Gpu::new(&at.to_string(), &at.to_string(), Err(String::new()));
        let gpus = Gpus { list: (0..gpus).map(gpu).collect(), ..Gpus::default() };
        let inventory =
            Inventory::new(gpus, HostBudgets::new(Some(128), Some(Mib(1000))), false).unwrap();
        let line = |seed| format!("train \x1b[2J {} --seed {seed}\n", "模型".repeat(30));
        let text: String = (1..=100).map(line).collect();
        let jobs = jobs::read(&text, "gpu=0.25,cpu=1,mem=1MiB").unwrap();
        let mut room = MachineRoom::new(&inventory).unwrap();
        let mut queue = JobQueue::new(&jobs, &room);
        jobs.iter().for_each(|job| queue.push(job, Vec::new()));
        let tally = Scoreboard::new(&jobs, queue.at_once());
        let mut scene = Scene { heading: String::new(), jobs: &jobs, inventory: &inventory, tally };
        while let Some((job, grant)) = queue.pop(&mut room, &Restraints::default()) {
            scene.tally.add(Notice::Started(job, room.shares(grant), Instant::now()));
        }
        scene.tally.add(Notice::Grew(&jobs[0], Peak { mib: Mib(9000), is_over: true }));
        scene.tally.add(Notice::Grew(&jobs[1], Peak { mib: Mib(700), is_over: false }));
        (1..=4).for_each(|n| scene.tally.add(Notice::Warning(format!("warning {n}\x1b"))));
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        let screen = Screen { scene: &scene, elapsed: Duration::ZERO };
        screen.render(buffer.area, &mut buffer);
        (0..height).map(|y| (0..width).map(|x| buffer[(x, y)].symbol()).collect()).collect()
    }

    #[test]
    fn sixteen_gpus_with_every_holder_and_the_queue_fit_80_by_24() {
        let screen = draw(16, 80, 24).join("\n");
        assert!((0..16).all(|gpu| screen.contains(&format!("GPU {gpu} "))), "{screen}");
        assert!((1..=64).all(|job| screen.contains(&format!("▏{job} "))), "{screen}");
        for words in ["0/100 finished", "64 of 128", "Running: 64", "Waiting: 36", "--seed 65"] {
            assert!(screen.contains(words), "{words} in\n{screen}");
        }
        for words in ["9000MiB over", "700MiB peak", "Mem ", "warning 2", "warning 4"] {
            assert!(screen.contains(words), "{words} in\n{screen}");
        }
        assert!(!screen.contains('\x1b'));
    }

    #[test]
    fn what_does_not_fit_is_counted_or_cut() {
        assert!(draw(64, 80, 24).concat().contains("and 41 more GPUs"));
        for (gpus, width, height) in [(1, 1, 1), (16, 0, 9), (16, 12, 3), (2, 30, 12), (8, 300, 90)]
        {
            let shows_a_gpu = draw(gpus, width, height).concat().contains("GPU 0");
            assert!(shows_a_gpu || width < 30, "{gpus} GPUs at {width}x{height}");
        }
    }
}
