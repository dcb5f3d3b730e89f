//! Whether starting a job now could delay one that waits.
//!
//! Nobody knows how long a job takes, so any subset of the running and waiting jobs may be what is
//! left at some later time. A newcomer is harmless to a waiting job if no such subset leaves room for
//! the waiting job alone but not for both. That is a subset-sum question, asked of each resource and
//! GPU apart. Where it grows too large, the answer is the safe one: it could delay.

use std::collections::{BTreeMap, BTreeSet};

use super::Need;
use super::room::{MachineRoom, Style};
use crate::{GrantId, Total};

/// The most distinct sums that one question may explore.
const MAX_SUMS: usize = 256;
/// The most jobs that one trial may place.
const MAX_TRIAL_JOBS: u64 = 256;

/// Waiting jobs of one need.
#[derive(Clone, Debug)]
pub struct Waiting {
    pub need: Need,
    /// Counted only up to how many can run at once: the rest would start in their places.
    pub count: u64,
    /// The positions of the GPUs that they will not take.
    pub avoided: Vec<usize>,
}

impl MachineRoom<'_> {
    /// Grants a need, on none of the `avoided` GPUs, if that cannot delay those `ahead` of it.
    pub fn take_behind(
        &mut self,
        need: Need,
        avoided: &[usize],
        ahead: &[Waiting],
        style: Style,
    ) -> Option<GrantId> {
        if !self.has_free(need) {
            return None;
        } else if ahead.is_empty() {
            return self.take(need, style, avoided);
        } else if on_host(self, need, ahead) {
            return None;
        } else if !need.wants_gpus() {
            return self.take(need, style, avoided);
        }
        let is_harmful = |at: &usize| avoided.contains(at) || on_gpu(self, need, *at, ahead);
        let harmful: Vec<_> = (0..self.gpu_count()).filter(is_harmful).collect();
        self.take(need, style, &harmful).or_else(|| {
            // Those ahead may be waiting for CPUs, or about to start, with GPUs to spare.
            let grant = self.take(need, style, avoided)?;
            self.keep_if_gpus_suffice(grant, ahead)
        })
    }

    /// Gives a grant back unless it leaves GPUs for all the `others` right now.
    pub fn keep_if_gpus_suffice(&mut self, grant: GrantId, others: &[Waiting]) -> Option<GrantId> {
        if gpus_suffice(self, others) {
            return Some(grant);
        }
        self.release(grant);
        None
    }
}

/// Whether `need` could delay a job in `ahead` by what it would take of one GPU.
fn on_gpu(room: &MachineRoom<'_>, need: Need, at: usize, ahead: &[Waiting]) -> bool {
    let ahead = || ahead.iter().filter(|waiting| !waiting.avoided.contains(&at));
    let mut amounts = AmountCounts::default();
    room.shares_on(at).for_each(|share| amounts.add(share, 1));
    for waiting in ahead() {
        room.pieces(waiting.need, at).for_each(|piece| amounts.add(piece, waiting.count));
    }
    let lost = ahead().map(|waiting| room.lost_to_other_programs(waiting.need, at)).max();
    amounts.add(lost.unwrap_or_default(), 1);
    let newcomer = room.pieces(need, at).max().unwrap_or_default();
    let mut wanted = ahead().flat_map(|waiting| room.pieces(waiting.need, at));
    wanted.any(|wanted| amounts.could_crowd_out(wanted, newcomer, Total::ONE))
}

