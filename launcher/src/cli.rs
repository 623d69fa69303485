//! The command line. Scripts are written against it, so it only grows.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::error::ErrorKind;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

/// Kept free for commands, so that adding one breaks no script.
const RESERVED: &[&str] = &[
    "check", "clean", "diff", "exec", "explain", "probe", "profile", "top",
];

/// Names the pair, node or rank behind an MPI or NCCL job that hangs or crawls.
///
/// Put it in front of the launch command: fabwrap srun -N4 ./app
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job and watch it (the default)
    Run(RunOptions),
    /// Give the verdict on a running, finished or killed job, or compare several
    ///
    /// Exits with 0 if nothing is above a note, 1 on findings, and 2 on trouble.
    Report(ReportOptions),
    /// Take every rank's stacks and state now, and show them. The job goes on
    Dump {
        /// The running job's folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    #[command(name = "__agent", hide = true)]
    Agent,
    #[command(name = "__stacks", hide = true)]
    Stacks(StackOptions),
    #[command(name = "__witness", hide = true)]
    Witness,
    #[command(name = "__rank", hide = true, disable_help_flag = true)]
    Rank {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
}

#[derive(Args, Clone)]
pub struct RunOptions {
    /// This job's folder [default: a new one under --log-root]
    #[arg(long, env = "FABWRAP_DIR")]
    pub dir: Option<PathBuf>,
    /// Where new job folders are made. The job's nodes should share it
    #[arg(
        long,
        env = "FABWRAP_LOG_ROOT",
        value_name = "DIR",
        default_value = "fabwrap-logs"
    )]
    pub log_root: PathBuf,
    /// How long a peer may owe a completion
    #[arg(long, env = "FABWRAP_STALL", value_name = "DURATION", value_parser = duration, default_value = "5s")]
    pub stall: Duration,
    /// How long the whole job may wait without progress before a dump
    #[arg(long, env = "FABWRAP_IDLE", value_name = "DURATION", value_parser = duration, default_value = "2m")]
    pub idle: Duration,
    /// Dump, end the job and exit with 124 after this long
    #[arg(long, env = "FABWRAP_TIMEOUT", value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// What to do about a hang
    #[arg(
        long,
        env = "FABWRAP_ON_HANG",
        value_name = "ACTION",
        default_value = "dump"
    )]
    pub on_hang: OnHang,
    /// Ask mlx5 adapters for each connection's real class, and to confirm a stall. Not yet run on hardware
    #[arg(long, env = "FABWRAP_QUERY_ADAPTER", value_parser = BoolishValueParser::new())]
    pub query_adapter: bool,
    /// As --query-adapter, and end with a check of the mlx5 decoder that can be sent to the project
    #[arg(long, env = "FABWRAP_CHECK_MLX5", value_parser = BoolishValueParser::new())]
    pub check_mlx5: bool,
    /// srun, mpirun, mpiexec or any other command, with its arguments
    #[arg(value_name = "LAUNCHER", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnHang {
    /// Say so, and never stop a thread: dumps have no stacks
    Warn,
    /// Also take stacks
    Dump,
    /// Dump, end the job and exit with 124
    Kill,
}

#[derive(Args)]
pub struct ReportOptions {
    /// Job folders. Those of one launch are joined
    #[arg(value_name = "DIR", required = true)]
    pub folders: Vec<PathBuf>,
    #[arg(long, default_value = "text")]
    pub format: Format,
    /// Add every rank's settings, every pair, and all of every dump
    #[arg(long, short)]
    pub verbose: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct StackOptions {
    #[arg(long)]
    pub stop_threads: bool,
    pub pids: Vec<u32>,
}

pub fn parse() -> Command {
    let first = std::env::args_os().nth(1);
    if let Some(word) = RESERVED
        .iter()
        .find(|&word| first.as_deref().is_some_and(|first| first == *word))
    {
        let message = format!(
            "'{word}' is reserved for a command of fabwrap; to run a program of that name: fabwrap -- {word} ..."
        );
        Cli::command()
            .error(ErrorKind::InvalidSubcommand, message)
            .exit();
    }
    // The wrapper's options are not even read for another command, since a job's variables may set them.
    let is_named = first
        .as_ref()
        .and_then(|word| word.to_str())
        .is_some_and(Command::has_subcommand);
    let definition = if is_named {
        Command::augment_subcommands(clap::Command::new("fabwrap"))
    } else {
        Cli::command()
    };
    let matches = ignoring_empty_variables(definition)
        .mut_subcommand("run", ignoring_empty_variables)
        .get_matches();
    let command = if is_named {
        Command::from_arg_matches(&matches)
    } else {
        RunOptions::from_arg_matches(&matches).map(Command::Run)
    };
    command.unwrap_or_else(|error| error.exit())
}

/// `NAME=` is how scripts unset a variable for one command.
fn ignoring_empty_variables(definition: clap::Command) -> clap::Command {
    definition.mut_args(|option| {
        let is_empty = option
            .get_env()
            .and_then(std::env::var_os)
            .is_some_and(|value| value.is_empty());
        if is_empty { option.env(None) } else { option }
    })
}

/// A bare number means seconds, as for timeout(1).
fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);
    let text = text.trim();
    let seconds = || Duration::try_from_secs_f64(text.parse().ok()?).ok();
    match seconds().or_else(|| humantime::parse_duration(text).ok()) {
        Some(duration) if (Duration::from_millis(1)..=LONGEST).contains(&duration) => Ok(duration),
        Some(_) => Err("it must be more than zero and at most a year".into()),
        None => Err("write it like 500ms, 30s, 2m or 1h30m".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, milliseconds) in [
            ("5", 5000),
            ("0.5", 500),
            ("1.5s", 1500),
            (" 2m ", 120_000),
            ("1h30m", 5_400_000),
        ] {
            assert_eq!(
                duration(text),
                Ok(Duration::from_millis(milliseconds)),
                "{text}"
            );
        }
        for text in ["", "0", "-1", "nan", "1e300", "soon", "1:00"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
