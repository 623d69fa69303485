//! `fabwrap task-prolog`: what `fabwrap exec` would set, as the lines that Slurm reads from a prolog.
//!
//! A prolog that fails ends its task, so this always succeeds.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Result, ensure};
use fabwrap_cmdline::launchers::PRELOAD;
use fabwrap_node::{host, processes, timeout, variables};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_store::folder;

use super::detached;
use super::job_key::JobKey;
use super::options::{FolderOptions, OnHang, RunOptions};
use super::prepare::{Form, Prepared};
use crate::output::say;

const TIMEOUT: Duration = Duration::from_secs(3);

pub fn run(mut options: RunOptions) -> ExitCode {
    // A batch script's variables would reach all of its steps, and a wrapped job is watched already.
    let is_wrapped = LaunchConfig::inherited().is_some();
    if super::is_disabled() || JobKey::of_slurm_step().is_none() || is_wrapped {
        return ExitCode::SUCCESS;
    }
    // No wrapper can supervise the task, so nothing may end it. The detached watcher serves the outputs.
    let outputs = options.outputs();
    (options.on_finding, options.metrics_dir) = (None, None);
    (options.timeout, options.max_idle) = (None, None);
    if options.on_hang == OnHang::Kill {
        options.on_hang = OnHang::Dump;
    }
    match prepare(options) {
        Ok(prepared) => {
            let mut variables = prepared.injection.variables;
            variables.extend(prepared.injection.preload.map(|it| (PRELOAD.into(), it)));
            if variables
                .iter()
                .all(|(_, value)| !value.as_bytes().contains(&b'\n'))
            {
                let lines = variables.iter().flat_map(|(name, value)| {
                    [b"export ", name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat()
                });
                let _ = std::io::stdout().write_all(&Vec::from_iter(lines));
                if prepared.leads {
                    let task = variables::number("SLURM_TASK_PID");
                    detached::start(&prepared.config, task, &outputs);
                }
            }
        }
        Err(error) if super::is_first_rank() => say(&format!("{error:#}; the job runs unwatched")),
        Err(_) => {}
    }
    ExitCode::SUCCESS
}

fn prepare(mut options: RunOptions) -> Result<Prepared> {
    ensure!(
        variables::non_empty("SLURM_CONTAINER").is_none(),
        "Slurm enters the task's container after this prolog, and the shim is not in it"
    );
    let mounts = Mounts::of("self");
    if !mounts.belong_to_container() {
        return super::prepare_in_time(&options, Form::Rank);
    }
    fit_to_container(&mut options.folder, &mounts)?;
    let prepared = super::prepare_in_time(&options, Form::Rank)?;
    ensure_image_loads(prepared.injection.preload.as_deref().unwrap_or_default())?;
    Ok(prepared)
}

/// Under pyxis a prolog runs within the container, which may lack anything of the host's.
fn fit_to_container(options: &mut FolderOptions, mounts: &Mounts) -> Result<()> {
    let logs = std::path::absolute(options.dir.as_ref().unwrap_or(&options.log_root))?;
    ensure!(
        mounts.has_below_root(&logs),
        "{} is not mounted in the container",
        logs.display()
    );
    // With --container-remap-root every user is 0 here.
    if let Some(user) = variables::number::<u32>("SLURM_JOB_UID") {
        let root = options.log_root.clone();
        if timeout::within(TIMEOUT, move || folder::is_shared_root(&root)) == Some(true) {
            options.log_root.push(user.to_string());
        }
    }
    Ok(())
}

/// An image's C library may be too old for the shim, or lack a part that it needs.
fn ensure_image_loads(preload: &OsStr) -> Result<()> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", ":"]).env_clear().env(PRELOAD, preload);
    let output = timeout::within(TIMEOUT, move || shell.output().ok()).flatten();
    ensure!(
        output.is_some_and(|it| it.status.success() && it.stderr.is_empty()),
        "the container's programs cannot load the shim"
    );
    Ok(())
}

/// A process's mounts, each as what is mounted and where.
struct Mounts(Vec<(String, PathBuf)>);

impl Mounts {
    fn of(process: &str) -> Self {
        let table = processes::read::<processes::MountInfos>(process, "mountinfo");
        let mounts = table.into_iter().flatten().map(|it| {
            let place = it.mount_point.to_string_lossy().replace("\\040", " ");
            (format!("{} {}", it.majmin, it.root), place.into())
        });
        Self(mounts.collect())
    }

    fn root(&self) -> Option<&str> {
        let root = self.0.iter().rfind(|(_, place)| place == Path::new("/"));
        root.map(|(source, _)| source.as_str())
    }

    /// Under enroot the host's pid 1 is visible, unless /proc hides other users' processes.
    /// In that case a user namespace is taken to mean a container.
    fn belong_to_container(&self) -> bool {
        match Self::of("1").root() {
            Some(hosts) => self.root() != Some(hosts),
            None => host::read("/proc/self/uid_map").is_some_and(|it| !it.contains("4294967295")),
        }
    }

    fn has_below_root(&self, path: &Path) -> bool {
        let mut places = self.0.iter().map(|(_, place)| place);
        places.any(|place| place != Path::new("/") && path.starts_with(place))
    }
}
