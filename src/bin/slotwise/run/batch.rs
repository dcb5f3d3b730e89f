//! One run from end to end: read, check, plan or supervise, report.

use std::io::{self, IsTerminal, Write};
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use slotwise::internal::{Inventory, Lists, MachineRoom, Mark, SmiReading};

use super::args::{DEFAULT_LOGS, Options, RunArgs};
use super::folder::LogFolder;
use super::job_log::{self, JobLog, PastEntries};
use super::jobs::{self, JobFile, Origin, ShellJob};
use super::keeper::Crew;
use super::progress::{Board, JobProgress};
use super::queue::{self, JobQueue};
use super::report::{self, Summary};
use super::supervisor::{Event, Inbox, RunContext, Supervisor};
use super::view::{self, Scene, Scoreboard};
use super::{mps, setup};
use crate::text;

pub(super) fn run(args: &RunArgs) -> Result<ExitCode> {
    let mut warnings = Vec::new();
    let (file, options, mut earlier) = match &args.resume {
        Some(folder) => read_earlier_run(folder, &args.options, &mut warnings)?,
        None => (read_jobs(args)?, args.options.clone(), None),
    };
    // We move to the jobs' folder, but a relative path that the user gave still starts from this one.
    let stood = env::current_dir().unwrap_or_default();
    jobs::enter_directory(args.directory.as_deref(), file.origin.as_ref())?;
    let here = env::current_dir().unwrap_or_default();
    let base = |folder: &Path| if here == stood { PathBuf::new() } else { folder.to_owned() };
    let logs = match &args.logs {
        Some(logs) => base(&stood).join(logs),
        None => base(&here).join(DEFAULT_LOGS),
    };
    if let Some(Earlier { folder, .. }) = &mut earlier {
        *folder = LogFolder::existing(base(&stood).join(folder.path()));
    }

    let history = earlier.as_mut().map(|it| std::mem::take(&mut it.history)).unwrap_or_default();
    let batch = Batch::check(file, options, history, args, warnings)?;
    if args.dry_run {
        batch.show_plan(args.json)?;
        return Ok(ExitCode::SUCCESS);
    }
    batch.carry_out(earlier, &logs, args.json)
}

/// The run that `--resume` carries on.
struct Earlier {
    folder: LogFolder,
    log: JobLog,
    history: PastEntries,
}

fn read_jobs(args: &RunArgs) -> Result<JobFile> {
    ensure!(
        args.file.is_some() || !io::stdin().is_terminal(),
        "name a file of commands, pipe them in, or put one after --; see slotwise run --help"
    );
    let path = args.file.as_deref().unwrap_or(Path::new("-"));
    let each = args.each.unwrap_or_default();
    let mut file = jobs::parse(&text::read(path)?, each).with_context(|| text::name_of(path))?;
    if file.is_stored && file.origin.is_none() && args.file.is_some() {
        // Release 0.2.0 kept this only in the job log.
        file.origin = path.canonicalize().ok().and_then(|path| job_log::origin_in(path.parent()?));
    }
    Ok(file)
}

fn read_earlier_run(
    path: &Path,
    given: &Options,
    warnings: &mut Vec<String>,
) -> Result<(JobFile, Options, Option<Earlier>)> {
    let folder = LogFolder::existing(path.to_owned());
    let log = JobLog::open_as_runner(&folder).context("cannot resume")?;
    let (file, history) = log.read(warnings)?;
    let run = log.latest_run().context("the first line of the job log is damaged")?;
    let file = JobFile { origin: Some(run.origin()), is_stored: true, ..file };
    let options = given.clone().or(run.options);
    Ok((file, options, Some(Earlier { folder, log, history })))
}

/// Jobs that can all run on this machine with these options.
struct Batch {
    jobs: Vec<ShellJob>,
    options: Options,
    origin: Origin,
    history: PastEntries,
    inventory: Inventory,
    runner: Mark,
    warnings: Vec<String>,
}

impl Batch {
    fn check(
        file: JobFile,
        mut options: Options,
        history: PastEntries,
        args: &RunArgs,
        mut warnings: Vec<String>,
    ) -> Result<Self> {
        let first = file.origin.unwrap_or_default();
        let mut lists = Lists::inherited();
        if args.options.gpus.is_none() {
            options.gpus.clone_from(&first.gpus);
            if !lists.decide() && first.lists != Lists::default() {
                lists = first.lists.clone();
            }
        }
        let stated: Vec<_> = file.jobs.iter().map(|job| job.need).collect();
        let (gpus, needs) = setup::resolve(&stated, &options, lists.clone(), &mut warnings)?;
        if !file.is_stored {
            setup::check_gpus_are_used(&options, &needs)?;
        }
        let jobs: Vec<_> =
            file.jobs.into_iter().zip(&needs).map(|(job, &it)| job.with(it)).collect();
        let records = history.replay(&jobs).into_iter().map(|(record, _)| record);
        let rest: Vec<_> =
            records.filter(|it| !it.is_finished(&options)).map(|it| it.job).collect();
        jobs::check_is_no_script(&rest)?;
        first.check_variables(rest.iter().copied())?;
        let inventory = setup::inventory(gpus, &needs, &options, !args.dry_run, &mut warnings)?;
        setup::check_all_can_fit(&rest, &inventory)?;

        let mut origin = Origin::of(&jobs, options.gpus.clone(), lists);
        origin.variables.extend(first.variables);
        let runner = Mark::of_this_runner();
        Ok(Self { jobs, options, origin, history, inventory, runner, warnings })
    }

