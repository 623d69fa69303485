//! Borrows a thread that waits in UCX for the agent's questions, since the shim has none of its own.
//!
//! Its callers are diverted only if queries are allowed, so that UCX's polling is otherwise left
//! entirely alone.

use core::ffi::{c_uint, c_void};
use core::sync::atomic::Ordering::Relaxed;

use fabwrap_record::launch::Queries;

use super::query;
use crate::{session, sys};

pub fn may_query() -> bool {
    query::allowed() != Queries::Off
}

pub unsafe fn progress(
    real: unsafe extern "C" fn(*mut c_void) -> c_uint,
    worker: *mut c_void,
) -> c_uint {
    // SAFETY: the real function gets the program's own argument.
    let events = unsafe { real(worker) };
    let is_asked =
        |session: &session::Session| session.shared.head.status.has_questions.load(Relaxed) != 0;
    if events == 0 && session::current().is_some_and(is_asked) {
        sys::keeping_errno(|| session::own().map(query::answer_questions));
    }
    events
}
