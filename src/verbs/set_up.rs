//! Observes the calls that open devices and create, connect and destroy queue pairs.
//!
//! Each function makes the real call exactly once with the program's arguments, which is also its
//! safety condition, and keeps the result and errno. Hooks can nest, when another preload forwards
//! through `dlsym`, so noting something twice must do no harm.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::*;

use fabwrap_record::shared::{Call, QpSlot, flag};

use super::abi::*;
use super::slots::{self, Key};
use super::source::{self, Freshness, Library, Port};
use super::{context, datagram, extended_poll, extended_send};
use crate::session::{self, Moment, Session};
use crate::{mlx5, sys};

/// Passes on what a creating call returned, after noting its failure or giving it to `note`.
pub fn created<T>(
    call: Call,
    object: *mut T,
    note: impl FnOnce(&'static Session) -> Option<()>,
) -> *mut T {
    let errno = sys::errno();
    sys::keeping_errno(|| {
        let session = session::start(Moment::Unknown)?;
        if object.is_null() {
            session
                .shared
                .head
                .status
                .failures
                .get(call as usize)?
                .note(errno);
            return None;
        }
        note(session)
    });
    object
}

pub unsafe fn open_device(
    real: unsafe extern "C" fn(*mut Device) -> *mut Context,
    device: *mut Device,
) -> *mut Context {
    // SAFETY: see the top of the file.
    unsafe { opened(real(device)) }
}

/// For what any call that opens a device has just returned.
pub unsafe fn opened(context: *mut Context) -> *mut Context {
    created(Call::OpenDevice, context, |session| {
        session
            .shared
            .head
            .status
            .devices_opened
            .fetch_add(1, Relaxed);
        // SAFETY: the context has just been opened.
        unsafe { watch(session, context) }.map(drop)
    })
}

pub unsafe fn watch(session: &Session, context: *mut Context) -> Option<context::ContextId> {
    // SAFETY: up to the caller.
    let id = unsafe { context::watch(context) };
    if id.is_none() {
        session.shared.head.status.note_overflow();
    }
    id
}

pub unsafe fn close_device(
    real: unsafe extern "C" fn(*mut Context) -> c_int,
    context: *mut Context,
) -> c_int {
    context::closing(context, |id| {
        if let Some((session, id)) = session::own().zip(id) {
            slots::retire_all(session, id);
        }
        // SAFETY: see the top of the file.
        unsafe { real(context) }
    })
}

pub unsafe fn create_cq(
    real: unsafe extern "C" fn(*mut Context, c_int, usize, usize, c_int) -> *mut c_void,
    context: *mut Context,
    size: c_int,
    user: usize,
    channel: usize,
    vector: c_int,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    let cq = unsafe { real(context, size, user, channel, vector) };
    created(Call::CreateCq, cq, |_| {
        extended_poll::forget(cq as u64);
        None
    })
}

pub unsafe fn create_ah(
    real: unsafe extern "C" fn(*mut Pd, *mut AhAttr) -> *mut c_void,
    pd: *mut Pd,
    attr: *mut AhAttr,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    let handle = unsafe { real(pd, attr) };
    created(Call::CreateAh, handle, |session| {
        // SAFETY: the library has accepted both pointers.
        let path = unsafe {
            let port = Port {
                context: (*pd).context,
                library: Library(c"ibv_create_ah", real as usize),
                number: (*attr).port,
            };
            source::path(session, port, &*attr, Freshness::Recent)
        };
        datagram::note_handle(session, handle as usize, path);
        None
    })
}

pub unsafe fn destroy_ah(
    real: unsafe extern "C" fn(*mut c_void) -> c_int,
    handle: *mut c_void,
) -> c_int {
    // First, since another thread may get the address at once.
    if let Some(session) = session::current() {
        datagram::forget_handle(session, handle as usize);
    }
    // SAFETY: see the top of the file.
    unsafe { real(handle) }
}

pub unsafe fn create_qp(
    real: unsafe extern "C" fn(*mut Pd, *mut QpInit) -> *mut Qp,
    pd: *mut Pd,
    init: *mut QpInit,
) -> *mut Qp {
    // SAFETY: see the top of the file. On success both `init` and `qp` are valid.
    unsafe {
        let qp = real(pd, init);
        created(Call::CreateQp, qp, |session| {
            let flags = if (*init).signal_all != 0 {
                flag::SIGNAL_ALL
            } else {
                0
            };
            open_slot(session, qp, flags).map(drop)
        })
    }
}

pub unsafe fn create_qp_ex(
    real: CreateQpEx,
    context: *mut Context,
    init: *mut QpInitEx,
) -> *mut Qp {
    // SAFETY: see the top of the file.
    unsafe { created_ex(real(context, init), init) }
}

/// For what any call that takes an `ibv_qp_init_attr_ex` has just returned.
pub unsafe fn created_ex(qp: *mut Qp, init: *mut QpInitEx) -> *mut Qp {
    // SAFETY: on success both `init` and `qp` are valid.
    unsafe {
        created(Call::CreateQp, qp, |session| {
            let mut flags = extended_send::flags_for(init);
            if (*init).signal_all != 0 {
                flags |= flag::SIGNAL_ALL;
            }
            open_slot(session, qp, flags).map(drop)
        })
    }
}

/// Contexts whose opening the shim did not see are watched from their first queue pair on.
pub unsafe fn key_of(session: &Session, qp: &Qp) -> Option<Key> {
    // SAFETY: a live queue pair's context is open.
    Some(Key::new(unsafe { watch(session, qp.context) }?, qp.number))
}

pub unsafe fn open_slot(session: &Session, qp: *mut Qp, mut flags: u32) -> Option<&'static QpSlot> {
    // SAFETY: the queue pair is live, and so its context is open.
    let (qp, key, source) = unsafe {
        (
            &*qp,
            key_of(session, &*qp)?,
            source::of_device(session, (*qp).context),
        )
    };
    if qp.kind == IBV_QPT_UD {
        flags |= flag::DATAGRAM;
        datagram::reserve_flows(session);
    }
    if qp.srq != 0 {
        flags |= flag::SHARES_RECEIVES;
    }
    let queues = [qp.send_cq as u64, qp.recv_cq as u64];
    if queues.into_iter().any(extended_poll::is_anonymous) {
        flags |= flag::COMPLETIONS_UNSEEN;
    }
    slots::open(session, key, |slot| {
        slot.flags.store(flags, Relaxed);
        slot.number.store(qp.number, Relaxed);
        slot.kind.store(qp.kind as u8, Relaxed);
        slot.source.store(source.into(), Relaxed);
        for (cell, queue) in slot.queues.iter().zip(queues) {
            cell.store(queue, Relaxed);
        }
        enter(slot, IBV_QPS_RESET);
    })
}

