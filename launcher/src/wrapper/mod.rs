//! Runs the user's command with the shim added, and watches it.
//!
//! The main thread only minds the command: its signals, its time and its status. All that touches
//! the job folder is done by other threads, which a hung file system may block.

mod announcer;
mod clocks;
mod dump_policy;
mod inherited;
mod monitor;
pub mod open_mpi;
mod prepare;
mod supervisor;
mod time_limit;
pub mod witness;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, Result};
use fabwrap_record::log::Status;
use nix::sys::signal::SigSet;

use crate::cli::RunOptions;
use crate::say;
use monitor::Monitor;
use prepare::Prepared;

const DISABLE: &str = "FABWRAP_DISABLE";
/// How long the job may be kept waiting for its folder.
const PREPARATION: Duration = Duration::from_secs(10);

pub fn is_disabled() -> bool {
    std::env::var(DISABLE).is_ok_and(|value| !["", "0", "false", "no"].contains(&value.trim()))
}

pub fn run(options: RunOptions) -> ExitCode {
    if is_disabled() {
        return exec(&mut command(&options.command));
    }
    let started = prepare_in_time(&options).and_then(|prepared| {
        // Threads inherit the mask, so from here on all signals wait for the supervisor.
        SigSet::all().thread_block()?;
        Ok((
            Monitor::start(prepared.ticket.clone(), options.on_hang)?,
            prepared,
        ))
    });
    let (monitor, prepared) = match started {
        Ok(started) => started,
        Err(error) => {
            say(&format!("{error:#}; the job runs unwatched"));
            return exec(&mut command(&options.command));
        }
    };

    let mut command = command(&prepared.words);
    match supervisor::supervise(
        command.envs(prepared.variables),
        &prepared.ticket.id,
        options.timeout,
        &monitor,
    ) {
        Ok(status) => {
            monitor.finish(status, true);
            supervisor::end_like(status)
        }
        Err(error) => {
            let code = explain_failure(&command, &error);
            monitor.finish(Status::Code(code), false);
            ExitCode::from(code)
        }
    }
}

fn prepare_in_time(options: &RunOptions) -> Result<Prepared> {
    let yardsticks = crate::yardsticks::for_job(&options.yardsticks);
    let (options, (sender, receiver)) = (options.clone(), channel());
    // A file size limit must fail the write and not end the process.
    SigSet::from(nix::sys::signal::Signal::SIGXFSZ).thread_block()?;
    let thread = std::thread::Builder::new()
        .spawn(move || drop(sender.send(prepare::prepare(&options, yardsticks))))?;
    let prepared = receiver
        .recv_timeout(PREPARATION)
        .ok()
        .context("the job folder's file system does not answer")?;
    // While it lives, it could take a signal that is meant for the supervisor.
    let _ = thread.join();
    prepared
}

/// A command that starts with the signals and descriptors that this process was given.
fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    // SAFETY: `restore` makes only calls that are safe after a fork.
    unsafe { command.args(&words[1..]).pre_exec(inherited::restore) };
    command
}

/// Returns only if the command cannot be run.
fn exec(command: &mut Command) -> ExitCode {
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
