//! The account that all of one user's runs, single commands and leases share.
//!
//! It is a folder with a file for each holder and each waiter. A process reads them, chooses and adds
//! its own under one lock, so nothing is given twice. A claim holds while some process keeps its file
//! locked or, once those are killed, while the holder's traces last.
//!
//! A process inside a holder divides what that holder was given. It counts only the claims made inside
//! the same holder, so it never waits for its own parent, or for anything that waits for that.

mod forms;

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use super::Error;
use super::processes::ProcessId;
use super::trace::{Lineage, Mark};
pub use forms::AccountClaim;
pub(super) use forms::{AccountWaiter, Portion};

pub(super) const FOLDER_VARIABLE: &str = "SLOTWISE_ACCOUNT_DIR";
const CLAIM_SUFFIX: &str = ".claim";
const WAITER_SUFFIX: &str = ".wait";
/// What the kernel adds to the name of an open file that has been removed.
const DELETED: &str = " (deleted)";
/// How long to try for the lock before going back to other duties.
const TURN_PATIENCE: Duration = Duration::from_millis(200);
/// A waiter touches its file at each look. One that has not for this long is suspended, and is passed
/// until it is back.
const MAX_SILENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct MachineAccount {
    folder: PathBuf,
    /// Whether the user named it. If not, it is in a place where others could have made it.
    is_named: bool,
    /// The holders that this process is inside, outermost first.
    enclosing: Vec<AccountClaim>,
}

/// Keeps other processes out of the account until it is dropped.
#[derive(Debug)]
struct AccountLock(File);

/// One process's turn at the account: what competes with it, and the right to add entries.
///
/// A process that stays out of the account has the default, in which it finds nobody and writes nothing.
#[derive(Debug, Default)]
pub struct AccountTurn<'a> {
    locked: Option<(&'a MachineAccount, AccountLock)>,
    pub rivals: AccountLedger,
}

/// The live entries of the account.
#[derive(Debug, Default)]
pub struct AccountLedger {
    pub claims: Vec<AccountClaim>,
    /// In order of arrival.
    pub waiters: Vec<AccountWaiter>,
    /// Claims that may hold anything.
    pub unreadable: Vec<PathBuf>,
    /// The marks of all claims, those left out of `claims` included.
    live: HashSet<Mark>,
}

/// One of this process's entries, which ends when this is dropped.
#[derive(Debug)]
pub struct AccountEntry {
    path: PathBuf,
    bytes: Vec<u8>,
    file: File,
    /// A forked child has a copy of this, and must not end it.
    owner: Option<ProcessId>,
}

impl MachineAccount {
    pub(super) fn open() -> Result<Self, Error> {
        let named = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty());
        let is_named = named.is_some();
        let folder = named.map_or_else(default_folder, PathBuf::from);
        let folder = path::absolute(&folder).unwrap_or(folder);
        let mut account = Self { folder, is_named, enclosing: Vec::new() };
        account.make_folder().map_err(|cause| account.error(cause))?;
        // With no lock file, the first turn makes one and does this itself.
        if account.folder.join("lock").exists() {
            account.recover_removed_claims();
        }
        let (own, lineage) = (ProcessId::own(), Lineage::own());
        let mut claims = account.read_now()?.claims;
        claims.retain(|AccountClaim { trace, .. }| {
            // A process is never inside its own lease, even if it has taken on that one's variables.
            lineage.is_within(trace) && !(trace.mark.is_of_lease() && trace.keeper == own)
        });
        claims.sort_by_key(|claim| claim.trace.mark.birth());
        account.enclosing = claims;
        Ok(account)
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn enclosing(&self) -> &[AccountClaim] {
        &self.enclosing
    }

    /// The holder whose GPUs this process divides.
    pub(super) fn gpu_scope(&self) -> Option<&Mark> {
        self.enclosing.iter().rfind(|claim| !claim.gpus.is_empty()).map(|claim| &claim.trace.mark)
    }

    /// The holder within which this process waits its turn.
    pub(super) fn waiting_scope(&self) -> Option<&Mark> {
        self.enclosing.last().map(|claim| &claim.trace.mark)
    }

    /// Whether a lease around this process has been released since the account was opened.
    pub(super) fn has_lost_an_enclosure(&self) -> bool {
        self.enclosing.iter().any(|claim| !self.path_of(&claim.trace.mark, CLAIM_SUFFIX).exists())
    }

