//! The `fabwrap` binary: the wrapper, the node agent and the reports.

mod agent;
mod backoff;
mod cli;
mod clock;
mod dump_request;
mod folder;
mod hardware;
mod host;
mod libraries;
mod limits;
mod netlink;
mod port;
mod processes;
mod report;
mod setting_files;
mod shim;
mod ticket;
mod wrapper;

use std::io::Write;
use std::process::ExitCode;

use cli::Command;
use fabwrap_diagnose::text::printable;

/// The exit status of `report` and `dump` when they cannot do their work, and of a usage error.
const TROUBLE: u8 = 2;

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let result = match cli::parse() {
        Command::Run(options) => Ok(wrapper::run(options)),
        Command::Report(options) => report::run(&options),
        Command::Dump { folder } => dump_request::run(&folder),
        Command::Agent => agent::run().map(done),
        Command::Stacks(options) => agent::print_stacks(&options).map(done),
        Command::Witness => wrapper::witness::serve().map(done),
        Command::Rank { command } => Ok(wrapper::open_mpi::start_rank(&command)),
    };
    result.unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        ExitCode::from(TROUBLE)
    })
}

/// One line on standard error, in one write, since the job shares the stream. It may be closed.
fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("fabwrap: {}\n", printable(line)).as_bytes());
}
