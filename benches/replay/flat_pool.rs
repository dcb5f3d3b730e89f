//! The plainest simulator of EASY backfill: one count of free processors, and a list that waits.

use std::collections::BTreeSet;

struct SwfJob {
    submit: u64,
    run: u64,
    size: u64,
    estimate: u64,
}

/// The sum of the waits in an SWF log whose jobs are in order and keep to their estimates.
pub(crate) fn total_wait(log: &str) -> u64 {
    let (mut free, mut jobs) = (0, Vec::new());
    for line in log.lines() {
        if let Some(processors) = line.strip_prefix("; MaxProcs:") {
            free = processors.trim().parse().unwrap();
        } else if !line.starts_with(';') {
            let mut fields = line.split_ascii_whitespace();
            let mut skip = |others| fields.nth(others).unwrap().parse().unwrap();
            jobs.push(SwfJob { submit: skip(1), run: skip(1), size: skip(3), estimate: skip(0) });
        }
    }
    // The running jobs, by when they end and by when they are expected to.
    let (mut ends, mut expected) =
        (BTreeSet::<(u64, u64, usize)>::new(), BTreeSet::<(u64, usize)>::new());
    let (mut waiting, mut arrived, mut total) = (Vec::new(), 0, 0);
    while let Some(now) = jobs
        .get(arrived)
        .map(|job| job.submit)
        .into_iter()
        .chain(ends.first().map(|end| end.0))
        .min()
    {
        while let Some(&(_, due, job)) = ends.first().filter(|end| end.0 == now) {
            ends.pop_first();
            expected.remove(&(due, job));
            free += jobs[job].size;
        }
        while jobs.get(arrived).is_some_and(|job| job.submit == now) {
            waiting.push(arrived);
            arrived += 1;
        }
        // When the first job that waits will have room, and what it leaves spare then.
        let mut reservation: Option<(u64, u64)> = None;
        waiting.retain(|&at| {
            let job = &jobs[at];
            match &mut reservation {
                None if job.size > free => {
                    let (mut from, mut room) = (now, free);
                    for &(due, other) in &expected {
                        if room >= job.size && due > from {
                            break;
                        }
                        (from, room) = (due, room + jobs[other].size);
                    }
                    reservation = Some((from, room - job.size));
                    return true;
                }
                Some(_) if job.size > free => return true,
                Some((from, spare)) if now + job.estimate > *from => {
                    match spare.checked_sub(job.size) {
                        Some(left) => *spare = left,
                        None => return true,
                    }
                }
                _ => {}
            }
            free -= job.size;
            total += now - job.submit;
            ends.insert((now + job.run, now + job.estimate, at));
            expected.insert((now + job.estimate, at));
            false
        });
    }
    total
}
