//! Finds the settings that would end the waste. Each is tried on a profile before it is offered.

use slotwise::spark::{ExecutorResource, Profile, Requirement, Version};
use slotwise::{Amount, Total};

use super::{CORES, SettingMap, executor_key};

/// More cores than this would be advice that nobody can follow.
const MAX_SUGGESTED_CORES: u32 = 256;

/// Settings to change together, and the executor that results.
#[derive(serde::Serialize)]
pub(super) struct Suggestion {
    pub(super) conf: SettingMap,
    pub(super) max_tasks: u64,
    pub(super) wasted: Vec<String>,
}

/// Task amounts that were rounded up from 1/n, at the cost of tasks.
pub(super) struct Rounding {
    /// Each amount's resource, its value, and the n that was meant.
    pub(super) amounts: Vec<(String, Amount, u64)>,
    pub(super) mended: Suggestion,
}

/// Up to two ways out: run more tasks, or run as many with nothing to spare.
pub(super) fn suggestions(profile: &Profile, settings: &SettingMap) -> Vec<Suggestion> {
    // Local mode schedules nothing but cores, so no change of amounts would help.
    let Some(cores) = profile.cores().filter(|_| !profile.is_local()) else { return Vec::new() };
    let wasted = profile.wasted();
    let more = if wasted.contains(&"cpus") {
        smaller_shares(profile, settings)
    } else {
        more_cores(profile, cores)
    };
    let more = attempt(settings, more).filter(|it| it.max_tasks > profile.max_tasks());
    let same = attempt(settings, tight_fit(profile, cores));
    more.into_iter().chain(same).collect()
}

pub(super) fn rounding(profile: &Profile, settings: &SettingMap) -> Option<Rounding> {
    let (mut amounts, mut changes) = (Vec::new(), SettingMap::new());
    for resource in profile.resources() {
        let Some(requirement) = resource.requirement() else { continue };
        if resource.max_tasks() == Some(profile.max_tasks()) && is_rounded_up(requirement) {
            let meant = requirement.num_parts() + 1;
            amounts.push((resource.name().to_owned(), requirement.into(), meant));
            changes.insert(task_key(resource), share_text(meant));
        }
    }
    let mended = attempt(settings, changes).filter(|it| it.max_tasks > profile.max_tasks())?;
    Some(Rounding { amounts, mended })
}

/// Whether the share is what rounding 1/n up at its last digit gives, as 0.167 is for 1/6.
fn is_rounded_up(requirement: Requirement) -> bool {
    let text = Amount::from(requirement).to_string();
    let Some(fraction) = text.strip_prefix("0.") else { return false };
    let (Ok(digits), Some(whole)) =
        (fraction.parse::<u64>(), 10_u64.checked_pow(fraction.len() as u32))
    else {
        return false;
    };
    // One digit, as in 0.3, or an exact 1/n, is taken to be meant.
    digits >= 10 && whole % digits != 0 && whole.div_ceil(requirement.num_parts() + 1) == digits
}

/// The profile with `changes` made, unless Spark would refuse them.
fn with_changes(settings: &SettingMap, changes: &SettingMap) -> Option<Profile> {
    Profile::new(Version::Spark4, settings.iter().chain(changes)).ok()
}

fn attempt(settings: &SettingMap, changes: SettingMap) -> Option<Suggestion> {
    if changes.is_empty() {
        return None;
    }
    let profile = with_changes(settings, &changes)?;
    let wasted = profile.wasted().into_iter().map(str::to_owned).collect();
    Some(Suggestion { conf: changes, max_tasks: profile.max_tasks(), wasted })
}

/// Task amounts small enough for the cores to decide.
fn smaller_shares(profile: &Profile, settings: &SettingMap) -> SettingMap {
    let unasked = profile.resources().iter().map(|it| (task_key(it), "0".to_owned())).collect();
    let Some(by_cores) = with_changes(settings, &unasked) else { return SettingMap::new() };
    let tasks = by_cores.max_tasks();
    let short = profile.resources().iter().filter(|it| it.max_tasks().is_some_and(|n| n < tasks));
    short.map(|it| (task_key(it), amount_text(it.address_count().into(), tasks))).collect()
}

