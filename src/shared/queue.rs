//! Who is waiting, what each is owed, and who is served next. Nothing here locks or wakes.
//!
//! Waiters that may use the same addresses of the same resources form a line. Whatever stops the
//! first in a line stops all behind it, so a release looks at one waiter per line, however long the
//! queue is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::task::Waker;

use smallvec::{SmallVec, smallvec};

use crate::name::Name;
use crate::request::Ask;
use crate::{Allocator, Amount, GrantId, Reason, Refusal, Request};

/// One id per request, or why there are none.
pub(super) type Answer = Result<SmallVec<[GrantId; 1]>, Refusal>;

/// Where a request may take some of a resource.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ResourceUse {
    /// The resource's position on the host. Taking a device's memory overtakes whoever waits for the
    /// device, so a pool stands for its further capacities too.
    position: usize,
    /// A bitmap of the addresses that the request's rules bar. It is empty if there are none.
    barred: Box<[u64]>,
}

impl ResourceUse {
    fn of(host: &Allocator, request: &Request, resource: &Name) -> Option<Self> {
        let position = position(host, resource)?;
        let barred = host.stock().barred(position, request.rules()).into_boxed_slice();
        Some(Self { position, barred })
    }

    fn overlaps(&self, other: &Self, host: &Allocator) -> bool {
        let addresses = host.stock().resources()[self.position].len();
        let allows = |it: &Self, at: usize| {
            it.barred.get(at / 64).is_none_or(|word| word >> (at % 64) & 1 == 0)
        };
        self == other || (0..addresses).any(|at| allows(self, at) && allows(other, at))
    }
}

/// A waiter's uses, sorted. Waiters with the same stand in one line.
type WaitLine = SmallVec<[ResourceUse; 4]>;

#[derive(Default)]
pub(super) struct Queue {
    closed: bool,
    entries: BTreeMap<Ticket, QueueEntry>,
    /// Every entry that does not need disabled addresses. No line is empty.
    lines: BTreeMap<WaitLine, BTreeSet<Ticket>>,
    /// The entries that are owed each use.
    owed_to: BTreeMap<ResourceUse, BTreeSet<Ticket>>,
    /// Answers that their waiters have yet to collect. Grants in here are live.
    answers: BTreeMap<Ticket, Answer>,
    /// The host with nothing held, kept until its devices change.
    idle: Option<Box<Allocator>>,
}

struct QueueEntry {
    waiter: Waiter,
    line: WaitLine,
    /// `None` until the first poll.
    waker: Option<Waker>,
}

impl Queue {
    pub(super) fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether a newcomer may go straight to the allocator, and a release can serve nobody.
    #[inline]
    pub(super) fn is_clear(&self) -> bool {
        !self.closed && self.lines.is_empty()
    }

    pub(super) fn waiters(&self) -> impl Iterator<Item = &Waiter> {
        self.entries.values().map(|entry| &entry.waiter)
    }

