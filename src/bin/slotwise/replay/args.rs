//! The flags of `slotwise replay`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use slotwise::autoscale::formula::Metrics;
use slotwise::cluster::Policy;
use slotwise::scheduler::Backfill;

use super::input::{GpuMeasure, Rename, TaskKind};
use super::queueing::QuotaFlag;
use super::waits::WaitTarget;
use crate::sizes;
use crate::times;

const EXAMPLES: &str = "\
Examples:
  slotwise replay
  slotwise replay --compare --plot packing.svg
  slotwise replay --nodes nodes.csv --tasks tasks.csv --placements placed.csv
  slotwise replay --nodes nodes.csv --tasks jobs.csv --autoscale needed --interval 5m
  slotwise replay --nodes sinfo.txt --tasks jan.txt.gz feb.txt.gz --fair-share 7d
  slotwise replay --nodes sinfo.txt --tasks sacct.txt --target-wait p95=1h --plot needed.svg
  slotwise replay --nodes nodes.json --tasks pods.json
  slotwise replay --nodes nodes.csv --tasks trace.csv --column cards=gpu --column cost=ignore

A plain table has a name and one column per resource. `count` repeats a row.
  nodes.csv:  name,count,gpu,cpu      tasks.csv:  name,count,gpu,cpu
              big,4,8,96                          serve,60,0.25,2
A task may also have arrival, departure or duration, job, priority, max_parallel,
limits, depends_on, fails, nodes, time_limit, user and account. A node may have
capacity:gpu_memory, gpu:models, gpu:mig, gpu:links and gpu:groups. The usual headings of public
traces are known.

These are read as they are, as is a log in the Standard Workload Format (SWF):
  sinfo -aN -o \"%N|%P|%c|%m|%G\" > sinfo.txt
  sacct -aDP -S 2025-06-01 > sacct.txt \\
    -o JobID,User,Account,Partition,Submit,Eligible,Start,Elapsed,Timelimit,AllocTRES
  kubectl get nodes -o json > nodes.json
  kubectl get pods -A -o json > pods.json";

/// Replay a log or a table of tasks on a cluster, and find how many GPUs it needs
///
/// With no files, it runs a built-in, generated workload.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ReplayArgs {
    /// The nodes: a table such as CSV, or the output of sinfo or kubectl. An SWF log needs none
    #[arg(long, value_name = "FILE", requires = "tasks")]
    pub(super) nodes: Option<PathBuf>,
    /// The tasks: a table such as CSV, the output of sacct or kubectl, or an SWF log. Several files
    /// are read as one, and each may be gzipped
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub(super) tasks: Vec<PathBuf>,
    /// Read a heading of either file as another, such as cards=gpu or ram=memory_gib, or drop its
    /// column with HEADING=ignore. May be repeated
    #[arg(long, value_name = "HEADING=MEANING", requires = "tasks")]
    pub(super) column: Vec<Rename>,
    /// Rows of the task file, one per line and counted from 0, in the order that they arrive.
    /// Times are ignored and nothing leaves
    #[arg(long, value_name = "FILE", requires = "tasks", conflicts_with = "QueueArgs")]
    pub(super) order: Option<PathBuf>,
    /// A resource that is separate devices, as `gpu` is, and not one quantity. May be repeated
    #[arg(long, value_name = "RESOURCE", requires = "tasks")]
    pub(super) pool: Vec<String>,
    /// Split a task that is wider than any node into full nodes and one remainder. The jobs of a
    /// log are split without this
    #[arg(long, requires = "tasks")]
    pub(super) span_nodes: bool,
    /// Replay each task of one GPU as the share that the log measured it to use. With both
    /// measures, the larger counts
    #[arg(long, value_name = "use|memory=SIZE", requires = "tasks")]
    pub(super) share_by: Vec<GpuMeasure>,
    /// How a task's node is chosen
    #[arg(long, value_enum, ignore_case = true, default_value_t = PolicyName::FirstFit)]
    pub(super) policy: PolicyName,
    /// Run every policy and show them in one table
    #[arg(long, conflicts_with = "placements")]
    pub(super) compare: bool,
    /// Print the summary as JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Write `arrival,task,node,gpus` for each arrival, as CSV
    #[arg(long, value_name = "FILE")]
    pub(super) placements: Option<PathBuf>,
    /// Add `submit,start,end` to the placements, in seconds on the task file's clock
    #[arg(long, requires = "placements", conflicts_with = "order")]
    pub(super) times: bool,
    /// Draw the run, as SVG
    #[arg(long, value_name = "FILE.svg", value_parser = svg_path)]
    pub(super) plot: Option<PathBuf>,
    /// Refuse input that would need more memory than this
    #[arg(long, value_name = "SIZE", default_value = "8GiB", value_parser = bytes)]
    pub(super) max_memory: u64,
    #[command(flatten)]
    pub(super) queueing: QueueArgs,
}

