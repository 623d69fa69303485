//! Borrows a thread that waits in UCX for the agent's questions, since the shim has none of its own.
//!
//! The function is not exported. Its callers are diverted only if queries are allowed, so that
//! UCX's polling is otherwise left entirely alone.

use core::ffi::{c_uint, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use fabwrap_record::launch::Queries;

use super::query;
use crate::loader::{Diversion, real_function};
use crate::{session, sys};

static REAL: AtomicUsize = AtomicUsize::new(0);

pub fn diversion() -> Option<Diversion> {
    (query::allowed() != Queries::Off).then_some(Diversion {
        name: c"ucp_worker_progress",
        entry: progress as *const () as usize,
        real: &REAL,
    })
}

unsafe extern "C" fn progress(worker: *mut c_void) -> c_uint {
    let real = real_function(&REAL);
    // SAFETY: the real function is stored before any caller is diverted, and gets its own argument.
    let events =
        unsafe { transmute::<usize, unsafe extern "C" fn(*mut c_void) -> c_uint>(real)(worker) };
    let is_asked =
        |session: &session::Session| session.shared.head.status.has_questions.load(Relaxed) != 0;
    if events == 0 && session::current().is_some_and(is_asked) {
        sys::keeping_errno(|| session::own().map(query::answer_questions));
    }
    events
}
