//! Follows queue pairs through the DEVX commands that create, connect and destroy them.
//!
//! Each hook makes the real call exactly once with the program's arguments, which is also its
//! safety condition, and keeps the result and errno. Buffers are only read.

use core::ffi::c_int;
use core::sync::atomic::Ordering::*;

use fabwrap_record::shared::{Call, KIND_DC, Path, QpSlot, flag, mark};

use super::command::{self, *};
use super::{Object, publish_doorbell, query};
use crate::session::{self, Session};
use crate::sys;
use crate::verbs::abi::{Context, IBV_QPS_RESET, Qp};
use crate::verbs::context;
use crate::verbs::set_up::{created, enter, key_of, watch};
use crate::verbs::slots::{self, Key};
use crate::verbs::source::{self, Freshness, Library, Port};

const IBV_QPS_INIT: u32 = 1;
const IBV_QPS_RTR: u32 = 2;
pub const IBV_QPS_RTS: u32 = 3;
const IBV_QPS_ERR: u32 = 6;
const IBV_LINK_LAYER_ETHERNET: u8 = 2;

/// The type of the functions that modify or query an object.
pub type Exchange<T> = unsafe extern "C" fn(*mut T, *const u8, usize, *mut u8, usize) -> c_int;

/// `malloc` aligns objects to 16 bytes. Those that are close in memory get close cells.
pub fn hash(object: usize) -> u32 {
    (object >> 4) as u32
}

fn find(session: &Session, object: *mut Object) -> Option<&'static QpSlot> {
    session
        .mlx5
        .objects
        .find(hash(object as usize), |position| {
            let slot = session.shared.slots.get(position)?;
            let is_it =
                slot.direct.object.load(Relaxed) == object as u64 && slot.key.load(Relaxed) != 0;
            is_it.then_some(slot)
        })
}

fn list(session: &Session, slot: &QpSlot) -> Option<()> {
    let offset = core::ptr::from_ref(slot) as usize - session.shared.slots.as_ptr() as usize;
    let hash = hash(slot.direct.object.load(Relaxed) as usize);
    if !session
        .mlx5
        .objects
        .insert(hash, (offset / size_of::<QpSlot>()) as u32)
    {
        // Its destruction would go unseen, so it must not be followed at all.
        slots::retire(session, Key::of(slot));
        session.shared.head.status.note_overflow();
        return None;
    }
    Some(())
}

pub unsafe fn create(
    real: unsafe extern "C" fn(*mut Context, *const u8, usize, *mut u8, usize) -> *mut Object,
    context: *mut Context,
    input: *const u8,
    size: usize,
    output: *mut u8,
    room: usize,
) -> *mut Object {
    // SAFETY: see the top of the file.
    let object = unsafe { real(context, input, size, output, room) };
    if sys::keeping_errno(|| command::unchecked_opcode(input, size)) != Some(CREATE_QP) {
        return object;
    }
    created(Call::CreateDevxQp, object, |session| {
        // SAFETY: the library has accepted the context and both buffers.
        let (command, answer, id, source) = unsafe {
            (
                Command::accepted(input, size),
                Command::accepted(output, room),
                watch(session, context)?,
                source::of_device(session, context),
            )
        };
        let (number, service) = (answer.get(NUMBER)?, command.get(SERVICE)?);
        let slot = slots::open(session, Key::new(id, number), |slot| {
            slot.flags.store(flag::POSTS_UNSEEN, Relaxed);
            slot.number.store(number, Relaxed);
            slot.kind.store(kind(service), Relaxed);
            slot.source.store(source.into(), Relaxed);
            slot.direct.object.store(object as u64, Relaxed);
            slot.direct.add(mark::DEVX);
            publish_doorbell(slot, doorbell(session, context, command));
            enter(slot, IBV_QPS_RESET);
        })?;
        list(session, slot)
    })
}

/// The `ibv_qp_type` for a service type.
fn kind(service: u32) -> u8 {
    match service {
        0 => 2,
        1 => 3,
        2 => 4,
        3 => 9,
        5 => KIND_DC,
        _ => 0,
    }
}

