//! Which details a text report adds to the verdict.

#[derive(clap::Args, Default)]
pub struct Detail {
    /// Add every rank's settings, every pair, and all of every dump
    #[arg(long, short)]
    pub verbose: bool,
}
