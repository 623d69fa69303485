//! `fabwrap task-prolog`: what `fabwrap exec` would set, as the lines that Slurm reads from a prolog.
//!
//! A prolog that fails ends its task, so this always succeeds.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use super::job_key::JobKey;
use super::launchers::PRELOAD;
use super::prepare::{Form, outer_launch};
use crate::cli::{OnHang, RunOptions};
use crate::say;

pub fn run(mut options: RunOptions) -> ExitCode {
    // A batch script's variables would reach all of its steps, and a wrapped job is served already.
    if super::is_disabled() || JobKey::of_slurm_step().is_none() || outer_launch().is_some() {
        return ExitCode::SUCCESS;
    }
    // No process stays that could judge or end the job.
    (options.timeout, options.on_finding, options.metrics_dir) = (None, None, None);
    if options.on_hang == OnHang::Kill {
        options.on_hang = OnHang::Dump;
    }
    match super::prepare_in_time(&options, Form::Rank) {
        Ok(prepared) => {
            let mut variables = prepared.injection.variables;
            variables.extend(prepared.injection.preload.map(|it| (PRELOAD.into(), it)));
            if variables
                .iter()
                .all(|(_, value)| !value.as_bytes().contains(&b'\n'))
            {
                let lines = variables.iter().flat_map(|(name, value)| {
                    [b"export ", name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat()
                });
                let _ = std::io::stdout().write_all(&Vec::from_iter(lines));
            }
        }
        Err(error) if super::speaks_for_the_ranks() => {
            say(&format!("{error:#}; the job runs unwatched"))
        }
        Err(_) => {}
    }
    ExitCode::SUCCESS
}
