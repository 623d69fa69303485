//! Observes what libmlx5 adds to devices and queue pairs that verbs knows too.
//!
//! Each hook makes the real call exactly once with the program's arguments, which is also its
//! safety condition, and keeps the result and errno.

use core::ffi::{c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::Ordering::*;

use fabwrap_record::shared::{KIND_DC, QpSlot, mark};

use super::devx::IBV_QPS_RTS;
use super::{publish_doorbell, query};
use crate::session::{self, Session};
use crate::verbs::abi::{Context, Device, IBV_QP_STATE, Pd, Qp, QpAttr, QpInitEx};
use crate::verbs::{extended_send, registered_dma_buf, set_up, slots};
use crate::{loader, sys};

/// The start of `mlx5dv_qp_init_attr`.
#[repr(C)]
pub struct VendorInit {
    mask: u64,
}

/// The start of `mlx5dv_obj`.
#[repr(C)]
pub struct Objects {
    qp: *mut Qp,
    /// An `mlx5dv_qp`, which starts with the doorbell record's address.
    description: *const usize,
}

const MASK_DC: u64 = 1 << 1;
const OBJECT_QP: u64 = 1;

/// # Safety
/// `qp` must be null or live.
unsafe fn slot_of(qp: *mut Qp) -> Option<&'static QpSlot> {
    let session = session::own()?;
    // SAFETY: up to the caller.
    slots::find(session, unsafe { set_up::key_of(session, qp.as_ref()?) }?)
}

pub unsafe fn open_device(
    real: unsafe extern "C" fn(*mut Device, usize) -> *mut Context,
    device: *mut Device,
    attr: usize,
) -> *mut Context {
    // SAFETY: see the top of the file.
    let context = unsafe { real(device, attr) };
    // A failure only says that the device has no DEVX, and `ibv_open_device` follows.
    if context.is_null() {
        return context;
    }
    // SAFETY: it has just been opened.
    unsafe { set_up::opened(context) }
}

#[allow(clippy::too_many_arguments, reason = "libmlx5's signature")]
pub unsafe fn reg_dmabuf_mr(
    real: unsafe extern "C" fn(*mut Pd, u64, usize, u64, c_int, c_int, c_int) -> *mut c_void,
    pd: *mut Pd,
    offset: u64,
    length: usize,
    iova: u64,
    fd: c_int,
    access: c_int,
    vendor_access: c_int,
) -> *mut c_void {
    // SAFETY: see the top of the file.
    registered_dma_buf(unsafe { real(pd, offset, length, iova, fd, access, vendor_access) })
}

pub unsafe fn create_qp(
    real: unsafe extern "C" fn(*mut Context, *mut QpInitEx, *mut VendorInit) -> *mut Qp,
    context: *mut Context,
    init: *mut QpInitEx,
    vendor: *mut VendorInit,
) -> *mut Qp {
    // SAFETY: see the top of the file. With a queue pair made, `vendor` is null or valid.
    unsafe {
        let qp = set_up::created_ex(real(context, init, vendor), init);
        // The vendor's own builders are not hooked.
        slot_of(qp).inspect(|slot| extended_send::mark_posts_unseen(slot));
        if let Some(slot) = slot_of(qp)
            && vendor
                .as_ref()
                .is_some_and(|vendor| vendor.mask & MASK_DC != 0)
        {
            slot.kind.store(KIND_DC, Relaxed);
            slot.revision.fetch_add(1, Release);
        }
        qp
    }
}

/// A program asks this way for a queue pair's buffers, to write requests into them itself.
pub unsafe fn init_obj(
    real: unsafe extern "C" fn(*mut Objects, u64) -> c_int,
    objects: *mut Objects,
    kinds: u64,
) -> c_int {
    // SAFETY: see the top of the file. On success the library has used both pointers.
    unsafe {
        let result = real(objects, kinds);
        if result == 0
            && kinds & OBJECT_QP != 0
            && let Some(slot) = slot_of((*objects).qp)
        {
            publish_doorbell(slot, Some(*(*objects).description));
            slot.revision.fetch_add(1, Release);
        }
        result
    }
}

/// Takes what a reset keeps from a slot, and returns what gives it to the next.
pub fn inherit(old: &QpSlot) -> impl FnOnce(&QpSlot) + use<> {
    let (kind, doorbell) = (old.kind.load(Relaxed), old.direct.doorbell.load(Relaxed));
    let marks = old.direct.marks.load(Relaxed) & (mark::DIRECT | mark::HAS_DOORBELL);
    move |new| {
        new.direct.doorbell.store(doorbell, Relaxed);
        new.kind.store(kind, Relaxed);
        new.direct.add(marks);
    }
}

/// After `ibv_modify_qp`, since the vendor's driver may have replaced the traffic class.
///
/// # Safety
/// `qp` must be live, and `slot` its own.
pub unsafe fn modified_by_verbs(
    session: &Session,
    slot: &QpSlot,
    qp: *mut Qp,
    attr: &QpAttr,
    mask: u32,
) {
    if mask & IBV_QP_STATE == 0 || attr.state != IBV_QPS_RTS {
        return;
    }
    sys::keeping_errno(|| {
        query::at_connection(session, slot, qp.cast(), || {
            // Only the copy of libmlx5 that drives a device claims it.
            let is_supported = loader::only_definition(c"mlx5dv_is_supported")?;
            // SAFETY: the function has this signature, and only compares a pointer of the device.
            let is_mlx5 = unsafe {
                transmute::<usize, unsafe extern "C" fn(*const Device) -> bool>(is_supported)(
                    (*(*qp).context).device,
                )
            };
            loader::only_definition(c"mlx5dv_devx_qp_query").filter(|_| is_mlx5)
        });
    });
    slot.revision.fetch_add(1, Release);
}
