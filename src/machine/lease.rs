//! One process's leases, the wait for one, and who else holds or waits.
//!
//! A waiter looks at the account whenever its folder has changed, and now and then besides, since a
//! holder that is killed changes nothing. Those near the front look more often, and keep a reading of
//! nvidia-smi fresh on another thread, so that none is needed when their turn comes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use parking_lot::Mutex;

use super::account::{AccountClaim, AccountEntry, AccountTurn, FOLDER_VARIABLE, MachineAccount};
use super::environment::Granted;
use super::gpus::Gpus;
use super::gpus::lists::Lists;
use super::inventory::{Enforcement, HostBudgets, Inventory};
use super::meter::{GpuCondition, GpuHolder, SmiReading};
use super::processes::ProcessId;
use super::room::{MachineRoom, Style};
use super::trace::{MARKS, Mark, Trace};
use super::{Error, Mib, Need, Obstacle, Share};
use crate::{Refusal, Total};

/// The oldest reading on which anything is granted.
const MAX_AGE: Duration = Duration::from_secs(1);
/// The age at which a waiter near the front starts the next.
const REFRESH_AGE: Duration = Duration::from_millis(500);
/// How many waiters are near the front.
const FRONT: usize = 8;
/// How often such a waiter asks whether the folder has changed.
const GLANCE: Duration = Duration::from_millis(5);
/// How often the first waiter looks although it has not.
const LOOK: Duration = Duration::from_millis(25);
/// How many times less often the others do each.
const SLOWER: u32 = 16;

/// The way to this machine's account. It is cheap to make, and can be shared among threads.
///
/// It finds the GPUs at the first lease that needs them, as `slotwise run` does, and again whenever
/// the variables that name them have changed. Keep it, so that later leases need not ask nvidia-smi.
#[derive(Debug, Default)]
pub struct Machine {
    /// For needs of no GPU, of one, and of several, which take more and more finding out.
    known: Mutex<[Option<Known>; 3]>,
}

type Known = (InventoryKey, Arc<WatchedGpus>);

/// All that an inventory depends on and that a process can change.
type InventoryKey = (Lists, [Option<OsString>; 3], ProcessId);

/// An inventory, with the latest news of its GPUs.
#[derive(Debug)]
struct WatchedGpus {
    inventory: Inventory,
    /// Each GPU's condition, and when it was known.
    news: Mutex<(Vec<GpuCondition>, Instant)>,
    is_being_read: AtomicBool,
}

/// Further terms of a lease.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LeaseTerms {
    /// Names the holder in [`Status`](super::Status).
    pub tag: Option<String>,
    /// The only GPUs that it may have, by name or UUID.
    pub on_gpus: Option<Vec<String>>,
    /// GPUs that it may not have.
    pub avoiding_gpus: Vec<String>,
}

/// A place in the account's line. Dropping it gives the place up, and nothing is then held.
#[derive(Debug)]
pub struct PendingLease {
    watched: Arc<WatchedGpus>,
    need: Need,
    trace: Trace,
    tag: Option<String>,
    avoided: Vec<usize>,
    since: SystemTime,
    place: Option<AccountEntry>,
    /// As of the last look.
    obstacle: Obstacle,
    refusal: Option<Box<Refusal>>,
    ahead: usize,
    last_change: Option<SystemTime>,
    next_look: Instant,
}

/// A part of this machine, which is released on drop.
///
/// If it never is, it ends once this process has gone, with the children that it has forked since and
/// every process that carries the [`environment`](Self::environment).
#[derive(Debug)]
pub struct Lease {
    watched: Arc<WatchedGpus>,
    need: Need,
    claim: AccountClaim,
    conditions: Vec<GpuCondition>,
    entry: Option<AccountEntry>,
}

impl Machine {
    /// Finds out nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits its turn for up to `timeout`. With [`Duration::MAX`] it waits for ever.
    ///
    /// As with any semaphore, waiting while you hold a lease can deadlock.
    pub fn lease(&self, need: Need, timeout: Duration) -> Result<Lease, Error> {
        let mut wait = self.ask(need, LeaseTerms::default())?;
        wait.poll(timeout)?.ok_or_else(|| wait.give_up())
    }

