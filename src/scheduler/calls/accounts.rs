//! Jobs, limits, quotas, and the settings of the whole queue.

use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use crate::name;
use crate::scheduler::accounts::root;
use crate::scheduler::charge::Scale;
use crate::scheduler::error::{MAX_DEPTH, MAX_RECORDS, SchedulerError};
use crate::scheduler::ids::JobId;
use crate::scheduler::ledger::{Sheet, Sign, Stage};
use crate::scheduler::settings::{Allowance, Backfill, CountedIn, Job, Limit, Quota};
use crate::scheduler::state::Scheduler;
use crate::scheduler::store::AccountKey;
use crate::scheduler::tasks::{JobRecord, Phase};
use crate::scheduler::time::Time;

impl Scheduler {
    /// Adds a job with no tasks.
    ///
    /// # Errors
    /// If the name is taken, empty or over 512 bytes, or the job names a limit or quota that is not
    /// set.
    pub fn add_job(&mut self, name: impl AsRef<str>, job: Job) -> Result<JobId, SchedulerError> {
        let name = name.as_ref();
        name::check("job", name)?;
        if self.jobs.by_name.contains_key(name) {
            return Err(SchedulerError::DuplicateJob { name: name.to_owned() });
        }
        if self.jobs.records.len() >= MAX_RECORDS {
            return Err(SchedulerError::TooMany);
        }
        let limits = job.limits.iter().map(|name| self.named_limit(name));
        let mut limits: SmallVec<_> = limits.collect::<Result<_, _>>()?;
        limits.sort_unstable_by_key(|&limit| self.accounts[limit].serial);
        limits.dedup();
        let parent = job.quota.map_or(Ok(root()), |name| self.named_quota(&name))?;

        let groups = &mut self.ledger.groups;
        let group = (!limits.is_empty()).then(|| {
            groups
                .join(&limits[..])
                .unwrap_or_else(|| groups.create(limits.to_vec(), Default::default()))
        });
        let name = Arc::<str>::from(name);
        let account = self.accounts.open(Arc::clone(&name));
        limits.iter().for_each(|&limit| self.accounts[limit].members += 1);
        self.accounts[account].limits = limits;
        self.accounts[account].set_limit(job.max_parallel);
        self.accounts.set_parent(account, Some(parent));
        let id = JobId(self.jobs.ids.issue(self.jobs.records.next_key()));
        let (priority, sheet, tasks) = (job.priority, Sheet::default(), SmallVec::new());
        self.jobs.records.insert(JobRecord { id, priority, account, group, sheet, tasks });
        self.jobs.by_name.insert(name, id);
        self.job_changed(id.key());
        Ok(id)
    }

    /// The job of that name, unless it has been forgotten.
    pub fn find_job(&self, name: &str) -> Option<JobId> {
        self.jobs.by_name.get(name).copied()
    }

    /// Changes a job's priority, and with it that of its waiting and running tasks, unless they have
    /// [their own](crate::scheduler::Task::priority).
    ///
    /// # Errors
    /// If the job is unknown.
    pub fn set_priority(&mut self, job: JobId, priority: i32) -> Result<(), SchedulerError> {
        let record = self.jobs.get(job)?;
        if record.priority == priority {
            return Ok(());
        }
        let mut tasks = record.tasks.clone();
        tasks.retain(|&mut task| self.tasks[task].settings.priority.is_none());
        tasks.iter().for_each(|&task| self.dequeue(task));
        self.jobs[job.key()].priority = priority;
        for task in tasks {
            self.tasks[task].passed = 0;
            match self.tasks[task].phase {
                Phase::Deferred | Phase::Aside | Phase::Queued => self.enqueue(task),
                Phase::Running(run) => self.retime(run, |_| {}),
                _ => {}
            }
        }
        self.job_changed(job.key());
        self.changed();
        Ok(())
    }

