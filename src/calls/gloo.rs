//! Gives Gloo's contexts, one for each of PyTorch's process groups, ids on which their members agree.
//!
//! A context knows only its rank and size. But PyTorch first wraps its store twice, in a prefix with the
//! group's name and in one with the device's, and does so on the thread that then makes the context.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::*};

use fabwrap_record::launch::hash;
use fabwrap_record::shared::calls::{GLOO, ThreadCalls};

use super::communicators::{Communicator, Members};
use super::function::{Action, Arguments, Role};
use super::identity::mix;
use super::threads;
use crate::session::{self, Session};

/// The size of the largest context so far, which is that of the whole job.
static LARGEST: AtomicU32 = AtomicU32::new(0);

#[repr(C)]
struct Names {
    /// The latest stores, each as its address and a hash of its prefix. A group has one for each device.
    stores: Cell<[(usize, u64); 8]>,
    /// For the next context, or zero.
    id: Cell<u64>,
}

per_thread! {
    // SAFETY: zeroes are valid numbers.
    unsafe fn names() -> &Names
}

/// The body of the hooks that only give a collective's name or failure. They never make a process a rank.
///
/// # Safety
/// `arguments` must be those of a call that is under way.
pub unsafe fn observe_name_or_failure(arguments: Arguments) -> usize {
    if arguments.function.action == Action::Name {
        // SAFETY: up to the caller.
        unsafe { note_store(arguments) };
    } else if let Some((session, thread)) = session::current().zip(threads::known()) {
        // The exception has skipped the end of the collective's hook.
        thread.state.store(ThreadCalls::OUTSIDE, Release);
        session.shared.head.calls.failures.fetch_add(1, Relaxed);
    }
    // SAFETY: up to the caller.
    unsafe { arguments.frame.forward(arguments.function.words) }
}

unsafe fn note_store(arguments: Arguments) -> Option<()> {
    // SAFETY: the symbol's name says that these are libstdc++'s string, which begins with its text and
    // length, and a pointer. Both are passed by address, and the real call has yet to move them.
    let (prefix, inner) = unsafe {
        let [text, length] = *(arguments.address(Role::Prefix)? as *const [usize; 2]);
        let inner = *(arguments.address(Role::InnerStore)? as *const usize);
        (
            core::slice::from_raw_parts(text as *const u8, length),
            inner,
        )
    };
    let (names, own) = (names(), hash(0, prefix));
    let stores @ [a, b, c, d, e, f, g, _] = names.stores.get();
    let outer = stores.iter().find(|it| it.0 == inner);
    names.id.set(outer.map_or(0, |it| mix(it.1, own)));
    let new = (arguments.word(Role::NewStore)?, own);
    names.stores.set([new, a, b, c, d, e, f, g]);
    Some(())
}

/// A context's constructor has returned.
pub fn note_start(session: &'static Session, arguments: Arguments) -> Option<()> {
    let (size, rank) = (arguments.int(Role::Size)?, arguments.int(Role::Rank)?);
    let (handle, named) = (arguments.address(Role::NewComm)?, names().id.get());
    let is_first = LARGEST.fetch_max(size as u32, Relaxed) == 0;
    Communicator::forget(session, handle);
    // Without a name, two halves of a job could not be told apart.
    (named != 0 || is_first).then_some(())?;
    let id = mix(named, size as u64);
    // A group has a context for each of its network interfaces.
    names().id.set(if named == 0 { 0 } else { id });
    let new = Communicator::reserve(session)?;
    new.set_members(Members::SAME);
    new.publish(session, handle, id | GLOO, (size as u32, rank as u32));
    Some(())
}

pub fn has_whole_job(context: Communicator) -> bool {
    context.size_and_rank().0 == LARGEST.load(Relaxed)
}
