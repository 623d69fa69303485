//! Supervises the job's command: passes signals on, enforces `--timeout`, and learns its status.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use fabwrap_node::processes::{self, GRACE};
use fabwrap_record::log::{DumpReason, Ending, Status};
use fabwrap_store::dump_request;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::time::TimeSpec;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::group_signal::GroupSignalDetector;
use super::inherited;
use super::monitor::{Monitor, Order};

/// As from timeout(1).
pub const TIMED_OUT: u8 = 124;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// With the detector's answer and one poll, this stays under 2 s.
const DUMP_ON_SIGTERM: Duration = Duration::from_millis(1700);
const JOB_CONTROL: [i32; 4] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT];

pub struct Plan {
    /// An entry in the environment of the command's processes, and of no others.
    pub mark: OsString,
    pub timeout: Option<Duration>,
    pub may_end_job: bool,
    /// A person's shell may be waiting for the wrapper.
    pub is_at_terminal: bool,
}

struct Supervisor<'a> {
    plan: &'a Plan,
    child: i32,
    status: Option<Status>,
    monitor: &'a Monitor,
    in_group: Option<GroupSignalDetector>,
    /// Tells whether a command that has left the wrapper's process group got a signal too.
    outside_group: Option<GroupSignalDetector>,
    /// The wrapper has got a signal to stop, which it obeys once the child has.
    stop_asked: bool,
    /// The signal that has stopped the child, until the wrapper has followed it.
    child_stop: Option<i32>,
    /// A SIGTERM is held back until the dump is done, or until then.
    held_sigterm: Option<Instant>,
    dumped_on_sigterm: bool,
    is_ending: bool,
}

pub fn has_terminal() -> bool {
    let mut options = std::fs::File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    options.open("/dev/tty").is_ok()
}

/// All signals must be blocked. Returns the status with which the wrapper is to end.
pub fn supervise(command: &mut Command, plan: Plan, monitor: &Monitor) -> io::Result<Status> {
    // SAFETY: the default action is no handler. An ignored SIGCHLD would discard the child's status.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let deadline = plan.timeout.map(|timeout| Instant::now() + timeout);
    let child = command.spawn()?.id() as i32;
    inherited::close_descriptors();
    monitor.order(Order::NoteStart(child as u32));

    let mut supervisor = Supervisor {
        plan: &plan,
        child,
        status: None,
        monitor,
        // Started second, so that it cannot have seen a signal which the child has missed.
        in_group: GroupSignalDetector::in_wrappers_group(),
        outside_group: GroupSignalDetector::in_own_group(),
        stop_asked: false,
        child_stop: None,
        held_sigterm: None,
        dumped_on_sigterm: false,
        is_ending: false,
    };
    let ending = loop {
        supervisor.serve();
        if let Some(status) = supervisor.status {
            return Ok(status);
        } else if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            break Ending::Timeout;
        } else if let Some(ending) = monitor.wanted_ending() {
            break ending;
        }
    };
    supervisor.is_ending = true;
    if ending == Ending::Timeout {
        monitor.dump(DumpReason::Timeout);
        supervisor.serve_for(dump_request::TIMEOUT, |it| {
            it.status.is_some() || !monitor.is_dumping()
        });
    }
    // A command that has finished meanwhile keeps its status. One that was killed may be the part of
    // a job that another wrapper has ended.
    if let Some(status @ Status::Code(_)) = supervisor.status {
        return Ok(status);
    }
    supervisor.end_job(&plan.mark, ending);
    Ok(Status::Code(TIMED_OUT))
}

