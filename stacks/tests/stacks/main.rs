//! Takes the stacks of real processes, built from ../programs.

mod files;
mod frames;
mod harm;
mod python;
mod refusals;
mod target;
#[cfg(target_arch = "x86_64")]
mod without_perf;
