//! The parts of libibverbs' structures that the shim reads. A test checks them against the header.
//!
//! Structures that end early do so before a pthread type, whose size differs between
//! architectures, or before fields that an older library may not have.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU32, AtomicUsize};

#[repr(C)]
pub struct Device {
    _ops: [usize; 2],
    _types: [c_int; 2],
    pub name: [u8; 64],
}

#[repr(C)]
pub struct Context {
    pub device: *const Device,
    _before_poll: [usize; 11],
    pub poll_cq: AtomicUsize,
    _before_post: [usize; 13],
    pub post_send: AtomicUsize,
    pub post_recv: AtomicUsize,
    _last_ops: [usize; 5],
    _descriptors: [c_int; 3],
    _mutex: libc::pthread_mutex_t,
    /// All ones if an [`Extension`] lies before this structure.
    pub abi_compat: usize,
}

/// The end of `verbs_context`, which grows towards lower addresses.
#[repr(C)]
pub struct Extension {
    pub create_cq_ex: AtomicUsize,
    _flows: [usize; 7],
    pub create_qp_ex: AtomicUsize,
    _between: [usize; 5],
    /// Size of the whole `verbs_context`, the context included.
    pub size: usize,
}

#[repr(C)]
pub struct Pd {
    pub context: *mut Context,
}

/// The start of `ibv_mr_init_attr`.
#[repr(C)]
pub struct MrInit {
    pub length: usize,
    _access: c_int,
    pub mask: u64,
}

pub const IBV_REG_MR_MASK_FD: u64 = 1 << 2;

#[repr(C)]
pub struct Qp {
    pub context: *mut Context,
    _qp_context: usize,
    _pd: usize,
    pub send_cq: usize,
    pub recv_cq: usize,
    pub srq: usize,
    _handle: u32,
    pub number: u32,
    _state: u32,
    pub kind: u32,
}

/// `wr_atomic_write` and `wr_flush` follow, in libraries that have them.
#[repr(C)]
pub struct QpEx {
    pub base: Qp,
    _events: Events,
    _mask: u64,
    _id: u64,
    pub flags: u32,
    pub compare_and_swap: AtomicUsize,
    pub fetch_and_add: AtomicUsize,
    pub bind_window: AtomicUsize,
    pub invalidate: AtomicUsize,
    pub read: AtomicUsize,
    pub write: AtomicUsize,
    pub write_immediate: AtomicUsize,
    pub send: AtomicUsize,
    pub send_immediate: AtomicUsize,
    pub send_invalidate: AtomicUsize,
    pub send_segmented: AtomicUsize,
    pub set_address: AtomicUsize,
    _set_srq_number: AtomicUsize,
    pub set_inline: AtomicUsize,
    pub set_inline_list: AtomicUsize,
    pub set_buffer: AtomicUsize,
    pub set_buffer_list: AtomicUsize,
    _start: AtomicUsize,
    pub complete: AtomicUsize,
    pub abort: AtomicUsize,
}

/// How a queue pair or completion queue counts the events that have been acknowledged.
#[repr(C)]
struct Events {
    _mutex: UnsafeCell<libc::pthread_mutex_t>,
    _condition: UnsafeCell<libc::pthread_cond_t>,
    _counts: [AtomicU32; 2],
}

pub const IBV_WC_EX_WITH_BYTE_LEN: u64 = 1;
pub const IBV_WC_EX_WITH_QP_NUM: u64 = 1 << 2;
pub const IBV_WC_EX_WITH_SRC_QP: u64 = 1 << 3;

#[repr(C)]
pub struct CqInitEx {
    _before_fields: [usize; 4],
    pub fields: u64,
}

#[repr(C)]
pub struct CqEx {
    pub context: *mut Context,
    _pointers: [usize; 2],
    _handle_and_size: [u32; 2],
    _events: Events,
    _mask: u32,
    pub status: u32,
    _id: u64,
    pub start_poll: AtomicUsize,
    pub next_poll: AtomicUsize,
    _end_poll: usize,
    pub read_opcode: Option<ReadField>,
    pub read_vendor_error: Option<ReadField>,
    pub read_length: Option<ReadField>,
    _read_immediate: usize,
    pub read_qp_number: Option<ReadField>,
    pub read_source_number: Option<ReadField>,
}

#[repr(C)]
pub struct QpInit {
    _pointers: [usize; 4],
    _capacities: [u32; 5],
    _kind: u32,
    pub signal_all: c_int,
}

#[repr(C)]
pub struct QpInitEx {
    _pointers: [usize; 4],
    _capacities: [u32; 5],
    _kind: u32,
    pub signal_all: c_int,
    pub mask: u32,
    _optional: [usize; 8],
    /// Only if the mask says so.
    pub send_operations: u64,
}

#[repr(C, align(8))]
pub struct AhAttr {
    pub gid: [u8; 16],
    _flow_label: u32,
    pub gid_index: u8,
    _hop_limit: u8,
    pub traffic_class: u8,
    _padding: u8,
    pub lid: u16,
    pub service_level: u8,
    _path_bits: u8,
    _rate: u8,
    pub is_global: u8,
    pub port: u8,
}

