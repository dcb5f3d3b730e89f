//! Warnings about the names in a formula.

use super::diagnostic::{ByteRange, Warn, Warning, WarningKind};
use super::guards;
use super::names::{Service, Support, did_you_mean, nearest};
use super::program::{Assignee, Flaw, Op, Program, Variable};

pub(super) fn check(program: &Program, source: &str) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |kind, message, span: &ByteRange| {
        warnings.push(Warning::new(kind, message, source, span));
    };
    if program.steps.is_empty() {
        warn(WarningKind::Empty, "the formula has no statements".to_owned(), &(0..0));
    }
    unavailable_metrics(program, &mut warn);
    unknown_names(program, &mut warn);
    lookalike_assignments(program, &mut warn);
    guards::check(program, &mut warn);
    warnings.sort_by_key(|warning| warning.location().bytes().start);
    warnings
}

/// The first read of each variable that the pool would supply and that is not among `given`.
pub(super) fn not_given(program: &Program, source: &str, given: &[Service]) -> Vec<Warning> {
    let mut seen = given.to_vec();
    let mut warnings = Vec::new();
    for step in &program.steps {
        let Some(service) = step.op.service_read().filter(|it| !seen.contains(it)) else {
            continue;
        };
        seen.push(service);
        let span = if let Op::Method { receiver, .. } = &step.op { receiver } else { &step.span };
        let default = match service {
            Service::Sampled(_) => "has no samples, and is not worked out from other variables",
            Service::Current(_) => "is 0",
            Service::SlotsPerNode => "is 1",
            Service::Target(_) | Service::Deallocation => continue,
        };
        let message = format!("{} is not given, so it {default}", service.name());
        warnings.push(Warning::new(WarningKind::NotGiven, message, source, span));
    }
    warnings
}

fn unavailable_metrics(program: &Program, warn: &mut Warn<'_>) {
    let mut reported = Vec::new();
    for step in &program.steps {
        let (metric, span) = match &step.op {
            Op::Read(Service::Sampled(metric)) => (*metric, &step.span),
            Op::Method { metric, receiver, .. } => (*metric, receiver),
            _ => continue,
        };
        let name = metric.name();
        let message = match metric.support() {
            Support::Azure => continue,
            Support::Retired => format!("Azure Batch seems to have retired {name}"),
            Support::Extension => {
                format!("Azure Batch has no {name}, so this formula cannot be deployed there")
            }
        };
        if !reported.contains(&metric) {
            reported.push(metric);
            warn(WarningKind::NotInAzure, message, span);
        }
    }
}

/// Assignments are statements and so are never skipped, which makes this check exact.
fn unknown_names(program: &Program, warn: &mut Warn<'_>) {
    let kind = |suggestion: Option<&str>| match suggestion {
        Some(_) => WarningKind::NearMiss,
        None => WarningKind::UnknownName,
    };
    let mut assigned = vec![false; program.variables.len()];
    let mut reported = assigned.clone();
    for step in &program.steps {
        match &step.op {
            &Op::Store(Assignee::Variable(Variable(index))) => assigned[index] = true,
            &Op::Load(Variable(index)) if !assigned[index] && !reported[index] => {
                reported[index] = true;
                let name = &program.variables[index];
                let meant = program.meant_by(name, |other| assigned[other]);
                let message = format!("`{name}` has no value here{}", did_you_mean(meant));
                warn(kind(meant), message, &step.span);
            }
            Op::Invalid { flaw: flaw @ Flaw::Unknown { suggestion, .. }, .. } => {
                warn(kind(*suggestion), flaw.to_string(), &step.span);
            }
            _ => {}
        }
    }
}

/// A misspelt target is a new user variable: the run succeeds and the pool never changes.
fn lookalike_assignments(program: &Program, warn: &mut Warn<'_>) {
    let ops = || program.steps.iter().map(|step| &step.op);
    let mut seen = vec![false; program.variables.len()];
    for step in &program.steps {
        let Op::Store(Assignee::Variable(variable)) = step.op else { continue };
        if std::mem::replace(&mut seen[variable.0], true) {
            continue;
        }
        let name = &program.variables[variable.0];
        let Some(meant) = nearest(name, Service::spellings()) else { continue };
        let service = Service::from_formula(meant);
        let is_read = ops().any(|op| matches!(op, Op::Load(read) if *read == variable));
        let is_deliberate = match service {
            // Only a working copy that ends up in the real variable changes the pool.
            Some(Service::Target(_) | Service::Deallocation) => {
                is_read && ops().any(|op| op.service_written() == service)
            }
            // The others cannot be assigned, so `taskSlotsPerNode = 4` is the user's own.
            _ => is_read || ops().any(|op| op.service_read() == service),
        };
        if !is_deliberate {
            let message = format!("`{name}` is a new user variable{}", did_you_mean(Some(meant)));
            warn(WarningKind::NearMiss, message, &step.span);
        }
    }
}
