//! Decides whether this process stands for a rank, and tells the agent when it starts and ends.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use fabwrap_record::handshake::{Tag, Writer};
use fabwrap_record::launch::{self, Claim};
use fabwrap_record::numbering::{self, Fingerprint};

use crate::agent::{self, IfAbsent};
use crate::hello::{self, Role};
use crate::{environment, session, sys, traceback};

/// The pid that registered. A forked child inherits the exit handler but has another pid.
static REGISTERED: AtomicU32 = AtomicU32::new(0);
/// The process whose claim this one inherited, or its own pid once it has made a claim.
static CLAIMANT: AtomicU32 = AtomicU32::new(0);
/// The thread whose exit handler waits for the agent.
static LEAVING: AtomicU64 = AtomicU64::new(0);
/// The agent that this process has allowed to trace it.
static TRACER: AtomicU32 = AtomicU32::new(0);

weak_import!(on_exit: unsafe extern "C" fn(extern "C" fn(c_int, *mut c_void), *mut c_void) -> c_int);

pub extern "C" fn on_load() {
    sys::keeping_errno(register_if_outermost);
}

/// Registers the outermost process that has a new rank number, so that a rank is on record even
/// if it hangs or dies before it communicates.
fn register_if_outermost() -> Option<()> {
    let variable = environment::find(launch::CLAIM)?;
    let inherited = Claim::parse(variable.value)?;
    CLAIMANT.store(inherited.pid, Relaxed);
    agent::set_misses(inherited.misses.into());
    if !numbering::carries_rank(|name| environment::find(name).is_some()) {
        return None;
    }
    let mut fingerprint = Fingerprint::default();
    environment::all().for_each(|variable| fingerprint.add(variable.name, variable.value));

    // The same pid means that the claimant has run another program, which is worth recording.
    let pid = sys::pid();
    if fingerprint.0 == inherited.fingerprint && pid != inherited.pid {
        allow_tracer(inherited.agent);
        return None;
    }
    let agent = register(Role::Candidate).unwrap_or(0);
    allow_tracer(agent);
    CLAIMANT.store(pid, Relaxed);

    let claim = Claim {
        fingerprint: fingerprint.0,
        pid,
        agent,
        misses: agent::misses() as u8,
    }
    .text();
    // SAFETY: the entry lies on the initial stack, and its value has the length of any claim.
    unsafe {
        let value = variable.start.add(launch::CLAIM.len() + 1);
        value.cast::<[u8; Claim::LENGTH]>().write(claim);
    }
    Some(())
}

/// Describes this process to the node's agent, starting one if need be. Returns the agent's pid.
pub fn register(role: Role) -> Option<u32> {
    let memory = match role {
        Role::Communicates { memory } => memory,
        Role::Candidate | Role::LibraryIsUp => None,
    };
    let agent = hello::with_message(role, CLAIMANT.load(Relaxed), |message| {
        agent::tell(message, memory, IfAbsent::Start)
    });
    if REGISTERED.swap(sys::pid(), Relaxed) == 0
        && let Some(on_exit) = on_exit()
    {
        // SAFETY: the library is never unloaded, so the handler stays valid.
        unsafe { on_exit(at_exit, core::ptr::null_mut()) };
    }
    agent
}

/// Libraries change settings and limits as they start. `told` holds the pid that has reported this library's start.
pub fn describe_again(told: &AtomicU32) {
    let pid = sys::pid();
    if REGISTERED.load(Relaxed) == pid && told.swap(pid, Relaxed) != pid {
        hello::with_message(Role::LibraryIsUp, CLAIMANT.load(Relaxed), |message| {
            agent::tell(message, None, IfAbsent::GiveUp)
        });
    }
}

