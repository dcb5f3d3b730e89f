//! How well each pair of a pool's addresses is connected: as a caller or `nvidia-smi` writes it, and
//! as a checked matrix.

use super::bits::{Bits, ones};
use super::error::MAX_LINKED;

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

/// Square and symmetric, with zeros on the diagonal.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Matrix {
    /// Each row is padded with zeros to the `stride`, so that rows add as vectors.
    scores: Box<[u32]>,
    side: usize,
    /// 8, 16 or [`MAX_LINKED`].
    pub(super) stride: usize,
    pub(super) highest: u32,
    /// For up to eight addresses.
    pub(super) best_sets: Option<BestSets>,
}

/// What `link_search` finds for whole addresses, for each set of idle ones and each count.
/// It takes 2 KB a layout, and spares the search.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct BestSets(Box<[[u8; 8]]>);

impl BestSets {
    fn new(side: usize, links: &[[u32; 8]; 8]) -> Self {
        let mut sums = [0; 256];
        for set in 1..1_usize << side {
            let (first, rest) = (set.trailing_zeros() as usize, set & (set - 1));
            let others = ones(rest as u64);
            sums[set] = sums[rest] + others.map(|other| links[first][other]).sum::<u32>();
        }
        let best_among = |idle: usize| {
            // Its own links, then those that it leaves, and then the lowest addresses.
            let merit = |set: usize| (sums[set], sums[idle ^ set], set.reverse_bits());
            let (mut best, mut set) = ([0; 8], idle);
            while set != 0 {
                let rival = &mut best[set.count_ones() as usize - 1];
                if *rival == 0 || merit(set) > merit(usize::from(*rival)) {
                    *rival = set as u8;
                }
                set = (set - 1) & idle;
            }
            best
        };
        Self((0..1 << side).map(best_among).collect())
    }

    /// `None` if fewer than `count` are idle.
    #[inline]
    pub(super) fn of(&self, idle: Bits, count: u32) -> Option<Bits> {
        let &set = self.0[idle.mask as usize].get(count as usize - 1)?;
        (set != 0).then_some(idle.only(set.into()))
    }
}

impl Matrix {
    /// The error says what is wrong, and how to mend it.
    pub(super) fn new(links: &Links, addresses: usize) -> Result<Self, String> {
        let rows = links.rows.as_ref()?;
        if addresses.max(rows.len()) > MAX_LINKED {
            return Err(format!("the limit is {MAX_LINKED} linked addresses; use groups"));
        }
        if rows.len() != addresses {
            let rows = rows.len();
            return Err(format!("there are {rows} rows for {addresses} addresses; give one each"));
        }
        if let Some(row) = rows.iter().position(|row| row.len() != addresses) {
            return Err(format!("row {row} has {} scores; give {addresses}", rows[row].len()));
        }
        let pairs = || (0..addresses).flat_map(|a| (0..addresses).map(move |b| (a, b)));
        if let Some((a, b)) = pairs().find(|&(a, b)| rows[a][b] != rows[b][a]) {
            let (there, back) = (rows[a][b], rows[b][a]);
            return Err(format!(
                "{a} to {b} scores {there}, but {back} back; give a pair one score"
            ));
        }
        let stride = [8, 16].into_iter().find(|&it| addresses <= it).unwrap_or(MAX_LINKED);
        let mut scores: Box<[u32]> = vec![0; stride * stride].into();
        pairs()
            .filter(|(a, b)| a != b)
            .for_each(|(a, b)| scores[a * stride + b] = rows[a][b].into());
        let highest = scores.iter().copied().max().unwrap_or(0);
        let matrix = Self { scores, side: addresses, stride, highest, best_sets: None };
        let best_sets =
            (1..=8).contains(&addresses).then(|| BestSets::new(addresses, matrix.rows()));
        Ok(Self { best_sets, ..matrix })
    }

    /// The score from each address to each. `N` is the stride.
    #[inline]
    pub(super) fn rows<const N: usize>(&self) -> &[[u32; N]; N] {
        self.scores.as_chunks().0.try_into().expect("N is the stride")
    }

    pub(super) fn describe(&self) -> Links {
        let rows = self.scores.chunks(self.stride).take(self.side);
        Links::scores(rows.map(|row| row[..self.side].iter().map(|&score| score as u16)))
    }
}
