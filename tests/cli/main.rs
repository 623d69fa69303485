//! The binary as a user meets it, on this machine alone and without root.

mod containers;
mod docs;
mod dumps;
mod ending;
mod environment;
mod examples;
mod exec;
mod explain;
mod hangs;
mod html;
mod job_control;
mod job_folder;
mod launchers;
mod machines;
mod manual;
mod mlx5;
mod own_job;
mod placement;
mod probe;
mod profiles;
mod ranks;
#[path = "../support/report.rs"]
mod report;
mod sandbox;
mod secrets;
mod shim;
mod signals;
mod simulated;
mod site;
mod tcp;
mod text;
mod top;
mod variables;
mod verbs;
mod verbs_ways;
mod wrapper;