    /// Checks that a need can ever fit. It joins the line when it is first polled.
    pub fn ask(&self, need: Need, terms: LeaseTerms) -> Result<PendingLease, Error> {
        let kind = need.gpu_count().min(2) as usize;
        let variables = ["PATH", FOLDER_VARIABLE, MARKS].map(env::var_os);
        let now = (Lists::inherited(), variables, ProcessId::own());
        let known = self.known.lock()[kind].clone().filter(|(then, watched)| {
            *then == now
                && !watched.inventory.account.iter().any(MachineAccount::has_lost_an_enclosure)
        });
        let watched = match known {
            Some((_, watched)) => watched,
            None => {
                let watched = WatchedGpus::new(find(need, now.0.clone())?)?;
                self.known.lock()[kind] = Some((now, Arc::clone(&watched)));
                watched
            }
        };
        PendingLease::at(watched, need, terms, Mark::of_lease())
    }

    /// Who holds what, and who waits. It does not ask nvidia-smi.
    pub fn status(&self) -> Result<Status, Error> {
        let account = MachineAccount::open()?;
        let ledger = account.read_now()?;
        let waiters = ledger.waiters.into_iter().map(|waiter| {
            let empty = AccountClaim { gpus: Vec::new(), cpus: None, memory: None, ..waiter.claim };
            (User::of(empty), waiter.need)
        });
        Ok(Status {
            folder: account.folder().to_owned(),
            holders: ledger.claims.into_iter().map(User::of).collect(),
            waiters: waiters.collect(),
            unreadable: ledger.unreadable,
        })
    }
}

fn find(need: Need, lists: Lists) -> Result<Inventory, Error> {
    let mut gpus = Gpus::default();
    if need.wants_gpus() {
        gpus = Gpus::discover(None, lists, true, &mut Vec::new())?;
    }
    let mut inventory = Inventory::new(gpus, HostBudgets::new(None, None), true)?;
    inventory.enforcement = Enforcement::Caps;
    if need.gpu_count() > 1 {
        // Without links, any GPUs serve.
        inventory.gpus.read_links();
    }
    Ok(inventory)
}

impl WatchedGpus {
    fn new(inventory: Inventory) -> Result<Arc<Self>, Error> {
        let news = (vec![GpuCondition::default(); inventory.gpus.list.len()], Instant::now());
        let watched = Self { inventory, news: Mutex::new(news), is_being_read: false.into() };
        watched.learn_from(|| Some(SmiReading::first(&watched.inventory.gpus)))?;
        Ok(Arc::new(watched))
    }

    /// `None` if there is nothing to read.
    fn age(&self) -> Option<Duration> {
        (!self.inventory.gpus.cards.is_empty()).then(|| self.news.lock().1.elapsed())
    }

    fn read(&self) -> Result<(), Error> {
        self.learn_from(|| SmiReading::take().ok())
    }

    fn read_in_background(self: &Arc<Self>) {
        if !self.is_being_read.swap(true, Ordering::Acquire) {
            let watched = Arc::clone(self);
            // If either fails, the reading grows old and the waiter takes one itself.
            let _ = thread::Builder::new().spawn(move || {
                let _ = watched.read();
                watched.is_being_read.store(false, Ordering::Release);
            });
        }
    }

    /// If there is no reading, the old conditions stand. Only a card that was closed because a holder
    /// was over its share opens, since nothing else would ever open it.
    fn learn_from(&self, read: impl FnOnce() -> Option<SmiReading>) -> Result<(), Error> {
        let mut conditions = self.news.lock().0.clone();
        conditions.iter_mut().for_each(|condition| condition.is_overdrawn = false);
        let before = self.inventory.gpu_rivals()?;
        if let Some(mut reading) = read() {
            let after = self.inventory.gpu_rivals()?;
            let stays = |one: &AccountClaim| after.iter().any(|it| it.trace.mark == one.trace.mark);
            reading.misses_a_departure = !before.iter().all(stays);
            let holders: Vec<_> = after.iter().map(GpuHolder::from).collect();
            reading.assess(&self.inventory, &holders, &mut conditions);
        }
        *self.news.lock() = (conditions, Instant::now());
        Ok(())
    }
}

