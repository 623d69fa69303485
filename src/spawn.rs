//! Starts the agent without the program noticing.
//!
//! A plain fork would copy registered memory, run the program's fork handlers and send SIGCHLD.
//! Instead a go-between that shares this address space and has no exit signal starts the agent
//! and ends, so that the agent is nobody's child.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::null;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fabwrap_record::launch;

use crate::environment;
use crate::sys::{self, syscall};

const STACK: usize = 64 * 1024;
/// The caller sleeps until the child runs a program or ends.
const LIKE_VFORK: c_int = libc::CLONE_VM | libc::CLONE_VFORK;

type Start = extern "C" fn(*mut c_void) -> c_int;
type CloneCall = unsafe extern "C" fn(Start, *mut u8, c_int, *mut c_void, ...) -> c_int;

// `clone` under the name that sanitizers do not replace.
weak_import!(__clone: CloneCall);

struct Plan {
    clone: CloneCall,
    arguments: [*const c_char; 3],
    variables: [*const c_char; 5],
    listener: c_int,
    agent_stack: *mut u8,
    /// Stays false under valgrind, which gives the children copies of this memory.
    has_failed: AtomicBool,
}

/// Whether this process is a subreaper, or the first of a container.
pub fn adopts_orphans() -> bool {
    let mut subreaper: c_int = 0;
    // SAFETY: `subreaper` is writable.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, &raw mut subreaper) };
    subreaper != 0 || sys::pid() == 1
}

pub fn has_children() -> bool {
    let only_look = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: plain integers. The kernel accepts null for both results.
    unsafe { syscall!(SYS_waitid, libc::P_ALL, 0, 0, only_look) != Err(libc::ECHILD) }
}

/// Runs the agent with `listener` as its standard input and all signals blocked.
pub fn start_agent(listener: c_int) -> Option<()> {
    let program = environment::find(launch::AGENT)?.value.as_ptr().cast();
    let mut variables = [null(); 5];
    let passed_on = [launch::LAUNCH, launch::HOST, launch::SYSFS, "PATH"];
    for (place, variable) in variables
        .iter_mut()
        .zip(passed_on.into_iter().filter_map(environment::find))
    {
        *place = variable.start;
    }

    sys::with_scratch(2 * STACK, |stacks| {
        let (first, second) = stacks.split_at_mut_checked(STACK)?;
        let plan = Plan {
            clone: __clone()?,
            arguments: [program, launch::AGENT_COMMAND.as_ptr(), null()],
            variables,
            listener,
            agent_stack: second.as_mut_ptr_range().end,
            has_failed: AtomicBool::new(false),
        };
        let (all, mut before) = (u64::MAX, 0u64);
        // SAFETY: with signals blocked the children run only the two functions below, each on its
        // own stack. This thread sleeps until both are done with `plan` and the stacks.
        unsafe {
            syscall!(
                SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &raw const all,
                &raw mut before,
                8
            )
            .ok()?;
            let argument = (&raw const plan).cast_mut().cast();
            let child = (plan.clone)(
                go_between,
                first.as_mut_ptr_range().end,
                LIKE_VFORK,
                argument,
            );
            if child > 0 {
                let _ = syscall!(SYS_wait4, child, 0, libc::__WALL);
            } else {
                plan.has_failed.store(true, SeqCst);
            }
            let _ = syscall!(
                SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &raw const before,
                0,
                8
            );
        }
        (!plan.has_failed.load(SeqCst)).then_some(())
    })
}

extern "C" fn go_between(argument: *mut c_void) -> c_int {
    // SAFETY: see `start_agent`.
    unsafe {
        let plan = &*argument.cast::<Plan>();
        let flags = LIKE_VFORK | libc::SIGCHLD;
        if (plan.clone)(become_agent, plan.agent_stack, flags, argument) < 0 {
            plan.has_failed.store(true, SeqCst);
        }
    }
    0
}

extern "C" fn become_agent(argument: *mut c_void) -> c_int {
    // SAFETY: see `start_agent`. The descriptor table is this child's own copy.
    unsafe {
        let plan = &*argument.cast::<Plan>();
        // Launchers end a failed job by process group, which would lose the last counts.
        let _ = syscall!(SYS_setsid);
        let _ = syscall!(SYS_dup3, plan.listener, 0);
        let _ = syscall!(SYS_fcntl, 0, libc::F_SETFD, 0);
        let [program, ..] = plan.arguments;
        let _ = syscall!(
            SYS_execve,
            program,
            plan.arguments.as_ptr(),
            plan.variables.as_ptr()
        );
        plan.has_failed.store(true, SeqCst);
    }
    127
}
