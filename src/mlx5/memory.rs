//! Remembers the regions that are registered for DEVX, since a command names its doorbell record
//! by a region's id and an offset.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};

use fabwrap_record::shared::{Call, MAX_QUEUE_PAIRS};

use crate::index::probe;
use crate::session::{self, Session};
use crate::verbs::abi::Context;
use crate::verbs::set_up::created;

/// `mlx5dv_devx_umem`.
#[repr(C)]
pub struct Region {
    id: u32,
}

/// The start of `mlx5dv_devx_umem_in`.
#[repr(C)]
pub struct RegionRequest {
    start: usize,
    size: usize,
    _access: u32,
    _page_sizes: u64,
    mask: u64,
}

/// The start is then an offset into a buffer of another device, such as a GPU.
const MASK_DMABUF: u64 = 1;

const NEVER_USED: usize = 0;
const VACANT: usize = 1;

struct Entry {
    /// The library's object, or one of the two values above.
    region: AtomicUsize,
    context: AtomicUsize,
    start: AtomicUsize,
    size: AtomicUsize,
    id: AtomicU32,
}

/// UCX registers one for each queue pair.
pub struct Regions([Entry; 2 * MAX_QUEUE_PAIRS]);

impl Regions {
    fn with_id(&self, id: u32) -> impl Iterator<Item = &Entry> {
        probe(&self.0, id)
            .take_while(|entry| entry.region.load(Acquire) != NEVER_USED)
            .filter(move |entry| entry.id.load(Relaxed) == id)
    }

    fn find(&self, context: *mut Context, id: u32) -> Option<&Entry> {
        self.with_id(id)
            .find(|entry| entry.context.load(Acquire) == context as usize)
    }

    /// The address of the doorbell record at `offset`, if it lies within a region of host memory.
    pub fn doorbell(&self, context: *mut Context, id: u32, offset: usize) -> Option<usize> {
        let entry = self.find(context, id)?;
        let fits = offset.checked_add(8)? <= entry.size.load(Relaxed);
        entry
            .start
            .load(Relaxed)
            .checked_add(offset)
            .filter(|_| fits)
    }
}

/// # Safety
/// `region` must be null or just registered.
unsafe fn registered(
    context: *mut Context,
    region: *mut Region,
    range: impl FnOnce() -> [usize; 2],
) -> *mut Region {
    created(Call::RegisterDevxMemory, region, |session: &Session| {
        // SAFETY: up to the caller.
        let (regions, id) = (&session.mlx5.regions, unsafe { (*region).id });
        let take = |entry: &&Entry| {
            let fill = |held| (held <= VACANT).then_some(region as usize);
            entry.region.fetch_update(AcqRel, Acquire, fill).is_ok()
        };
        // A context that was closed may have left one with the same address and id.
        let Some(entry) = regions
            .find(context, id)
            .or_else(|| probe(&regions.0, id).find(take))
        else {
            session.shared.head.status.note_overflow();
            return None;
        };
        let [start, size] = range();
        entry.region.store(region as usize, Relaxed);
        entry.id.store(id, Relaxed);
        entry.start.store(start, Relaxed);
        entry.size.store(size, Relaxed);
        entry.context.store(context as usize, Release);
        Some(())
    })
}

pub unsafe fn register(
    real: unsafe extern "C" fn(*mut Context, usize, usize, u32) -> *mut Region,
    context: *mut Context,
    start: usize,
    size: usize,
    access: u32,
) -> *mut Region {
    // SAFETY: the program's own call.
    unsafe {
        registered(context, real(context, start, size, access), || {
            [start, size]
        })
    }
}

pub unsafe fn register_ex(
    real: unsafe extern "C" fn(*mut Context, *mut RegionRequest) -> *mut Region,
    context: *mut Context,
    request: *mut RegionRequest,
) -> *mut Region {
    // SAFETY: the program's own call. The request is read only once the library has accepted it.
    unsafe {
        registered(context, real(context, request), || {
            match (*request).mask & MASK_DMABUF {
                0 => [(*request).start, (*request).size],
                _ => [0, 0],
            }
        })
    }
}

pub unsafe fn deregister(
    real: unsafe extern "C" fn(*mut Region) -> c_int,
    region: *mut Region,
) -> c_int {
    // First, since another thread may get the id as soon as it is free.
    // SAFETY: the region is live until the real call.
    if let Some((session, live)) = session::own().zip(unsafe { region.as_ref() }) {
        let mut entries = session.mlx5.regions.with_id(live.id);
        if let Some(entry) = entries.find(|entry| entry.region.load(Relaxed) == region as usize) {
            entry.context.store(0, Relaxed);
            entry.region.store(VACANT, Release);
        }
    }
    // SAFETY: the program's own call.
    unsafe { real(region) }
}
