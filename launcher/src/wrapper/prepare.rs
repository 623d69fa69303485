//! Starts or joins a launch, and works out how the shim gets into it.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::{Context, Result};
use fabwrap_agent as agent;
use fabwrap_cmdline::launchers::{self, Injection};
use fabwrap_cmdline::masking;
use fabwrap_node::{host, limits, variables};
use fabwrap_record::launch::{self, Claim};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::{FORMAT, JOB_LOG, JobEvent, Launch, Launcher, Thresholds};
use fabwrap_record::numbering::{self, Fingerprint};
use fabwrap_record::settings;
use fabwrap_store::folder;

use super::job_folder::{self, Sharing};
use super::job_key::JobKey;
use super::join_locks::JoinLocks;
use super::options::{OnHang, RunOptions};
use super::ownership::{self, Ownership};
use crate::output::say;

/// What the command is.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Launcher,
    /// One rank, or what starts those of one node: `fabwrap exec`.
    Rank,
}

impl Form {
    /// Whether this process is the one of its job that says what is wrong with the options.
    pub fn gives_warnings(self) -> bool {
        self == Self::Launcher || (super::is_first_rank() && LaunchConfig::inherited().is_none())
    }
}

pub struct Prepared {
    pub config: LaunchConfig,
    pub ownership: Ownership,
    pub injection: Injection,
    /// Of the processes that share a launch, only the one that made its folder prints messages.
    pub leads: bool,
    /// An outer wrapper started the launch, and its options apply.
    pub has_outer_wrapper: bool,
}

/// Whether a process must stay beside the command. The first process of a container cannot have
/// an agent beside it, but its child can.
fn needs_supervisor(options: &RunOptions) -> bool {
    let outputs = options.outputs();
    let tells_others = outputs.on_finding.or(outputs.metrics_dir).is_some();
    options.may_end_job() || tells_others || std::process::id() == 1
}

/// `references` follow the launch in the job's log.
pub fn prepare(options: &RunOptions, form: Form, references: Vec<JobEvent>) -> Result<Prepared> {
    let (kind, program) = match form {
        Form::Launcher => launchers::identify(&options.command),
        Form::Rank => (Launcher::Exec, Default::default()),
    };
    // Under `exec` the inherited rank variables are the command's own.
    let (mut inherited, mut fingerprint) = (BTreeMap::new(), Fingerprint::default());
    for (name, value) in env::vars_os() {
        if form == Form::Launcher && numbering::is_rank_variable(name.as_bytes()) {
            fingerprint.add(name.as_bytes(), value.as_bytes());
            inherited.insert(name.display().to_string(), value.display().to_string());
        }
    }
    let outer = LaunchConfig::inherited().filter(|_| form == Form::Rank || is_one_of_several(kind));
    let sharing = sharing(options, kind);
    let (config, leads) = match outer.clone() {
        Some(config) => (config, false),
        None => start(options, kind, sharing.as_ref(), inherited, references)?,
    };
    let ownership = match (&config.token, sharing.is_some() || outer.is_some()) {
        (Some(token), _) => Ownership::Token(token.clone()),
        (None, true) => Ownership::Host(host::name()),
        (None, false) => Ownership::Token(config.id.clone()),
    };

    // Only the first of several wrappers stays, so each torchrun registers, to be watched in its rendezvous.
    let claim = Claim {
        fingerprint: if is_one_of_several(kind) {
            0
        } else {
            fingerprint.0
        },
        ..Claim::default()
    };
    let claim = outer
        .as_ref()
        .and_then(|_| env::var_os(launch::CLAIM))
        .unwrap_or(OsString::from_vec(claim.text().into()));
    let shim = fabwrap_store::cache::find_or_lay(&config.folder, crate::embedded::SHIM)?;
    let own_path = env::current_exe().context("cannot find fabwrap's own path")?;
    let variables = [
        (launch::LAUNCH, config.value()),
        (launch::AGENT, own_path.clone().into()),
        (launch::CLAIM, claim),
    ];
    let variables = variables.map(|(name, value)| (name.into(), value));
    let preload = env::var_os(launchers::PRELOAD);
    let mut injection = Injection::new(&options.command, variables.into(), &shim, preload);
    // Of many ranks under `exec`, only one warns.
    if let Some(warning) = injection.check_containers(kind, &own_path, &config.folder)
        && leads
    {
        say(&warning);
    }
    if let Err(why) = injection.adapt(kind, &program, &own_path) {
        say(&format!(
            "the command is left as it is, so ranks may go unseen: {why}; to see them, put `fabwrap exec --` in front of the program"
        ));
    }
    Ok(Prepared {
        config,
        ownership,
        injection,
        leads,
        has_outer_wrapper: outer.is_some(),
    })
}