    fn heading(&self) -> String {
        report::heading(self.jobs.len(), &self.inventory)
    }

    fn show_plan(mut self, as_json: bool) -> Result<()> {
        let mut room = MachineRoom::new(&self.inventory)?;
        let mut queue = JobQueue::new(&self.jobs, &room);
        for (record, _) in self.history.replay(&self.jobs) {
            if !record.is_finished(&self.options) {
                queue.push(record.job, Vec::new());
            }
        }
        SmiReading::first(&self.inventory.gpus).assess(&self.inventory, &[], &mut room.conditions);
        let (plan, obstacle) = queue::rehearse(queue, room);
        self.warnings.extend(obstacle.map(|obstacle| format!("a job would wait for {obstacle}")));
        report::warn_of(&self.warnings);
        if as_json {
            return text::print_json(&report::plan_as_json(&plan, &self.warnings));
        }
        Ok(write!(io::stdout(), "{}\n\n{}", self.heading(), report::plan(&plan))?)
    }

    fn carry_out(self, earlier: Option<Earlier>, logs: &Path, as_json: bool) -> Result<ExitCode> {
        report::warn_of(&self.warnings);
        let inbox = Inbox::open().context("cannot listen for signals")?;
        let is_resumed = earlier.is_some();
        let (folder, log) = self.open_folder(earlier, logs)?;
        let Self { options, inventory, runner, .. } = &self;
        let uses_mps = options.mps && self.jobs.iter().any(|job| job.need.shares_a_gpu());
        let start_mps = || mps::Daemon::start(&inventory.gpus, &folder.path().join("mps"));
        let mps = uses_mps.then(start_mps).transpose().context(setup::NO_MPS)?;
        let inherited = mps::inherited().filter(|_| !inventory.gpus.list.is_empty());
        let context = RunContext {
            runner,
            options,
            folder: &folder,
            absolute_folder: LogFolder::existing(path::absolute(folder.path())?),
            log: &log,
            inventory,
            mps: mps.as_ref(),
            mps_pipes: mps.as_ref().map(|daemon| daemon.pipes().to_owned()).or(inherited),
            is_resumed,
        };
        let (summary, text) = self.supervise(&context, &inbox, as_json)?;
        // A closed pipe must not turn failed jobs into a success.
        if as_json {
            let _ = text::print_json(&summary.as_json(&self.warnings));
        } else {
            let _ = write!(io::stdout(), "\n{text}");
        }
        let all_succeeded = summary.records.iter().all(JobProgress::is_success);
        Ok(if all_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn open_folder(&self, earlier: Option<Earlier>, logs: &Path) -> Result<(LogFolder, JobLog)> {
        let run = job_log::RunEntry::now(&self.runner, &self.options, &self.origin);
        if let Some(Earlier { folder, log, .. }) = earlier {
            return log.append_resumption(run).map(|()| (folder, log));
        }
        let folder = LogFolder::create(logs)?;
        let log = JobLog::create(&folder, &jobs::to_file(&self.jobs, &self.origin), run)?;
        Ok((folder, log))
    }

    /// Returns the summary, and its text.
    fn supervise<'a>(
        &'a self,
        context: &'a RunContext<'a>,
        inbox: &Inbox,
        as_json: bool,
    ) -> Result<(Summary<'a>, String)> {
        let (Self { jobs, options, origin, inventory, runner, .. }, folder) =
            (self, context.folder);
        let (room, gpus) = (MachineRoom::new(inventory)?, &inventory.gpus);
        let queue = JobQueue::new(jobs, &room);
        if !gpus.cards.is_empty() {
            SmiReading::watch(inbox.poster(Event::Measured))?;
        }
        let (pipes, deliver) = (context.mps_pipes.as_deref(), inbox.poster(Event::Reported));
        let crew = Crew::new(folder.path(), runner, options.time_limit, pipes, deliver)?;

        let states = self.history.replay(jobs);
        let mut tally = Scoreboard::new(jobs, queue.at_once());
        states.iter().filter(|it| it.0.is_finished(options)).for_each(|it| tally.finish(&it.0));
        // They have been printed, but the live view covers them.
        tally.warnings.clone_from(&self.warnings);
        let logs = text::printable(&folder.path().to_string_lossy());
        let heading = format!("{}; logs in {logs}", self.heading());
        let scene = Scene { heading, jobs, inventory, tally };
        let (board, notices) = Board::new();
        Ok(thread::scope(|scope| {
            let screen = scope.spawn(move || view::show(scene, notices, as_json));
            let (records, warnings) =
                Supervisor::new(context, room, queue, crew, board).run(states, inbox);
            // Saved before waiting on a terminal that may be paused or gone.
            let mut summary = Summary { records, warnings, folder, gpus, options, origin };
            let text = summary.save();
            // A view that has panicked has said so, and takes nothing from the result.
            let _ = screen.join();
            (summary, text)
        }))
    }
}
