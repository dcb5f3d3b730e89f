//! Holds offers between scheduling rounds until each is accepted, declined or rescinded.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::offer::ResourceKey;
use super::{AcceptError, Choice, Host, Offer, OfferError, combine};

const REMEMBERED_RESCINDS: usize = 1024;

/// Orders offers by age. The serial separates those that came at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Arrival {
    time: Duration,
    serial: u64,
}

#[derive(Debug)]
struct HeldOffer {
    offer: Offer,
    /// Dangles once the round is dropped, which is how the offer comes back.
    round: Weak<()>,
}

impl HeldOffer {
    fn is_lent(&self) -> bool {
        self.round.strong_count() > 0
    }

    fn is_lent_to(&self, round: &Round) -> bool {
        self.round.as_ptr() == Arc::as_ptr(&round.0)
    }
}

#[derive(Debug, Default)]
struct Agent {
    arrivals: BTreeSet<Arrival>,
    /// For each resource name, a key that shows its type and the number of entries that use it.
    types: BTreeMap<String, (Arc<ResourceKey>, usize)>,
}

/// A loan of offers to one scheduling round. Dropping it returns every offer not accepted.
///
/// It does not borrow the cache, so offers can arrive and be rescinded while it lasts.
#[derive(Debug)]
#[must_use = "dropping a round returns its offers at once"]
pub struct Round(Arc<()>);

/// A framework's outstanding offers, fresh and kept alike.
///
/// [`insert`](Self::insert) each offer as it arrives. To schedule, [`lend`](Self::lend) a round,
/// match tasks to its [`hosts`](Self::hosts) and [`accept`](Self::accept) each choice. Then drop
/// the round and decline what [`take_declines`](Self::take_declines) returns. Each offer leaves
/// exactly once: accepted, declined, or rescinded (alone, with its agent or with the connection).
///
/// Times are the caller's: a `Duration` since any fixed moment.
#[derive(Debug)]
pub struct OfferCache {
    capacity: usize,
    lifetime: Duration,
    held: BTreeMap<Arrival, HeldOffer>,
    arrivals: BTreeMap<String, Arrival>,
    agents: BTreeMap<String, Agent>,
    next_serial: u64,
    rescinded: BTreeSet<String>,
    rescind_order: VecDeque<String>,
}

impl OfferCache {
    /// A cache that keeps `capacity` offers between rounds, each for `lifetime` from its arrival.
    ///
    /// With a capacity of zero, fresh offers are still combined and the unused ones are declined.
    pub fn new(capacity: usize, lifetime: Duration) -> Self {
        Self {
            capacity,
            lifetime,
            held: BTreeMap::new(),
            arrivals: BTreeMap::new(),
            agents: BTreeMap::new(),
            next_serial: 0,
            rescinded: BTreeSet::new(),
            rescind_order: VecDeque::new(),
        }
    }

    /// The number of offers held, lent ones included.
    pub fn len(&self) -> usize {
        self.held.len()
    }

    /// Whether no offer is held.
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Takes in a fresh offer. Only [`take_declines`](Self::take_declines) enforces the capacity,
    /// so a round can use all of a batch that is larger than the cache.
    ///
    /// # Errors
    ///
    /// If the id is held or was rescinded, or if the offer gives a name another type than a held
    /// offer of its agent does. In that last case the offer is still the caller's to decline.
    pub fn insert(&mut self, offer: Offer, now: Duration) -> Result<(), OfferError> {
        if self.arrivals.contains_key(offer.id()) {
            return Err(OfferError::DuplicateId { offer: offer.id().into() });
        }
        if self.rescinded.contains(offer.id()) {
            return Err(OfferError::Rescinded { offer: offer.id().into() });
        }
        // A new agent has no types to clash with, so a failure leaves no empty agent behind.
        let agent = self.agents.entry(offer.agent().into()).or_default();
        for entry in offer.entries() {
            if let Some((known, _)) = agent.types.get(&entry.key.name) {
                entry.key.check_against(known, offer.id())?;
            }
        }

        for entry in offer.entries() {
            agent.types.entry(entry.key.name.clone()).or_insert((entry.key.clone(), 0)).1 += 1;
        }
        let arrival = Arrival { time: now, serial: self.next_serial };
        self.next_serial += 1;
        agent.arrivals.insert(arrival);
        self.arrivals.insert(offer.id().into(), arrival);
        self.held.insert(arrival, HeldOffer { offer, round: Weak::new() });
        Ok(())
    }