/// torchrun starts the ranks of one node, so under `srun` each node has a wrapper of its own.
fn is_one_of_several(kind: Launcher) -> bool {
    let tasks = variables::number::<u32>("SLURM_STEP_NUM_TASKS");
    kind == Launcher::Torchrun && tasks > Some(1) && JobKey::of_slurm_step().is_some()
}

fn sharing(options: &RunOptions, kind: Launcher) -> Option<Sharing> {
    let given = options.job_key.as_deref().map(JobKey::named);
    let key = if kind == Launcher::Exec {
        let of_folder = || {
            Some(JobKey::named(
                &options.folder.dir.as_ref()?.to_string_lossy(),
            ))
        };
        let has_peers = numbering::carries_rank(|name| env::var_os(name).is_some());
        given
            .or_else(JobKey::of_launcher)
            .or_else(|| of_folder().filter(|_| has_peers))?
    } else {
        given.or_else(|| JobKey::of_slurm_step().filter(|_| is_one_of_several(kind)))?
    };
    let locks = JoinLocks::new(kind, &key, options.may_end_job());
    Some(Sharing { key, locks })
}

/// Also returns whether this process has made the folder.
fn start(
    options: &RunOptions,
    kind: Launcher,
    sharing: Option<&Sharing>,
    inherited: BTreeMap<String, String>,
    references: Vec<JobEvent>,
) -> Result<(LaunchConfig, bool)> {
    let folder = job_folder::claim(&options.folder, sharing)?;
    let config = LaunchConfig {
        id: folder.id,
        stacks: options.on_hang != OnHang::Warn,
        queries: match (options.check_mlx5, options.query_adapter) {
            (true, _) => launch::Queries::Check,
            (_, true) => launch::Queries::On,
            _ => launch::Queries::Off,
        },
        nccl_events: options.nccl_events,
        thresholds: Thresholds {
            stall: options.stall,
            // So that a job which is ended for standing still has been judged by then.
            idle: options.idle.min(options.max_idle.unwrap_or(options.idle)),
        },
        has_wrapper: kind != Launcher::Exec || needs_supervisor(options),
        records_arguments: options.record_arguments,
        // Each launch configuration gets agents of its own, so the ranks of `exec` must have one in common.
        token: (kind != Launcher::Exec && options.job_key.is_some()).then(ownership::new_token),
        folder: folder.path,
    };
    if !folder.is_own {
        return Ok((config, false));
    }

    let mut launch = Launch {
        format: FORMAT,
        id: config.id.clone(),
        command: masking::of_launch(&options.command, kind, options.record_arguments),
        records_arguments: Some(options.record_arguments),
        launcher: kind,
        host: host::name(),
        pid: std::process::id(),
        thresholds: config.thresholds,
        numbering: inherited,
        settings: BTreeMap::new(),
        limits: BTreeMap::new(),
    };
    // These stand for the submitting shell's, which one node of many does not know.
    if sharing.is_none() && kind != Launcher::Exec {
        let entries: Vec<_> = env::vars_os()
            .map(|(name, value)| [name, value].join("=".as_ref()))
            .collect();
        launch.settings = agent::variables(
            entries.iter().map(|entry| entry.as_bytes()),
            settings::is_setting,
        );
        launch.limits = limits::of(launch.pid);
    }
    [JobEvent::Launch(launch)]
        .into_iter()
        .chain(references)
        .try_for_each(|event| folder::append(&config.folder.join(JOB_LOG), event))
        .with_context(|| format!("cannot write to {}", config.folder.display()))?;
    Ok((config, true))
}