#[repr(C)]
pub struct QpAttr {
    pub state: u32,
    _current_state: u32,
    pub mtu: u32,
    _before_destination: [u32; 4],
    pub remote_number: u32,
    _access_and_capacities: [u32; 6],
    pub path: AhAttr,
    _alternate_path: AhAttr,
    _before_port: [u8; 9],
    pub port: u8,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
}

/// Longer than any library's `ibv_port_attr`, since the library fills it.
#[repr(C, align(8))]
pub struct PortAttr {
    _before_mtu: [u32; 2],
    pub active_mtu: u32,
    _before_lid: [u16; 11],
    pub lid: u16,
    _sm_lid: u16,
    pub lmc: u8,
    _before_link_layer: [u8; 7],
    pub link_layer: u8,
    _room: [u8; 81],
}

#[repr(C)]
pub struct AsyncEvent {
    /// Only for an event about a port.
    pub port: c_int,
    _rest_of_union: c_int,
    pub kind: u32,
}

#[repr(C)]
pub struct Sge {
    _address: u64,
    pub length: u32,
    _key: u32,
}

#[repr(C)]
pub struct InlineBuffer {
    _address: usize,
    pub length: usize,
}

#[repr(C)]
pub struct SendWr {
    _id: u64,
    pub next: *const SendWr,
    pub sges: *const Sge,
    pub sge_count: c_int,
    pub opcode: u32,
    pub flags: u32,
    _immediate: u32,
    /// These two are meaningful for datagrams only.
    pub ah: usize,
    pub remote_number: u32,
}

#[repr(C)]
pub struct RecvWr {
    _id: u64,
    pub next: *const RecvWr,
}

#[repr(C)]
pub struct Completion {
    _id: u64,
    pub status: u32,
    pub opcode: u32,
    pub vendor_error: u32,
    pub length: u32,
    _immediate: u32,
    pub qp_number: u32,
    pub source_number: u32,
    _rest: [u32; 3],
}

pub type PostSend = unsafe extern "C" fn(*mut Qp, *const SendWr, *mut *const SendWr) -> c_int;
pub type PostRecv = unsafe extern "C" fn(*mut Qp, *const RecvWr, *mut *const RecvWr) -> c_int;
pub type PollCq = unsafe extern "C" fn(*mut c_void, c_int, *mut Completion) -> c_int;
pub type CreateQpEx = unsafe extern "C" fn(*mut Context, *mut QpInitEx) -> *mut Qp;
pub type QpToQpEx = unsafe extern "C" fn(*mut Qp) -> *const QpEx;
pub type ReadField = unsafe extern "C" fn(*const CqEx) -> u32;
pub type QueryPort = unsafe extern "C" fn(*mut Context, u8, *mut PortAttr) -> c_int;
pub type QueryGid = unsafe extern "C" fn(*mut Context, u8, c_int, *mut u128) -> c_int;

pub const IBV_EVENT_PORT_KINDS: [u32; 7] = [9, 10, 11, 12, 13, 17, 18];
/// Connection established, send queue drained, receive queue low, last request reached.
pub const IBV_EVENT_ROUTINE_KINDS: [u32; 4] = [4, 5, 15, 16];
pub const IBV_WR_RDMA_READ: u32 = 4;
pub const IBV_QPT_UD: u32 = 4;
pub const IBV_QPS_RESET: u32 = 0;
pub const IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 1 << 6;
pub const IBV_QP_EX_WITH_FLUSH: u64 = 1 << 11;
pub const IBV_QP_EX_WITH_ATOMIC_WRITE: u64 = 1 << 12;
pub const IBV_QP_STATE: u32 = 1;
pub const IBV_QP_PORT: u32 = 1 << 5;
pub const IBV_QP_AV: u32 = 1 << 7;
pub const IBV_QP_PATH_MTU: u32 = 1 << 8;
pub const IBV_QP_TIMEOUT: u32 = 1 << 9;
pub const IBV_QP_RETRY_CNT: u32 = 1 << 10;
pub const IBV_QP_RNR_RETRY: u32 = 1 << 11;
pub const IBV_QP_DEST_QPN: u32 = 1 << 20;
pub const IBV_SEND_SIGNALED: u32 = 1 << 1;
pub const IBV_WR_ATOMIC_FETCH_AND_ADD: u32 = 6;
pub const IBV_WR_SEND_WITH_INV: u32 = 9;
pub const IBV_WR_TSO: u32 = 10;
pub const IBV_WC_WR_FLUSH_ERR: u32 = 5;
pub const IBV_WC_RECV: u32 = 128;
pub const IBV_WC_RECV_RDMA_WITH_IMM: u32 = 129;
pub const IBV_WC_TM_RECV: u32 = 133;
pub const IBV_WC_TM_NO_TAG: u32 = 134;

#[cfg(test)]
mod tests;
