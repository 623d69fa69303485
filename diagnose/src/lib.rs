//! From logs to a verdict, without any I/O: [`Logs`] take in a job folder's lines, [`Job`] joins
//! them, and [`judge`] gives the [`Finding`]s. The wrapper and `fabwrap report` both do just that.
#![forbid(unsafe_code)]

pub mod diff;
pub mod document;
mod finding;
pub mod job;
pub mod logs;
pub mod probe;
pub mod profile;
mod rules;
pub mod runs;
pub mod settings;
#[cfg(any(test, feature = "simulation"))]
pub mod simulation;
pub mod text;

pub use finding::{Finding, Level, Port, Rule, State};
pub use job::Job;
pub use logs::Logs;
pub use rules::placement::{Binding, binding, bindings};
pub use rules::probe::probe_step;
pub use rules::proof::proved_hangs;
pub use rules::{
    activity, check, config_misread, idle_time, judge, median, sequence_questions, stood_still,
};