/// Enough cores for the next resource to decide.
fn more_cores(profile: &Profile, cores: u32) -> SettingMap {
    let tasks = profile.resources().iter().filter_map(ExecutorResource::max_tasks).min();
    let needed = tasks.and_then(|tasks| cores_for(profile, tasks, MAX_SUGGESTED_CORES));
    let more = needed.filter(|&needed| needed > cores);
    more.map(|needed| (CORES.to_owned(), needed.to_string())).into_iter().collect()
}

/// The same tasks, with what is wasted given to them or given up.
fn tight_fit(profile: &Profile, cores: u32) -> SettingMap {
    let (tasks, wasted) = (profile.max_tasks(), profile.wasted());
    let mut changes = SettingMap::new();
    if wasted.contains(&"cpus") {
        let fewer = cores_for(profile, tasks, cores).filter(|&needed| needed < cores);
        changes.extend(fewer.map(|needed| (CORES.to_owned(), needed.to_string())));
    }
    for resource in profile.resources().iter().filter(|it| wasted.contains(&it.name())) {
        let Some(need) = resource.requirement() else { continue };
        let owned = u64::from(resource.address_count());
        let spreads_evenly = tasks % owned == 0;
        let kept = if spreads_evenly { owned } else { busy_addresses(need, tasks) };
        if kept < owned {
            changes.insert(executor_key(resource.name()), kept.to_string());
        }
        if tasks.div_ceil(kept) < need.num_parts() {
            changes.insert(task_key(resource), amount_text(kept, tasks));
        }
    }
    changes
}

/// How many addresses the tasks touch, given that Spark fills one before it starts the next.
pub(super) fn busy_addresses(need: Requirement, tasks: u64) -> u64 {
    tasks.saturating_mul(need.amount()).div_ceil(need.num_parts())
}

/// The fewest cores, up to `at_most`, on which `tasks` run.
fn cores_for(profile: &Profile, tasks: u64, at_most: u32) -> Option<u32> {
    let needed = profile.task_cpus().saturating_mul(tasks);
    let below = needed.to_f64() as u32;
    (below..=at_most).find(|&cores| Total::from(u64::from(cores)) >= needed)
}

fn task_key(resource: &ExecutorResource) -> String {
    format!("spark.task.resource.{}.amount", resource.name())
}

/// The largest task amount that lets `tasks` run on `addresses`.
fn amount_text(addresses: u64, tasks: u64) -> String {
    if tasks <= addresses {
        (addresses / tasks).to_string()
    } else {
        share_text(tasks.div_ceil(addresses))
    }
}

/// A decimal that Spark cuts into `parts`: 1/`parts` itself if that is short, else rounded down.
fn share_text(parts: u64) -> String {
    const SHORT_PLACES: u32 = 7;
    const MAX_PLACES: u32 = 16;
    let decimal = |places: u32, digits: u64| {
        format!("0.{digits:00$}", places as usize).trim_end_matches('0').to_owned()
    };
    let just_below = |places| decimal(places, (10_u64.pow(places) - 1) / parts);
    let whole = 10_u64.pow(SHORT_PLACES);
    let exact = whole.is_multiple_of(parts).then(|| decimal(SHORT_PLACES, whole / parts));
    // Spark divides doubles, which can lose a slot even on an exact 1/n.
    let gives_parts = |text: &String| text.parse().is_ok_and(|it: f64| (1.0 / it) as u64 == parts);
    let mut candidates = exact.into_iter().chain((3..MAX_PLACES).map(just_below));
    candidates.find(gives_parts).unwrap_or_else(|| just_below(MAX_PLACES))
}
