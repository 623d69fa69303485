//! The body of every hook in [`super::list`]: describe the call, make it, and note how it went.
//!
//! The real function is called exactly once, with the program's arguments. Each unsafe function
//! here requires that `arguments` are those of a call that is under way.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use fabwrap_record::shared::calls::{FailedCall, ThreadCalls};

use super::communicators::Communicator;
use super::description::{Counterpart, Description, Peer};
use super::function::{Action, Arguments, Family, Role};
use super::mpi::{Abi, Handle};
use super::requests::Awaited;
use super::{aborts, gloo, gpu, history, identity, moment, nccl, threads, trail};
use crate::session::{self, Moment, Session};
use crate::{process, sys};

static MPI_IS_UP: AtomicU32 = AtomicU32::new(0);
static GLOO_IS_UP: AtomicU32 = AtomicU32::new(0);
static NCCL_IS_UP: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn is_nccl_up() -> bool {
    NCCL_IS_UP.load(Relaxed) != 0
}

/// As [`observe`] for a message of the usual kind, or else `None` with nothing done.
///
/// What comes before a send adds to its latency. With all other cases ruled out first, that is a few dozen
/// instructions in a row.
#[inline(always)]
pub unsafe fn observe_usual(arguments: Arguments) -> Option<usize> {
    let Arguments { function, frame } = arguments;
    let is_message = matches!(function.action, Action::Send | Action::Receive);
    (function.family == Family::Mpi && is_message).then_some(())?;
    let (thread, session) = (threads::known()?, session::current()?);
    (thread.state.load(Relaxed) <= frame.depth() && !moment::is_asked(thread)).then_some(())?;
    // SAFETY: see the top of the file.
    let on = Communicator::latest(session, unsafe { handle(arguments) }?)?;
    let rank = arguments.int(Role::From).or(arguments.int(Role::To))?;
    let other = Counterpart::with(arguments, Some(on), Peer::Rank(on.spaced_peer(rank)?));
    // SAFETY: see the top of the file.
    Some(unsafe { record(session, thread, arguments, Some(on), other) })
}

#[inline(always)]
pub unsafe fn observe(arguments: Arguments) -> usize {
    let Arguments { function, frame } = arguments;
    let thread = match (function.action, function.family) {
        // SAFETY: see the top of the file.
        (_, Family::Cuda) => return unsafe { gpu::observe(arguments) },
        (Action::Name | Action::Fail, _) => {
            // SAFETY: see the top of the file.
            return unsafe { gloo::observe_name_or_failure(arguments) };
        }
        // SAFETY: see the top of the file.
        (Action::Quit, _) => return unsafe { aborts::observe(arguments) },
        // A forked child that exits destroys its copies of the parent's contexts.
        (Action::Free, Family::Gloo) if session::own().is_none() => {
            // SAFETY: see the top of the file.
            return unsafe { frame.forward(function.words) };
        }
        (Action::Start, Family::Mpi) => threads::join(Moment::BeforeMpiInit),
        (Action::Start, _) => threads::join(Moment::Unknown),
        _ => threads::current(),
    };
    // An exception can leave a call without our knowing. The next one from as high up in the
    // stack shows that it is over. Gloo throws often, and its calls are never nested.
    let within_another =
        function.family != Family::Gloo && thread.state.load(Relaxed) > frame.depth();
    // SAFETY: see the top of the file.
    unsafe {
        match session::current() {
            Some(session) if within_another => pass_inner(session, thread, arguments),
            Some(session) => {
                if function.family == Family::Mpi {
                    moment::answer_if_asked(thread);
                }
                let on = handle(arguments).and_then(|it| Communicator::find(session, it));
                record(
                    session,
                    thread,
                    arguments,
                    on,
                    Counterpart::of(arguments, on),
                )
            }
            None => frame.forward(function.words),
        }
    }
}

