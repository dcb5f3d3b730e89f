//! How well each pair of a pool's addresses is connected.

use crate::allocator::limits::MAX_LINKED;

/// A score for each pair of addresses, for [`Pool::links`](crate::Pool::links). Higher is better.
///
/// Several addresses are the set with the highest sum of scores, and then the one that leaves the
/// best links free. One address is the one whose loss hurts least. The search is exact among up to
/// 16 candidates, and a pool can have 64 linked addresses.
///
/// ```
/// use slotwise::devices::Links;
/// use slotwise::{Allocator, Pool, Request};
///
/// let topology = "
///         GPU0    GPU1    GPU2    CPU Affinity
/// GPU0     X      SYS     NV12    0-31
/// GPU1    SYS      X      SYS     0-31
/// GPU2    NV12    SYS      X      0-31";
/// let gpus = Pool::numbered(3).links(Links::from_nvidia_smi(topology));
/// let mut host = Allocator::builder().pool("gpu", gpus).build()?;
/// let pair = host.acquire(&Request::new().with("gpu", 2))?;
/// assert!(host.grant(pair)?.addresses("gpu").eq(["0", "2"]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Links {
    /// The rows, or what was wrong with their source.
    pub(crate) rows: Result<Vec<Vec<u16>>, String>,
}

impl Links {
    /// A square, symmetric matrix with a row for each address, in order. The diagonal is ignored.
    pub fn scores(rows: impl IntoIterator<Item = impl IntoIterator<Item = u16>>) -> Self {
        // One past the limit is enough to refuse it.
        let rows = rows.into_iter().take(MAX_LINKED + 1);
        Self { rows: Ok(rows.map(|row| row.into_iter().take(MAX_LINKED + 1).collect()).collect()) }
    }

    /// Reads what `nvidia-smi topo -m` prints. `GPU0` is the pool's first address.
    ///
    /// Labels score as in NVIDIA's own allocator: `SYS` 10, `NODE` 20, `PHB` 30, `PXB` 40, `PIX` 50,
    /// and 100 for each NVLink. NICs, affinities and the legend are passed over.
    pub fn from_nvidia_smi(text: &str) -> Self {
        Self { rows: read_topology(text) }
    }

    /// Keeps these rows and their columns, in this order, for a pool that has only some of a
    /// machine's GPUs.
    pub fn among(self, rows: impl IntoIterator<Item = u32>) -> Self {
        let kept: Vec<_> = rows.into_iter().take(MAX_LINKED + 1).map(|row| row as usize).collect();
        let pick = |all: Vec<Vec<u16>>| {
            let score = |row: usize, column: usize| {
                let score = all.get(row).and_then(|scores| scores.get(column));
                score.copied().ok_or_else(|| format!("there is no row {}", row.max(column)))
            };
            kept.iter().map(|&row| kept.iter().map(|&to| score(row, to)).collect()).collect()
        };
        Self { rows: self.rows.and_then(pick) }
    }
}

fn read_topology(text: &str) -> Result<Vec<Vec<u16>>, String> {
    let (mut headed, mut rows) = (0, Vec::new());
    for line in text.lines() {
        // The header is underlined with escape codes, even in a pipe.
        let words = line.split(|it: char| !it.is_ascii_alphanumeric() && !"/_".contains(it));
        let words = words.map(|word| word.trim_start_matches("4m")).filter(|it| !it.is_empty());
        let words: Vec<_> = words.take(MAX_LINKED + 2).map(str::to_ascii_uppercase).collect();
        let Some(number) = words.first().and_then(|first| gpu_number(first)) else { continue };
        if words.get(1).is_none_or(|second| score_of(second).is_none()) && rows.is_empty() {
            headed = words.iter().filter(|word| gpu_number(word).is_some()).count();
        } else if number != rows.len() {
            return Err(format!("the row of GPU{number} is where GPU{} should be", rows.len()));
        } else if rows.len() <= MAX_LINKED {
            rows.push(words);
        }
    }
    if rows.is_empty() {
        return Err("the text has no row for GPU0; pass the output of `nvidia-smi topo -m`".into());
    }
    if headed > rows.len() {
        return Err(format!("the header has {headed} GPUs, but the rows end at {}", rows.len()));
    }
    let count = rows.len();
    let cell = |row: usize, column: usize| {
        let label = rows[row].get(column + 1).map_or("", String::as_str);
        score_of(label).filter(|_| (label == "X") == (row == column)).ok_or_else(|| {
            format!(
                "GPU{row} has {label:?} for GPU{column}; give X, SYS, NODE, PHB, PXB, PIX or NV#"
            )
        })
    };
    (0..count).map(|row| (0..count).map(|column| cell(row, column)).collect()).collect()
}

fn gpu_number(word: &str) -> Option<usize> {
    word.strip_prefix("GPU")?.parse().ok()
}

fn score_of(label: &str) -> Option<u16> {
    Some(match label {
        "X" => 0,
        // `SOC` is the older name.
        "SYS" | "SOC" => 10,
        "NODE" => 20,
        "PHB" => 30,
        "PXB" => 40,
        "PIX" => 50,
        _ => label.strip_prefix("NV")?.parse::<u16>().ok()?.checked_mul(100)?,
    })
}