    /// Frees the memory of a job and its tasks, and frees its name. The total counts keep its
    /// succeeded and failed tasks.
    ///
    /// # Errors
    /// If the job is unknown, or has a task that waits or holds room.
    pub fn forget_job(&mut self, job: JobId) -> Result<(), SchedulerError> {
        let sheet = &self.jobs.get(job)?.sheet;
        if [Stage::Blocked, Stage::Queued, Stage::Running].iter().any(|&it| sheet.tasks(it) > 0) {
            return Err(SchedulerError::JobPending { job });
        }
        let record = self.jobs.records.remove(job.key());
        record.tasks.iter().for_each(|&task| self.destroy(task));
        record.group.into_iter().for_each(|group| drop(self.ledger.groups.leave(group)));
        let name = self.close_account(record.account);
        self.jobs.by_name.remove(&name);
        Ok(())
    }

    fn close_account(&mut self, key: AccountKey) -> Arc<str> {
        self.account_closing(key);
        self.order.relist(key, &self.accounts);
        self.order.forget(key);
        self.accounts.close(key).name
    }

    fn named_limit(&self, name: &str) -> Result<AccountKey, SchedulerError> {
        let unknown = || SchedulerError::UnknownLimit { name: name.to_owned() };
        self.accounts.limits.get(name).copied().ok_or_else(unknown)
    }

    fn named_quota(&self, name: &str) -> Result<AccountKey, SchedulerError> {
        let unknown = || SchedulerError::UnknownQuota { name: name.to_owned() };
        self.accounts.quotas.get(name).copied().ok_or_else(unknown)
    }

    /// Sets the most tasks that may run at once under a limit. `None` lifts it, and `Some(0)`
    /// pauses. A named limit is created by the first call that names it.
    ///
    /// Lowering a limit stops nothing: no task under it starts until enough have finished.
    ///
    /// # Errors
    /// If the job is unknown, or the name is empty or over 512 bytes.
    pub fn set_limit(&mut self, limit: Limit<'_>, max: Option<u64>) -> Result<(), SchedulerError> {
        let key = match limit {
            Limit::Global => root(),
            Limit::Job(job) => self.jobs.get(job)?.account,
            Limit::Named(name) => {
                name::check("limit", name)?;
                let key =
                    self.named_limit(name).unwrap_or_else(|_| self.accounts.open(name.into()));
                self.accounts.limits.insert(Arc::clone(&self.accounts[key].name), key);
                self.account_changed(key);
                key
            }
        };
        let (before, was_at_limit) = (self.accounts[key].limit, self.accounts[key].is_at_limit());
        if before != max {
            self.accounts[key].set_limit(max);
            self.accounts.mark_stale(key);
            if let Limit::Job(job) = limit {
                self.follow_limit(job.key(), was_at_limit);
                self.job_changed(job.key());
            }
            self.stale.aside |= before == Some(0);
            self.stale.queued |= max == Some(0);
            self.changed();
        }
        Ok(())
    }

    /// Frees the memory of a named limit.
    ///
    /// # Errors
    /// If there is no such limit, or a job that has not been forgotten is under it.
    pub fn forget_limit(&mut self, name: &str) -> Result<(), SchedulerError> {
        self.forget_account(self.named_limit(name)?)?;
        self.accounts.limits.remove(name);
        Ok(())
    }

    /// Frees the memory of a quota, and of its past use.
    ///
    /// # Errors
    /// If there is no such quota, or a job or quota that has not been forgotten names it.
    pub fn forget_quota(&mut self, name: &str) -> Result<(), SchedulerError> {
        let key = self.named_quota(name)?;
        self.forget_account(key)?;
        self.accounts.quotas.remove(name);
        self.stale.cover.remove(&key);
        self.stale.weights = true;
        self.changed();
        Ok(())
    }

    fn forget_account(&mut self, key: AccountKey) -> Result<(), SchedulerError> {
        if self.accounts[key].members > 0 {
            return Err(SchedulerError::InUse { name: self.accounts[key].name.to_string() });
        }
        self.close_account(key);
        Ok(())
    }

