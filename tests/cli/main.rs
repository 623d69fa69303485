//! The binary as a user meets it, on this machine alone and without root.

mod environment;
mod exec;
mod hangs;
mod job_folder;
mod launchers;
mod mlx5;
mod placement;
mod profiles;
mod ranks;
#[path = "../support/report.rs"]
mod report;
mod sandbox;
mod shim;
mod signals;
mod simulated;
mod tcp;
mod verbs;
mod verbs_ways;
mod wrapper;
