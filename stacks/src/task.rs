//! What /proc says about a thread.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use procfs_core::{FromRead, process};

use crate::arch::{self, Registers};
use crate::sys;

/// USER_HZ is 100 on every architecture that we build for.
const TICK_MILLISECONDS: u64 = 10;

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
    pub call: i64,
    /// The first two.
    pub arguments: Option<[u64; 2]>,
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
        // The status file lists the user's groups, of which there may be 65,536.
        Ok(String::from_utf8_lossy(&self.read(name, 1 << 20)?).into_owned())
    }

    /// By way of text, since procfs refuses a whole file for a name that is not UTF-8.
    pub fn parse<T: FromRead>(self, name: &str) -> Option<T> {
        T::from_read(self.text(name).ok()?.as_bytes()).ok()
    }

    pub fn status(self) -> Option<Status> {
        let stat: process::Stat = self.parse("stat")?;
        let ticks = stat.utime.saturating_add(stat.stime);
        Some(Status {
            name: stat.comm,
            state: stat.state,
            cpu_time: Duration::from_millis(ticks.saturating_mul(TICK_MILLISECONDS)),
        })
    }

    pub fn kernel_wait(self) -> Option<String> {
        let name = self.text("wchan").ok()?;
        (!name.is_empty() && name != "0").then_some(name)
    }

    pub fn tracer(self) -> Option<u32> {
        last_number(&self.text("status").ok()?, "TracerPid:").filter(|&pid| pid != 0)
    }

    /// Its id in its own pid namespace. Kernels before 4.1 do not tell.
    pub fn own_tid(self) -> u32 {
        let status = self.text("status").unwrap_or_default();
        last_number(&status, "NSpid:").unwrap_or(self.tid)
    }

    /// An address just above its outermost frame.
    pub fn stack_top(self) -> Option<u64> {
        if self.tid != self.pid {
            // The list is in glibc's `struct pthread`, which is at the top of the thread's stack.
            return sys::robust_list(self.tid);
        }
        Some(self.parse::<process::Stat>("stat")?.startstack)
    }

    /// `None` while it runs. This needs the same permission as ptrace.
    pub fn asleep(self) -> io::Result<Option<Asleep>> {
        Ok(parse_syscall(&self.text("syscall")?))
    }
}

/// Not by procfs, which refuses the whole file for one field that a kernel leaves out.
fn last_number(status: &str, label: &str) -> Option<u32> {
    let numbers = status.lines().find_map(|line| line.strip_prefix(label))?;
    numbers.split_whitespace().next_back()?.parse().ok()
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
    Some(Asleep {
        call,
        arguments: arguments.first_chunk().copied(),
        registers,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_fields_and_need_not_be_text() {
        let link = fs::read_link("/proc/thread-self").unwrap();
        let tid = link.file_name().unwrap().to_str().unwrap().parse().unwrap();
        let pid = std::process::id();
        let task = Task { pid, tid };
        fs::write(task.path("comm"), b"a) Z (b:\n\xff").unwrap();
        let status = task.status().unwrap();
        assert_eq!((&*status.name, status.state), ("a) Z (b:\n\u{fffd}", 'R'));
        assert_eq!(
            last_number(&task.text("status").unwrap(), "Pid:"),
            Some(tid)
        );
    }

    #[test]
    fn a_status_file_need_not_be_complete() {
        assert_eq!(last_number("Name:\ta\nNSpid:\t70\t3\n", "NSpid:"), Some(3));
    }

    #[test]
    fn a_thread_may_sleep_outside_a_call() {
        let asleep = parse_syscall("-1 0x7ffc10 0x401000\n").unwrap();
        assert_eq!(asleep.registers, Registers::at(0x401000, 0x7ffc10));
        assert_eq!(parse_syscall("running\n"), None);
    }
}