    /// When an entry last came or went.
    pub(super) fn last_change(&self) -> Option<SystemTime> {
        fs::metadata(&self.folder).and_then(|folder| folder.modified()).ok()
    }

    pub(super) fn take_turn(
        &self,
        runner: Option<&Mark>,
    ) -> Result<Option<AccountTurn<'_>>, Error> {
        let Some(lock) = self.lock()? else { return Ok(None) };
        let rivals = self.rivals_in(self.read(runner, Some(&lock))?);
        Ok(Some(AccountTurn { locked: Some((self, lock)), rivals }))
    }

    /// Leaves in a ledger only what competes with this process.
    pub(super) fn rivals_in(&self, mut ledger: AccountLedger) -> AccountLedger {
        // Two processes compete if they are inside the same live holder, or inside none.
        let is_live = |mark: &&Mark| ledger.live.contains(mark);
        let is_peer = |claim: &AccountClaim, scope: Option<&Mark>| {
            claim.inside.as_ref().filter(is_live) == scope.filter(is_live)
        };
        for claim in ledger.claims.iter_mut().filter(|it| !is_peer(it, self.gpu_scope())) {
            claim.gpus.clear();
        }
        ledger.waiters.retain(|waiter| is_peer(&waiter.claim, self.waiting_scope()));
        ledger
    }

    fn lock(&self) -> Result<Option<AccountLock>, Error> {
        let (began, mut pause) = (Instant::now(), Duration::from_micros(50));
        while began.elapsed() < TURN_PATIENCE {
            if let Some(lock) = self.try_lock().map_err(|cause| self.error(cause))? {
                return Ok(Some(lock));
            }
            thread::sleep(pause);
            pause = Duration::from_millis(2).min(2 * pause);
        }
        Ok(None)
    }

    /// The lock is opened anew each time: threads and forked children must not share it, and the
    /// folder may have been cleaned away.
    fn try_lock(&self) -> io::Result<Option<AccountLock>> {
        let open = || File::options().append(true).create(true).open(self.folder.join("lock"));
        let lock = open().or_else(|_| self.make_folder().and_then(|()| open()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        let mut lock = AccountLock(lock);
        let found = lock.0.metadata()?;
        if !self.is_named && found.uid() != user() {
            return Err(io::Error::other("another user owns it"));
        } else if found.nlink() == 0 {
            return Ok(None);
        } else if found.len() == 0 {
            // The lock is new, so whatever removed the last one may have removed claims too.
            self.recover_removed_claims();
            lock.0.write_all(b"\n")?;
        }
        Ok(Some(lock))
    }

    fn make_folder(&self) -> io::Result<()> {
        if self.is_named {
            return DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        }
        make_private_folder(&self.folder)
    }

    /// A cleaner of /tmp may remove claims that are still held. Their holders keep them open, so this
    /// puts a link to /proc/PID/fd/N in the place of each.
    fn recover_removed_claims(&self) {
        let Ok(folder) = self.folder.canonicalize() else { return };
        for (link, name) in ProcessId::files_of_lockers() {
            let path = name.to_str().and_then(|name| name.strip_suffix(DELETED));
            if let Some(path) = path.filter(|path| path.ends_with(CLAIM_SUFFIX))
                && Path::new(path).parent() == Some(&folder)
                && fs::metadata(&link).is_ok_and(|file| file.len() > 0)
            {
                // An error means that it is back already.
                let _ = symlink(link, path);
            }
        }
    }

    /// For reports only. If a suspended process keeps the lock, this reads without it, so nothing may
    /// be granted on the answer.
    pub(super) fn read_now(&self) -> Result<AccountLedger, Error> {
        self.read(None, self.lock()?.as_ref())
    }

    /// Leaves out the entries of `runner`. Under the lock, it removes those that have ended.
    fn read(
        &self,
        runner: Option<&Mark>,
        lock: Option<&AccountLock>,
    ) -> Result<AccountLedger, Error> {
        self.try_read(runner, lock.is_some()).map_err(|cause| self.error(cause))
    }

    fn try_read(&self, runner: Option<&Mark>, removes_dead: bool) -> io::Result<AccountLedger> {
        let mut ledger = AccountLedger::default();
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            let claimed = name.strip_suffix(CLAIM_SUFFIX);
            let Some(mark) = claimed.or(name.strip_suffix(WAITER_SUFFIX)).map(Mark::from) else {
                continue;
            };
            let is_live = if runner.is_some_and(|runner| runner.runner() == mark.runner()) {
                true
            } else if claimed.is_some() {
                ledger.add_claim(&path, &mark, entry.file_type()?.is_symlink())?
            } else {
                ledger.add_waiter(&path)?
            };
            if removes_dead && !is_live {
                let _ = fs::remove_file(path);
            }
            ledger.live.extend((is_live && claimed.is_some()).then_some(mark));
        }
        ledger.claims.sort_by_key(|claim| claim.since);
        ledger.waiters.sort_by_key(|waiter| waiter.claim.since);
        Ok(ledger)
    }

    fn path_of(&self, mark: &Mark, suffix: &str) -> PathBuf {
        self.folder.join(format!("{mark}{suffix}"))
    }

    fn error(&self, cause: io::Error) -> Error {
        Error::Account { folder: self.folder.clone(), cause }
    }
}

