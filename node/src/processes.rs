//! Reads /proc, and finds the processes that belong to a launch.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use fabwrap_record::launch;
use fabwrap_record::log::Time;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs_core::FromRead;

use crate::host;

pub use procfs_core::process::{MountInfos, Schedstat, Stat};

/// Parses a file below `/proc/PID`. It goes by way of text, since procfs refuses a whole file for a
/// name in it that is not UTF-8.
pub fn read<T: FromRead>(pid: impl Display, file: &str) -> Option<T> {
    T::from_read(host::read(format!("/proc/{pid}/{file}"))?.as_bytes()).ok()
}

pub fn stat(pid: u32) -> Option<Stat> {
    read(pid, "stat")
}

/// The text of `status`, also of a thread. procfs would refuse all of it for one field that a kernel
/// leaves out, as gVisor does.
pub fn status(pid: u32) -> String {
    host::read(format!("/proc/{pid}/status")).unwrap_or_default()
}

/// A main thread that has ended is a zombie too while other threads run on.
pub fn has_ended(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

/// `None` once it has ended.
pub fn alive(pid: u32) -> Option<Stat> {
    stat(pid).filter(|it| !has_ended(it))
}

/// Bytes read and written, through system calls and through mappings.
pub fn io_bytes(pid: u32) -> u64 {
    total_io(&host::read(format!("/proc/{pid}/io")).unwrap_or_default())
}

pub fn main_thread_io_bytes(pid: u32) -> u64 {
    total_io(&host::read(format!("/proc/{pid}/task/{pid}/io")).unwrap_or_default())
}

fn total_io(text: &str) -> u64 {
    let keys = ["rchar", "wchar", "read_bytes", "write_bytes"];
    keys.iter()
        .filter_map(|key| host::number_in(text, key))
        .sum()
}

/// When a process that still runs started, to the second below.
pub fn started(pid: u32) -> Option<Time> {
    let booted: u64 = host::field("/proc/stat", "btime")?.parse().ok()?;
    // The kernel counts 100 ticks a second in /proc.
    Some(Time((booted + alive(pid)?.starttime / 100) * 1000))
}

/// `None` also for a parent outside the pid namespace, which has number zero.
pub fn parent(pid: u32) -> Option<u32> {
    Some(stat(pid)?.ppid as u32).filter(|&parent| parent != 0)
}

/// The nearest first.
pub fn ancestors(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(parent(pid), |&pid| parent(pid)).take(64)
}

/// Every process that /proc lists.
pub fn all() -> impl Iterator<Item = u32> {
    host::numbered_entries("/proc".into())
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    host::numbered_entries(format!("/proc/{pid}/task").into())
}

/// Those that one thread has started.
pub fn children(pid: u32, tid: u32) -> Vec<u32> {
    let list = host::read(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    list.split(' ').filter_map(|it| it.parse().ok()).collect()
}

/// `pid` and the descendants that its main threads started, up to `limit` in all. It stops at a child that
/// does not `belong`.
pub fn family(pid: u32, limit: usize, belongs: impl Fn(&u32) -> bool) -> Vec<u32> {
    let mut family = vec![pid];
    let mut next = 0;
    while let Some(&parent) = family.get(next).filter(|_| family.len() < limit) {
        family.extend(children(parent, parent).into_iter().filter(&belongs));
        next += 1;
    }
    family.truncate(limit);
    family
}

/// A launcher and all that it has started on this node.
pub fn launcher_family(pid: u32) -> Vec<u32> {
    family(pid, 4096, |_| true)
}

/// This node's processes of a launch: `roots`, whatever has the entry `mark` in its environment, and
/// their descendants. Agents are left out, since they record the end and then leave.
pub fn of_launch(mark: &OsStr, roots: impl IntoIterator<Item = u32>) -> BTreeSet<u32> {
    let all = Vec::from_iter(all().filter_map(|pid| Some((pid, alive(pid)?.ppid as u32))));

    let is_marked = |&pid: &u32| {
        strings(pid, "environ")
            .iter()
            .any(|it| it == mark.as_bytes())
    };
    let marked = all.iter().map(|&(pid, _)| pid).filter(is_marked);
    let mut members: BTreeSet<_> = marked.chain(roots).collect();
    let mut pending = Vec::from_iter(members.iter().copied());
    while let Some(member) = pending.pop() {
        let children = all.iter().filter(|(_, parent)| *parent == member);
        pending.extend(children.map(|it| it.0).filter(|&pid| members.insert(pid)));
    }
    members.retain(|&pid| {
        pid != std::process::id()
            && strings(pid, "cmdline")
                .get(1)
                .is_none_or(|word| word != launch::AGENT_COMMAND.to_bytes())
    });
    members
}

/// How long processes are given between SIGTERM and SIGKILL.
pub const GRACE: std::time::Duration = std::time::Duration::from_secs(5);

/// SIGCONT follows SIGTERM, so that stopped processes end too.
pub fn ask_to_end(pids: &BTreeSet<u32>) {
    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
        signal_all(pids.iter().copied(), signal);
    }
}

pub fn signal_all(pids: impl IntoIterator<Item = u32>, signal: Signal) {
    // Zero and negative numbers would name whole groups.
    for pid in pids.into_iter().map(|pid| pid as i32).filter(|&it| it > 0) {
        let _ = kill(Pid::from_raw(pid), signal);
    }
}

/// Closes this process's descriptors above standard error that would survive an `exec`.
pub fn close_inherited_descriptors() {
    let open: Vec<i32> = host::numbered_entries("/proc/self/fd".into()).collect();
    for fd in open.into_iter().filter(|&fd| fd > 2) {
        // SAFETY: all that this program opens is close-on-exec, so nothing in it owns one of these.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}

/// The paths of the files and devices that `pid` has mapped. procfs would build every mapping for
/// this, and panics on a path like `/SYSV.so`.
pub fn mapped_files(pid: u32) -> BTreeSet<String> {
    let maps = host::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let paths: BTreeSet<_> = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]))
        .collect();
    paths.into_iter().map(String::from).collect()
}