/// Whether `need` could delay a job in `ahead` by the CPUs or host memory that it would take.
fn on_host(room: &mut MachineRoom<'_>, need: Need, ahead: &[Waiting]) -> bool {
    // Work on CPUs goes on while a job waits only for GPUs, or a sweep would idle the CPUs. That job
    // loses at most the time of what is running when its GPUs come free.
    let lacks_gpus: Vec<_> = ahead
        .iter()
        .map(|it| {
            !need.wants_gpus()
                && it.need.wants_gpus()
                && !room.fits(it.need.gpus_only(), &it.avoided)
        })
        .collect();
    let host = &room.allocator;
    need.quantities().into_iter().enumerate().any(|(kind, (resource, newcomer))| {
        if newcomer.is_zero() {
            return false;
        }
        let wanted_by = |waiting: &Waiting| waiting.need.quantities()[kind].1;
        let mut amounts = AmountCounts::default();
        host.grants().for_each(|grant| amounts.add(grant.held(resource), 1));
        ahead.iter().for_each(|waiting| amounts.add(wanted_by(waiting), waiting.count));
        ahead.iter().map(wanted_by).zip(&lacks_gpus).any(|(wanted, &lacks_gpus)| {
            let is_excused = wanted.is_zero() || lacks_gpus && wanted <= host.free(resource);
            !is_excused && amounts.could_crowd_out(wanted, newcomer, host.capacity(resource))
        })
    })
}

/// Whether there are GPUs for all these jobs right now, so that none has to wait for one.
fn gpus_suffice(room: &mut MachineRoom<'_>, jobs: &[Waiting]) -> bool {
    let count = room.gpu_count();
    let jobs = || jobs.iter().filter(|it| it.need.wants_gpus() && it.avoided.len() < count);
    if jobs().fold(0, |sum, waiting| waiting.count.saturating_add(sum)) > MAX_TRIAL_JOBS {
        return false;
    }
    let mut each = jobs().flat_map(|it| (0..it.count).map(move |_| it));
    let mut grants = Vec::new();
    let suffice = each.all(|it| {
        let grant = room.take(it.need.gpus_only(), Style::Pack, &it.avoided);
        grant.map(|grant| grants.push(grant)).is_some()
    });
    grants.into_iter().for_each(|grant| room.release(grant));
    suffice
}

/// How many jobs hold or want each amount of one resource.
#[derive(Default)]
struct AmountCounts(BTreeMap<Total, u64>);

impl AmountCounts {
    fn add(&mut self, amount: Total, count: u64) {
        if !amount.is_zero() {
            *self.0.entry(amount).or_default() += count;
        }
    }

    /// Whether some subset of the others leaves room for the job among these that wants `wanted`,
    /// but not for `newcomer` too.
    fn could_crowd_out(&self, wanted: Total, newcomer: Total, capacity: Total) -> bool {
        let all: Total = self.0.iter().map(|(amount, &count)| amount.saturating_mul(count)).sum();
        if all + newcomer <= capacity {
            return false;
        }
        let mut sums = BTreeSet::from([wanted]);
        for (&amount, &count) in &self.0 {
            for _ in 0..count - u64::from(amount == wanted) {
                let known = sums.len();
                let more = sums.iter().map(|&sum| sum + amount).filter(|&sum| sum <= capacity);
                sums.extend(more.collect::<Vec<_>>());
                if sums.len() > MAX_SUMS {
                    return true;
                } else if sums.len() == known {
                    break;
                }
            }
        }
        sums.last().is_some_and(|&largest| largest + newcomer > capacity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crowding_out_agrees_with_trying_every_subset() {
        let (mut random, mut answers) = (fastrand::Rng::with_seed(7), [0; 2]);
        for _ in 0..2000 {
            let others: Vec<u64> = (0..random.usize(0..6)).map(|_| random.u64(1..=12)).collect();
            let (wanted, newcomer, capacity) = (random.u64(1..=12), random.u64(1..=4), 12);
            let expected = (0..1 << others.len()).any(|subset: u32| {
                let chosen = others.iter().enumerate().filter(|(at, _)| subset >> at & 1 == 1);
                let sum = chosen.map(|(_, amount)| amount).sum::<u64>() + wanted;
                sum <= capacity && sum + newcomer > capacity
            });
            let mut amounts = AmountCounts::default();
            others.iter().chain([&wanted]).for_each(|&amount| amounts.add(amount.into(), 1));
            let found = amounts.could_crowd_out(wanted.into(), newcomer.into(), capacity.into());
            assert_eq!(found, expected, "{others:?}, {wanted} wanted, {newcomer} new");
            answers[usize::from(found)] += 1;
        }
        assert!(answers.iter().all(|&count| count > 200), "{answers:?}");
    }
}
