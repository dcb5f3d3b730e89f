//! Which of up to 64 requests ask for no more than a given one, without comparing it with each.
//!
//! For each resource, the plain amounts that have been asked for are kept in order, each with the
//! set of requests that ask for that much or more. One bisection then rules out all the larger ones.

use crate::amount::{Amount, Total};
use crate::name::Name;
use crate::request::Ask;

#[derive(Debug, Clone, Default)]
pub(super) struct ByAmount(Vec<AsksOfResource>);

/// The asks for one resource. Sets of requests are words, with a bit for each.
#[derive(Debug, Clone)]
struct AsksOfResource {
    name: Name,
    /// Rising, with the requests that ask for at least that much.
    plain: Vec<(Total, u64)>,
    /// Amounts such as `2x0.5` or units, which have no one order, with the request of each.
    others: Vec<(Amount, u64)>,
}

#[inline]
fn plain_total(amount: Amount) -> Option<Total> {
    amount.total().filter(|_| amount.part_count() <= 1)
}

impl ByAmount {
    pub(super) fn add(&mut self, request: u64, asks: &[Ask]) {
        for Ask { name, amount } in asks {
            let known = self.0.iter().position(|asked| asked.name == *name);
            let at = known.unwrap_or_else(|| {
                self.0.push(AsksOfResource {
                    name: name.clone(),
                    plain: Vec::new(),
                    others: Vec::new(),
                });
                self.0.len() - 1
            });
            let asked = &mut self.0[at];
            let Some(total) = plain_total(*amount) else {
                asked.others.push((*amount, request));
                continue;
            };
            let at = asked.plain.partition_point(|&(known, _)| known < total);
            asked.plain.insert(at, (total, asked.at_least(at)));
            asked.plain[..=at].iter_mut().for_each(|(_, requests)| *requests |= request);
        }
    }

    /// The requests that ask for something that these asks do not include.
    #[inline]
    pub(super) fn exceeding(&self, asks: &[Ask]) -> u64 {
        let exceeding = |asked: &AsksOfResource| {
            let ask = asks.iter().find(|ask| ask.name == asked.name);
            asked.exceeding(ask.map_or(Amount::ZERO, |ask| ask.amount))
        };
        self.0.iter().fold(0, |requests, asked| requests | exceeding(asked))
    }
}

impl AsksOfResource {
    #[inline]
    fn at_least(&self, position: usize) -> u64 {
        self.plain.get(position).map_or(0, |&(_, requests)| requests)
    }

    #[inline]
    fn exceeding(&self, amount: Amount) -> u64 {
        let total = plain_total(amount).unwrap_or_default();
        let plain = self.at_least(self.plain.partition_point(|&(known, _)| known <= total));
        let others = self.others.iter().filter(|&&(other, _)| !amount.includes(other));
        others.fold(plain, |requests, (_, request)| requests | request)
    }
}
