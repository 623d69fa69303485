//! The options of `fabwrap run`, `exec` and `task-prolog`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use fabwrap_store::log_root;

use crate::durations::{duration, limit};
use crate::profiles;
use crate::references::References;

#[derive(Args, Clone)]
pub struct FolderOptions {
    /// This job's folder [default: a new one under --log-root]
    #[arg(long, env = "FABWRAP_DIR")]
    pub dir: Option<PathBuf>,
    /// Where new job folders are made. The job's nodes should share it
    #[arg(
        long,
        env = "FABWRAP_LOG_ROOT",
        value_name = "DIR",
        default_value = log_root::DEFAULT
    )]
    pub log_root: PathBuf,
}

#[derive(Args, Clone)]
pub struct RunOptions {
    #[command(flatten)]
    pub folder: FolderOptions,
    /// Wrappers with the same key watch one job, in one folder [default: the launcher's name for it]
    #[arg(long, env = "FABWRAP_JOB_KEY", value_name = "KEY")]
    pub job_key: Option<String>,
    #[command(flatten)]
    pub references: References,
    /// Report a stall when a send has not completed for this long
    #[arg(long, env = "FABWRAP_STALL", value_name = "DURATION", value_parser = duration, default_value = "5s")]
    pub stall: Duration,
    /// Take a dump when the whole job has made no progress for this long
    #[arg(long, env = "FABWRAP_IDLE", value_name = "DURATION", value_parser = duration, default_value = "2m")]
    pub idle: Duration,
    /// Dump, end the job and exit with 124 after this long. `none` turns it off
    #[arg(long, env = "FABWRAP_TIMEOUT", value_name = "DURATION", value_parser = limit)]
    pub timeout: Option<Duration>,
    /// Dump, end the job and exit with 124 once it has stood still this long, whatever the cause. `none` turns it off
    #[arg(long, env = "FABWRAP_MAX_IDLE", value_name = "DURATION", value_parser = limit)]
    pub max_idle: Option<Duration>,
    /// What to do about a hang
    #[arg(
        long,
        env = "FABWRAP_ON_HANG",
        value_name = "ACTION",
        default_value = "dump",
        ignore_case = true
    )]
    pub on_hang: OnHang,
    /// A shell command that gets each finding above a note as JSON on standard input. `none` turns it off
    #[arg(long, env = "FABWRAP_ON_FINDING", value_name = "COMMAND")]
    pub on_finding: Option<OsString>,
    /// Keep the job's metrics in a file there, for node_exporter's textfile collector. `none` turns it off
    #[arg(long, env = "FABWRAP_METRICS_DIR", value_name = "DIR")]
    pub metrics_dir: Option<OsString>,
    /// Record the program's arguments whole, but for those that look secret
    #[arg(long, env = "FABWRAP_RECORD_ARGUMENTS", value_parser = BoolishValueParser::new())]
    pub record_arguments: bool,
    /// Follow collectives on the GPU through NCCL's profiler interface. Not yet run on a GPU
    #[arg(long, env = "FABWRAP_NCCL_EVENTS", value_parser = BoolishValueParser::new())]
    pub nccl_events: bool,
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

impl RunOptions {
    pub fn may_end_job(&self) -> bool {
        self.timeout.is_some() || self.max_idle.is_some() || self.on_hang == OnHang::Kill
    }

    pub fn outputs(&self) -> FindingOutputs {
        FindingOutputs {
            on_finding: unless_none(&self.on_finding),
            metrics_dir: unless_none(&self.metrics_dir),
        }
    }
}

/// Who is told of findings, beside the job's standard error.
#[derive(Args, Default)]
pub struct FindingOutputs {
    #[arg(long)]
    pub on_finding: Option<OsString>,
    #[arg(long)]
    pub metrics_dir: Option<OsString>,
}

fn unless_none(word: &Option<OsString>) -> Option<OsString> {
    word.clone().filter(|word| !profiles::is_none(word))
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum OnHang {
    /// Report it, and take no stacks in dumps
    Warn,
    /// Also take stacks
    Dump,
    /// Dump, end the job and exit with 124, once a cause is proved
    Kill,
}
