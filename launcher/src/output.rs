//! What a command leaves behind: its output, its messages and its exit status.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use fabwrap_diagnose::Finding;
use fabwrap_diagnose::text::printable;

/// The exit status of a command that cannot do its work, and of a usage error.
pub const TROUBLE: u8 = 2;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// One line on standard error, in one write, since the job shares the stream. It may be closed.
pub fn say(line: &str) {
    let _ = std::io::stderr().write_all(format!("fabwrap: {}\n", printable(line)).as_bytes());
}

/// A reader that closes the pipe early, such as `head`, is not an error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

/// The exit status of a command that has done its work.
pub fn status_of(findings: &[Finding]) -> ExitCode {
    status(false, findings.iter().any(Finding::is_above_note))
}

pub fn status(troubled: bool, has_findings: bool) -> ExitCode {
    ExitCode::from(if troubled {
        TROUBLE
    } else {
        has_findings.into()
    })
}
