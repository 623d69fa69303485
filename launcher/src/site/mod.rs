//! A log root with many jobs.

pub mod clean;
