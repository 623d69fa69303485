//! Counts asynchronous events as the program reads them. Reading them here would take them away.

use core::ffi::c_int;

use fabwrap_record::shared::EventKey;

use super::abi::*;
use super::source;
use crate::{session, sys};

/// # Safety
/// The arguments must be valid for `real`.
pub unsafe fn get_async_event(
    real: unsafe extern "C" fn(*mut Context, *mut AsyncEvent) -> c_int,
    context: *mut Context,
    event: *mut AsyncEvent,
) -> c_int {
    let known = sys::keeping_errno(|| {
        let session = session::own()?;
        // SAFETY: the context is open now. It may be closed by the time that the call returns.
        Some((session, unsafe { source::of_device(session, context) }))
    });
    // SAFETY: up to the caller.
    let result = unsafe { real(context, event) };
    if let Some((session, source)) = known.filter(|_| result == 0) {
        // SAFETY: the call has filled the event in.
        let (port, kind) = unsafe { ((*event).port, (*event).kind) };
        let port = if IBV_EVENT_PORT_KINDS.contains(&kind) {
            port as u8
        } else {
            0
        };
        let status = &session.shared.head.status;
        if !IBV_EVENT_ROUTINE_KINDS.contains(&kind)
            && !status.events.note(EventKey {
                source,
                port,
                kind: kind as u8,
            })
        {
            status.note_overflow();
        }
    }
    result
}