pub fn command(pid: u32) -> Vec<OsString> {
    let mut words = strings(pid, "cmdline");
    words.pop_if(|last| last.is_empty());
    words.into_iter().map(OsString::from_vec).collect()
}

/// As its program was started with them, unless that has written its title over them.
pub fn variables(pid: u32) -> BTreeMap<String, String> {
    let entries = strings(pid, "environ");
    // As with `getenv`, the first of two entries counts.
    let pairs = entries.iter().rev().filter_map(|entry| {
        let entry = String::from_utf8_lossy(entry);
        let (name, value) = entry.split_once('=')?;
        Some((name.into(), value.into()))
    });
    pairs.collect()
}

/// The real user and group.
pub fn owner(pid: u32) -> Option<(u32, u32)> {
    let status = status(pid);
    let id = |key| host::number_in(&status, key)?.try_into().ok();
    id("Uid").zip(id("Gid"))
}

pub fn user(pid: u32) -> Option<u32> {
    Some(owner(pid)?.0)
}

/// A descriptor that becomes readable when `pid` ends. Needs Linux 5.3.
pub fn open_pidfd(pid: u32) -> Option<OwnedFd> {
    // SAFETY: plain integers, and a result that is not negative is a new descriptor.
    unsafe {
        let fd = libc::syscall(libc::SYS_pidfd_open, pid, 0);
        (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as i32))
    }
}

/// The NUL-separated strings of `/proc/PID/environ` or `cmdline`.
pub fn strings(pid: u32, file: &str) -> Vec<Vec<u8>> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    bytes.split(|&byte| byte == 0).map(Vec::from).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_read_whatever_its_name_and_its_path_hold() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join(OsStr::from_bytes(b"a) Z (b:\n\xff"));
        let copied = Command::new("cp").arg("/bin/sh").arg(&program).status();
        assert!(copied.unwrap().success());
        let mut shell = Command::new(&program);
        shell.arg0("sh").args(["-c", "echo; read line"]);
        shell.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        fs::remove_file(program).unwrap();

        let pid = child.id();
        assert_eq!(alive(pid).unwrap().comm, "a) Z (b:\n\u{fffd}");
        assert_eq!(parent(pid), Some(std::process::id()));
        assert!(host::number_in(&status(pid), "VmPin").is_some());
        assert!(host::field(format!("/proc/{pid}/status"), "Uid").is_some());
        let name = "/a) Z (b:\\012\u{fffd} (deleted)";
        assert!(mapped_files(pid).iter().any(|it| it.ends_with(name)));
        child.wait().unwrap();
    }

    #[test]
    fn a_kernel_that_gives_no_exit_code_is_read() {
        let line = format!("7 (a) Z 3{}", " 1".repeat(40));
        let stat = Stat::from_read(line.as_bytes()).unwrap();
        assert_eq!((has_ended(&stat), stat.exit_code), (true, None));
    }

    #[test]
    fn io_is_counted_from_the_fields_that_a_kernel_gives() {
        assert_eq!(total_io("wchar: 5\nsyscw: 1\nwrite_bytes: 4096\n"), 4101);
    }
}