impl Inventory {
    /// The wait of a holder with this mark, such as a command that is to replace this process.
    pub fn into_wait(self, need: Need, mark: Mark) -> Result<PendingLease, Error> {
        PendingLease::at(WatchedGpus::new(self)?, need, LeaseTerms::default(), mark)
    }
}

impl PendingLease {
    fn at(
        watched: Arc<WatchedGpus>,
        need: Need,
        terms: LeaseTerms,
        mark: Mark,
    ) -> Result<Self, Error> {
        let gpus = &watched.inventory.gpus.list;
        let is_avoided = |&at: &usize| {
            let has =
                |names: &Vec<_>| names.contains(&gpus[at].name) || names.contains(&gpus[at].id);
            has(&terms.avoiding_gpus) || !terms.on_gpus.as_ref().is_none_or(has)
        };
        let avoided: Vec<_> = (0..gpus.len()).filter(is_avoided).collect();
        let mut idle = MachineRoom::new(&watched.inventory)?;
        if let Some(limit) = idle.limit_on(need, &avoided) {
            return Err(Error::Never { need, limit, refusal: idle.refusal(need) });
        }
        Ok(Self {
            watched,
            need,
            trace: Trace { mark, keeper: ProcessId::own() },
            tag: terms.tag,
            avoided,
            since: SystemTime::now(),
            place: None,
            obstacle: Obstacle::Turn,
            refusal: None,
            ahead: 0,
            last_change: None,
            next_look: Instant::now(),
        })
    }

    /// Waits for up to `patience`, and keeps its place if there is no lease by then.
    ///
    /// A wait that is not polled for some seconds is passed by others until it is.
    pub fn poll(&mut self, patience: Duration) -> Result<Option<Lease>, Error> {
        let began = Instant::now();
        loop {
            let last_change =
                self.watched.inventory.account.as_ref().and_then(MachineAccount::last_change);
            if last_change != self.last_change || Instant::now() >= self.next_look {
                self.last_change = last_change;
                if let Some(lease) = self.look()? {
                    (self.trace.mark, self.since) = (Mark::of_lease(), SystemTime::now());
                    return Ok(Some(lease));
                }
            }
            let Some(left) = patience.checked_sub(began.elapsed()) else { return Ok(None) };
            if self.ahead < FRONT && self.watched.age() >= Some(REFRESH_AGE) {
                self.watched.read_in_background();
            }
            thread::sleep(left.min(if self.ahead < FRONT { GLANCE } else { SLOWER * GLANCE }));
        }
    }

    /// What it waited for when it was last polled.
    pub fn obstacle(&self) -> &Obstacle {
        &self.obstacle
    }

    /// Leaves the line, and says what it waited for.
    pub fn give_up(self) -> Error {
        Error::TimedOut { need: self.need, obstacle: self.obstacle, refusal: self.refusal }
    }

    fn look(&mut self) -> Result<Option<Lease>, Error> {
        let watched = Arc::clone(&self.watched);
        if self.ahead < FRONT && watched.age() >= Some(MAX_AGE) {
            watched.read()?;
        }
        let began = Instant::now();
        let turn = watched.inventory.take_turn(None)?;
        let lease = turn.map_or(Ok(None), |turn| self.choose(&turn))?;
        // A look is slow while it has to search for the processes of a killed holder.
        let pause = if self.ahead == 0 { LOOK.max(4 * began.elapsed()) } else { Duration::MAX };
        self.next_look = began + pause.min(SLOWER * LOOK);
        Ok(lease)
    }

