//! What /proc says about a thread.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use crate::arch::{self, Registers};

/// USER_HZ is 100 on every architecture that we build for.
const TICK_MILLISECONDS: u64 = 10;

/// Calls that the kernel resumes after a stop, with their timeouts intact.
const RESUMABLE_CALLS: &[i64] = &[
    libc::SYS_futex,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_wait4,
    libc::SYS_waitid,
    libc::SYS_rt_sigsuspend,
    libc::SYS_restart_syscall,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub name: String,
    pub state: char,
    pub cpu_time: Duration,
}

impl Status {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asleep {
    /// Negative outside a system call, as in a page fault.
    call: i64,
    pub registers: Registers,
}

/// The main thread first.
pub fn list(pid: u32) -> io::Result<Vec<Task>> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task"))?
        .map_while(Result::ok)
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .map(|tid| Task { pid, tid });
    Ok(tasks.collect())
}

pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

impl Task {
    /// Not under /proc/PID, which goes blank when the main thread ends before the others.
    pub fn path(self, name: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{name}", self.pid, self.tid).into()
    }

    pub fn read(self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(1024);
        File::open(self.path(name))?
            .take(limit)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn text(self, name: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read(name, 1 << 16)?).into_owned())
    }

    pub fn status(self) -> Option<Status> {
        parse_stat(&self.text("stat").ok()?)
    }

    pub fn kernel_wait(self) -> Option<String> {
        let name = self.text("wchan").ok()?;
        (!name.is_empty() && name != "0").then_some(name)
    }

    pub fn tracer(self) -> Option<u32> {
        let status = self.text("status").ok()?;
        let mut lines = status.lines();
        let pid = lines.find_map(|line| line.strip_prefix("TracerPid:"))?;
        pid.trim().parse().ok().filter(|&pid| pid != 0)
    }

    /// `None` while it runs. This needs the same permission as ptrace.
    pub fn asleep(self) -> io::Result<Option<Asleep>> {
        Ok(parse_syscall(&self.text("syscall")?))
    }

    /// Whether a stop would go unnoticed by the program, as far as can be told beforehand.
    pub fn may_be_stopped(self) -> bool {
        let Ok(Some(Asleep { call, .. })) = self.asleep() else {
            return true;
        };
        match self.status().map(|status| status.state) {
            Some('T') => true,
            Some('S' | 'R') => {
                RESUMABLE_CALLS.contains(&call) || arch::OLD_RESUMABLE_CALLS.contains(&call)
            }
            _ => false,
        }
    }
}

fn parse_stat(text: &str) -> Option<Status> {
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let mut fields = rest.split_whitespace();
    let state = fields.next()?.chars().next()?;
    let user: u64 = fields.nth(10)?.parse().ok()?;
    let system: u64 = fields.next()?.parse().ok()?;
    let ticks = user.saturating_add(system);
    Some(Status {
        name: name.to_owned(),
        state,
        cpu_time: Duration::from_millis(ticks.saturating_mul(TICK_MILLISECONDS)),
    })
}

/// The line is "running", or a call's number, its arguments if any, sp and pc.
fn parse_syscall(text: &str) -> Option<Asleep> {
    let mut fields = text.split_whitespace();
    let call = fields.next()?.parse().ok()?;
    let words: Vec<u64> = fields
        .map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok())
        .collect::<Option<_>>()?;
    let (arguments, &[sp, pc]) = words.split_last_chunk()?;
    let mut registers = Registers::at(pc, sp);
    for (&register, &value) in arch::CALL_ARGUMENTS.iter().zip(arguments) {
        registers.set(register, Some(value));
    }
    Some(Asleep { call, registers })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_fields() {
        let status = parse_stat("7 (a) R (b) S 1 7 7 0 -1 0 0 0 0 0 3 4 0 0").unwrap();
        assert_eq!((status.name.as_str(), status.state), ("a) R (b", 'S'));
        assert_eq!(status.cpu_time, Duration::from_millis(70));
    }

    #[test]
    fn a_thread_may_sleep_outside_a_call() {
        let asleep = parse_syscall("-1 0x7ffc10 0x401000\n").unwrap();
        assert_eq!(asleep.registers, Registers::at(0x401000, 0x7ffc10));
        assert_eq!(parse_syscall("running\n"), None);
    }
}
