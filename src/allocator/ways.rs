//! Every way in which a request could be served, for searches that cannot trust the strategy.
//!
//! Addresses that are [alike](Likeness) form a class, and a way says only how many of each class it
//! uses. The ways are walked like an odometer, with one digit for each address wanted.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::ControlFlow::{self, Break, Continue};

use smallvec::SmallVec;

use super::bits::{Scope, bit};
use super::claim::Claim;
use super::group_limit;
use super::need::Role;
use super::part::{Part, Parts};
use super::partitions::Slices;
use super::reading::Reading;
use super::stock::Stock;
use super::trial::Room;
use crate::request::Request;

/// How many ways in a row may break a limit of several groups before the walk gives up.
const MOST_REJECTED: u32 = 1 << 12;

/// When two addresses of a pool can stand in for each other: if they have the same room, and the
/// requests of a search cannot tell them apart. Links and cores never decide whether a request fits.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Likeness {
    /// For each request that has rules about a pool: its position, and the addresses barred.
    barred: Vec<(usize, SmallVec<[u64; 4]>)>,
}

/// What an address has in common with those that are like it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Features {
    /// For each lane, the steps available and the size.
    room: SmallVec<[(u64, Option<u32>); 4]>,
    slices: Slices,
    is_barred: SmallVec<[bool; 8]>,
}

impl Likeness {
    pub(crate) fn among<'a>(
        stock: &Stock,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> Self {
        let of = |request: &'a Request| {
            (0..stock.resources.len()).map(|pool| (pool, stock.barred(pool, request.rules())))
        };
        let all = requests.into_iter().filter(|request| request.is_restricted()).flat_map(of);
        Self { barred: all.filter(|(_, barred)| !barred.is_empty()).collect() }
    }

    fn features(&self, stock: &Stock, pool: usize, at: usize) -> Features {
        let lanes = &stock.resources[stock.family(pool)];
        let room: SmallVec<_> =
            lanes.iter().map(|it| (it.available(at), it.layout().size(at))).collect();
        let barred = self.barred.iter().filter(|barred| barred.0 == pool);
        Features {
            room,
            slices: lanes[0].slices_held(at),
            is_barred: barred.map(|(_, barred)| barred[at / 64] & bit(at) != 0).collect(),
        }
    }

    /// 128 bits that are the same for two states of one host if they differ only in which of
    /// several like addresses has what. Addresses of different groups are alike unless `groups_bind`.
    pub(crate) fn outline(&self, stock: &Stock, groups_bind: bool) -> u128 {
        let mut sum = 0_u128;
        for (position, resource) in stock.resources.iter().enumerate() {
            sum = sum.wrapping_add(digest(&(position, resource.free())));
            // Neighbours are often alike, and hashing is the costly part.
            let (mut last, mut term) = (None, 0);
            for at in (0..resource.len()).filter(|_| stock.family(position).start == position) {
                let group = resource.layout().group_of(at).filter(|_| groups_bind);
                let state = Some((position, self.features(stock, position, at), group));
                if state != last {
                    (term, last) = (digest(&state), state);
                }
                sum = sum.wrapping_add(term);
            }
        }
        sum
    }
}

fn digest(value: &impl Hash) -> u128 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    let high = hasher.finish();
    hasher.write_u8(0);
    u128::from(high) << 64 | u128::from(hasher.finish())
}

impl Stock {
    /// Visits the ways to serve a request, first the one that an acquire would take.
    ///
    /// It breaks if `visit` does, or if it gave up; only `Continue` means that all were seen.
    pub(super) fn ways(
        &self,
        likeness: &Likeness,
        request: &Request,
        mut visit: impl FnMut(Room) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Some(first) = self.choose(request).map(|room| Room::of(room.0.to_vec())) else {
            return Continue(());
        };
        visit(first.clone())?;
        self.read(request, |reading| {
            let (grouped, mut rejected) = (reading.grouped(), 0);
            let mut offer = |parts: Parts| {
                let limit = request.max_groups().filter(|&limit| limit > 1);
                if limit.is_some_and(|limit| !group_limit::keeps_within(&grouped, &parts, limit)) {
                    rejected += 1;
                    return if rejected < MOST_REJECTED { Continue(()) } else { Break(()) };
                }
                rejected = 0;
                let room = Room::of(parts);
                if room == first { Continue(()) } else { visit(room) }
            };
            let features = |pool, address| likeness.features(self, pool, address);
            match grouped.first().filter(|_| request.needs_one_group()) {
                None => walk(reading, &features, None, &mut offer),
                Some(claim) => {
                    let mut groups = claim.layout().groups().iter();
                    groups.try_for_each(|&group| walk(reading, &features, Some(group), &mut offer))
                }
            }
        })
    }
}