#[inline(always)]
unsafe fn record(
    session: &'static Session,
    thread: &'static ThreadCalls,
    arguments: Arguments,
    communicator: Option<Communicator>,
    other: Counterpart,
) -> usize {
    let Arguments { function, frame } = arguments;
    let (requests, done) = (&session.calls.requests, thread.done.load(Relaxed));
    let mut description = Description::new(function, thread.call(done));
    (description.summary.communicator, description.tag) = (other.communicator, other.tag);
    description.add(other.peer);
    if arguments.position(Role::From).is_some() {
        description.add(Peer::of(arguments, Role::To, communicator));
    }
    let mut awaited = Awaited::none();
    if let Some(array) = arguments.address(Role::Requests) {
        // SAFETY: see the top of the file.
        unsafe {
            // A polling loop also tests the requests that it has finished, which is no progress.
            if !awaited.describe(requests, arguments, array, &mut description) {
                return frame.forward(function.words);
            }
        }
    }
    if function.family == Family::Nccl {
        follow_groups(thread, function.action, &mut description);
        nccl::note_call(&session.shared.head.calls, thread, arguments, communicator);
    }
    if function.family == Family::Mpi {
        // SAFETY: see the top of the file.
        unsafe { history::note_entry(session, arguments, communicator, other) };
    }
    if function.action != Action::Send {
        // SAFETY: see the top of the file.
        unsafe { trail::note(&session.shared.head.trail, arguments) };
    }
    description.publish();
    note_entry(session, thread, arguments, communicator);
    let is_closing = match function.family {
        Family::Nccl => function.frees(),
        Family::Gloo => function.frees() && communicator.is_some_and(gloo::has_whole_job),
        _ => function.action == Action::Finish,
    };
    if is_closing {
        process::announce_closing();
    }

    thread.state.store(frame.depth(), Release);
    // SAFETY: see the top of the file.
    let result = unsafe { frame.forward(function.words) };
    if function.family == Family::Mpi {
        moment::answer_if_asked(thread);
    }

    // SAFETY: see the top of the file.
    if unsafe { found_nothing(arguments, result) } {
        count(&thread.polls_in_vain);
        thread.state.store(ThreadCalls::POLLED_IN_VAIN, Release);
        return result;
    }
    if !accepted(arguments, result) {
        let failed = FailedCall {
            function: function.number,
            code: result as c_int,
            after: done as u16,
        };
        session
            .shared
            .head
            .calls
            .failed
            .store(failed.pack(), Relaxed);
    }
    // SAFETY: see the top of the file.
    unsafe {
        if arguments.position(Role::Requests).is_some() {
            awaited.forget_completed(requests);
        }
        if let Some(place) = arguments.address(Role::NewRequest)
            && accepted(arguments, result)
        {
            requests.remember(Abi::current().handle_in(place, 0), other);
        }
        let makes = arguments
            .position(Role::NewComm)
            .or(arguments.position(Role::NewFile));
        if function.action == Action::Start || makes.is_some() {
            sys::keeping_errno(move || note_creation(session, arguments, communicator, result));
        }
    }
    match (function.action, communicator) {
        (_, Some(freed)) if function.frees() => freed.release(),
        (Action::Lock, Some(window)) => _ = window.cell.locks.fetch_add(1, Relaxed),
        // It is a receive only now that it has found something.
        (Action::Receive, _) if arguments.position(Role::Found).is_some() => {
            history::note_message(&session.shared.head.mpi, other);
        }
        // Noted after the call, so that this adds nothing to the message's latency.
        (Action::Send, _) => {
            if function.family == Family::Mpi {
                history::note_message(&session.shared.head.mpi, other);
            }
            // SAFETY: see the top of the file.
            unsafe { trail::note(&session.shared.head.trail, arguments) };
        }
        (Action::Finish, _) => session.shared.head.calls.mpi_running.store(0, Relaxed),
        _ => {}
    }
    thread.state.store(ThreadCalls::OUTSIDE, Release);
    thread.done.store(done.wrapping_add(1), Release);
    result
}

/// A call from a profiling tool, a callback or the library is part of the one that it is in.
#[inline(always)]
unsafe fn pass_inner(
    session: &'static Session,
    thread: &ThreadCalls,
    arguments: Arguments,
) -> usize {
    let Arguments { function, frame } = arguments;
    // SAFETY: see the top of the file.
    unsafe {
        if function.frees()
            && let Some(handle) = handle(arguments)
        {
            Communicator::forget(session, handle);
        }
        let result = frame.forward(function.words);
        // A poll that succeeds may only have been given null requests.
        if arguments.position(Role::Found).is_none() {
            count(&thread.done_within);
        }
        result
    }
}

#[inline(always)]
pub fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}