    /// Creates a quota, or replaces its terms. Jobs are [charged](Job::charged_to) to it by name.
    ///
    /// Lowering a maximum stops nothing: no task that needs the resource starts until enough have
    /// finished. If its guarantee or parent changes, its running tasks are covered afresh, by priority
    /// and then age.
    ///
    /// ```
    /// use slotwise::scheduler::{Job, Quota, SLOTS, Scheduler, slots};
    /// use slotwise::{Allocator, Cluster, Policy};
    ///
    /// let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    /// scheduler.add_node("a", Allocator::builder().quantity(SLOTS, 32).build()?)?;
    /// scheduler.set_quota("vision", Quota::new().guarantee(SLOTS, 8).max(SLOTS, 24))?;
    /// scheduler.set_quota("pat", Quota::new().within("vision").max(SLOTS, 16))?;
    /// let job = scheduler.add_job("sweep", Job::new().charged_to("pat"))?;
    /// for _ in 0..4 {
    ///     scheduler.submit(job, &slots(8))?;
    /// }
    /// assert_eq!(scheduler.dispatch().len(), 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If a name is empty or over 512 bytes, a guarantee is above its maximum, or the weight is 0. If
    /// a further capacity is not given in units, or a resource without sizes is. If the parent is not
    /// set, the quotas would not form a tree, or one with a guarantee would lie within another.
    pub fn set_quota(&mut self, name: &str, quota: Quota) -> Result<(), SchedulerError> {
        self.check_measures(&quota)?;
        self.set_quota_as_given(name, quota)
    }

    /// Whether each resource that some node has is given in a measure that counts it.
    fn check_measures(&self, quota: &Quota) -> Result<(), SchedulerError> {
        let is_wrong = |&(resource, it): &(&String, &Allowance)| {
            it.measure == CountedIn::Partitions
                || !it.amount.is_zero() && self.nodes.miscount(resource, it.measure)
        };
        let Some((resource, it)) = quota.allowances().find(is_wrong) else { return Ok(()) };
        Err(match it.measure {
            CountedIn::Total => {
                SchedulerError::QuotaNeedsUnits { resource: resource.clone(), amount: it.amount }
            }
            _ => SchedulerError::QuotaNeedsNumber { resource: resource.clone() },
        })
    }

    pub(in crate::scheduler) fn set_quota_as_given(
        &mut self,
        name: &str,
        quota: Quota,
    ) -> Result<(), SchedulerError> {
        name::check("quota", name)?;
        quota.check()?;
        let known = self.named_quota(name).ok();
        let parent = quota.within.as_ref().map_or(Ok(root()), |it| self.named_quota(it))?;
        self.check_tree((name, known), &quota, parent)?;
        if known.is_some_and(|key| self.accounts.quota(key).given == quota) {
            return Ok(());
        }

        let key = known.unwrap_or_else(|| self.accounts.open(name.into()));
        self.accounts.quotas.insert(Arc::clone(&self.accounts[key].name), key);
        let (old_parent, old) =
            (self.accounts[key].parent, self.accounts[key].quota.get_or_insert_default());
        let keeps_cover = old_parent == Some(parent) && old.given.guarantee == quota.guarantee;
        let runs: Vec<_> = self.runs.all_under(key).take_while(|_| !keeps_cover).collect();
        runs.iter().for_each(|&run| self.count_run(Sign::Minus, run));
        self.accounts.quota_mut(key).given = quota;
        self.accounts.read_bounds(key, &self.nodes.meters);
        if old_parent != Some(parent) {
            self.accounts.set_parent(key, Some(parent));
            self.accounts.inherit_turn(key);
            for above in [key].into_iter().chain(old_parent) {
                self.order.relist(above, &self.accounts);
            }
        }
        for run in runs {
            self.runs[run].rank.is_covered = false;
            self.count_run(Sign::Plus, run);
        }
        let changed = [key].into_iter().chain(old_parent).flat_map(|it| self.accounts.path(it));
        Vec::from_iter(changed).into_iter().for_each(|it| self.account_changed(it));
        self.stale.weights = true;
        self.stale.aside |= known.is_some();
        self.stale.queued |= known.is_some();
        self.changed();
        Ok(())
    }

