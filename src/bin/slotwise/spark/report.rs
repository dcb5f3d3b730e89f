//! The answer as text: a headline, a picture of the executor's slots, and what to change.

use std::io::{self, Write};

use slotwise::Total;
use slotwise::spark::{ExecutorResource, Profile};
use unicode_width::UnicodeWidthStr;

use super::advice::{Rounding, Suggestion, busy_addresses};
use crate::text::{counted, printable, shell_word};

/// A picture that would be wider than this is drawn to scale instead.
const MAX_PICTURE_WIDTH: u64 = 50;
const SCALED_CELLS: u64 = 32;

pub(super) fn write(
    out: &mut impl Write,
    profile: &Profile,
    rounding: Option<&Rounding>,
    suggestions: &[Suggestion],
) -> io::Result<()> {
    write_headline(out, profile)?;
    write_picture(out, profile)?;
    writeln!(out)?;
    write_waste(out, profile)?;
    if let Some(rounding) = rounding {
        write_rounding(out, profile, rounding)?;
    }
    let is_told = |it: &Suggestion| rounding.is_some_and(|told| told.mended.conf == it.conf);
    for suggestion in suggestions.iter().filter(|it| !is_told(it)) {
        writeln!(out)?;
        write_suggestion(out, profile, suggestion)?;
    }
    Ok(())
}

fn write_headline(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let tasks = counted(profile.max_tasks(), "task");
    let limiting = profile.limiting().map(printable);
    if let (Some(_), Some(name)) = (profile.cores(), &limiting) {
        return writeln!(out, "Each executor runs {tasks} at once, limited by {name}.");
    }
    // Without the cores, Spark's count is only a bound, or else a placeholder of 1.
    writeln!(out, "The executor's cores are unknown, and so is the number of tasks that it runs.")?;
    match limiting {
        Some(name) => writeln!(out, "By {name} alone it could run up to {tasks} at once."),
        None => Ok(()),
    }
}

fn write_picture(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let resources = profile.resources().iter().map(|it| resource_row(it, profile.max_tasks()));
    let cores = profile.cores().map(|cores| cores_row(profile, cores));
    let rows: Vec<_> = cores.into_iter().chain(resources).collect();
    let Some(name_width) = rows.iter().map(|row| row.name.width()).max() else { return Ok(()) };
    let cells_width = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
    writeln!(out)?;
    for ReportRow { name, cells, caption } in rows {
        let padding = " ".repeat(name_width - name.width());
        writeln!(out, "  {name}{padding}  {cells:cells_width$}  {caption}")?;
    }
    Ok(())
}

struct ReportRow {
    name: String,
    cells: String,
    caption: String,
}

fn busy_cores(profile: &Profile) -> Total {
    profile.task_cpus().saturating_mul(profile.max_tasks())
}

fn cores_row(profile: &Profile, cores: u32) -> ReportRow {
    let busy = busy_cores(profile);
    ReportRow {
        name: "cpus".to_owned(),
        cells: cells(1, cores.into(), busy.to_f64().ceil() as u64),
        caption: format!("{busy} of {} busy", counted(cores, "core")),
    }
}

fn resource_row(resource: &ExecutorResource, tasks: u64) -> ReportRow {
    let addresses = u64::from(resource.address_count());
    let (parts, busy) = match resource.requirement() {
        Some(need) => (need.num_parts(), tasks.saturating_mul(need.amount())),
        None => (1, 0),
    };
    let slots = counted(addresses.saturating_mul(parts), "slot");
    ReportRow {
        name: printable(resource.name()),
        cells: cells(addresses, parts, busy),
        caption: format!("{busy} of {slots} busy"),
    }
}

/// Draws a box for each address and a cell for each slot, with the first `busy` slots filled.
fn cells(addresses: u64, parts: u64, busy: u64) -> String {
    let draw = |cells: u64, filled: u64| {
        let filled = filled.min(cells);
        format!("[{}{}]", "#".repeat(filled as usize), ".".repeat((cells - filled) as usize))
    };
    if addresses.saturating_mul(parts + 2) <= MAX_PICTURE_WIDTH {
        return (0..addresses).map(|at| draw(parts, busy.saturating_sub(at * parts))).collect();
    }
    // Rounded up, so that a little use shows, but only full use fills the last cell.
    let slots = u128::from(addresses) * u128::from(parts);
    let scaled = (u128::from(busy) * u128::from(SCALED_CELLS)).div_ceil(slots) as u64;
    draw(SCALED_CELLS, scaled.min(SCALED_CELLS - u64::from(u128::from(busy) < slots)))
}

