//! What `nvidia-smi` says. It prints warnings and errors among its rows, and fails as a whole when
//! one card is sick, so every row that can be read counts, whatever the exit status.

use std::io;
use std::process::{Command, ExitStatus, Output};
use std::time::Duration;

use super::PATIENCE;
use crate::machine::Mib;
use crate::machine::processes::ProcessId;
use crate::machine::tool;

/// WSL puts the second on the `PATH` only in some shells.
const PROGRAMS: [&str; 2] = ["nvidia-smi", "/usr/lib/wsl/lib/nvidia-smi"];
const FORMAT: &str = "--format=csv,noheader,nounits";
const CARD_FIELDS: [&str; 8] = [
    "index",
    "uuid",
    "memory.total",
    "memory.used",
    "memory.free",
    "mig.mode.current",
    "compute_mode",
    "name",
];
/// How many fields to ask for in turn. A driver refuses a whole question for one that it lacks.
const FIELD_COUNTS: [usize; 4] = [8, 6, 5, 3];
const PROCESS_QUESTION: &str = "--query-compute-apps=pid,gpu_uuid,used_memory";
/// In lower case, what stands in a sick card's fields.
const SYMPTOMS: [&str; 4] = ["requires reset", "is lost", "unknown error", "err!"];

/// Why nvidia-smi gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum SmiError {
    /// Unlike other failures, this is no news on a machine without NVIDIA's cards.
    #[error("nvidia-smi is not on PATH")]
    NotInstalled,
    #[error("cannot ask nvidia-smi: {0}")]
    Silent(io::Error),
    #[error("nvidia-smi lists no {what} ({status}) and said {said:?}")]
    Refused { what: &'static str, status: ExitStatus, said: String },
}

type Result<T> = std::result::Result<T, SmiError>;

impl SmiError {
    fn refused(what: &'static str, output: &Output) -> Self {
        Self::Refused { what, status: output.status, said: tool::first_words(output) }
    }

    pub(super) fn found_no_device(&self) -> bool {
        matches!(self, Self::Refused { said, .. } if said.contains("No devices were found"))
    }

    /// Whether it is the cards that have failed, and not only nvidia-smi.
    pub(crate) fn has_lost_the_cards(&self) -> bool {
        self.found_no_device() || matches!(self, Self::Refused { said, .. } if is_symptom(said))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Card {
    pub index: u16,
    pub uuid: String,
    pub model: String,
    /// GPUs with unified memory give none.
    pub size: Option<Mib>,
    pub used: Mib,
    /// What the driver keeps for itself.
    pub reserved: Mib,
    pub is_in_mig_mode: bool,
    /// Whether its compute mode gives a context to only one process at a time.
    pub is_exclusive: bool,
    /// Why it can run nothing.
    pub symptom: Option<String>,
}

/// A MIG instance.
pub(super) struct MigInstance {
    pub(super) card_index: u16,
    pub(super) uuid: String,
    /// Whether it is one of several on the same memory, with a profile such as `1c.3g.40gb`.
    pub(super) is_compute_instance: bool,
}

/// One process's memory on one card.
#[derive(Debug)]
pub struct GpuProcess {
    pub id: ProcessId,
    pub card_uuid: Option<String>,
    /// WSL gives none.
    pub used: Option<Mib>,
}

pub(crate) fn cards(patience: Duration) -> Result<Vec<Card>> {
    let mut counts = FIELD_COUNTS.iter();
    loop {
        let fields = &CARD_FIELDS[..counts.next().copied().unwrap_or_default()];
        let output = ask(&[&format!("--query-gpu={}", fields.join(",")), FORMAT], patience)?;
        let cards: Vec<_> = rows(&output).iter().filter_map(|row| card(row)).collect();
        if !cards.is_empty() {
            return Ok(cards);
        } else if counts.len() == 0 {
            return Err(SmiError::refused("GPU", &output));
        }
    }
}

fn is_symptom(text: &str) -> bool {
    SYMPTOMS.iter().any(|symptom| text.to_lowercase().contains(symptom))
}

fn card(row: &[String]) -> Option<Card> {
    let mib = |column: usize| row.get(column)?.parse().ok().map(Mib);
    let (size, used) = (mib(2).filter(|&size| size > Mib::ZERO), mib(3).unwrap_or_default());
    let mode = row.get(6).map_or("", String::as_str);
    let prohibition = (mode == "Prohibited").then(|| format!("compute mode {mode}"));
    Some(Card {
        index: row.first()?.parse().ok()?,
        uuid: row.get(1)?.clone(),
        model: row.get(7).cloned().unwrap_or_default(),
        size,
        used,
        // Worked out, since only drivers from 510 on have `memory.reserved`.
        reserved: size
            .zip(mib(4))
            .map_or(Mib::ZERO, |(size, free)| size.saturating_sub(used + free)),
        is_in_mig_mode: row.get(5).is_some_and(|mode| mode == "Enabled"),
        is_exclusive: mode.starts_with("Exclusive"),
        symptom: row.iter().find(|field| is_symptom(field)).cloned().or(prohibition),
    })
}

/// Reads `-L`, where `  MIG 1g.10gb  Device  0: (UUID: MIG-...)` follows `GPU 0: ...`.
pub(super) fn instances(patience: Duration) -> Result<Vec<MigInstance>> {
    let output = ask(&["-L"], patience)?;
    let (mut card_index, mut instances) = (None, Vec::new());
    for line in String::from_utf8_lossy(&output.stdout).lines().map(str::trim) {
        if let Some((index, _)) = line.strip_prefix("GPU ").and_then(|rest| rest.split_once(':')) {
            card_index = index.parse().ok();
        } else if let (Some(card_index), Some((_, uuid))) = (card_index, line.split_once("(UUID: "))
        {
            let uuid = uuid.trim_end_matches(')').to_owned();
            let profile = line.split_whitespace().nth(1).unwrap_or_default();
            instances.push(MigInstance {
                card_index,
                uuid,
                is_compute_instance: profile.contains("c."),
            });
        }
    }
    Ok(instances)
}

/// The table of links between cards.
pub(super) fn topology() -> Result<String> {
    let output = ask(&["topo", "-m"], PATIENCE)?;
    if !output.status.success() {
        return Err(SmiError::refused("links", &output));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn gpu_processes() -> Result<Vec<GpuProcess>> {
    let output = ask(&[PROCESS_QUESTION, FORMAT], PATIENCE)?;
    let process = |row: &Vec<String>| {
        let (id, rest) = row.split_first()?;
        Some(GpuProcess {
            id: id.parse().ok()?,
            card_uuid: rest.iter().find(|field| field.starts_with("GPU-")).cloned(),
            used: rest.last()?.parse().ok().map(Mib),
        })
    };
    let processes: Vec<_> = rows(&output).iter().filter_map(process).collect();
    if !output.status.success() && processes.is_empty() {
        return Err(SmiError::refused("processes", &output));
    }
    Ok(processes)
}

fn ask(arguments: &[&str], patience: Duration) -> Result<Output> {
    let program = PROGRAMS.into_iter().find_map(tool::find).ok_or(SmiError::NotInstalled)?;
    tool::ask(Command::new(program).args(arguments), "", patience).map_err(SmiError::Silent)
}

fn rows(output: &Output) -> Vec<Vec<String>> {
    let fields = |line: &str| line.split(',').map(|field| field.trim().to_owned()).collect();
    String::from_utf8_lossy(&output.stdout).lines().map(fields).collect()
}
