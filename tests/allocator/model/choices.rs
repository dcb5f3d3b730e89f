//! Whether a grant is what was asked for, and has the addresses that are promised.

use super::groups::{check_groups, follower};
use super::host::{Held, Model, POOLS, Wants};
use super::links;
use super::pool::{GROUPS, ONE, Piece, PlainPool, PoolWants, Room, Want, is_mixed, span};
use super::profiles::H100;

/// A pool and an address that its one share is sent to.
pub(super) type Steer = (usize, usize);

/// The grant has the sizes that were asked for, where its terms allow and within its limit on groups.
pub(super) fn check_sizes(model: &Model, wants: Wants, held: &Held) {
    assert_eq!(held.memory, wants.memory);
    assert!(!wants.insists_in_vain());
    for (pool, pieces) in held.pools.iter().enumerate() {
        let plain = &model.pools[pool];
        let is_charged_as = |piece, is_last| plain.is_charged(wants.pools[pool], is_last, piece);
        let is_last = |last: &Piece| pieces.iter().all(|piece| is_charged_as(piece, piece == last));
        assert_eq!(Some(pieces.len()), span(wants.pools[pool]));
        assert!(pieces.is_empty() || pieces.iter().any(is_last), "the sizes that were asked");
        for piece in pieces {
            assert!(wants.terms.allow(pool, &plain.devices[piece.at]), "an allowed address");
            assert!(piece.partition.is_none_or(|(it, start)| H100[it].starts.contains(&start)));
        }
    }
    let used = [0, 1, 2].map(|pool| model.pools[pool].groups_of(&held.pools[pool]));
    assert!(model.keeps_limit(wants, used), "the limit on groups");
}

/// The grant is the one that groups, links, cores and the strategy choose.
pub(super) fn check_choice(model: &Model, wants: Wants, held: &Held, steer: Option<Steer>) {
    check_sizes(model, wants, held);
    check_groups(model, wants, held);
    for pool in (0..POOLS).filter(|&pool| !held.pools[pool].is_empty()) {
        let choice = Choice {
            plain: &model.pools[pool],
            rooms: &model.rooms_allowed(pool, wants),
            wants: wants.pools[pool],
            pieces: &held.pools[pool],
        };
        let steer = steer.filter(|it| it.0 == pool && !choice.plain.is_grouped());
        if steer.is_some_and(|(_, at)| choice.check_steered(at)) {
            continue;
        }
        let used = choice.plain.groups_of(choice.pieces);
        // Where the number from each group is set, only addresses of one group compete.
        let is_divided = wants.max_groups.is_some()
            || follower(model, wants, held).is_some_and(|it| it.0 == pool)
            || choice.has_wholes() && !choice.plain.is_linked;
        if used.count_ones() > 1 && is_divided {
            (0..GROUPS).for_each(|group| choice.check_strategy(1 << group));
        } else if choice.plain.is_linked {
            let set: Vec<_> = choice.pieces.iter().map(|piece| piece.at).collect();
            choice.check_links(
                links::scores(model, pool, &set),
                links::best_scores(model, pool, wants, used),
            );
        } else {
            choice.check_strategy(used);
        }
    }
}

/// What a grant took of one pool, and the rooms that it was allowed to take from.
struct Choice<'a> {
    plain: &'a PlainPool,
    rooms: &'a [Room],
    wants: PoolWants,
    pieces: &'a [Piece],
}