    /// Whether a quota can have these terms and this parent, with all that is within it.
    fn check_tree(
        &self,
        (name, known): (&str, Option<AccountKey>),
        quota: &Quota,
        parent: AccountKey,
    ) -> Result<(), SchedulerError> {
        let accounts = &self.accounts;
        let next_level = |level: &Vec<AccountKey>| {
            let children = level.iter().flat_map(|&it| &accounts.quota(it).children);
            Some(Vec::from_iter(children.copied())).filter(|it| !it.is_empty())
        };
        let below = Vec::from_iter(successors(next_level(&Vec::from_iter(known)), next_level));
        let within = || accounts[parent].name.to_string();
        if accounts.path(parent).any(|it| Some(it) == known) {
            return Err(SchedulerError::QuotaCycle { name: name.to_owned(), within: within() });
        } else if accounts.path(parent).count() + 1 + below.len() > MAX_DEPTH {
            return Err(SchedulerError::QuotaTooDeep { name: name.to_owned(), within: within() });
        }
        let name_of = |key: AccountKey| accounts[key].name.to_string();
        let inner = below.into_iter().flatten().find(|&it| accounts[it].has_guarantee());
        let own = quota.has_guarantee().then(|| name.to_owned());
        let outer = accounts.guarantee(parent).map(name_of);
        let mut guarantees = [outer, own, inner.map(name_of)].into_iter().flatten();
        match (guarantees.next(), guarantees.next()) {
            (Some(outer), Some(inner)) => Err(SchedulerError::NestedGuarantees { outer, inner }),
            _ => Ok(()),
        }
    }

    /// A quota's use, as a fraction of the cluster: the dominant share that it holds or, with a
    /// [half-life](Self::set_half_life), the fading average of that. The least for its weight goes first.
    ///
    /// # Errors
    /// If there is no such quota.
    pub fn use_of(&self, quota: &str) -> Result<f64, SchedulerError> {
        let account = &self.accounts[self.named_quota(quota)?];
        let held = || Scale::of(&self.nodes.capacity).dominant_share(account.held.resources());
        Ok(self.accounts.half_life.map_or_else(held, |it| account.usage.average_at(self.now(), it)))
    }

    /// Makes past use count in the order: use is then an average that halves its memory in this time,
    /// on the clock of [`dispatch_at`](Self::dispatch_at). With `None`, the default, it is what is held
    /// now.
    pub fn set_half_life(&mut self, half_life: Option<Duration>) {
        let half_life = half_life.map(Time::of);
        if self.accounts.half_life != half_life {
            self.accounts.set_half_life(half_life, self.now());
            self.accounts.keys().into_iter().for_each(|key| self.accounts.mark_stale(key));
            self.changed();
        }
    }

    /// Turns backfill on, or with `None` off. It can be changed at any time, and stops no task.
    ///
    /// With it, room is reserved for waiting tasks from when the running tasks'
    /// [time limits](crate::scheduler::Task::time_limit) free it, on the clock of
    /// [`dispatch_at`](Self::dispatch_at), and shorter tasks use it until then. Without it, reserved room
    /// stands idle. The order is the same either way.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use slotwise::scheduler::{Allowance, Backfill, Job, SLOTS, Scheduler, Task, slots};
    /// use slotwise::{Allocator, Cluster, Policy};
    ///
    /// let mut scheduler = Scheduler::new(Cluster::new(Policy::first_fit()));
    /// scheduler.set_backfill(Some(Backfill::Easy));
    /// scheduler.add_node("a", Allocator::builder().quantity(SLOTS, 4).build()?)?;
    /// let job = scheduler.add_job("job", Job::new())?;
    /// let mut submit = |width, seconds| {
    ///     let task = Task::new(&slots(width)).time_limit(Duration::from_secs(seconds));
    ///     scheduler.submit_task(job, &task)
    /// };
    /// let [first, wide, _long, short] = [submit(3, 60)?, submit(4, 60)?, submit(1, 90)?, submit(1, 30)?];
    ///
    /// let started = scheduler.dispatch_at(Duration::ZERO);
    /// assert!(started.iter().map(|it| it.task()).eq([first, short]));
    /// assert_eq!(scheduler.expected_start(wide)?, Some(Duration::from_secs(60)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn set_backfill(&mut self, backfill: Option<Backfill>) {
        if std::mem::replace(&mut self.backfill, backfill) != backfill {
            self.nodes.version += 1;
            self.changed();
        }
    }
}
