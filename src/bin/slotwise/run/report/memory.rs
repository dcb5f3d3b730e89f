//! What the measured peaks say about the needs that jobs should ask for.

use std::collections::HashMap;

use slotwise::Amount;
use slotwise::machine::caps::PROCESS_OVERHEAD;
use slotwise::machine::gpus::Gpus;
use slotwise::machine::{Mib, Need};

use crate::run::progress::{Record, Status};
use crate::run::words::{abridged, some_jobs};

/// What to ask for after a peak: a tenth more, and enough that a cap would have allowed it, in round
/// figures.
fn with_margin(peak: Mib) -> Mib {
    let margin = (peak.0 / 10).max(512);
    let wanted = Mib(peak.0.saturating_add(margin)).max(PROCESS_OVERHEAD + Mib(1));
    Mib(wanted.0.checked_next_multiple_of(256).unwrap_or(u64::MAX))
}

/// The job's need, with the GPU memory that it was seen to take.
pub(super) fn suggestion(record: &Record<'_>, gpus: &Gpus) -> Option<Need> {
    let (peak, need) = (record.peak?.mib, record.job.need);
    let sizes = record.gpus.iter().map(|share| gpus.list[gpus.position(share)?].size());
    let size = sizes.min()??;
    let Mib(wanted) = with_margin(peak);
    let gpu = match need.gpu_count() {
        count if wanted >= size.0 => Amount::from(count),
        1 => Amount::units(wanted),
        count => {
            Amount::each(count, Amount::ratio((100 * wanted).div_ceil(size.0), 100).ok()?).ok()?
        }
    };
    Some(Need { gpu, ..need })
}

/// Names the jobs that went over their share, then those that would fit in half of it.
pub(super) fn remarks(records: &[Record<'_>], gpus: &Gpus) -> String {
    let share_of = |record: &Record<'_>| record.gpus.iter().filter_map(|it| gpus.mib_in(it)).max();
    let over = records.iter().filter_map(|record| {
        let peak = record.peak.filter(|peak| peak.is_over)?.mib;
        let share = share_of(record).unwrap_or_default();
        let what = if peak > share {
            // One that was ended may have been on its way to more.
            let least = if record.outcome.status == Status::OverMemory { "at least " } else { "" };
            let advice = suggestion(record, gpus).map(|need| format!("; ask for {least}[{need}]"));
            format!(
                "it held {peak} of GPU memory, over its share of {share}{}",
                advice.unwrap_or_default()
            )
        } else {
            "it went over its share of one GPU, or used one that it was not given".to_owned()
        };
        Some(format!("  job {}: {what}\n", record.job.number))
    });

    let mut by_need = HashMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record.is_success() && record.peak.is_some()) {
        by_need.entry(record.job.need).or_default().push(record);
    }
    let mut alike: Vec<_> = by_need.into_values().collect();
    alike.sort_by_key(|records| records[0].job.line);
    let under = alike.iter().filter_map(|records| {
        let largest = records.iter().max_by_key(|record| record.peak.map(|peak| peak.mib))?;
        let (peak, share) = (largest.peak?.mib, share_of(largest)?);
        let need = suggestion(largest, gpus).filter(|_| with_margin(peak) <= Mib(share.0 / 2))?;
        let which = some_jobs(records.iter().map(|record| record.job.number))?;
        Some(format!(
            "  {which}: at most {peak} of {share} seen in use; [{need}] would fit more at once\n"
        ))
    });
    abridged(&over.collect::<Vec<_>>()) + &abridged(&under.collect::<Vec<_>>())
}