impl Supervisor<'_> {
    /// Takes one signal, if one comes within the poll interval.
    fn serve(&mut self) {
        match next_signal(SigSet::all().as_ref(), POLL_INTERVAL) {
            Some(info) if info.si_signo != libc::SIGCHLD => self.take_signal(&info),
            _ => {}
        }
        let is_of_use = self.monitor.is_dumping() && self.monitor.job_stands_still();
        let is_over = |until: &mut Instant| Instant::now() >= *until || !is_of_use;
        if self.held_sigterm.take_if(is_over).is_some() {
            self.send(libc::SIGTERM);
        }
        self.poll_child();
        self.stop_with_child();
    }

    fn serve_for(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + limit;
        while !done(self) && Instant::now() < deadline {
            self.serve();
        }
    }

    fn poll_child(&mut self) {
        let (mut word, changes) = (0, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED);
        // SAFETY: `word` is writable.
        while self.status.is_none() && unsafe { libc::waitpid(self.child, &mut word, changes) } > 0
        {
            self.child_stop = libc::WIFSTOPPED(word).then_some(libc::WSTOPSIG(word));
            if self.child_stop.is_none() && !libc::WIFCONTINUED(word) {
                self.status = Some(Status::from_wait(word));
            }
        }
    }

    /// A shell gives the prompt back only when the wrapper stops. But in a batch job a command that
    /// someone else has stopped is a fault, and the wrapper must keep running to report it.
    fn stop_with_child(&mut self) {
        let Some(signal) = self.child_stop else {
            return;
        };
        let is_job_control = signal != libc::SIGSTOP && !self.plan.may_end_job;
        let is_awaited = self.stop_asked || self.plan.is_at_terminal || is_job_control;
        // Stopping would discard a SIGCONT that has yet to be passed on.
        if !is_awaited || self.is_ending || self.held_sigterm.is_some() || is_pending(libc::SIGCONT)
        {
            return;
        }
        (self.child_stop, self.stop_asked) = (None, false);
        let stop = || take_default_action(signal);
        match &mut self.in_group {
            Some(detector) => detector.wake_with(self.child, stop),
            None => stop(),
        }
    }

    fn take_signal(&mut self, info: &libc::siginfo_t) {
        let signal = info.si_signo;
        if signal == libc::SIGCONT {
            self.stop_asked = false;
            self.monitor.order(Order::NoteResumption);
        }
        // SAFETY: a signal with this code has a sender.
        let sender = (info.si_code == libc::SI_USER).then(|| unsafe { info.si_pid() } as u32);
        let detector = self.in_group.as_ref().map(GroupSignalDetector::pid);
        if sender.is_some_and(|pid| pid == std::process::id() || Some(pid) == detector) {
            return;
        }
        let from_terminal =
            info.si_code == libc::SI_KERNEL && signal != libc::SIGHUP && signal != libc::SIGALRM;
        let to_group = self
            .in_group
            .as_mut()
            .and_then(|detector| detector.also_got(signal))
            .unwrap_or(false)
            || from_terminal;
        let child = Pid::from_raw(self.child);
        let childs_group = getpgid(Some(child));
        let mut to_all = || self.outside_group.as_mut()?.also_got(signal);
        let has_left = childs_group != Ok(getpgrp());
        let child_has_it = to_group && (!has_left || to_all() == Some(true));

        let ends_job = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].contains(&signal)
            && !inherited::is_ignored(signal);
        if ends_job {
            self.monitor
                .order(Order::NoteEnding(Ending::Signal(signal)));
        }
        match signal {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => self.stop_asked = true,
            libc::SIGTERM if ends_job && !std::mem::replace(&mut self.dumped_on_sigterm, true) => {
                self.monitor.dump(DumpReason::Sigterm);
                self.held_sigterm = (!child_has_it).then(|| Instant::now() + DUMP_ON_SIGTERM);
                return;
            }
            // A second one does not wait.
            libc::SIGTERM => self.held_sigterm = None,
            _ => {}
        }
        if to_group && childs_group == Ok(child) && JOB_CONTROL.contains(&signal) {
            // Without the wrapper, that group would be the shell's job.
            let _ = Signal::try_from(signal).map(|signal| killpg(child, signal));
        } else if !child_has_it {
            self.send(signal);
        }
    }

    fn send(&self, signal: i32) {
        if self.status.is_none() {
            // SAFETY: plain integers. The pid is still the child's, since it has not been reaped.
            unsafe { libc::kill(self.child, signal) };
        }
    }

    /// First lets the launcher clear up. What is left then is killed, here and by each node's agent.
    fn end_job(&mut self, mark: &OsStr, ending: Ending) {
        let members =
            |it: &Self| processes::of_launch(mark, it.status.is_none().then_some(it.child as u32));
        self.monitor.order(Order::NoteEnding(ending));
        let asked = members(self);
        processes::ask_to_end(&asked);
        let is_gone = |&pid: &u32| processes::alive(pid).is_none();
        self.serve_for(GRACE, |it| it.status.is_some() && asked.iter().all(is_gone));

        // A launcher that outlives its ranks for a moment gives their allocation back.
        self.monitor.order(Order::KillRanks);
        self.serve_for(GRACE, |it| it.status.is_some());
        processes::signal_all(members(self), Signal::SIGKILL);
        self.serve_for(GRACE, |it| it.status.is_some());
    }
}

/// Takes one of `signals`, which must be blocked, if it comes in time.
pub fn next_signal(signals: &libc::sigset_t, timeout: Duration) -> Option<libc::siginfo_t> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the kernel fills `info` in when it returns a signal.
    unsafe {
        (libc::sigtimedwait(signals, info.as_mut_ptr(), TimeSpec::from(timeout).as_ref()) > 0)
            .then(|| info.assume_init())
    }
}

fn is_pending(signal: i32) -> bool {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised and writable.
    unsafe { libc::sigpending(&mut set) == 0 && libc::sigismember(&set, signal) == 1 }
}

fn take_default_action(signal: i32) {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: the set is initialised, and the default action is no handler.
    unsafe {
        libc::sigaddset(&mut set, signal);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
}

/// Ends as the job did. A shell script stops at Ctrl-C only if its command died of the signal.
pub fn end_like(status: Status) -> ExitCode {
    if let Status::Signal(signal) = status {
        // The job's core file must not be replaced by the wrapper's.
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = nix::sys::prctl::set_dumpable(false);
        take_default_action(signal.into());
    }
    ExitCode::from(status.code())
}
