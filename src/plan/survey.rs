//! Asking the caller about the placements on a node, and about as few as will do.
//!
//! The caller's answers take most of the time of a search for victims. A request for devices needs
//! so many addresses with room for its piece, and an address is *lost* once its protected holders
//! leave too little, or those that must stop there do as much damage as the best plan so far. The
//! holders of lost addresses are asked about last, and not at all if too few addresses remain.

use super::advice::Harm;
use super::node_victims::Stoppable;
use super::victims::Damage;
use crate::allocator::{Grant, Stock, piece_of};
use crate::amount::STEPS;
use crate::cluster::{NodeView, Placement};
use crate::request::{Ask, Request};

/// `count` addresses of the pool at `position` must each have `piece` steps free.
struct Need {
    position: usize,
    count: usize,
    piece: u64,
}

impl Need {
    /// The first that the stock does not meet as it is.
    fn unmet(request: &Request, stock: &Stock) -> Option<Self> {
        request.asks().iter().find_map(|&Ask { ref name, amount }| {
            let position = stock.position(name)?;
            let pool = Some(&stock.resources()[position]).filter(|it| it.is_pool())?;
            let (count, piece) = match amount.whole_count() {
                0 => (amount.part_count(), piece_of(pool, amount)?),
                wholes => (wholes, STEPS),
            };
            let count = usize::try_from(count).unwrap_or(usize::MAX);
            let ready = pool.free_shares().filter(|&free| free >= piece).count();
            (ready < count).then_some(Self { position, count, piece })
        })
    }
}

/// What is known of an address that is not lost.
#[derive(Clone, Copy)]
struct Prospect {
    /// The steps that further holders could keep.
    spare: u64,
    /// That of the holders which are too large to stay.
    damage: Damage,
}

impl Prospect {
    /// With one more holder, which has no `harm` if it stays. `None` if the address is then lost.
    fn with(self, steps: u64, harm: Option<Harm>, to_beat: Damage) -> Option<Self> {
        match harm {
            None => Some(Self { spare: self.spare.checked_sub(steps)?, ..self }),
            Some(_) if steps <= self.spare => Some(self),
            Some(Harm { priority, cost }) => {
                let damage = (self.damage.0.max(priority), self.damage.1 + u128::from(cost));
                (damage < to_beat).then_some(Self { damage, ..self })
            }
        }
    }
}

/// Its lists are kept from node to node, so that dismissing one does not touch the heap.
pub(super) struct Survey<'a, F> {
    harm: F,
    prospects: Vec<Option<Prospect>>,
    put_off: Vec<Grant<'a>>,
    stoppable: Vec<Stoppable>,
}

impl<'a, F: FnMut(Placement<'_>) -> Option<Harm>> Survey<'a, F> {
    pub(super) fn new(harm: F) -> Self {
        Self { harm, prospects: Vec::new(), put_off: Vec::new(), stoppable: Vec::new() }
    }

    /// The placements that could be among victims which do less damage than `to_beat` and make room
    /// for the members. `None` if it is plain that there are no such victims.
    pub(super) fn of(
        &mut self,
        node: NodeView<'a>,
        members: &[Request],
        to_beat: Damage,
    ) -> Option<Vec<Stoppable>> {
        self.stoppable.clear();
        self.put_off.clear();
        let need = match members {
            [request] => Need::unmet(request, node.stock()),
            _ => None,
        };
        match need {
            Some(need) => self.ask_holders(node, &need, to_beat)?,
            None => self.put_off.extend(node.member.host.grants_in_any_order()),
        }
        while let Some(grant) = self.put_off.pop() {
            self.ask(Placement { node, grant }, to_beat);
        }
        (!self.stoppable.is_empty()).then(|| self.stoppable.clone())
    }

    /// Asks about the holders of addresses that are not lost. `None` as soon as too few remain.
    fn ask_holders(&mut self, node: NodeView<'a>, need: &Need, to_beat: Damage) -> Option<()> {
        let host = &node.member.host;
        let mut left = host.stock().resources()[need.position].free_shares().count();
        let unheld = Prospect { spare: STEPS - need.piece, damage: (i32::MIN, 0) };
        self.prospects.clear();
        self.prospects.resize(left, Some(unheld));
        for grant in host.grants_in_any_order() {
            let mut answer = None;
            host.shares_of(grant.id(), need.position).for_each(|(address, steps)| {
                if let Some(prospect) = self.prospects[address] {
                    let ask = || self.ask(Placement { node, grant }, to_beat);
                    let next = prospect.with(steps, *answer.get_or_insert_with(ask), to_beat);
                    self.prospects[address] = next;
                    left -= usize::from(next.is_none());
                }
            });
            if left < need.count {
                return None;
            }
            if answer.is_none() {
                self.put_off.push(grant);
            }
        }
        Some(())
    }

    /// `None` if it is protected, or would alone do too much damage.
    fn ask(&mut self, placement: Placement<'_>, to_beat: Damage) -> Option<Harm> {
        let harm = (self.harm)(placement).filter(|it| (it.priority, it.cost.into()) < to_beat)?;
        let (grant, victim) = (placement.grant.id(), placement.id());
        self.stoppable.push(Stoppable { grant, victim, harm, tie_break: 0 });
        Some(harm)
    }
}
