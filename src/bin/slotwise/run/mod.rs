//! `slotwise run`: a file of shell commands, or one command, on this machine's GPUs and CPUs.
//!
//! `batch` is the way in for a file. It reads the `jobs`, has `setup` find what there is to hand out,
//! and gives both to the `supervisor`, which asks the `queue` who goes next and gives each job to a
//! `keeper` process. Keepers write the `job_log`. The `view` shows the `progress`, and the `report` ends
//! the run. `single` runs one command. GPUs, the account that all processes share and the choice of
//! cards are the library's `machine`, reached through `slotwise::internal`.

mod args;
mod batch;
mod folder;
mod job_log;
mod jobs;
mod keeper;
mod mps;
mod progress;
mod queue;
mod report;
mod setup;
mod single;
mod supervisor;
mod view;

use std::process::ExitCode;

pub(crate) use args::RunArgs;

pub(crate) fn run(args: RunArgs) -> anyhow::Result<ExitCode> {
    if let Some(folder) = args.keeper_in {
        keeper::serve(folder)
    } else if let Some(holder) = &args.watched {
        single::watch(holder, args.options)
    } else if let Some((program, arguments)) = args.command.split_first() {
        single::run(program, arguments, &args)
    } else {
        batch::run(&args)
    }
}