impl Choice<'_> {
    fn offer(&self, is_last: bool, at: usize) -> Option<Piece> {
        self.plain.piece(self.wants, is_last, at, self.rooms[at])
    }

    fn rank(&self, piece: &Piece) -> u64 {
        self.plain.rank(piece, self.rooms[piece.at])
    }

    fn has_wholes(&self) -> bool {
        self.pieces.iter().any(|piece| self.plain.is_whole(self.wants, piece))
    }

    fn is_taken(&self, at: usize) -> bool {
        self.pieces.iter().any(|piece| piece.at == at)
    }

    /// A lone share, or the half in `2.5`, is at the steer's address if the rest then fits. True if
    /// the steer could have swayed the choice.
    fn check_steered(&self, at: usize) -> bool {
        let Some(steered) = self.offer(true, at) else { return false };
        let others =
            (0..self.rooms.len()).filter(|&it| it != at && self.offer(false, it).is_some());
        let has_topology = self.plain.is_linked || self.plain.has_cores();
        let has_odd_share = matches!(self.wants[0], Some(Want::Plain(1.., 1..))) && !has_topology;
        if steered.steps[0] < ONE && (self.pieces.len() == 1 || has_odd_share) {
            assert!(
                others.count() + 1 < self.pieces.len() || self.pieces.contains(&steered),
                "the steer is followed"
            );
        }
        self.is_taken(at)
    }

    /// In a set of groups, no address was passed over for a worse one. Wholes are the lowest, a share
    /// is where the strategy likes it best, and ties go to the lowest unless cores decide them.
    fn check_strategy(&self, groups: u32) {
        let plain = self.plain;
        let inside: Vec<_> = self.pieces.iter().filter(|it| plain.is_in(it.at, groups)).collect();
        for &piece in &inside {
            let is_share = !plain.is_whole(self.wants, piece);
            assert_eq!(self.offer(is_share, piece.at).as_ref(), Some(piece), "the best start");
            // Rounding can make the half in 2.5 as large as a whole.
            let could_be_share = plain.is_charged(self.wants, true, piece) && is_mixed(self.wants);
            let better = self.better_than(piece, is_share, groups);
            assert!(
                better.is_none()
                    || could_be_share && self.better_than(piece, true, groups).is_none(),
                "{better:?} was passed over for {piece:?}"
            );
        }
        if plain.has_cores() {
            let mut open: Vec<_> = (0..self.rooms.len())
                .filter(|&at| plain.is_in(at, groups) && self.rooms[at].is_idle())
                .collect();
            for are_whole in [true, false] {
                let taken = inside.iter().filter(|it| plain.is_whole(self.wants, it) == are_whole);
                let taken: Vec<_> = taken.map(|it| it.at).filter(|at| open.contains(at)).collect();
                check_cores(plain, &open, &taken);
                open.retain(|at| !taken.contains(at));
            }
        }
    }

    fn better_than(&self, piece: &Piece, is_share: bool, groups: u32) -> Option<Piece> {
        let plain = self.plain;
        let order = |piece: &Piece| (is_share.then(|| self.rank(piece)), piece.at);
        let is_for_cores = |other: &Piece| {
            let has_idle = [piece, other].iter().any(|it| self.rooms[it.at].is_idle());
            plain.has_cores() && has_idle && order(piece).0 == order(other).0
        };
        (0..self.rooms.len())
            .filter(|&at| plain.is_in(at, groups) && !self.is_taken(at) && !plain.is_linked)
            .filter_map(|at| self.offer(is_share, at))
            .find(|other| !is_for_cores(other) && order(other) < order(piece))
    }

    fn check_links(&self, own: (u32, u32), best: (u32, u32)) {
        let Self { plain, rooms, wants, pieces } = *self;
        assert_eq!(own.0, best.0, "the best links");
        if let Some(Want::Plain(_, 0)) = wants[0] {
            assert_eq!(own, best, "the best links are left");
        } else if let [piece] = pieces {
            let offers = plain.offers(rooms, wants, plain.groups_of(pieces));
            assert_eq!(offers.map(|it| self.rank(&it)).min(), Some(self.rank(piece)));
        }
    }
}

/// Of the `open` threads, those `taken` are whole cores as far as they go. The rest are on cores in
/// use, and break into a new one only when those are full.
fn check_cores(plain: &PlainPool, open: &[usize], taken: &[usize]) {
    let siblings = |at: usize| {
        let core = plain.devices[at].core;
        (0..plain.devices.len()).filter(move |&it| plain.devices[it].core == core)
    };
    let is_within = |at: usize, set: &[usize]| siblings(at).all(|it| set.contains(&it));
    let rest: Vec<_> = taken.iter().filter(|&&at| !is_within(at, taken)).collect();
    let mut broken: Vec<_> = rest.iter().filter(|&&&at| is_within(at, open)).collect();
    broken.dedup_by_key(|at| plain.devices[***at].core);
    assert!(broken.len() <= 1, "at most one core is broken into: {taken:?}");
    for &left in open.iter().filter(|at| !taken.contains(at)) {
        if is_within(left, open) {
            assert!(rest.len() < siblings(left).count(), "whole cores first: {taken:?}");
        } else {
            assert!(broken.is_empty(), "{left} is on a core in use: {taken:?}");
        }
    }
}
