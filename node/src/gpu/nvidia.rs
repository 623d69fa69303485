//! Runs the program of `node/nvml/`, and passes on what it prints.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fabwrap_record::launch;
use fabwrap_record::log::{Gpu, GpuVendor};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{Message, PERIOD, bound};
use crate::{host, processes};

/// As it names itself.
const PROGRAM: &str = "fabwrap-nvml";

pub fn watch(
    sysfs: &Path,
    program: &[u8],
    library_folders: &[PathBuf],
    send: impl Fn(Message) -> bool,
) -> Result<()> {
    wait_for_stuck_programs()?;
    let addresses = bound(sysfs, GpuVendor::Nvidia);
    let mut child =
        start(program, library_folders).context("the program that reads NVML cannot start")?;
    let output = BufReader::new(child.stdout.take().context("it has no output")?);
    // The library may print lines of its own.
    let lines = output.lines().map_while(Result::ok);
    for mut message in lines.filter_map(|line| serde_json::from_str(&line).ok()) {
        if let Message::Samples(samples) = &mut message {
            let gpus = samples.iter_mut().flat_map(|it| it.health.as_deref_mut());
            place(gpus.collect(), &addresses);
        }
        let is_last = matches!(message, Message::Failed(_));
        if !send(message) || is_last {
            let _ = child.kill();
            child.wait()?;
            return Ok(());
        }
    }
    let status = child.wait()?;
    // If it was ended along with the job, nothing is missed.
    std::thread::sleep(PERIOD);
    bail!("the program that reads NVML has ended ({status})")
}

/// NVML counts only the GPUs that a job may open, and its greatest width is the card's, not the slot's.
fn place(gpus: Vec<&mut Gpu>, bound: &[(String, PathBuf)]) {
    let find = |pci: &String| bound.iter().position(|it| it.0 == *pci);
    // Renumber all or none: a mix of NVML's and the host's numbers could have duplicates.
    if gpus
        .iter()
        .flat_map(|it| &it.pci)
        .any(|it| find(it).is_none())
    {
        return;
    }
    for gpu in gpus {
        if let Some(number) = gpu.pci.as_ref().and_then(find) {
            gpu.number = number as u32;
            let slot = host::value(bound[number].1.join("../max_link_width"));
            if let (Some([_, most]), Some(slot)) = (&mut gpu.pcie_lanes, slot) {
                *most = u32::min(*most, slot);
            }
        }
    }
}

/// From memory, so that nothing is left behind. It is killed when this thread ends.
fn start(program: &[u8], library_folders: &[PathBuf]) -> Result<Child> {
    let mut file = File::from(memfd_create(PROGRAM, MFdFlags::MFD_CLOEXEC)?);
    file.write_all(program)?;
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    command.arg0(PROGRAM).current_dir("/");
    command.env_remove("LD_PRELOAD").env_remove(launch::LAUNCH);
    if !library_folders.is_empty() {
        command.env("LD_LIBRARY_PATH", std::env::join_paths(library_folders)?);
    }
    // If it is stuck, it must not keep the caller's pipes open.
    command.stdin(Stdio::null()).stderr(Stdio::null());
    Ok(command.stdout(Stdio::piped()).spawn()?)
}

/// A program that is stuck in the driver cannot be killed, so each job would add one. While this waits, the
/// driver is reported as not answering. But any user can give a process that name, and must not get the node drained.
fn wait_for_stuck_programs() -> Result<()> {
    let (began, user) = (Instant::now(), nix::unistd::geteuid().as_raw());
    let is_trusted = |pid: &u32| {
        fs::metadata(format!("/proc/{pid}")).map_or(true, |it| [0, user].contains(&it.uid()))
    };
    let mut stuck = Vec::from_iter(processes::all().filter(is_stuck));
    while !stuck.is_empty() {
        ensure!(
            stuck.iter().any(is_trusted) || began.elapsed() < PERIOD * 2,
            "another user's {PROGRAM} is stuck in the driver, so no second one was started"
        );
        std::thread::sleep(Duration::from_millis(250));
        stuck.retain(is_stuck);
    }
    Ok(())
}

fn is_stuck(&pid: &u32) -> bool {
    const SIGKILL: u64 = 1 << (libc::SIGKILL - 1);
    let is_held =
        |it: processes::Stat| it.comm == PROGRAM && (it.state == 'D' || it.signal & SIGKILL != 0);
    // That of a suspended job is in state D too.
    let is_frozen =
        || host::read(format!("/proc/{pid}/wchan")).is_some_and(|it| it.contains("refrigerator"));
    processes::alive(pid).is_some_and(is_held) && !is_frozen()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_gets_its_number_on_the_host_and_its_slots_width() {
        let root = fabwrap_testing::tree(&[("port/max_link_width", "8\n"), ("port/gpu/class", "")]);
        let bound =
            ["0000:1a:00.0", "0000:9a:00.0"].map(|it| (it.into(), root.path().join("port/gpu")));
        let mut gpu = Gpu {
            pci: Some("0000:9a:00.0".into()),
            pcie_lanes: Some([8, 16]),
            ..Gpu::default()
        };
        place(vec![&mut gpu], &bound);
        assert_eq!((gpu.number, gpu.pcie_lanes), (1, Some([8, 8])));
    }
}
