//! The command line.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use slotwise::internal::{Enforcement, Stated};
use slotwise::machine::Mib;

use crate::times;

pub(super) const DEFAULT_LOGS: &str = "slotwise-logs";
/// The hidden flag with which the runner starts its keepers.
pub(super) const KEEPER_FLAG: &str = "keep-jobs-for";
/// The same for the watcher of a single command.
pub(super) const WATCHER_FLAG: &str = "watch-command";

/// Run a file of shell commands, or one command, on a share of this machine's GPUs and CPUs
///
/// Jobs start in file order as their needs become free. Each gets CUDA_VISIBLE_DEVICES, the GPU
/// memory that it can allocate in SLOTWISE_GPU_USABLE_MIB, and a log file. A job that goes over its
/// share beside another is ended. Ctrl-C stops starting jobs, a second ends those that are running,
/// and a third kills them.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  $ cat jobs.txt
  python train.py --seed 1
  python train.py --seed 2
  [gpu=2,cpu=8,mem=64GiB] python train.py --large
  [gpu=6000MiB] python evaluate.py
  $ slotwise run jobs.txt --each gpu=0.25,cpu=2 --retries 1
  $ slotwise run --resume slotwise-logs/run-001
  $ slotwise run --each gpu=0.25 -- python train.py --seed 3")]
pub(crate) struct RunArgs {
    /// One shell command per line, optionally after its own need in brackets [default: standard input]
    pub(super) file: Option<PathBuf>,

    /// Wait for a share, and run this one command in the foreground
    #[arg(last = true, conflicts_with_all = ["file", "logs", "resume", "dry_run", "json", "mps", "retries", "max_failures"])]
    pub(super) command: Vec<OsString>,

    /// Each job's need, such as gpu=0.25,cpu=2,mem=8GiB or gpu=6000MiB [default: gpu=1, or cpu=1 where there is no GPU]
    #[arg(long, value_name = "NEED")]
    pub(super) each: Option<Stated>,

    #[command(flatten)]
    pub(super) options: Options,

    /// Where each run makes its own folder of logs [default: slotwise-logs]
    #[arg(long, value_name = "DIR")]
    pub(super) logs: Option<PathBuf>,

    /// Where the jobs run [default: here, or where they first ran if they are run again]
    #[arg(long, value_name = "DIR")]
    pub(super) directory: Option<PathBuf>,

    /// Carry on the run that made this folder, with its options unless others are given
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["file", "each", "logs"])]
    pub(super) resume: Option<PathBuf>,

    /// Show the plan and start nothing
    #[arg(long)]
    pub(super) dry_run: bool,

    /// Print the summary or the plan as JSON, and progress to standard error
    #[arg(long)]
    pub(super) json: bool,

    #[arg(long = KEEPER_FLAG, hide = true)]
    pub(super) keeper_in: Option<PathBuf>,

    #[arg(long = WATCHER_FLAG, hide = true)]
    pub(super) watched: Option<String>,
}

// What the job log stores for `--resume`. A doc comment here would replace the command's help.
#[derive(clap::Args, Clone)]
pub(super) struct Options {
    /// Use only these GPUs, by index or UUID, such as 0,1 or 0-7 [default: CUDA_VISIBLE_DEVICES, else all]
    #[arg(long, value_name = "LIST")]
    pub(super) gpus: Option<String>,

    /// Hand out this many CPUs, whatever other runs hold [default: share those that this process may use]
    #[arg(long, value_name = "COUNT")]
    pub(super) cpus: Option<NonZeroU32>,

    /// Hand out this much host memory, such as 64GiB, whatever other runs hold [default: share what this process may use]
    #[arg(long, value_name = "SIZE")]
    pub(super) memory: Option<Mib>,

    /// End a job that goes over its share of GPU memory even if it is alone, and refuse to run unmeasured
    #[arg(long)]
    pub(super) enforce: bool,

    /// Only count shares: cap no framework, and end no job for its memory
    #[arg(long, conflicts_with = "enforce")]
    pub(super) no_enforce: bool,

    /// Run jobs that share a GPU under a private NVIDIA MPS daemon, with memory and compute caps
    #[arg(long)]
    pub(super) mps: bool,

    /// Take no notice of other runs and programs, and stay out of the machine's account
    #[arg(long)]
    pub(super) ignore_others: bool,

    /// Run a job that fails up to this many more times, on another GPU if there is one [default: 0]
    #[arg(long, value_name = "COUNT")]
    pub(super) retries: Option<u16>,

    /// End a job that runs for longer than this, such as 90s, 2h or 1-12:00:00
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    pub(super) time_limit: Option<Duration>,

    /// Start no more jobs once this many have failed
    #[arg(long, value_name = "COUNT")]
    pub(super) max_failures: Option<NonZeroU32>,
}

impl Options {
    /// These options, with `stored` for those that were left out.
    pub(super) fn or(self, stored: Self) -> Self {
        Self {
            gpus: self.gpus.or(stored.gpus),
            cpus: self.cpus.or(stored.cpus),
            memory: self.memory.or(stored.memory),
            enforce: self.enforce || stored.enforce && !self.no_enforce,
            no_enforce: self.no_enforce || stored.no_enforce && !self.enforce,
            mps: self.mps || stored.mps,
            ignore_others: self.ignore_others || stored.ignore_others,
            retries: self.retries.or(stored.retries),
            time_limit: self.time_limit.or(stored.time_limit),
            max_failures: self.max_failures.or(stored.max_failures),
        }
    }

    /// The words of a command line that gives these options, but for `--gpus`, which a run's files hold.
    pub(super) fn to_words(&self) -> Vec<String> {
        let values = [
            ("--cpus", self.cpus.map(|count| count.to_string())),
            ("--memory", self.memory.map(|size| size.to_string())),
            ("--retries", self.retries.map(|count| count.to_string())),
            ("--time-limit", self.time_limit.map(|time| format!("{}s", time.as_secs_f64()))),
            ("--max-failures", self.max_failures.map(|count| count.to_string())),
        ];
        let switches = [
            ("--enforce", self.enforce),
            ("--no-enforce", self.no_enforce),
            ("--mps", self.mps),
            ("--ignore-others", self.ignore_others),
        ];
        let values = values.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
        let switches = switches.into_iter().filter(|(_, is_on)| *is_on);
        values.flatten().chain(switches.map(|(flag, _)| flag.to_owned())).collect()
    }

    pub(super) fn enforcement(&self) -> Enforcement {
        match (self.enforce, self.no_enforce) {
            (true, _) => Enforcement::Strict,
            (_, true) => Enforcement::Off,
            _ => Enforcement::BesideOthers,
        }
    }
}

fn time_limit(text: &str) -> Result<Duration, String> {
    match times::duration(text) {
        Ok(Duration::ZERO) => {
            Err("no job can finish in no time; leave the flag out for no limit".into())
        }
        other => other.map_err(|error| format!("{error:#}")),
    }
}