    /// Drops a rescinded offer, lent or not, and returns it if it was held. Do not decline it.
    ///
    /// The last 1,024 rescinded ids are remembered, so an offer that its rescind overtook is
    /// refused by [`insert`](Self::insert).
    pub fn rescind(&mut self, id: &str) -> Option<Offer> {
        if self.rescinded.insert(id.into()) {
            self.rescind_order.push_back(id.into());
        }
        if self.rescind_order.len() > REMEMBERED_RESCINDS
            && let Some(oldest) = self.rescind_order.pop_front()
        {
            self.rescinded.remove(&oldest);
        }
        self.remove(*self.arrivals.get(id)?)
    }

    /// Drops and returns every offer of a lost agent, lent or not. Do not decline them.
    pub fn lose_agent(&mut self, agent: &str) -> Vec<Offer> {
        let arrivals = self.agents.remove(agent).unwrap_or_default().arrivals;
        arrivals.into_iter().filter_map(|arrival| self.remove(arrival)).collect()
    }

    /// Drops and returns every offer, lent or not, oldest first. Do not decline them.
    ///
    /// Call it when the connection ends, and on each SUBSCRIBED: the master has then dropped the
    /// framework's offers without a RESCIND, and an ACCEPT that names one loses all its tasks.
    pub fn clear(&mut self) -> Vec<Offer> {
        self.arrivals.clear();
        self.agents.clear();
        std::mem::take(&mut self.held).into_values().map(|held| held.offer).collect()
    }

    /// Lends a new round every offer that has not expired and is not lent already.
    pub fn lend(&mut self, now: Duration) -> Round {
        let round = Round(Arc::new(()));
        for (arrival, held) in &mut self.held {
            if !held.is_lent() && now < arrival.time.saturating_add(self.lifetime) {
                held.round = Arc::downgrade(&round.0);
            }
        }
        round
    }

    /// [Combines](combine) the round's offers, without those that have ended since it began.
    pub fn hosts(&self, round: &Round) -> Vec<Host> {
        let lent = self.held.values().filter(|held| held.is_lent_to(round));
        combine(lent.map(|held| held.offer.clone())).expect("`insert` checks ids and types")
    }

    /// Spends the offers that `choice` accepts, all or none. Send ACCEPT only if this succeeds.
    ///
    /// # Errors
    ///
    /// If one of them has ended since the choice was made, or is not lent to `round`. The others
    /// stay with the round, and [`hosts`](Self::hosts) gives them again.
    pub fn accept(&mut self, round: &Round, choice: &Choice) -> Result<(), AcceptError> {
        let check = |offer: &Offer| {
            let id = || offer.id().to_owned();
            let found = self.arrivals.get(offer.id()).map(|arrival| (arrival, &self.held[arrival]));
            match found.filter(|(_, held)| held.offer == *offer) {
                Some((arrival, held)) if held.is_lent_to(round) => Ok(*arrival),
                Some(_) => Err(AcceptError::NotLent { offer: id() }),
                None => Err(AcceptError::Gone { offer: id() }),
            }
        };
        for arrival in choice.accept().iter().map(check).collect::<Result<Vec<_>, _>>()? {
            self.remove(arrival);
        }
        Ok(())
    }

    /// Removes the offers to decline now, oldest first: the expired ones, and then as many as
    /// exceed the capacity. Lent offers wait for their return, and do not count until then.
    ///
    /// At shutdown, `Duration::MAX` takes every offer that is not lent.
    #[must_use = "Mesos holds these offers for the framework until they are declined"]
    pub fn take_declines(&mut self, now: Duration) -> Vec<Offer> {
        let idle: Vec<Arrival> = self.idle().collect();
        let expired = idle.partition_point(|&arrival| self.expiry(arrival) <= now);
        let count = expired.max(idle.len().saturating_sub(self.capacity));
        idle[..count].iter().filter_map(|&arrival| self.remove(arrival)).collect()
    }

    /// When the oldest offer that is not lent expires: the time to set a timer for.
    pub fn next_expiry(&self) -> Option<Duration> {
        self.idle().next().map(|arrival| self.expiry(arrival))
    }

    fn idle(&self) -> impl Iterator<Item = Arrival> {
        self.held.iter().filter(|(_, held)| !held.is_lent()).map(|(arrival, _)| *arrival)
    }

    fn expiry(&self, arrival: Arrival) -> Duration {
        arrival.time.saturating_add(self.lifetime)
    }

    fn remove(&mut self, arrival: Arrival) -> Option<Offer> {
        let offer = self.held.remove(&arrival)?.offer;
        self.arrivals.remove(offer.id());
        if let Some(agent) = self.agents.get_mut(offer.agent()) {
            agent.arrivals.remove(&arrival);
            for entry in offer.entries() {
                match agent.types.get_mut(&entry.key.name) {
                    Some((_, uses @ 2..)) => *uses -= 1,
                    _ => _ = agent.types.remove(&entry.key.name),
                }
            }
            if agent.arrivals.is_empty() {
                self.agents.remove(offer.agent());
            }
        }
        Some(offer)
    }
}
