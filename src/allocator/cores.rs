//! Which threads a claim gets, in a pool that knows their cores.
//!
//! Idle threads are all alike to the strategy, so it only decides how many are used. They are then
//! taken as whole cores first. What is left over comes from cores that are in use already, and only
//! then from a new one.

use super::bits::{Bits, Scope};
use super::claim::Claim;
use super::part::{self, Part, Parts};

/// Bitmaps by block, which are kept so that choosing does not allocate.
#[derive(Debug, Default)]
pub(super) struct Threads {
    /// Idle, and not yet picked.
    open: Vec<u64>,
    /// Those that the current call of [`Self::pick`] has picked.
    picked: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum CorePass {
    WholeCores,
    CoresInUse,
    AnyCores,
}

impl Threads {
    /// Exchanges the idle threads among `parts[start..]`, which serve the claim, for better ones.
    pub(super) fn exchange(
        &mut self,
        claim: &Claim<'_>,
        scope: &Scope,
        parts: &mut Parts,
        start: usize,
    ) {
        let mut kept = start;
        for at in start..parts.len() {
            if claim.pool().partial_of(parts[at].bits()).mask != 0 {
                parts[kept] = parts[at];
                kept += 1;
            }
        }
        parts.truncate(kept);
        self.open.clear();
        self.open.resize(claim.layout().everything().len(), 0);
        scope.iter().for_each(|&bits| self.open[bits.block] = claim.idle_of(bits).mask);

        for bits in self.pick(claim, claim.wholes) {
            parts.push(Part::wholes(claim.pool().position(), bits, bits.count()));
        }
        let shares = self.pick(claim, claim.shares - (kept - start) as u32);
        shares.flat_map(Bits::addresses).for_each(|address| claim.record_share(address, parts));
        if self.open.len() > 1 {
            part::sort_by_block(&mut parts[start..]);
        }
    }

    /// Picks from the open threads, of which there are enough.
    fn pick(&mut self, claim: &Claim<'_>, mut wanted: u32) -> impl Iterator<Item = Bits> {
        let cores = claim.layout().cores.as_deref().expect("the pool has cores");
        self.picked.clear();
        self.picked.resize(self.open.len(), 0);
        for pass in [CorePass::WholeCores, CorePass::CoresInUse, CorePass::AnyCores] {
            for block in 0..self.open.len() {
                let mut unseen = Bits { block, mask: self.open[block] };
                while wanted > 0
                    && let Some(address) = unseen.pop()
                {
                    let core = cores.with(address);
                    core.iter()
                        .filter(|it| it.block == block)
                        .for_each(|it| unseen.mask &= !it.mask);
                    if self.suits(pass, core, wanted) {
                        wanted -= self.take(core, wanted);
                    }
                }
            }
        }
        let blocks = self.picked.iter().enumerate().map(|(block, &mask)| Bits { block, mask });
        blocks.filter(|bits| bits.mask != 0)
    }

    fn suits(&self, pass: CorePass, core: &Scope, wanted: u32) -> bool {
        let is_whole = core.iter().all(|bits| bits.mask & !self.open[bits.block] == 0);
        match pass {
            CorePass::WholeCores => {
                is_whole && core.iter().map(|bits| bits.count()).sum::<u32>() <= wanted
            }
            CorePass::CoresInUse => !is_whole,
            CorePass::AnyCores => true,
        }
    }

    /// Picks up to `wanted` of a core's open threads, and says how many.
    fn take(&mut self, core: &Scope, wanted: u32) -> u32 {
        core.iter().fold(0, |taken, bits| {
            let (bits, count) = bits.only(self.open[bits.block]).lowest(wanted - taken);
            self.open[bits.block] ^= bits.mask;
            self.picked[bits.block] |= bits.mask;
            taken + count
        })
    }
}
