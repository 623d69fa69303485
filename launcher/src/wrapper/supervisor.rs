//! Minds the job's command: passes signals on, enforces `--timeout`, and learns its status.

use std::io;
use std::mem::MaybeUninit;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use fabwrap_record::log::{DumpReason, Ending, Status};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::time::TimeSpec;
use nix::unistd::{Pid, getpgid, getpgrp};

use super::inherited;
use super::monitor::{Monitor, Order};
use super::witness::Witness;
use crate::{dump_request, processes};

/// As from timeout(1).
pub const TIMED_OUT: u8 = 124;
const NAP: Duration = Duration::from_millis(100);
/// Well within the 30 s that Slurm leaves between SIGTERM and SIGKILL.
const DUMP_ON_SIGTERM: Duration = Duration::from_secs(8);
const GRACE: Duration = Duration::from_secs(5);

/// A child that has not stopped this long after it was asked to has declined.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

struct Supervisor<'a> {
    child: i32,
    status: Option<Status>,
    monitor: &'a Monitor,
    witness: Option<Witness>,
    /// The job-control signal by which the wrapper stops once the child has, and when it came.
    stop_asked: Option<(i32, Instant)>,
    child_stopped: bool,
    /// A SIGTERM is held back until the dump is done, or until then.
    held_sigterm: Option<Instant>,
    dumped_on_sigterm: bool,
}

/// All signals must be blocked. Returns the status with which the wrapper is to end.
pub fn supervise(
    command: &mut Command,
    launch: &str,
    timeout: Option<Duration>,
    monitor: &Monitor,
) -> io::Result<Status> {
    // SAFETY: the default action is no handler. An ignored SIGCHLD would discard the child's status.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let child = command.spawn()?.id() as i32;
    inherited::let_go_of_descriptors();
    // Started second, so that it cannot have seen a signal which the child has missed.
    let witness = Witness::start();

    let mut supervisor = Supervisor {
        child,
        status: None,
        monitor,
        witness,
        stop_asked: None,
        child_stopped: false,
        held_sigterm: None,
        dumped_on_sigterm: false,
    };
    let is_late = || deadline.is_some_and(|deadline| Instant::now() >= deadline);
    supervisor.serve_until(|it| it.status.is_some() || is_late() || monitor.wants_the_job_ended());
    let ending = if is_late() {
        Ending::Timeout
    } else {
        Ending::Hang
    };
    if supervisor.status.is_none() && ending == Ending::Timeout {
        monitor.dump(DumpReason::Timeout);
        supervisor.serve_for(dump_request::PATIENCE, |it| {
            it.status.is_some() || !monitor.is_dumping()
        });
    }
    Ok(supervisor.status.unwrap_or_else(|| {
        supervisor.end_job(launch, ending);
        Status::Code(TIMED_OUT)
    }))
}

impl Supervisor<'_> {
    fn serve_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            match next_signal(SigSet::all().as_ref(), NAP) {
                Some(info) if info.si_signo != libc::SIGCHLD => self.take_signal(&info),
                _ => {}
            }
            if self
                .held_sigterm
                .is_some_and(|until| Instant::now() >= until || !self.monitor.is_dumping())
            {
                self.held_sigterm = None;
                self.send(libc::SIGTERM);
            }
            self.look_at_child();
        }
    }

    fn serve_for(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + limit;
        self.serve_until(|it| done(it) || Instant::now() >= deadline);
    }

    fn look_at_child(&mut self) {
        let (mut word, changes) = (0, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED);
        // SAFETY: `word` is writable.
        while self.status.is_none() && unsafe { libc::waitpid(self.child, &mut word, changes) } > 0
        {
            self.child_stopped = libc::WIFSTOPPED(word);
            if !self.child_stopped && !libc::WIFCONTINUED(word) {
                self.status = Some(Status::from_wait(word));
            }
        }
        // The shell waits for the wrapper to stop. A child that someone else stopped is still to be watched.
        self.stop_asked
            .take_if(|(_, at)| at.elapsed() > TIME_TO_STOP);
        if let Some((signal, _)) = self.stop_asked.take_if(|_| self.child_stopped) {
            self.child_stopped = false;
            take_default_action(signal);
        }
    }

    fn take_signal(&mut self, info: &libc::siginfo_t) {
        let signal = info.si_signo;
        // SAFETY: a signal with this code has a sender.
        if info.si_code == libc::SI_USER && unsafe { info.si_pid() } as u32 == std::process::id() {
            return;
        }
        let from_terminal =
            info.si_code == libc::SI_KERNEL && signal != libc::SIGHUP && signal != libc::SIGALRM;
        let to_group = self
            .witness
            .as_mut()
            .and_then(|witness| witness.also_got(signal))
            .unwrap_or(false)
            || from_terminal;
        let child_has_it = to_group && getpgid(Some(Pid::from_raw(self.child))) == Ok(getpgrp());

        let ends_job = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].contains(&signal)
            && !inherited::is_ignored(signal);
        if ends_job {
            self.monitor
                .order(Order::NoteEnding(Ending::Signal(signal)));
        }
        match signal {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
                self.stop_asked = Some((signal, Instant::now()))
            }
            libc::SIGCONT => self.stop_asked = None,
            libc::SIGTERM if ends_job && !std::mem::replace(&mut self.dumped_on_sigterm, true) => {
                self.monitor.dump(DumpReason::Sigterm);
                self.held_sigterm = (!child_has_it).then(|| Instant::now() + DUMP_ON_SIGTERM);
                return;
            }
            // A second one does not wait.
            libc::SIGTERM => self.held_sigterm = None,
            _ => {}
        }
        if !child_has_it {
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
    fn end_job(&mut self, launch: &str, ending: Ending) {
        let members = |it: &Self| {
            processes::of_launch(launch, it.status.is_none().then_some(it.child as u32))
        };
        self.monitor.order(Order::NoteEnding(ending));
        let asked = members(self);
        for signal in [Signal::SIGTERM, Signal::SIGCONT] {
            processes::signal_all(asked.iter().copied(), signal);
        }
        let is_gone = |&pid: &u32| processes::Stat::read(pid).is_none_or(|stat| stat.has_ended());
        self.serve_for(GRACE, |it| it.status.is_some() && asked.iter().all(is_gone));

        // A launcher that outlives its ranks for a moment gives their allocation back.
        self.monitor.order(Order::KillRanks);
        self.serve_for(GRACE, |it| it.status.is_some());
        processes::signal_all(members(self), Signal::SIGKILL);
        self.serve_for(GRACE, |it| it.status.is_some());
    }
}

/// Takes one of `signals`, which must be blocked, if it comes in time.
pub fn next_signal(signals: &libc::sigset_t, patience: Duration) -> Option<libc::siginfo_t> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the kernel fills `info` in when it returns a signal.
    unsafe {
        (libc::sigtimedwait(
            signals,
            info.as_mut_ptr(),
            TimeSpec::from(patience).as_ref(),
        ) > 0)
            .then(|| info.assume_init())
    }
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