/// Lets the agent take stacks under Yama's `ptrace_scope=1`.
///
/// The kernel keeps one such exception per process, and MPI libraries set it to "anyone" for
/// copies between ranks. So this must only be called before they can have done so.
pub fn allow_tracer(agent: u32) {
    let wanted =
        environment::find(launch::LAUNCH).is_some_and(|it| launch::allows_stacks(it.value));
    if wanted && agent != 0 && TRACER.swap(agent, Relaxed) != agent {
        allow_tracer_again();
    }
}

/// A forked child, such as a data loader, does not inherit the exception.
pub extern "C" fn allow_tracer_again() {
    if let agent @ 1.. = TRACER.load(Relaxed) {
        // SAFETY: plain integers. Without Yama the call fails, and none is needed.
        let _ = unsafe { sys::syscall!(SYS_prctl, libc::PR_SET_PTRACER, agent) };
    }
}

/// Lets the agent read this process's sockets while they exist.
#[cold]
pub fn announce_closing() {
    // The peers may now fail, and the launcher kill this rank before it can say goodbye.
    send_notice(Tag::Closing, &[], true);
}

/// Lets the agent see what this process has open and has used, before it is gone.
#[cold]
pub fn announce_crash() {
    note_errno();
    send_notice(Tag::Crashing, &[], false);
}

extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    LEAVING.store(sys::thread(), Relaxed);
    hold_next_exit();
    say_goodbye(status, status != 0);
    LEAVING.store(0, Relaxed);
}

/// The goodbye gives other threads time that they would not have had. One that finds its descriptors closed
/// and calls `exit`, as rping's does, must not replace the first thread's exit status with its own.
fn hold_next_exit() {
    const PAUSE: u64 = 100 * sys::MILLISECOND;
    /// Together longer than any wait for the agent.
    const MOST_PAUSES: usize = 30;

    extern "C" fn hold(_: c_int, _: *mut c_void) {
        // A signal handler may call `exit` on the leaving thread itself.
        let is_held = || ![0, sys::thread()].contains(&LEAVING.load(Relaxed));
        if REGISTERED.load(Relaxed) == sys::pid() && is_held() {
            hold_next_exit();
            for _ in (0..MOST_PAUSES).take_while(|_| is_held()) {
                sys::wait_for_input(-1, PAUSE);
            }
            // For the rest of the first `exit`, which may in turn wait for this thread.
            sys::wait_for_input(-1, PAUSE);
        }
    }
    if let Some(on_exit) = on_exit() {
        // SAFETY: as in `register`. A handler that is added during `exit` is the next to run.
        unsafe { on_exit(hold, core::ptr::null_mut()) };
    }
}

/// Waits briefly for the last counts to be logged: Slurm kills the agent soon after the last rank.
pub fn say_goodbye(status: c_int, has_failed: bool) {
    note_errno();
    // An agent that was silent at the start may have come back since.
    agent::set_misses(agent::misses().min(1));
    send_notice(Tag::Goodbye, &[u64::from(status as u8)], has_failed);
}

/// In the shared memory, since a process that is out of descriptors can send no message.
fn note_errno() {
    if let Some(session) = session::own() {
        let cell = &session.shared.head.status.last_errno;
        let _ = cell.compare_exchange(0, sys::errno(), Relaxed, Relaxed);
    }
}

fn send_notice(tag: Tag, words: &[u64], may_have_failed: bool) {
    let tell = |buffer: &mut [u8], with_errors| {
        let mut message = Writer::new(buffer);
        message.words(tag, words);
        if with_errors {
            traceback::add_to(&mut message);
        }
        agent::tell(message.finish(), None, IfAbsent::GiveUp);
    };
    if REGISTERED.load(Relaxed) == sys::pid() {
        sys::keeping_errno(|| {
            let tell_with_errors = |buffer: &mut [u8]| {
                tell(buffer, true);
                Some(())
            };
            if !may_have_failed
                || sys::with_scratch(traceback::ROOM + 64, tell_with_errors).is_none()
            {
                tell(&mut [0; 32], false);
            }
        });
    }
}
