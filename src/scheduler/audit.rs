//! Recomputing what the scheduler keeps from its records, for tests and fuzzers.

use super::accounts::QuotaState;
use super::charge::{Meter, Sums};
use super::counts::Counts;
use super::dispatch::Purpose;
use super::ledger::{Headcount, Sheet, Sign, Stage};
use super::nodes::Occupant;
use super::order::Order;
use super::state::Scheduler;
use super::tasks::Phase;

impl Scheduler {
    /// Recomputes every count, charge and list from the tasks and the placements.
    ///
    /// # Panics
    /// If anything differs, which is a bug in this crate.
    pub fn audit(&self) {
        self.cluster.audit();
        self.tasks.audit_dependencies();
        self.runs.audit(&self.accounts);
        self.audit_nodes();
        self.audit_accounts();
        self.audit_counts();
        let mut reviewed = self.clone();
        let walk = reviewed.begin_walk(Purpose::Report);
        reviewed.end_walk(walk);
        reviewed.audit_waiting();
    }

    fn audit_nodes(&self) {
        for node in self.cluster.nodes() {
            let (record, mut stock) = (&self.nodes[node.id()], node.stock().clone());
            let grants =
                record.tenants.iter().map(|it| it.grant).chain(record.permanent.iter().copied());
            assert!(
                grants.clone().all(|it| node.host().grant(it).is_ok()),
                "{node:?} lacks a grant"
            );
            assert_eq!(grants.count(), node.placements().len(), "{node:?} has a grant of nobody's");
            record
                .tenants
                .iter()
                .for_each(|it| stock.give_back_room(&node.host().room_of(it.grant)));
            assert!(stock == *record.vacated, "{node:?} was surveyed");
        }
        for (key, run) in self.runs.records.iter() {
            let (task, mut timed) = (&self.tasks[run.task()], run.clone());
            timed.time_by(task);
            assert_eq!((task.phase, self.priority(task)), (Phase::Running(key), run.rank.priority));
            assert_eq!((timed.end, timed.safe_until), (run.end, run.safe_until));
            let charge = self.charge_of(run.placements());
            assert!(
                charge
                    .iter()
                    .chain(run.charge.iter())
                    .all(|(it, _)| charge.get(it) == run.charge.get(it))
            );
            for ((_, tenant), (member, at)) in
                self.tenancies(Occupant::Run(key)).zip(run.placements().zip(0..))
            {
                let expected = (Occupant::Run(key), at, member.grant_id(), run.end);
                assert_eq!((tenant.occupant, tenant.member, tenant.grant, tenant.end), expected);
            }
        }
    }

    fn audit_accounts(&self) {
        for key in self.accounts.keys() {
            let (account, mut held, mut covered) =
                (&self.accounts[key], Sums::default(), Sums::default());
            for (_, run) in self
                .runs
                .records
                .iter()
                .filter(|it| self.accounts.over(it.1.account).any(|it| it == key))
            {
                held.change(Sign::Plus, &run.charge);
                if run.rank.is_covered && account.has_guarantee() {
                    covered.change(Sign::Plus, &run.charge);
                }
                assert!(!run.rank.is_covered || self.accounts.guarantee(run.account).is_some());
            }
            assert!(
                account.parent.is_none() || held == account.held,
                "what {:?} holds",
                account.name
            );
            assert_eq!(held.get(Meter::TASKS), account.running.into());
            if account.quota.is_some() {
                let QuotaState { owed, covered: counted, .. } = self.accounts.quota(key);
                assert!(covered == *counted, "what {:?} covers", account.name);
                assert!(
                    owed.iter().all(|(meter, most)| covered.get(meter) <= most),
                    "too much is covered"
                );
            }
        }
    }

    /// Ended tasks may have been forgotten, so only the others are counted again.
    fn audit_counts(&self) {
        let pending = |it: Counts| [it.ready, it.held, it.blocked, it.running];
        let (mut ledger, mut sum) = (Headcount::default(), pending(Counts::default()));
        for job in self.jobs.iter() {
            let mut sheet = Sheet::default();
            for (task, at) in job.tasks.iter().map(|&it| &self.tasks[it]).zip(0..) {
                assert_eq!(
                    (task.job, task.in_job, self.find_task(task.id.number())),
                    (job.id.key(), at, Some(task.id))
                );
                let alternative = task.run().map_or(0, |run| self.runs[run].alternative as usize);
                let load = ledger.load_of(self.shapes.demands(task.shape)[alternative].members());
                let stage =
                    task.phase.stage().filter(|it| !matches!(it, Stage::Succeeded | Stage::Failed));
                ledger.shift(&mut sheet, &load, None, stage);
            }
            let is_held = self.accounts.over(job.account).any(|it| self.accounts[it].is_at_limit());
            let counts = pending(sheet.counts(is_held));
            assert_eq!(counts, pending(job.sheet.counts(is_held)), "the counts of job {}", job.id);
            sum.iter_mut().zip(&counts).for_each(|(sum, more)| *sum = sum.clone().plus(more));
        }
        assert_eq!(sum, pending(self.counts()));
    }

    fn audit_waiting(&mut self) {
        let (mut order, mut shapes, mut aside) = (Order::default(), Vec::new(), 0);
        for key in self.tasks.iter().map(|it| it.id.key()).collect::<Vec<_>>() {
            let (is_possible, task) = (self.is_possible(key), &self.tasks[key]);
            let is_waiting = !task.settings.is_paused && task.extras().not_before > self.now();
            let is_listed = self.deferred.contains(&(task.extras().not_before, key));
            assert_eq!(
                is_listed,
                task.phase == Phase::Deferred && is_waiting,
                "task {} waits",
                task.id
            );
            if task.phase == Phase::Queued {
                assert!(is_possible, "task {} should be set aside", task.id);
                order.insert(task, self.outline(task), self.priority(task), self.account_of(key));
                order.relist(self.account_of(key), &self.accounts);
                shapes.push(task.shape);
            } else if task.phase == Phase::Aside {
                assert!(!is_possible && self.aside.contains(&key), "task {} is set aside", task.id);
                aside += 1;
            }
        }
        assert_eq!(self.aside.len(), aside);
        self.order.audit(&order, &self.accounts);
        self.families.audit(&shapes, &self.shapes, &self.cluster);
    }
}
