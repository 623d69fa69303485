//! `fabwrap __manual`.

use std::process::ExitCode;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_: &Options) -> Result<ExitCode> {
    bail!("not built yet")
}