fn doorbell(session: &Session, context: *mut Context, command: Command) -> Option<usize> {
    command.get(DOORBELL_MODE).filter(|&mode| mode == 0)?;
    let (region, offset) = (command.get(DOORBELL_REGION)?, command.doorbell_offset()?);
    session.mlx5.regions.doorbell(context, region, offset)
}

pub unsafe fn modify_object(
    real: Exchange<Object>,
    object: *mut Object,
    input: *const u8,
    size: usize,
    output: *mut u8,
    room: usize,
) -> c_int {
    let found = session::own().and_then(|session| Some((session, find(session, object)?)));
    let library = Library(c"mlx5dv_devx_obj_modify", real as usize);
    // SAFETY: see the top of the file.
    unsafe {
        modify(
            found,
            library,
            c"mlx5dv_devx_obj_query",
            object,
            (input, size),
            || real(object, input, size, output, room),
        )
    }
}

/// For a queue pair that verbs made and that commands connect.
pub unsafe fn modify_qp(
    real: Exchange<Qp>,
    qp: *mut Qp,
    input: *const u8,
    size: usize,
    output: *mut u8,
    room: usize,
) -> c_int {
    let library = Library(c"mlx5dv_devx_qp_modify", real as usize);
    // SAFETY: see the top of the file. The library reads `qp` without a check too.
    unsafe {
        let found = session::own().and_then(|session| {
            Some((
                session,
                slots::find(session, key_of(session, qp.as_ref()?)?)?,
            ))
        });
        // The library rewrites `wr_complete` here too, and it is not hooked again.
        found.inspect(|(_, slot)| crate::verbs::extended_send::mark_posts_unseen(slot));
        modify(
            found,
            library,
            c"mlx5dv_devx_qp_query",
            qp.cast(),
            (input, size),
            || real(qp, input, size, output, room),
        )
    }
}