impl AccountLedger {
    /// Returns whether it is live.
    fn add_claim(&mut self, path: &Path, mark: &Mark, is_link: bool) -> io::Result<bool> {
        // The process behind a link may have gone, and another may have its id.
        let is_astray = || {
            let name = fs::read_link(path).and_then(fs::read_link).unwrap_or_default();
            !name.ends_with(format!("{mark}{CLAIM_SUFFIX}{DELETED}"))
        };
        let found = if is_link && is_astray() { None } else { EntryFile::at(path)? };
        let is_locked = found.as_ref().is_some_and(|found| found.is_locked);
        let is_there = || path.symlink_metadata().is_ok();
        match found.as_ref().and_then(|found| AccountClaim::read(&found.bytes)) {
            Some(claim) if is_locked || is_there() && claim.trace.is_alive(&claim.log) => {
                self.claims.push(claim);
            }
            // One that does not parse is a later release's if its holder lives. Otherwise it was
            // emptied as it ended, or its writer died midway.
            None if is_there() && (is_locked || mark.carriers().next().is_some()) => {
                self.unreadable.push(path.to_owned());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Returns whether it is live. One that cannot be read holds nothing, and loses only its place.
    fn add_waiter(&mut self, path: &Path) -> io::Result<bool> {
        let Some(found) = EntryFile::at(path)?.filter(|found| found.is_locked) else {
            return Ok(false);
        };
        let silence = found.file.metadata()?.modified()?.elapsed().unwrap_or_default();
        self.waiters.extend(AccountWaiter::read(&found.bytes).filter(|_| silence < MAX_SILENCE));
        Ok(true)
    }

    /// The waiters that came before this time.
    pub fn waiters_before(&self, since: SystemTime) -> &[AccountWaiter] {
        &self.waiters[..self.waiters.partition_point(|it| it.claim.since < Some(since))]
    }
}

/// An entry's file.
struct EntryFile {
    file: File,
    bytes: Vec<u8>,
    is_locked: bool,
}

impl EntryFile {
    fn at(path: &Path) -> io::Result<Option<Self>> {
        let mut file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let mut bytes = Vec::with_capacity(1024);
        // Through `take`, which spares asking the file's size.
        (&mut file).take(u64::MAX).read_to_end(&mut bytes)?;
        let is_locked = file.try_lock().is_err();
        if !is_locked {
            // A child that another thread has just forked would keep it locked.
            file.unlock()?;
        }
        Ok(Some(Self { file, bytes, is_locked }))
    }
}

impl AccountTurn<'_> {
    /// Gives no entry for a claim on nothing that the account counts.
    pub fn claim(&self, claim: &AccountClaim) -> Result<Option<AccountEntry>, Error> {
        if claim.gpus.is_empty() && claim.cpus.is_none() && claim.memory.is_none() {
            return Ok(None);
        }
        self.write(|account| {
            AccountEntry::new(account.path_of(&claim.trace.mark, CLAIM_SUFFIX), claim.write()?)
        })
    }

    /// Puts a waiter in the line, or shows that the one in `place` is still awake.
    pub fn wait(
        &self,
        waiter: &AccountWaiter,
        place: &mut Option<AccountEntry>,
    ) -> Result<(), Error> {
        let wait = |account: &MachineAccount| {
            let bytes = waiter.write()?;
            place.take_if(|entry| entry.bytes != bytes);
            if let Some(entry) = place {
                return entry.restore().and_then(|()| entry.file.set_modified(SystemTime::now()));
            }
            let path = account.path_of(&waiter.claim.trace.mark, WAITER_SUFFIX);
            AccountEntry::new(path, bytes).map(|entry| *place = Some(entry))
        };
        self.write(wait).map(drop)
    }

    /// Writes an entry again if it has been cleaned away.
    pub fn restore(&self, entry: &mut AccountEntry) -> Result<(), Error> {
        self.write(|_| entry.restore()).map(drop)
    }

    fn write<T>(
        &self,
        write: impl FnOnce(&MachineAccount) -> io::Result<T>,
    ) -> Result<Option<T>, Error> {
        let Some((account, _)) = &self.locked else { return Ok(None) };
        write(account).map(Some).map_err(|cause| account.error(cause))
    }
}

fn create(path: &Path, bytes: &[u8]) -> io::Result<File> {
    let mut file = File::options().read(true).write(true).create_new(true).open(path)?;
    // Shared, so that a job's keeper can hold it too.
    file.lock_shared()?;
    file.write_all(bytes)?;
    Ok(file)
}

impl Drop for AccountLock {
    fn drop(&mut self) {
        // Closing is not enough if a child has been forked meanwhile.
        let _ = self.0.unlock();
    }
}

impl AccountEntry {
    fn new(path: PathBuf, bytes: Vec<u8>) -> io::Result<Self> {
        Ok(Self { file: create(&path, &bytes)?, path, bytes, owner: Some(ProcessId::own()) })
    }

    fn restore(&mut self) -> io::Result<()> {
        if !self.path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            let _ = fs::remove_file(&self.path);
            let _ = std::mem::replace(&mut self.file, create(&self.path, &self.bytes)?).set_len(0);
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves the claim for as long as its file is open or its holder's traces last.
    pub fn disown(&mut self) -> &File {
        self.owner = None;
        &self.file
    }
}

impl Drop for AccountEntry {
    fn drop(&mut self) {
        if self.owner == Some(ProcessId::own()) {
            // If this fails, the next process to look finds the claim dead.
            let _ = fs::remove_file(&self.path);
            // A forked child may still have it open. Unless it is empty, it would then be taken for
            // a claim that was cleaned away, and be recovered.
            let _ = self.file.set_len(0);
        }
    }
}

pub(super) fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Makes a folder, or checks that nobody else can write in the one that is there.
pub(super) fn make_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let found = fs::symlink_metadata(path)?;
    if found.uid() != user() {
        Err(io::Error::other("another user owns it"))
    } else if fs::metadata(path)?.mode() & 0o002 != 0 {
        Err(io::Error::other("anybody may write in it"))
    } else {
        Ok(())
    }
}

fn default_folder() -> PathBuf {
    // Not TMPDIR, which batch systems set anew for each job, nor a folder that goes at logout.
    let usual = PathBuf::from(format!("/tmp/slotwise-{}", user()));
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let private = env::home_dir().map(|home| home.join(".local/state/slotwise").join(machine));
    choose_folder(usual, private, user())
}

/// Any user can take the usual name first, and give it up later. So once the private folder has been
/// needed, it stays the account.
fn choose_folder(usual: PathBuf, private: Option<PathBuf>, user: u32) -> PathBuf {
    let is_taken = fs::symlink_metadata(&usual).is_ok_and(|found| found.uid() != user);
    private.filter(|private| is_taken || private.exists()).unwrap_or(usual)
}

#[test]
fn a_private_folder_serves_from_the_time_that_another_user_takes_the_usual_one() {
    let root = tempfile::tempdir().unwrap();
    let (usual, private) = (root.path().join("usual"), root.path().join("private"));
    let choice = |user| choose_folder(usual.clone(), Some(private.clone()), user);
    fs::create_dir(&usual).unwrap();
    assert_eq!([choice(user()), choice(user() + 1)], [usual.clone(), private.clone()]);
    fs::create_dir(&private).unwrap();
    fs::remove_dir(&usual).unwrap();
    assert_eq!(choice(user() + 1), private);
}
