//! The setting that turns backfill on.

/// How many waiting tasks have room reserved for them, for
/// [`set_backfill`](super::Scheduler::set_backfill).
///
/// Tasks go by priority and then arrival. A later one may start early if, by the
/// [time limits](super::Task::time_limit), that delays no reservation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backfill {
    /// No task passes one that is waiting for room.
    Strict,
    /// The first waiting task has a reservation.
    Easy,
    /// The first 1,000 have one.
    Conservative,
    /// The first so many have one. Zero is the same as `Strict`.
    Depth(u32),
}

impl Backfill {
    pub(super) fn depth(self) -> usize {
        match self {
            Self::Strict => 0,
            Self::Easy => 1,
            Self::Conservative => 1000,
            Self::Depth(depth) => depth as usize,
        }
    }
}