pub fn enter(slot: &QpSlot, state: u32) {
    if let Some(entered) = slot.entered.get(state as usize) {
        entered.store(sys::now(), Relaxed);
    }
}

pub unsafe fn modify_qp(
    real: unsafe extern "C" fn(*mut Qp, *mut QpAttr, u32) -> c_int,
    qp: *mut Qp,
    attr: *mut QpAttr,
    mask: u32,
) -> c_int {
    // SAFETY: see the top of the file. The library has read `qp`, and on success `attr`.
    unsafe {
        let library = Library(c"ibv_modify_qp", real as usize);
        let result = extended_send::keeping_hooks(qp, library, || real(qp, attr, mask));
        let errno = if result == -1 { sys::errno() } else { result };
        sys::keeping_errno(|| {
            let session = session::start(Moment::Unknown)?;
            // One that a vendor's library created may be posted to in ways that are not seen.
            let mut slot = slots::find(session, key_of(session, qp.as_ref()?)?)
                .or_else(|| open_slot(session, qp, flag::POSTS_UNSEEN))?;
            if result != 0 {
                slot.failed_modify.note(errno);
                return None;
            }
            if mask & IBV_QP_STATE != 0 && (*attr).state == IBV_QPS_RESET {
                // A reset drops what was outstanding, and the next peer may be another.
                let pass_on = mlx5::inherit(slot);
                slot = open_slot(session, qp, slot.flags.load(Relaxed) & flag::LASTING)?;
                pass_on(slot);
            }
            note_path(session, slot, (*qp).context, library, &*attr, mask);
            note_attributes(slot, &*attr, mask);
            mlx5::modified_by_verbs(session, slot, qp, &*attr, mask);
            Some(())
        });
        result
    }
}

unsafe fn note_path(
    session: &Session,
    slot: &QpSlot,
    context: *mut Context,
    library: Library,
    attr: &QpAttr,
    mask: u32,
) {
    let port = |number| Port {
        context,
        library,
        number,
    };
    if mask & IBV_QP_PORT != 0 {
        let freshness = Freshness::for_port_of(slot);
        // SAFETY: the context is open.
        let source = unsafe { source::of_port(session, port(attr.port), 0, freshness) };
        slot.source.store(source.into(), Relaxed);
    }
    if mask & IBV_QP_AV != 0 {
        let sources = session.shared.head.sources.used();
        let initialised = sources
            .get(slot.source.load(Relaxed) as usize)
            .and_then(|cell| cell.get());
        let number = initialised.map(|it| it.port).filter(|&it| it != 0);
        let port = port(number.unwrap_or(attr.path.port));
        // SAFETY: the context is open.
        let path = unsafe { source::path(session, port, &attr.path, Freshness::Now) };
        slot.source.store(path.source.into(), Relaxed);
        slot.path.set(path);
    }
}

fn note_attributes(slot: &QpSlot, attr: &QpAttr, mask: u32) {
    if mask & IBV_QP_DEST_QPN != 0 {
        slot.remote_number.store(attr.remote_number, Relaxed);
    }
    for (bit, cell, value, known) in [
        (IBV_QP_PATH_MTU, &slot.mtu, attr.mtu as u8, 0),
        (
            IBV_QP_TIMEOUT,
            &slot.timeout,
            attr.timeout,
            flag::HAS_TIMEOUT,
        ),
        (
            IBV_QP_RETRY_CNT,
            &slot.retry_count,
            attr.retry_count,
            flag::HAS_RETRY_COUNT,
        ),
        (
            IBV_QP_RNR_RETRY,
            &slot.rnr_retry,
            attr.rnr_retry,
            flag::HAS_RNR_RETRY,
        ),
    ] {
        if mask & bit != 0 {
            cell.store(value, Relaxed);
            slot.flags.fetch_or(known, Relaxed);
        }
    }
    if mask & IBV_QP_STATE != 0 {
        enter(slot, attr.state);
    }
    slot.revision.fetch_add(1, Release);
}

pub unsafe fn destroy_qp(real: unsafe extern "C" fn(*mut Qp) -> c_int, qp: *mut Qp) -> c_int {
    // SAFETY: the queue pair is live until the real call.
    let key =
        unsafe { qp.as_ref() }.and_then(|qp| Some(Key::new(context::find(qp.context)?, qp.number)));
    let mut result = 0;
    let mut destroy = |slot: Option<&QpSlot>| {
        // SAFETY: see the top of the file.
        result = unsafe { real(qp) };
        if let Some(slot) = slot.filter(|_| result != 0) {
            slot.failed_destroy.note(result);
        }
        result == 0
    };
    match session::own().zip(key) {
        Some((session, key)) => slots::retire_if(session, key, destroy),
        None => _ = destroy(None),
    }
    result
}
