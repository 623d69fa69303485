//! Gives NCCL's communicators ids on which their members agree, and notes what is enqueued on them.

use core::ffi::{CStr, c_int};
use core::sync::atomic::Ordering::{Relaxed, Release};

use fabwrap_record::shared::calls::{CallBoard, NCCL, RECENT, ThreadCalls};

use super::communicators::{Communicator, Members};
use super::function::{Action, Arguments, Function, Role};
use super::identity::mix;
use super::mpi::Handle;
use crate::session::Session;
use crate::{loader, sys};

/// `ncclInProgress`: a non-blocking communicator has accepted the call.
pub const IN_PROGRESS: c_int = 7;

/// Must run before the call is counted.
pub fn note_call(
    board: &CallBoard,
    thread: &ThreadCalls,
    arguments: Arguments,
    communicator: Option<Communicator>,
) -> Option<()> {
    let (function, root) = (arguments.function, arguments.int(Role::Root));
    if function.action == Action::Abort {
        board.aborts.fetch_add(1, Relaxed);
    }
    if matches!(function.action, Action::Send | Action::Receive) {
        board.has_transfers.store(1, Relaxed);
    }
    if root.is_some() {
        board.has_rooted.store(1, Relaxed);
    }
    let on = communicator.filter(|_| arguments.is_collective())?.cell;
    let cell = (board.recent).get(board.enqueued.fetch_add(1, Relaxed) as usize % RECENT)?;
    let word = |role| arguments.word(role).unwrap_or(0) as u64;
    cell.communicator.store(0, Relaxed);
    cell.number
        .store(on.collectives.load(Relaxed).wrapping_add(1), Relaxed);
    cell.elements.store(word(Role::Elements), Relaxed);
    cell.stream.store(word(Role::Stream), Relaxed);
    cell.root.store(root.unwrap_or(-1), Relaxed);
    cell.function.store(function.number, Relaxed);
    cell.data_type.store(word(Role::Type) as u8, Relaxed);
    let group = mix(
        thread.tid.load(Relaxed).into(),
        thread.group_began.load(Relaxed),
    );
    cell.group.store(group, Relaxed);
    cell.communicator.store(on.id.load(Relaxed), Release);
    Some(())
}

/// # Safety
/// The call must just have been accepted, and `handles` be its [`Role::NewComm`].
pub unsafe fn note_start(session: &'static Session, arguments: Arguments, handles: usize) {
    // SAFETY: the call has filled in that many.
    let handle = |position| unsafe { (handles as *const Handle).add(position).read() };
    if let Some(count) = arguments.int(Role::Count) {
        // All members are in this process.
        let id = mix(sys::now(), sys::pid().into());
        for rank in 0..count.max(0) as u32 {
            add(session, handle(rank as usize), id, (count as u32, rank));
        }
    } else if let Some((size, rank)) = arguments.int(Role::Size).zip(arguments.int(Role::Rank))
        && let Some(unique) = unique_id(arguments)
    {
        // SAFETY: the library has accepted this as an id, and left the shim's copy alone.
        let id = unsafe { unique.read_unaligned() }.into_iter().fold(0, mix);
        add(session, handle(0), id, (size as u32, rank as u32));
    }
}

fn unique_id(arguments: Arguments) -> Option<*const [u64; 16]> {
    match arguments.position(Role::UniqueId) {
        Some(_) if Function::ID_ON_STACK => Some(arguments.frame.stack.cast()),
        Some(_) => Some(arguments.address(Role::UniqueId)? as _),
        None => Some(arguments.address(Role::UniqueIds)? as _),
    }
}

/// `ready` says that the split is over. Asking about a communicator earlier would break it.
///
/// # Safety
/// The `ncclCommSplit` must just have been accepted, and left `handle`.
pub unsafe fn note_split(
    session: &'static Session,
    arguments: Arguments,
    ready: bool,
    parent: Communicator,
    handle: Handle,
) -> Option<()> {
    let id = mix(parent.cell.id.load(Relaxed), parent.count_child());
    // Within a group the handle stays null until the group ends.
    if handle == 0 || !ready {
        return None;
    }
    let ask = |name: &CStr| {
        type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;
        let real = arguments.frame.real;
        // SAFETY: the call is under way.
        let query = unsafe { loader::sibling_definition(c"ncclCommSplit", real, name) }?;
        let mut answer = 0;
        // SAFETY: both queries have that type, and the communicator is ready.
        let result = unsafe { core::mem::transmute::<usize, Query>(query)(handle, &mut answer) };
        (result == 0).then_some(answer as u32)
    };
    let shape = (ask(c"ncclCommCount")?, ask(c"ncclCommUserRank")?);
    let color = arguments.int(Role::Color)?;
    add(session, handle, mix(id, color as u64), shape)
}

fn add(session: &'static Session, handle: Handle, id: u64, shape: (u32, u32)) -> Option<()> {
    Communicator::forget(session, Some(handle).filter(|&it| it != 0)?);
    sys::back(&session.shared.head.calls.recent).then_some(())?;
    let new = Communicator::reserve(session)?;
    new.set_members(Members::SAME);
    new.publish(session, handle, id | NCCL, shape);
    Some(())
}