fn write_waste(out: &mut impl Write, profile: &Profile) -> io::Result<()> {
    let (wasted, unused) = (profile.wasted(), profile.unused());
    match profile.cores() {
        None if profile.is_local() => writeln!(
            out,
            "local[*] takes every core of its machine. Pass --master 'local[N]' to say how many."
        )?,
        None => writeln!(
            out,
            "Set spark.executor.cores, or pass --executor-cores, to find out and to judge waste."
        )?,
        Some(cores) => {
            let idle = Total::from(u64::from(cores)).saturating_sub(busy_cores(profile));
            let idle = (!idle.is_zero())
                .then(|| format!("{idle} {}", if idle == Total::ONE { "core" } else { "cores" }));
            match idle {
                Some(idle) if wasted.contains(&"cpus") => writeln!(out, "Wasted: {idle} idle.")?,
                Some(idle) => writeln!(out, "Left over: {idle}, too little for another task.")?,
                None if wasted.is_empty() && unused.is_empty() && !has_remainder(profile) => {
                    writeln!(out, "Nothing is wasted.")?;
                }
                None => {}
            }
        }
    }
    for resource in profile.resources() {
        let is_wasted = wasted.contains(&resource.name());
        if let Some(sentence) = spare_sentence(resource, profile.max_tasks(), is_wasted) {
            writeln!(out, "{sentence}")?;
        }
    }
    Ok(())
}

fn idle_addresses(resource: &ExecutorResource, tasks: u64) -> u64 {
    let busy = resource.requirement().map_or(0, |need| busy_addresses(need, tasks));
    u64::from(resource.address_count()).saturating_sub(busy)
}

fn has_remainder(profile: &Profile) -> bool {
    profile.resources().iter().any(|it| idle_addresses(it, profile.max_tasks()) > 0)
}

fn spare_sentence(resource: &ExecutorResource, tasks: u64, is_wasted: bool) -> Option<String> {
    let name = printable(resource.name());
    let Some(allowed) = resource.max_tasks() else {
        return Some(format!(
            "Unused: no task asks for {name}. Set spark.task.resource.{name}.amount, or \
             spark.executor.resource.{name}.amount=0."
        ));
    };
    let idle = idle_addresses(resource, tasks);
    let idle_of_all = format!("{idle} of {} {name} addresses idle", resource.address_count());
    let room = format!("room for {}", counted(allowed - tasks, "more task"));
    match (is_wasted, idle) {
        (true, 0) => Some(format!(
            "Spare: {name} has {room}, which Spark warns is wasted.\nNo {name} is idle, so that \
             is harmless if the small amount is meant to let another resource decide."
        )),
        (true, _) => Some(format!("Wasted: {idle_of_all}, with {room}.")),
        (false, 1..) if allowed == tasks => {
            Some(format!("Left over: {idle_of_all}, too few for another task."))
        }
        (false, _) => None,
    }
}

fn write_rounding(out: &mut impl Write, profile: &Profile, rounding: &Rounding) -> io::Result<()> {
    writeln!(out)?;
    for (name, amount, meant) in &rounding.amounts {
        writeln!(
            out,
            "{amount} is 1/{meant} rounded up, so each {} holds {} instead of {meant}.",
            printable(name),
            counted(meant - 1, "task")
        )?;
    }
    let lost = rounding.mended.max_tasks - profile.max_tasks();
    let lost = if lost == 1 { "a task".to_owned() } else { counted(lost, "task") };
    write!(out, "The rounding costs {lost}. ")?;
    write_suggestion(out, profile, &rounding.mended)
}

fn write_suggestion(
    out: &mut impl Write,
    profile: &Profile,
    suggestion: &Suggestion,
) -> io::Result<()> {
    let same = if suggestion.max_tasks == profile.max_tasks() { "the same " } else { "" };
    let spare = match suggestion.wasted.as_slice() {
        [] => "no waste".to_owned(),
        names => format!("some {} to spare", printable(&names.join(" and "))),
    };
    writeln!(out, "To run {same}{} with {spare}:", counted(suggestion.max_tasks, "task"))?;
    for (key, value) in &suggestion.conf {
        writeln!(out, "  --conf {}", shell_word(&format!("{key}={value}")))?;
    }
    Ok(())
}