#[inline(always)]
unsafe fn handle(arguments: Arguments) -> Option<Handle> {
    let options = (arguments.address(Role::Options)).or(arguments.address(Role::SizedOptions));
    match (arguments.function.family, arguments.address(Role::OldComm)) {
        (Family::Gloo, _) if options.is_some() => {
            // SAFETY: see the top of the file. The word is only compared, so another layout does no harm.
            Some(unsafe { (options? as *const Handle).read() })
        }
        (Family::Mpi, _) if arguments.position(Role::OldFile).is_some() => {
            // SAFETY: see the top of the file.
            Some(unsafe { (arguments.address(Role::OldFile)? as *const Handle).read_unaligned() })
        }
        (Family::Mpi, _) if arguments.position(Role::File).is_some() => arguments.word(Role::File),
        // SAFETY: see the top of the file.
        (Family::Mpi, Some(place)) => Some(unsafe { Abi::current().handle_in(place, 0) }),
        (Family::Mpi, None) => Some(Abi::current().handle(arguments.word(Role::Comm)?)),
        _ => arguments.word(Role::Comm),
    }
}

fn follow_groups(thread: &ThreadCalls, action: Action, description: &mut Description) {
    let (open, done) = (thread.groups.load(Relaxed), thread.done.load(Relaxed));
    if open > 0 {
        description.continue_group(thread.call(done.wrapping_sub(1)));
    } else {
        thread.group_began.store(done, Relaxed);
    }
    match action {
        Action::OpenGroup => thread.groups.store(open.saturating_add(1), Relaxed),
        Action::CloseGroup => thread.groups.store(open.saturating_sub(1), Relaxed),
        _ => {}
    }
}

#[inline(always)]
fn note_entry(
    session: &Session,
    thread: &ThreadCalls,
    arguments: Arguments,
    communicator: Option<Communicator>,
) {
    let function = arguments.function;
    if arguments.is_collective() {
        count(&thread.collectives);
        if let Some(communicator) = communicator {
            communicator.count_collective(function);
        }
    }
    match (function.action, function.family, communicator) {
        (Action::Start, Family::Mpi, _) => session.shared.head.calls.mpi_running.store(1, Relaxed),
        (_, _, Some(freed)) if function.frees() => freed.unlist(session),
        (Action::Unlock, _, Some(window)) => _ = window.cell.locks.fetch_sub(1, Relaxed),
        _ => {}
    }
}

#[inline(always)]
fn accepted(arguments: Arguments, result: usize) -> bool {
    match arguments.function.family {
        // Gloo reports a failure by an exception.
        Family::Gloo => true,
        Family::Nccl => matches!(result as c_int, 0 | nccl::IN_PROGRESS),
        _ => result as c_int == 0,
    }
}

#[inline(always)]
unsafe fn found_nothing(arguments: Arguments, result: usize) -> bool {
    arguments.address(Role::Found).is_some_and(|place| {
        // SAFETY: a call that succeeds has written there.
        !accepted(arguments, result) || unsafe { (place as *const c_int).read_unaligned() } <= 0
    })
}

#[inline(never)]
unsafe fn note_creation(
    session: &'static Session,
    arguments: Arguments,
    parent: Option<Communicator>,
    result: usize,
) -> Option<()> {
    accepted(arguments, result).then_some(())?;
    let place = arguments.address(Role::NewComm);
    // SAFETY: the call has been accepted, and so has left its handles at `place`.
    unsafe {
        match (arguments.function.family, arguments.function.action) {
            (Family::Mpi, Action::Start) => {
                identity::note_start(session);
                aborts::note_handler(&session.shared.head.calls);
                process::describe_again(&MPI_IS_UP);
                Some(())
            }
            (Family::Mpi, _) => {
                let handle = match arguments.address(Role::NewFile) {
                    Some(place) => (place as *const Handle).read_unaligned(),
                    None => Abi::current().handle_in(place?, 0),
                };
                Communicator::forget(session, handle);
                identity::note_child(session, arguments, parent?, handle)
            }
            (Family::Nccl, Action::Start) => {
                nccl::note_start(session, arguments, place?);
                process::describe_again(&NCCL_IS_UP);
                Some(())
            }
            (Family::Gloo, _) => {
                gloo::note_start(session, arguments);
                process::describe_again(&GLOO_IS_UP);
                Some(())
            }
            _ => {
                let (handle, ready) = ((place? as *const Handle).read(), result as c_int == 0);
                nccl::note_split(session, arguments, ready, parent?, handle)
            }
        }
    }
}
