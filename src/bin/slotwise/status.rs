//! `slotwise status`: who holds what in the machine's account, and who waits.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use slotwise::machine::{Machine, Mib, Share, Status, User};

use crate::text::{self, printable, shell_word};
use crate::{tables, times};

/// Show who holds this machine's GPUs, CPUs and memory, and who waits
///
/// It lists your runs' jobs, single commands and leases from Python. A run shows only the next of
/// its jobs that wait.
#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: StatusArgs) -> Result<ExitCode> {
    let status = Machine::new().status()?;
    if args.json {
        text::print_json(&as_json(&status))?;
    } else {
        io::stdout().write_all(as_text(&status).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn as_text(Status { folder, holders, waiters, unreadable, .. }: &Status) -> String {
    let time = |user: &User| age(user).map(times::shown).unwrap_or_default();
    let process = |user: &User| user.process.map(|id| id.to_string()).unwrap_or_default();
    let holder = |user: &User| {
        let gpus: Vec<_> =
            user.gpus.iter().map(|it| format!("{} of {}", it.share, it.name)).collect();
        let cpus = if user.cpus.is_zero() { String::new() } else { user.cpus.to_string() };
        let memory = if user.memory == Mib::ZERO { String::new() } else { user.memory.to_string() };
        let outer = holders.iter().find(|it| Some(&it.mark) == user.inside.as_ref());
        let inside = outer.map(process).unwrap_or_default();
        [process(user), time(user), gpus.join(", "), cpus, memory, inside, what(user)]
    };
    let mut parts = Vec::new();
    if !holders.is_empty() {
        let header = ["process", "held for", "gpus", "cpus", "memory", "inside", "what"];
        parts.push(tables::listing(header, holders.iter().map(holder)));
    }
    if !waiters.is_empty() {
        let rows =
            waiters.iter().map(|(it, need)| [process(it), time(it), need.to_string(), what(it)]);
        parts.push(tables::listing(["process", "waits for", "need", "what"], rows));
    }
    parts.extend(unreadable.iter().map(|path| {
        let path = printable(&path.to_string_lossy());
        format!("This release cannot read {path}, and grants nothing until that claim ends.\n")
    }));
    if parts.is_empty() {
        return format!("Nothing is held in {}.\n", printable(&folder.to_string_lossy()));
    }
    parts.join("\n")
}

fn what(user: &User) -> String {
    if let Some((number, log)) = &user.job {
        return format!("job {number} of {}", log.parent().unwrap_or(log).display());
    }
    let words: Vec<_> = user.command().into_iter().flatten().map(|it| shell_word(&it)).collect();
    let tag = user.tag.as_ref().map(|tag| format!("{tag}: ")).unwrap_or_default();
    tag + &words.join(" ")
}

fn as_json(status: &Status) -> Value {
    let entry = |user: &User| {
        json!({
            "mark": user.mark,
            "inside": user.inside,
            "process": user.process,
            "seconds": age(user).map(|age| age.as_secs_f64()),
            "job": user.job.as_ref().map(|(number, _)| number),
            "log": user.job.as_ref().map(|(_, log)| log.to_string_lossy()),
            "command": user.command(),
            "tag": user.tag,
        })
    };
    let holder = |user: &User| {
        let gpu = |it: &Share| json!({ "name": it.name, "id": it.id, "share": it.share });
        let mut entry = entry(user);
        entry["gpus"] = user.gpus.iter().map(gpu).collect();
        (entry["cpus"], entry["memory_mib"]) = (json!(user.cpus), json!(user.memory));
        entry
    };
    let waiters = status.waiters.iter().map(|(user, need)| {
        let mut entry = entry(user);
        entry["need"] = need.to_string().into();
        entry
    });
    json!({
        "account": status.folder.to_string_lossy(),
        "holders": status.holders.iter().map(holder).collect::<Vec<_>>(),
        "waiters": waiters.collect::<Vec<_>>(),
        "unreadable": status.unreadable.iter().map(|it| it.to_string_lossy()).collect::<Vec<_>>(),
    })
}

fn age(user: &User) -> Option<Duration> {
    user.since?.elapsed().ok()
}
