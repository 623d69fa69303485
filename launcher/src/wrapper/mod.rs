//! Runs the user's command with the shim added, and watches it.
//!
//! The main thread only supervises the command: its signals, its time and its status. All that touches
//! the job folder is done by other threads, which a hung file system may block.

mod announcer;
pub mod clocks;
pub mod detached;
mod dump_policy;
mod follower;
pub mod group_signal;
mod hotspots;
mod inherited;
pub mod job_folder;
pub mod job_key;
mod join_locks;
mod launch_watch;
mod metrics_file;
mod monitor;
pub mod on_finding;
mod options;
mod ownership;
mod pacing;
mod prepare;
mod steady;
mod supervisor;
pub mod task_prolog;
mod time_limit;
mod watch;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use fabwrap_cmdline::launchers::{self, PRELOAD};
use fabwrap_diagnose::text;
use fabwrap_node::{timeout, variables};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::Status;
use nix::sys::signal::SigSet;

use crate::output::say;
use monitor::{End, Monitor};
pub use options::{FolderOptions, RunOptions};
pub use prepare::Form;
use prepare::Prepared;
use supervisor::Plan;

const DISABLE: &str = "FABWRAP_DISABLE";
/// How long the job may be kept waiting for its folder.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn is_disabled() -> bool {
    const NO: [&str; 6] = ["0", "f", "false", "n", "no", "off"];
    variables::trimmed(DISABLE)
        .is_some_and(|value| !NO.iter().any(|no| value.eq_ignore_ascii_case(no)))
}

pub fn run(mut options: RunOptions, form: Form) -> ExitCode {
    if form == Form::Rank {
        options.command[0] = launchers::in_path_or_here(&options.command[0]);
    }
    if is_disabled() {
        return exec(&mut command(&options.command));
    }
    let started = prepare_in_time(&options, form)
        .and_then(|prepared| Ok((monitor(&options, &prepared)?, prepared)));
    let (monitor, prepared) = match started {
        Ok(started) => started,
        Err(error) => {
            if form == Form::Launcher || is_first_rank() {
                say(&format!("{error:#}; the job runs unwatched"));
            }
            return exec(&mut command(&options.command));
        }
    };

    let mut command = command(&prepared.injection.words);
    command.envs(prepared.injection.variables);
    match prepared.injection.preload {
        Some(preload) => command.env(PRELOAD, preload),
        None => command.env_remove(PRELOAD),
    };
    let Some(monitor) = monitor else {
        if prepared.leads {
            let folder = text::quoted(&prepared.config.folder.to_string_lossy());
            say(&format!("recording; fabwrap report {folder}"));
            detached::start(
                &prepared.config,
                Some(std::process::id()),
                &Default::default(),
            );
        }
        return exec(&mut command);
    };
    if prepared.config.stacks && form == Form::Launcher {
        launch_watch::allow_stacks(&mut command);
    }
    let is_rank = form == Form::Rank && join_locks::rank().is_some();
    let plan = Plan {
        mark: prepared.ownership.mark(&prepared.config, &mut command),
        timeout: options.timeout.filter(|_| !prepared.has_outer_wrapper),
        may_end_job: options.may_end_job(),
        is_at_terminal: !is_rank && supervisor::has_terminal(),
    };
    match supervisor::supervise(&mut command, plan, &monitor) {
        Ok(status) => {
            monitor.finish(End::Exited(status));
            supervisor::end_like(status)
        }
        Err(error) => {
            let code = explain_failure(&command, &error);
            monitor.finish(End::NeverRan(Status::Code(code)));
            ExitCode::from(code)
        }
    }
}

/// `None` if the command can take this process's place.
fn monitor(options: &RunOptions, prepared: &Prepared) -> Result<Option<Monitor>> {
    let watches = prepared.leads && prepared.config.has_wrapper;
    // The leader may end first, so each of the others enforces `--timeout` as well.
    let keeps_time = options.timeout.is_some() && !prepared.has_outer_wrapper;
    if !watches && !keeps_time && std::process::id() != 1 {
        return Ok(None);
    }
    // Threads inherit the mask, so from here on all signals wait for the supervisor.
    SigSet::all().thread_block()?;
    Ok(Some(if watches {
        let limits = watch::Limits {
            kills_on_hang: options.on_hang == options::OnHang::Kill,
            max_idle: options.max_idle,
        };
        let (config, ownership) = (prepared.config.clone(), prepared.ownership.clone());
        watch::start(config, ownership, options.outputs(), limits)?
    } else {
        follower::start(prepared.config.clone())?
    }))
}

/// So that a warning comes once for the job, and not once for each rank.
fn is_first_rank() -> bool {
    join_locks::rank().is_none_or(|(number, _)| number == 0)
}

fn prepare_in_time(options: &RunOptions, form: Form) -> Result<Prepared> {
    let has_use = form == Form::Launcher || LaunchConfig::inherited().is_none();
    let references = if has_use {
        crate::references::for_job(&options.references, form.gives_warnings())
    } else {
        Vec::new()
    };
    let options = options.clone();
    // A file size limit must fail the write and not end the process.
    SigSet::from(nix::sys::signal::Signal::SIGXFSZ).thread_block()?;
    let prepare = move || prepare::prepare(&options, form, references);
    timeout::on_thread(PREPARE_TIMEOUT, prepare)?
        .context("the job folder's file system does not answer")?
}

/// A command that starts with the signals and descriptors that this process was given.
pub fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    // SAFETY: `restore` makes only calls that are safe after a fork.
    unsafe { command.args(&words[1..]).pre_exec(inherited::restore) };
    command
}

/// Returns only if the command cannot be run.
pub fn exec(command: &mut Command) -> ExitCode {
    let error = command.exec();
    ExitCode::from(explain_failure(command, &error))
}

/// Returns the status that a shell would give.
fn explain_failure(command: &Command, error: &io::Error) -> u8 {
    say(&format!(
        "cannot run {}: {error}",
        command.get_program().display()
    ));
    if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    }
}
