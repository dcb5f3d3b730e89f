//! The allocator's promises, and a driver that holds it to them. The fuzzer uses it too.

mod choices;
mod dice;
mod driver;
mod gangs;
mod groups;
mod host;
mod links;
mod pool;
mod profiles;
mod refusals;
mod terms;
mod translate;

pub(crate) use driver::run;