/// # Safety
/// `found` must be the slot of `object`, and `call` must give `input` to the library.
unsafe fn modify(
    found: Option<(&Session, &'static QpSlot)>,
    library: Library,
    query_function: &core::ffi::CStr,
    object: *mut Object,
    (input, size): (*const u8, usize),
    call: impl FnOnce() -> c_int,
) -> c_int {
    let Some((session, slot)) = found else {
        return call();
    };
    sys::keeping_errno(|| {
        if matches!(
            command::unchecked_opcode(input, size),
            Some(TO_ERROR | TO_RESET)
        ) {
            query::at_end(session, slot);
        }
    });
    let result = call();
    if result != 0 {
        slot.failed_modify
            .note(if result == -1 { sys::errno() } else { result });
        return result;
    }
    sys::keeping_errno(|| {
        // SAFETY: the library has accepted the buffer.
        let command = unsafe { Command::accepted(input, size) };
        let state = match command.get(OPCODE)? {
            RST2INIT_QP => note_port(session, slot, library, command).map(|_| IBV_QPS_INIT),
            INIT2RTR_QP => note_peer(session, slot, library, command).map(|_| IBV_QPS_RTR),
            RTR2RTS_QP => note_timeouts(slot, command).map(|_| IBV_QPS_RTS),
            TO_ERROR => Some(IBV_QPS_ERR),
            TO_RESET => return reset(session, slot, object),
            _ => None,
        }?;
        slot.direct.add(mark::DEVX);
        enter(slot, state);
        if state == IBV_QPS_RTS {
            query::at_connection(session, slot, object, || library.function(query_function));
        }
        slot.revision.fetch_add(1, Release);
        Some(())
    });
    result
}

fn source(
    session: &Session,
    slot: &QpSlot,
    library: Library,
    (number, gid_index): (u8, u8),
    freshness: Freshness,
) -> Option<u16> {
    let port = Port {
        context: context::pointer(Key::of(slot).context())?,
        library,
        number,
    };
    // SAFETY: a live queue pair's context is open, and libmlx5 is linked with its libibverbs.
    Some(unsafe { source::of_port(session, port, gid_index, freshness) })
}

fn note_port(session: &Session, slot: &QpSlot, library: Library, command: Command) -> Option<()> {
    let freshness = Freshness::for_port_of(slot);
    let source = source(session, slot, library, (command.byte(PORT)?, 0), freshness)?;
    slot.source.store(source.into(), Relaxed);
    Some(())
}

fn note_peer(session: &Session, slot: &QpSlot, library: Library, command: Command) -> Option<()> {
    slot.mtu.store(command.byte(MTU)?, Relaxed);
    // A DC initiator gets neither a port nor a peer here.
    if slot.kind.load(Relaxed) == KIND_DC {
        return Some(());
    }
    let described = |index: usize| session.shared.head.sources.used().get(index)?.get();
    let initialised = described(slot.source.load(Relaxed) as usize).map(|source| source.port);
    let port = initialised
        .filter(|&port| port != 0)
        .or(command.byte(PORT))?;
    let address = (port, command.byte(GID_INDEX)?);
    let source = source(session, slot, library, address, Freshness::Now)?;
    // RoCE always has a route header, so the flag for it is left clear.
    let is_roce =
        described(source.into()).is_some_and(|it| it.link_layer == IBV_LINK_LAYER_ETHERNET);
    let is_global = is_roce || command.get(HAS_ROUTE_HEADER)? != 0;
    let path = Path {
        gid: command
            .remote_gid()
            .filter(|_| is_global)
            .map(u128::from_be_bytes),
        lid: command.get(REMOTE_LID)? as u16,
        service_level: command.byte(if is_roce {
            ETHERNET_PRIORITY
        } else {
            SERVICE_LEVEL
        })?,
        traffic_class: command
            .dscp()
            .map(|dscp| dscp << 2)
            .or(command.byte(TRAFFIC_CLASS))?,
        source,
    };
    slot.remote_number
        .store(command.get(REMOTE_NUMBER)?, Relaxed);
    slot.source.store(source.into(), Relaxed);
    slot.path.set(path);
    Some(())
}

fn note_timeouts(slot: &QpSlot, command: Command) -> Option<()> {
    slot.timeout.store(command.byte(TIMEOUT)?, Relaxed);
    slot.retry_count.store(command.byte(RETRY_COUNT)?, Relaxed);
    slot.rnr_retry.store(command.byte(RNR_RETRY)?, Relaxed);
    let known = flag::HAS_TIMEOUT | flag::HAS_RETRY_COUNT | flag::HAS_RNR_RETRY;
    slot.flags.fetch_or(known, Relaxed);
    Some(())
}

/// The next peer may be another, so the queue pair starts a new slot.
fn reset(session: &Session, old: &QpSlot, object: *mut Object) -> Option<()> {
    let (number, source) = (old.number.load(Relaxed), old.source.load(Relaxed));
    let flags = old.flags.load(Relaxed) & (flag::LASTING | flag::DATAGRAM);
    let queues = old.queues.each_ref().map(|queue| queue.load(Relaxed));
    let is_listed = find(session, object).is_some();
    let pass_on = super::inherit(old);
    let slot = slots::open(session, Key::of(old), |slot| {
        slot.flags.store(flags, Relaxed);
        slot.number.store(number, Relaxed);

        slot.source.store(source, Relaxed);
        for (cell, queue) in slot.queues.iter().zip(queues) {
            cell.store(queue, Relaxed);
        }
        slot.direct.object.store(object as u64, Relaxed);
        slot.direct.add(mark::DEVX);
        pass_on(slot);
        enter(slot, IBV_QPS_RESET);
    })?;
    if is_listed {
        list(session, slot)
    } else {
        Some(())
    }
}

pub unsafe fn destroy(
    real: unsafe extern "C" fn(*mut Object) -> c_int,
    object: *mut Object,
) -> c_int {
    let Some((session, slot)) =
        session::own().and_then(|session| Some((session, find(session, object)?)))
    else {
        // SAFETY: see the top of the file.
        return unsafe { real(object) };
    };
    sys::keeping_errno(|| query::at_end(session, slot));
    let mut result = 0;
    slots::retire_if(session, Key::of(slot), |_| {
        // SAFETY: see the top of the file.
        result = unsafe { real(object) };
        if result != 0 {
            slot.failed_destroy.note(result);
            // So that a second try is seen.
            list(session, slot);
        }
        result == 0
    });
    result
}