impl ReplayArgs {
    pub(super) fn policies(&self) -> &[PolicyName] {
        if self.compare { PolicyName::value_variants() } else { std::slice::from_ref(&self.policy) }
    }

    pub(super) fn is_sizing(&self) -> bool {
        self.queueing.target_wait.is_some()
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Path> {
        let paths = [&self.nodes, &self.order, &self.queueing.autoscale];
        paths.into_iter().flatten().chain(&self.tasks).map(PathBuf::as_path)
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = &Path> {
        [&self.placements, &self.plot].into_iter().filter_map(Option::as_deref)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Queueing and autoscaling")]
pub(super) struct QueueArgs {
    /// Let a task that finds no room wait, where it would be refused. The flags below imply this,
    /// as does a log, or jobs and dependencies in the task file
    #[arg(long)]
    queue: bool,
    /// Queue by priority and then arrival, and let a later task start early by this rule [default:
    /// conservative for sacct, easy for other logs]
    #[arg(long, value_enum, value_name = "RULE", ignore_case = true)]
    pub(super) backfill: Option<BackfillName>,
    /// How long backfill expects each task to run [default: user]
    #[arg(long, value_enum, ignore_case = true)]
    pub(super) estimates: Option<Estimates>,
    /// Find the fewest nodes of each kind that keep the wait within TIME, and what sharing GPUs and
    /// backfill save. STATISTIC is mean, max or a percentile [default: p95]
    #[arg(long, value_name = "[STATISTIC=]TIME", requires = "tasks")]
    #[arg(conflicts_with_all = ["autoscale", "placements"])]
    pub(super) target_wait: Option<WaitTarget>,
    /// Size the cluster for the other tasks, where some fit no kind of node
    #[arg(long, requires = "target_wait")]
    pub(super) skip_misfits: bool,
    /// Serve first the account, and then its user, that has used the least of late. Use fades by
    /// half in this time, such as 7d
    #[arg(long, value_name = "HALF-LIFE", value_parser = half_life)]
    pub(super) fair_share: Option<Duration>,
    /// The most that a user's tasks may hold, such as pat:gpu=16,cpu=128. gpu=8..16 adds a
    /// guarantee of 8, and weight=2 doubles a fair share. With no NAME it is for each other user. May be repeated
    #[arg(long, value_name = "[NAME:]RESOURCE=MAX")]
    pub(super) user_quota: Vec<QuotaFlag>,
    /// The same for an account
    #[arg(long, value_name = "[NAME:]RESOURCE=MAX")]
    pub(super) account_quota: Vec<QuotaFlag>,
    /// Give a user a separate quota in each account, as Slurm's associations do
    #[arg(long, requires = "user_quota")]
    pub(super) per_account: bool,
    /// The most tasks that may run at once, across all jobs
    #[arg(long, value_name = "N")]
    pub(super) max_parallel: Option<u64>,
    /// The most tasks that may run at once in the jobs whose `limits` has NAME. May be repeated
    #[arg(long, value_name = "NAME=N", value_parser = named_limit)]
    pub(super) limit: Vec<(String, u64)>,
    /// Resize the cluster by an Azure Batch formula, or to the nodes needed. New nodes copy the
    /// first row of the node file
    #[arg(long, value_name = "FILE|needed")]
    pub(super) autoscale: Option<PathBuf>,
    /// The time between autoscale evaluations
    #[arg(long, value_name = "TIME", requires = "autoscale", default_value = "15m")]
    #[arg(value_parser = interval)]
    pub(super) interval: Duration,
    /// The time from asking for a node until it takes tasks
    #[arg(long, value_name = "TIME", requires = "autoscale", default_value = "0s")]
    #[arg(value_parser = times::duration)]
    pub(super) start_delay: Duration,
    /// The date and time of the first arrival, on a formula's clock [default: the task file's]
    #[arg(long, value_name = "TIME", requires = "autoscale", value_parser = times::instant)]
    pub(super) start: Option<SystemTime>,
    /// The time from taking a sample until a formula can see it. The default is Azure's
    #[arg(long, value_name = "TIME", requires = "autoscale", default_value = "1m")]
    #[arg(value_parser = sample_delay)]
    pub(super) sample_delay: Duration,
}

impl QueueArgs {
    pub(super) fn any(&self) -> bool {
        self.queue
            || self.max_parallel.is_some()
            || !self.limit.is_empty()
            || self.backfill.is_some()
            || self.fair_share.is_some()
            || !self.user_quota.is_empty()
            || !self.account_quota.is_empty()
            || self.adds_nodes()
    }

    /// The rule that the flag gives, or else the one that suits the tasks.
    pub(super) fn backfill_for(&self, kind: TaskKind) -> Option<BackfillName> {
        self.backfill.or(match kind {
            TaskKind::SlurmLog => Some(BackfillName::Conservative),
            _ => (kind.is_log() || self.target_wait.is_some()).then_some(BackfillName::Easy),
        })
    }

    /// Whether the replay may have more nodes than the node file.
    pub(super) fn adds_nodes(&self) -> bool {
        self.autoscale.is_some() || self.target_wait.is_some()
    }
}

fn named_limit(text: &str) -> Result<(String, u64)> {
    let parts = text.rsplit_once('=');
    let limit = parts.and_then(|(name, max)| Some((name.trim().into(), max.trim().parse().ok()?)));
    limit.context("give a name and a number of tasks, such as licences=4")
}

fn interval(text: &str) -> Result<Duration> {
    let interval = times::duration(text)?;
    ensure!(interval >= Duration::from_secs(1), "the shortest interval is 1s");
    Ok(interval)
}

fn half_life(text: &str) -> Result<Duration> {
    let half_life = times::duration(text)?;
    ensure!(!half_life.is_zero(), "give a time above 0; for use that never fades, give a long one");
    Ok(half_life)
}

fn sample_delay(text: &str) -> Result<Duration> {
    let delay = times::duration(text)?;
    ensure!(delay <= Metrics::HISTORY, "the longest delay is 14d, for which samples are kept");
    Ok(delay)
}

fn bytes(text: &str) -> Result<u64> {
    let size = sizes::mebibytes(text)?;
    size.and_then(sizes::as_count).context("give a size such as 16GiB")
}

fn svg_path(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(text);
    let is_svg = path.extension().is_none_or(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "plots are SVG, so end the name with .svg");
    Ok(path)
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BackfillName {
    /// Strict order: no task passes one that waits for room
    None,
    /// If that does not delay the first waiting task
    Easy,
    /// If that delays none of the first 1,000 waiting tasks
    Conservative,
}

impl BackfillName {
    pub(super) fn rule(self) -> Backfill {
        match self {
            BackfillName::None => Backfill::Strict,
            BackfillName::Easy => Backfill::Easy,
            BackfillName::Conservative => Backfill::Conservative,
        }
    }
}

impl fmt::Display for BackfillName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Estimates {
    /// Its time limit, or else its run time
    User,
    /// Its run time
    Exact,
}

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(super) enum PolicyName {
    /// The first node in the file that fits
    FirstFit,
    /// The least used node
    Fair,
    /// The most used node
    BinPacking,
    /// The node and devices that leave the most usable GPU
    LeastWaste,
}

impl PolicyName {
    pub(super) fn policy(self) -> Policy {
        match self {
            PolicyName::FirstFit => Policy::first_fit(),
            PolicyName::Fair => Policy::fair(),
            PolicyName::BinPacking => Policy::bin_packing(),
            PolicyName::LeastWaste => Policy::least_waste(),
        }
    }
}

impl fmt::Display for PolicyName {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}
