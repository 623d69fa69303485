//! Takes the stacks of real processes, built from ../programs.

mod files;
mod frames;
mod harm;
mod python;
mod refusals;
mod target;
mod without_perf;
