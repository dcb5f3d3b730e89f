//! Histories of calls that bytes decide, for the tests and the fuzzer. They use every feature together.
//!
//! Nothing here predicts a start. `lab` keeps its own account of what is really in use, and `promises`
//! checks the manual's promises against that from outside. Every call goes to two schedulers, one of
//! which is restarted at random steps, and both must answer alike.

mod lab;
mod promises;

use slotwise::scheduler::Scheduler;

pub(crate) use lab::Seen;

/// One call. A history is a list of these, so that it shrinks call by call.
pub(crate) type Step = [u8; 12];

/// Plays a history, and panics if a promise is broken. The first step sets the lab up.
pub(crate) fn run(steps: &[Step], restart: fn(&Scheduler) -> Scheduler) -> Seen {
    let Some((first, rest)) = steps.split_first() else { return Seen::default() };
    let mut lab = lab::Lab::new(&mut Dice(first.iter()), restart);
    rest.iter().for_each(|step| lab.play(&mut Dice(step.iter())));
    lab.check_forecasts();
    lab.check_preemption_settles();
    lab.check_nobody_starves();
    lab.seen
}

/// Choices that are read from bytes. They are all zero once those run out.
struct Dice<'a>(std::slice::Iter<'a, u8>);

impl Dice<'_> {
    fn below(&mut self, end: usize) -> usize {
        usize::from(self.0.next().copied().unwrap_or(0)) % end.max(1)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn pick_any<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| self.pick(choices))
    }
}