    /// The amounts of these requests that could take what some waiter is owed.
    pub(super) fn owed<'a>(
        &self,
        host: &Allocator,
        requests: impl IntoIterator<Item = &'a Request>,
    ) -> impl Iterator<Item = (&'a Name, Amount)> {
        let is_owed = move |usage: ResourceUse| self.creditors(host, &usage).next().is_some();
        let owed = asks(requests)
            .filter(move |(it, ask)| ResourceUse::of(host, it, &ask.name).is_some_and(is_owed));
        owed.map(|(_, ask)| (&ask.name, ask.amount))
    }

    /// For each use that is owed and overlaps this one, the first who is owed it.
    fn creditors(&self, host: &Allocator, usage: &ResourceUse) -> impl Iterator<Item = Ticket> {
        let from = ResourceUse { position: usage.position, barred: Box::default() };
        let of_resource =
            self.owed_to.range(from..).take_while(|(it, _)| it.position == usage.position);
        of_resource
            .filter(|(it, _)| it.overlaps(usage, host))
            .filter_map(|(_, all)| all.first().copied())
    }

    /// Grants a newcomer's requests, unless that would overtake a waiter.
    pub(super) fn admit(&self, host: &mut Allocator, requests: &[&Request]) -> Answer {
        if self.closed {
            return Err(Refusal::bare(Reason::Closed));
        }
        let owed = self.owed(host, requests.iter().copied()).next();
        match owed {
            None => acquire(host, requests.iter().copied()),
            Some((name, asked)) => Err(refusal(host, requests.iter().copied())
                .unwrap_or_else(|| queued(host, name, asked))),
        }
    }

    /// Adds a waiter whom [`admit`](Self::admit) has just refused, unless waiting cannot help.
    pub(super) fn join(
        &mut self,
        host: &Allocator,
        ticket: Ticket,
        requests: Arc<[Request]>,
    ) -> Result<(), Refusal> {
        let needs_disabled = self.needs_disabled(host, &requests)?;
        let waiter = Waiter { requests, owed: SmallVec::new(), needs_disabled };
        self.insert(host, ticket, QueueEntry { waiter, line: WaitLine::new(), waker: None });
        Ok(())
    }

    /// Serves, in arrival order, every waiter who fits and is not behind one who is owed.
    pub(super) fn serve(&mut self, host: &mut Allocator, due: &mut Vec<Waker>) {
        let firsts = self.lines.values().filter_map(BTreeSet::first);
        let mut firsts: BinaryHeap<_> = firsts.copied().map(Reverse).collect();
        while let Some(Reverse(ticket)) = firsts.pop() {
            let entry = &self.entries[&ticket];
            if !self.is_held_back(host, ticket, &entry.line)
                && let Ok(ids) = acquire(host, &*entry.waiter.requests)
            {
                let entry = self.remove(ticket).expect("lines hold only live tickets");
                let next = self.lines.get(&entry.line).and_then(BTreeSet::first);
                firsts.extend(next.copied().map(Reverse));
                self.answer(ticket, entry, Ok(ids), due);
            } else {
                self.record_shortage(host, ticket);
            }
        }
    }

    /// Judges every waiter afresh after the host's devices have changed.
    pub(super) fn review(&mut self, host: &Allocator, due: &mut Vec<Waker>) {
        self.idle = None;
        for (ticket, mut entry) in self.take_entries() {
            match self.needs_disabled(host, &entry.waiter.requests) {
                Ok(needs_disabled) => {
                    entry.waiter.needs_disabled = needs_disabled;
                    self.insert(host, ticket, entry);
                }
                Err(refusal) => self.answer(ticket, entry, Err(refusal), due),
            }
        }
    }

    pub(super) fn close(&mut self, due: &mut Vec<Waker>) {
        self.closed = true;
        for (ticket, entry) in self.take_entries() {
            self.answer(ticket, entry, Err(Refusal::bare(Reason::Closed)), due);
        }
    }

    pub(super) fn collect(&mut self, ticket: Ticket) -> Option<Answer> {
        self.answers.remove(&ticket)
    }

    /// Returns the waker that is no longer needed, for the caller to drop outside the lock.
    pub(super) fn set_waker(&mut self, ticket: Ticket, waker: Waker) -> Option<Waker> {
        match self.entries.get_mut(&ticket) {
            Some(entry) => entry.waker.replace(waker),
            None => Some(waker),
        }
    }

    /// Takes out a waiter who gives up. Returns its waker, to be dropped outside the lock.
    pub(super) fn leave(&mut self, ticket: Ticket) -> Option<Waker> {
        self.remove(ticket)?.waker
    }

    /// What stands between an unanswered waiter and its grant.
    pub(super) fn obstacle(&self, host: &Allocator, ticket: Ticket) -> Option<Refusal> {
        let requests = &*self.entries.get(&ticket)?.waiter.requests;
        refusal(host, requests).or_else(|| {
            let (name, asked) = self.owed(host, requests).next()?;
            Some(queued(host, name, asked))
        })
    }

    fn is_held_back(&self, host: &Allocator, ticket: Ticket, line: &WaitLine) -> bool {
        line.iter().any(|usage| self.creditors(host, usage).any(|owed| owed < ticket))
    }

    /// Whether the requests fit the idle host only with more addresses enabled. It is an error if
    /// they do not fit even then.
    fn needs_disabled(&mut self, host: &Allocator, requests: &[Request]) -> Result<bool, Refusal> {
        let idle = self.idle.get_or_insert_with(|| Box::new(host.idle_copy()));
        match refusal(idle, requests) {
            None => Ok(false),
            Some(never) if never.reason() == Reason::Never => Err(never),
            // A gang can miss a packing without being certainly impossible.
            Some(_) if requests.len() > 1 => {
                refusal(&idle.pristine_copy(), requests).map_or(Ok(true), Err)
            }
            Some(_) => Ok(true),
        }
    }

    /// From now on, the waiter is owed every resource that it is short of.
    fn record_shortage(&mut self, host: &Allocator, ticket: Ticket) {
        let QueueEntry { waiter, line, .. } =
            self.entries.get_mut(&ticket).expect("the ticket is live");
        // A gang can be short of a resource that would do for each member alone.
        let refused = refusal(host, &*waiter.requests);
        let stock = host.stock();
        let members = waiter.requests.iter().flat_map(|request| stock.short_of(request));
        for name in members.chain(refused.as_ref().and_then(Refusal::resource_name)) {
            if owe(&mut self.owed_to, line, position(host, name), ticket) {
                waiter.owed.push(name.clone());
            }
        }
    }

    fn insert(&mut self, host: &Allocator, ticket: Ticket, mut entry: QueueEntry) {
        if entry.waiter.needs_disabled {
            entry.waiter.owed.clear();
            self.entries.insert(ticket, entry);
            return;
        }
        let uses = asks(&*entry.waiter.requests)
            .filter_map(|(it, ask)| ResourceUse::of(host, it, &ask.name));
        entry.line = uses.collect();
        entry.line.sort_unstable();
        entry.line.dedup();
        for name in &entry.waiter.owed {
            owe(&mut self.owed_to, &entry.line, position(host, name), ticket);
        }
        self.lines.entry(entry.line.clone()).or_default().insert(ticket);
        self.entries.insert(ticket, entry);
        self.record_shortage(host, ticket);
    }

    fn remove(&mut self, ticket: Ticket) -> Option<QueueEntry> {
        let entry = self.entries.remove(&ticket)?;
        remove_ticket(&mut self.lines, &entry.line, ticket);
        for usage in &entry.line {
            remove_ticket(&mut self.owed_to, usage, ticket);
        }
        Some(entry)
    }

    fn take_entries(&mut self) -> BTreeMap<Ticket, QueueEntry> {
        self.lines.clear();
        self.owed_to.clear();
        std::mem::take(&mut self.entries)
    }

    fn answer(&mut self, ticket: Ticket, entry: QueueEntry, answer: Answer, due: &mut Vec<Waker>) {
        self.answers.insert(ticket, answer);
        due.extend(entry.waker);
    }
}

