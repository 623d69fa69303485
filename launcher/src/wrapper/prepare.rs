//! Makes the job folder, and works out how the shim gets into the launch.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use fabwrap_record::launch::{self, Claim};
use fabwrap_record::log::{FORMAT, JOB_LOG, JobEvent, Launch, NODES, REQUESTS, Thresholds};
use fabwrap_record::numbering::{self, Fingerprint};
use fabwrap_record::{secrets, settings};

use super::open_mpi;
use crate::cli::{OnHang, RunOptions};
use crate::ticket::Ticket;
use crate::{agent, folder, host, limits, say, shim};

pub struct Prepared {
    pub ticket: Ticket,
    /// The command to run.
    pub words: Vec<OsString>,
    /// To be added to its environment.
    pub variables: Vec<(OsString, OsString)>,
}

/// `yardsticks` follow the launch in the job's log.
pub fn prepare(options: &RunOptions, yardsticks: Vec<JobEvent>) -> Result<Prepared> {
    let id = format!("{:016x}", RandomState::new().hash_one(SystemTime::now()));
    let wanted = std::path::absolute(
        options
            .dir
            .clone()
            .unwrap_or_else(|| options.log_root.join(folder_name(&id))),
    )?;
    let folder = claim(&wanted)
        .with_context(|| format!("cannot make the job folder {}", wanted.display()))?;
    let thresholds = Thresholds {
        stall: options.stall,
        idle: options.idle,
    };

    let (mut inherited, mut fingerprint) = (BTreeMap::new(), Fingerprint::default());
    for (name, value) in
        env::vars_os().filter(|(name, _)| numbering::is_rank_variable(name.as_bytes()))
    {
        fingerprint.add(name.as_bytes(), value.as_bytes());
        inherited.insert(
            name.to_string_lossy().into(),
            value.to_string_lossy().into(),
        );
    }
    let entries: Vec<_> = env::vars_os()
        .map(|(name, value)| [name, value].join("=".as_ref()))
        .collect();
    let launch = Launch {
        format: FORMAT,
        id: id.clone(),
        command: secrets::mask_command(options.command.iter().map(|word| word.to_string_lossy())),
        host: host::name(),
        pid: std::process::id(),
        thresholds,
        numbering: inherited,
        settings: agent::variables(
            entries.iter().map(|entry| entry.as_bytes()),
            settings::is_setting,
        ),
        limits: limits::of(std::process::id()),
    };
    [JobEvent::Launch(launch)]
        .into_iter()
        .chain(yardsticks)
        .try_for_each(|event| folder::append(&folder.join(JOB_LOG), event))
        .with_context(|| format!("cannot write to {}", folder.display()))?;

    let shim = shim::lay(&folder)?;
    let own_path = env::current_exe().context("cannot find fabwrap's own path")?;
    let ticket = Ticket {
        id,
        stacks: options.on_hang != OnHang::Warn,
        queries: match (options.check_mlx5, options.query_adapter) {
            (true, _) => launch::Queries::Check,
            (_, true) => launch::Queries::On,
            _ => launch::Queries::Off,
        },
        thresholds,
        folder,
    };
    let claim = Claim {
        fingerprint: fingerprint.0,
        ..Claim::default()
    };
    let variables = [
        ("LD_PRELOAD", shim::preload(shim.as_os_str())),
        (launch::LAUNCH, ticket.value()),
        (launch::AGENT, own_path.clone().into()),
        (launch::CLAIM, OsString::from_vec(claim.text().into())),
    ];
    let mut prepared = Prepared {
        ticket,
        words: options.command.clone(),
        variables: variables.map(|(name, value)| (name.into(), value)).into(),
    };
    open_mpi::forward(&mut prepared, &shim, &own_path);
    Ok(prepared)
}

/// Sorts by time, which is UTC.
fn folder_name(id: &str) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::now())
        .to_string()
        .replace(['-', ':'], "");
    let job = env::var(numbering::SLURM_JOB).map(|job| format!("-job{}", folder::file_name(&job)));
    format!("{time}{}-{}", job.unwrap_or_default(), &id[..6])
}

/// Makes `wanted` this job's folder or, if it holds another job, a numbered one beside it.
fn claim(wanted: &Path) -> Result<PathBuf> {
    const ATTEMPTS: u32 = 10_000;
    folder::make_private(wanted)?;
    let wanted = wanted.canonicalize()?;
    if fs::read_dir(&wanted)?.next().is_none() {
        // Some file systems have no modes to set.
        let _ = fs::set_permissions(&wanted, fs::Permissions::from_mode(0o700));
    }
    let mut path = wanted.clone();
    for number in 2..ATTEMPTS {
        folder::make_private(&path)?;
        match folder::create_log(&path.join(JOB_LOG)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path =
                    OsString::from_iter([wanted.as_os_str(), format!("-{number}").as_ref()]).into()
            }
            created => {
                created?;
                folder::create_log(&path.join(REQUESTS))?;
                folder::make_private(&path.join(NODES))?;
                if path != wanted {
                    say(&format!(
                        "{} holds another job, so this one goes to {}",
                        wanted.display(),
                        path.display()
                    ));
                }
                return Ok(path);
            }
        }
    }
    bail!("it and {ATTEMPTS} folders beside it hold other jobs")
}
