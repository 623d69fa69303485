//! A log root with many jobs.

pub mod clean;
pub mod log_root;
pub mod ranking;
mod stored_job;
pub mod survey;