/// Makes a waiter owed its uses of the resource at a position. Tells whether that is new.
fn owe(
    owed_to: &mut BTreeMap<ResourceUse, BTreeSet<Ticket>>,
    line: &WaitLine,
    position: Option<usize>,
    ticket: Ticket,
) -> bool {
    let uses = line.iter().filter(|usage| Some(usage.position) == position);
    uses.fold(false, |is_new, usage| {
        owed_to.entry(usage.clone()).or_default().insert(ticket) | is_new
    })
}

fn position(host: &Allocator, resource: &Name) -> Option<usize> {
    host.stock().position(resource).map(|at| host.stock().family(at).start)
}

/// The refusal for an amount that fits but is owed to an earlier waiter.
pub(super) fn queued(host: &Allocator, resource: &Name, asked: Amount) -> Refusal {
    host.stock().restate(Refusal::without_figures(Reason::Queued, resource, asked))
}

/// Every ask, with its request.
fn asks<'a>(
    requests: impl IntoIterator<Item = &'a Request>,
) -> impl Iterator<Item = (&'a Request, &'a Ask)> {
    requests.into_iter().flat_map(|request| request.asks().iter().map(move |ask| (request, ask)))
}

fn acquire<'a>(host: &mut Allocator, requests: impl IntoIterator<Item = &'a Request>) -> Answer {
    let requests: SmallVec<[&Request; 1]> = requests.into_iter().collect();
    match *requests {
        [request] => Ok(smallvec![host.acquire(request)?]),
        _ => Ok(host.acquire_all(requests)?.into()),
    }
}

/// What the allocator would say to the requests.
fn refusal<'a>(
    host: &Allocator,
    requests: impl IntoIterator<Item = &'a Request>,
) -> Option<Refusal> {
    let requests: SmallVec<[&Request; 1]> = requests.into_iter().collect();
    if let [request] = *requests {
        return host.check(request).err();
    }
    host.check_all(requests).err()
}

pub(super) fn release_all(host: &mut Allocator, ids: &[GrantId]) {
    for &id in ids {
        // A grant that was handed to a sleeping waiter may have been released by its tag since.
        let _ = host.release(id);
    }
}

/// Takes a ticket out of a set, and the set out of the map if that empties it.
fn remove_ticket<K: Ord>(sets: &mut BTreeMap<K, BTreeSet<Ticket>>, key: &K, ticket: Ticket) {
    if let Some(set) = sets.get_mut(key)
        && set.remove(&ticket)
        && set.is_empty()
    {
        sets.remove(key);
    }
}

/// Names one wait. Tickets are drawn in arrival order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

impl Ticket {
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A thread or task that is waiting for a request, or for a gang of them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Waiter {
    pub(super) requests: Arc<[Request]>,
    #[cfg_attr(feature = "serde", serde(serialize_with = "serialize_names"))]
    pub(super) owed: SmallVec<[Name; 2]>,
    pub(super) needs_disabled: bool,
}

impl Waiter {
    /// What it asked for, tags included: one request, or a gang's members in input order.
    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    /// The resources that it has been short of. Later requests for them wait behind it.
    pub fn owed(&self) -> impl Iterator<Item = &str> {
        self.owed.iter().map(Name::as_str)
    }

    /// Whether it cannot be served until an address is enabled. If so it holds nobody back.
    pub fn needs_disabled(&self) -> bool {
        self.needs_disabled
    }
}

#[cfg(feature = "serde")]
fn serialize_names<S: serde::Serializer>(names: &[Name], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(names.iter().map(Name::as_str))
}