/// Visits the parts of each way, with grouped pools kept to one group if it is given.
fn walk(
    reading: &Reading<'_>,
    features: &impl Fn(usize, usize) -> Features,
    group: Option<usize>,
    visit: &mut impl FnMut(Parts) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let mut dials = Vec::new();
    for &claim in &reading.claims {
        let scope = match group.filter(|_| claim.pool().is_grouped()) {
            Some(group) => claim.group(group),
            None => claim.layout().everything(),
        };
        if !claim.fits_in(scope) {
            return Continue(());
        }
        dials.push(Dial::new(claim, scope, |at| features(claim.pool().position(), at)));
    }
    loop {
        let quantities = reading.quantities.iter();
        let mut parts = quantities.map(|&(it, size)| Part::amount(it.position(), size)).collect();
        dials.iter().for_each(|dial| dial.record(&mut parts));
        visit(parts)?;
        // A dial that has gone round is back at its first way, and turns the one before it.
        if !dials.iter_mut().rev().any(Dial::turn) {
            return Continue(());
        }
    }
}

/// Addresses that are alike.
struct AlikeAddresses {
    addresses: Vec<usize>,
    /// How many of them the digits have used.
    used: usize,
    /// The addresses in this class and all later ones.
    from_here: usize,
}

/// A class, and for a partition a start.
#[derive(Clone, Copy)]
struct Digit {
    class: usize,
    start: u8,
}

/// The ways of one claim that fits. Within a role the digits never fall, so no way comes twice.
struct Dial<'a> {
    claim: Claim<'a>,
    /// Those that can be whole come last.
    classes: Vec<AlikeAddresses>,
    wholes: Vec<Digit>,
    shares: Vec<Digit>,
    /// For each address wanted, wholes first, a place in its role's choices.
    digits: Vec<usize>,
}

impl<'a> Dial<'a> {
    fn new(claim: Claim<'a>, scope: &Scope, features: impl Fn(usize) -> Features) -> Self {
        let mut alike = BTreeMap::<_, Vec<usize>>::new();
        let able =
            scope.iter().flat_map(|&bits| claim.able(claim.easiest_role(), bits).addresses());
        for at in able {
            let can_be_whole = claim.wholes > 0 && claim.rank(Role::Whole, at).is_some();
            let likeness = (can_be_whole, features(at), claim.layout().group_of(at));
            alike.entry(likeness).or_default().push(at);
        }
        let mut left = alike.values().map(Vec::len).sum();
        let row = claim.profile(Role::Share).map(|it| claim.layout().partitions().row(it));
        let (mut classes, mut wholes, mut shares) = (Vec::new(), Vec::new(), Vec::new());
        for (class, ((can_be_whole, features, _), addresses)) in alike.into_iter().enumerate() {
            let choice = |start| Digit { class, start };
            wholes.extend(can_be_whole.then(|| choice(0)));
            match row {
                Some(row) => shares.extend(row.open_starts(features.slices).map(choice)),
                None => shares.push(choice(0)),
            }
            let from_here = left;
            left -= addresses.len();
            classes.push(AlikeAddresses { addresses, used: 0, from_here });
        }
        let mut dial = Self { claim, classes, wholes, shares, digits: Vec::new() };
        dial.fill();
        dial
    }

    /// The role of a digit, its choices, and how many digits of that role start with it.
    fn role_of(&self, digit: usize) -> (Role, &[Digit], usize) {
        match (self.claim.wholes as usize).checked_sub(digit) {
            Some(left @ 1..) => (Role::Whole, &self.wholes, left),
            _ => (Role::Share, &self.shares, self.claim.count() as usize - digit),
        }
    }

    /// Sets the next digit to its first choice, from `from` on, that leaves the later ones some.
    fn push(&mut self, from: usize) -> bool {
        let (_, choices, left) = self.role_of(self.digits.len());
        let is_open = |choice: &Digit| {
            let class = &self.classes[choice.class];
            class.used < class.addresses.len() && class.from_here - class.used >= left
        };
        let Some(found) = choices[from..].iter().position(is_open) else { return false };
        let class = choices[from + found].class;
        self.classes[class].used += 1;
        self.digits.push(from + found);
        true
    }

    fn fill(&mut self) {
        while self.digits.len() < self.claim.count() as usize {
            let is_first_part = self.digits.len() == self.claim.wholes as usize;
            let from = self.digits.last().filter(|_| !is_first_part).copied().unwrap_or(0);
            assert!(self.push(from), "the claim fits");
        }
    }

    /// Moves to the next way, or else back to the first and returns false.
    fn turn(&mut self) -> bool {
        let mut has_turned = false;
        while !has_turned && let Some(digit) = self.digits.pop() {
            let class = self.role_of(self.digits.len()).1[digit].class;
            self.classes[class].used -= 1;
            has_turned = self.push(digit + 1);
        }
        self.fill();
        has_turned
    }

    fn record(&self, parts: &mut Parts) {
        let mut used = BTreeMap::new();
        for (at, &digit) in self.digits.iter().enumerate() {
            let (role, choices, _) = self.role_of(at);
            let Digit { class, start } = choices[digit];
            let next = used.entry(class).or_insert(0);
            self.claim.record_at(role, self.classes[class].addresses[*next], Some(start), parts);
            *next += 1;
        }
    }
}