    /// Takes a lease, or else a place in the line.
    fn choose(&mut self, turn: &AccountTurn<'_>) -> Result<Option<Lease>, Error> {
        let (inventory, need, ledger) = (&self.watched.inventory, self.need, &turn.rivals);
        let mut room = MachineRoom::new(inventory)?;
        room.conditions.clone_from(&self.watched.news.lock().0);
        room.set_aside(&ledger.claims);
        let ahead = room.wanted_by(ledger.waiters_before(self.since));
        let grant = room.take_behind(need, &self.avoided, &ahead, Style::Spread);
        // A waiter far back has no fresh reading, so it may not take its grant. It counts as first
        // instead, which makes its next look take a reading.
        let is_current = self.watched.age() < Some(2 * MAX_AGE) && self.ahead < FRONT;
        self.ahead = if grant.is_some() { 0 } else { ahead.len() };
        if let Some(grant) = grant.filter(|_| is_current && ledger.unreadable.is_empty()) {
            let claim = inventory.claim(self.trace.clone(), need, room.shares(grant));
            let claim = AccountClaim { tag: self.tag.clone(), ..claim };
            let entry = turn.claim(&claim)?;
            self.place = None;
            let (watched, conditions) = (Arc::clone(&self.watched), room.conditions);
            return Ok(Some(Lease { watched, need, claim, conditions, entry }));
        }
        grant.into_iter().for_each(|grant| room.release(grant));
        let unreadable = ledger.unreadable.first().cloned().map(Obstacle::UnreadableClaim);
        self.obstacle = unreadable.unwrap_or_else(|| room.obstacle(need, &self.avoided));
        self.refusal = room.refusal(need);
        let mut waiter = room.waiter(self.trace.clone(), need, &self.avoided, self.since);
        waiter.claim.tag.clone_from(&self.tag);
        turn.wait(&waiter, &mut self.place)?;
        Ok(None)
    }
}

impl Lease {
    /// What was asked for.
    pub fn need(&self) -> Need {
        self.need
    }

    /// Its part of each of its GPUs.
    pub fn gpus(&self) -> &[Share] {
        &self.claim.gpus
    }

    /// The variables that give a child process this lease's GPUs, and cap its frameworks there.
    pub fn environment(&self) -> Result<Vec<(&'static str, String)>, Error> {
        let granted =
            Granted::new(&self.watched.inventory, self.need, self.gpus(), &self.conditions);
        granted.variables(&self.claim.trace.mark, false)
    }

    /// Makes dropping release nothing: the claim then lasts until this process and the children
    /// that have its environment are gone. Returns the file whose lock holds the claim.
    pub fn disown(&mut self) -> Option<&fs::File> {
        self.entry.as_mut().map(AccountEntry::disown)
    }
}

/// The account at one time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The account's folder.
    pub folder: PathBuf,
    /// Oldest first.
    pub holders: Vec<User>,
    /// In the order in which they are served, each with what it asks. A run shows only its next job.
    pub waiters: Vec<(User, Need)>,
    /// Live claims that this release cannot read. Nothing is granted while there is one.
    pub unreadable: Vec<PathBuf>,
}

/// A job, a single command or a lease.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct User {
    /// Its name in `SLOTWISE_WITHIN`.
    pub mark: String,
    /// The mark of the holder whose GPUs it divides.
    pub inside: Option<String>,
    /// The process that asked. For a job, that is its runner.
    pub process: Option<i32>,
    /// A job's number and log.
    pub job: Option<(usize, PathBuf)>,
    /// A lease's tag.
    pub tag: Option<String>,
    /// When it began to hold or to wait. Claims of 0.2.0 do not say.
    pub since: Option<SystemTime>,
    /// What it holds of each GPU.
    pub gpus: Vec<Share>,
    /// The CPUs that it holds, unless they are from a run's own budget.
    pub cpus: Total,
    /// The same for host memory.
    pub memory: Mib,
}

impl User {
    /// The words of its process, on Linux and if it is no job. The system tells them: the account
    /// keeps no commands, which may hold secrets.
    pub fn command(&self) -> Option<Vec<String>> {
        ProcessId::new(self.process.filter(|_| self.job.is_none())?)?.command()
    }

    fn of(claim: AccountClaim) -> Self {
        let AccountClaim { trace, log, inside, gpus, cpus, memory, since, tag } = claim;
        let memory = memory.map_or(0, |it| it.amount.floor().try_into().unwrap_or(u64::MAX));
        Self {
            mark: trace.mark.to_string(),
            inside: inside.map(|mark| mark.to_string()),
            process: trace.mark.process().map(|process| process.get()),
            job: trace.mark.job().map(|job| (job, log)),
            tag,
            since,
            gpus,
            cpus: cpus.map_or(Total::ZERO, |it| it.amount),
            memory: Mib(memory),
        }
    }
}
