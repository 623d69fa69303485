//! The `fabwrap` binary: the wrapper, the node agent and the reports.

mod agent;
mod backoff;
mod check;
mod cli;
mod clock;
mod command_line;
mod config;
mod dump_request;
mod explain;
mod folder;
#[cfg(test)]
mod fuzz;
mod hardware;
mod host;
mod libraries;
mod limits;
mod manual;
mod netlink;
mod patience;
mod port;
mod probe;
mod processes;
mod profiles;
mod report;
mod setting_files;
mod shim;
mod site;
mod ticket;
mod top;
mod variables;
mod wrapper;
mod yardsticks;

use std::io::Write;
use std::process::ExitCode;

use cli::Command;
use fabwrap_diagnose::text::printable;
use wrapper::Form;

/// The exit status of a command that cannot do its work, and of a usage error.
const TROUBLE: u8 = 2;

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let result = match cli::parse() {
        Command::Run(options) => Ok(wrapper::run(options, Form::Launcher)),
        Command::Exec(options) => Ok(wrapper::run(options, Form::Rank)),
        Command::TaskProlog(options) => Ok(wrapper::task_prolog::run(options)),
        Command::Report(mut options) => options
            .latest
            .fill(&mut options.folders)
            .and_then(|()| report::run(&options)),
        Command::Dump { folder, latest } => latest
            .unless(folder)
            .and_then(|folder| dump_request::run(&folder)),
        Command::Diff(options) => report::diff::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Profile(command) => profiles::command::run(&command),
        Command::Probe(options) => probe::run(&options),
        Command::Top(options) => top::run(&options),
        Command::Explain(options) => explain::run(&options),
        Command::Clean(options) => site::clean::run(&options),
        Command::Manual(options) => manual::run(&options),
        Command::Agent => agent::run().map(done),
        Command::Stacks(options) => agent::print_stacks(&options).map(done),
        Command::OnFinding { command } => wrapper::on_finding::keep(&command),
        Command::Witness => wrapper::witness::serve().map(done),
        Command::Rank { command } => Ok(wrapper::launchers::open_mpi::start_rank(&command)),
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
