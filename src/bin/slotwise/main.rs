//! The `slotwise` command: files, processes, terminal and pictures over the library's public API.

#![cfg_attr(not(unix), allow(dead_code, reason = "some plumbing is only for `run`"))]

mod formula;
mod replay;
#[cfg(unix)]
mod run;
mod shell;
mod spark;
#[cfg(unix)]
mod status;
mod tables;
mod text;
mod times;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use slotwise::internal::sizes;

/// Exact slot accounting for GPUs and CPUs.
#[derive(Parser)]
#[command(name = "slotwise", version)]
enum Subcommand {
    Replay(replay::ReplayArgs),
    #[cfg(unix)]
    Run(run::RunArgs),
    #[cfg(unix)]
    Status(status::StatusArgs),
    Spark(spark::SparkArgs),
    Formula(formula::FormulaArgs),
}

fn main() -> ExitCode {
    let outcome = match Subcommand::parse() {
        Subcommand::Replay(args) => replay::run(args),
        #[cfg(unix)]
        Subcommand::Run(args) => run::run(args),
        #[cfg(unix)]
        Subcommand::Status(args) => status::run(args),
        Subcommand::Spark(args) => spark::run(args),
        Subcommand::Formula(args) => formula::run(args),
    };
    match outcome {
        Ok(code) => code,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            text::tell("error", &format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// A reader such as `head` that has seen enough is not a failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
