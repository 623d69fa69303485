//! Replaces the function pointers of a device context.
//!
//! Providers differ, so the real functions are kept per context. Each context gets its own copies
//! of the hooks, which know their index and so find the real functions without a search.

use core::ffi::{c_int, c_void};
use core::mem::{offset_of, transmute};
use core::sync::atomic::{AtomicUsize, Ordering::*};

use super::abi::*;
use super::{extended_poll, poll, post, set_up};
use crate::loader::real_function;

const MAX_CONTEXTS: usize = 64;
/// No context has this address. Another thread may get the old one before it is closed in full.
const CLOSING: usize = 1;

/// Index of a watched context, below [`MAX_CONTEXTS`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ContextId(pub u32);

struct Watched {
    context: AtomicUsize,
    post_send: AtomicUsize,
    post_recv: AtomicUsize,
    poll_cq: AtomicUsize,
    create_qp_ex: AtomicUsize,
}

static WATCHED: [Watched; MAX_CONTEXTS] = [const {
    Watched {
        context: AtomicUsize::new(0),
        post_send: AtomicUsize::new(0),
        post_recv: AtomicUsize::new(0),
        poll_cq: AtomicUsize::new(0),
        create_qp_ex: AtomicUsize::new(0),
    }
}; MAX_CONTEXTS];

struct Hooks {
    post_send: PostSend,
    post_recv: PostRecv,
    poll_cq: PollCq,
    create_qp_ex: CreateQpEx,
}

/// The real function in `field` of context `N`.
macro_rules! real {
    ($field:ident as $type:ty) => {
        transmute::<usize, $type>(real_function(const { &WATCHED[N].$field }))
    };
}

// SAFETY, for all four: `watch` stores the real function before it installs the hook, and the
// arguments are the program's own.
#[expect(
    clippy::undocumented_unsafe_blocks,
    clippy::indexing_slicing,
    reason = "see above; the index is a constant"
)]
impl Hooks {
    const fn of<const N: usize>() -> Self {
        unsafe extern "C" fn post_send<const N: usize>(
            qp: *mut Qp,
            first: *const SendWr,
            bad: *mut *const SendWr,
        ) -> c_int {
            unsafe {
                post::post_send(
                    qp,
                    first,
                    bad,
                    real!(post_send as PostSend),
                    ContextId(N as u32),
                )
            }
        }
        unsafe extern "C" fn post_recv<const N: usize>(
            qp: *mut Qp,
            first: *const RecvWr,
            bad: *mut *const RecvWr,
        ) -> c_int {
            unsafe {
                post::post_recv(
                    qp,
                    first,
                    bad,
                    real!(post_recv as PostRecv),
                    ContextId(N as u32),
                )
            }
        }
        unsafe extern "C" fn poll_cq<const N: usize>(
            cq: *mut c_void,
            room: c_int,
            out: *mut Completion,
        ) -> c_int {
            unsafe { poll::poll_cq(cq, room, out, real!(poll_cq as PollCq), ContextId(N as u32)) }
        }
        unsafe extern "C" fn create_qp_ex<const N: usize>(
            context: *mut Context,
            init: *mut QpInitEx,
        ) -> *mut Qp {
            unsafe { set_up::create_qp_ex(real!(create_qp_ex as CreateQpEx), context, init) }
        }
        Self {
            post_send: post_send::<N>,
            post_recv: post_recv::<N>,
            poll_cq: poll_cq::<N>,
            create_qp_ex: create_qp_ex::<N>,
        }
    }
}

macro_rules! hooks_by_eights {
    ($($row:literal)*) => {
        [$(
            Hooks::of::<{ $row * 8 }>(), Hooks::of::<{ $row * 8 + 1 }>(),
            Hooks::of::<{ $row * 8 + 2 }>(), Hooks::of::<{ $row * 8 + 3 }>(),
            Hooks::of::<{ $row * 8 + 4 }>(), Hooks::of::<{ $row * 8 + 5 }>(),
            Hooks::of::<{ $row * 8 + 6 }>(), Hooks::of::<{ $row * 8 + 7 }>(),
        )*]
    };
}

static HOOKS: [Hooks; MAX_CONTEXTS] = hooks_by_eights!(0 1 2 3 4 5 6 7);

#[inline(always)]
pub fn find(context: *mut Context) -> Option<ContextId> {
    let index = WATCHED
        .iter()
        .position(|entry| entry.context.load(Acquire) == context as usize)?;
    Some(ContextId(index as u32))
}

pub fn pointer(id: ContextId) -> Option<*mut Context> {
    let address = WATCHED.get(id.0 as usize)?.context.load(Acquire);
    (address > CLOSING).then_some(address as *mut Context)
}

/// Installs the hooks unless that has been done. Gives `None` if there are too many contexts.
///
/// # Safety
/// `pointer` must be an open context.
pub unsafe fn watch(pointer: *mut Context) -> Option<ContextId> {
    if let Some(known) = find(pointer) {
        return Some(known);
    }
    // Threads that race for one context meet at the same free entry, where one wins.
    let mut entries = WATCHED.iter().zip(&HOOKS).zip(0..);
    let (entry, hooks, id) = loop {
        let ((entry, hooks), index) = entries.next()?;
        match entry
            .context
            .compare_exchange(0, pointer as usize, AcqRel, Acquire)
        {
            Ok(_) => break (entry, hooks, ContextId(index)),
            Err(holder) if holder == pointer as usize => return Some(ContextId(index)),
            Err(_) => {}
        }
    };

    // SAFETY: up to the caller.
    let context = unsafe { &*pointer };
    // Completions first: a send that is counted must have its completion counted.
    replace(&context.poll_cq, &entry.poll_cq, hooks.poll_cq as usize);
    replace(
        &context.post_send,
        &entry.post_send,
        hooks.post_send as usize,
    );
    replace(
        &context.post_recv,
        &entry.post_recv,
        hooks.post_recv as usize,
    );
    if context.abi_compat == usize::MAX {
        let extension = pointer.cast::<Extension>().wrapping_sub(1);
        // SAFETY: the marker promises the size field, and the size promises the rest.
        unsafe {
            let has = |offset| {
                (*extension).size >= size_of::<Extension>() - offset + size_of::<Context>()
            };
            if has(offset_of!(Extension, create_cq_ex)) {
                extended_poll::create::HOOK.install(&(*extension).create_cq_ex);
            }
            if has(offset_of!(Extension, create_qp_ex)) {
                replace(
                    &(*extension).create_qp_ex,
                    &entry.create_qp_ex,
                    hooks.create_qp_ex as usize,
                );
            }
        }
    }
    Some(id)
}

/// A null pointer says that the provider lacks the function, and stays null.
fn replace(pointer: &AtomicUsize, real: &AtomicUsize, hook: usize) {
    let before = pointer.load(Relaxed);
    if before != 0 && before != hook {
        real.store(before, Relaxed);
        pointer.store(hook, Release);
    }
}

/// Runs `close`, which frees the context, and then gives up its entry.
pub fn closing<T>(context: *mut Context, close: impl FnOnce(Option<ContextId>) -> T) -> T {
    let id = find(context);
    let entry = id.and_then(|id| WATCHED.get(id.0 as usize));
    entry.inspect(|entry| entry.context.store(CLOSING, Release));
    let result = close(id);
    entry.inspect(|entry| entry.context.store(0, Release));
    result
}
