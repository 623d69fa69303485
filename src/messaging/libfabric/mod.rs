//! Watches libfabric's reliable connectionless endpoints, which MPI and NCCL's plugin use.
//!
//! Only `fi_fabric` has a symbol. All else goes through tables of functions, whose entries are replaced in place:
//! providers tell their objects apart by the tables' addresses. A table may also serve objects that the shim does
//! not know, such as a provider's inner ones, and calls on those pass unobserved.
//!
//! Each hook makes the real call exactly once with the program's arguments, which is also its safety condition.

mod abi;
mod data;

use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::route::RouteText;
use super::{Object, Watch};
use crate::sys;
use crate::verbs::pointers::PointerHook;
use abi::*;

/// More than any provider's address with a fixed length.
const LONGEST_ADDRESS: usize = 256;

/// The part of an [`Object`] that only libfabric needs.
pub struct Details {
    /// Of a queue's entries, or of a vector's addresses.
    size: AtomicU32,
    /// Of an endpoint and its vector.
    route: AtomicU32,
    /// The `sa_family_t` of their addresses, if those are socket addresses. A provider may also accept shorter ones.
    family: AtomicU32,
    /// An endpoint's address vector.
    vector: AtomicU64,
    /// How many addresses a vector was given.
    inserted: AtomicU64,
    /// For an endpoint's sends and receives: the flags of calls that take none, and those that every call has in effect.
    default_flags: [AtomicU64; 2],
    implied_flags: [AtomicU64; 2],
    /// Without `FI_DIRECTED_RECV` a receive's source means nothing.
    caps: AtomicU64,
}

impl Details {
    pub fn clear(&self) {
        self.size.store(0, Relaxed);
        let words = [&self.vector, &self.inserted, &self.caps].into_iter();
        (words.chain(&self.default_flags).chain(&self.implied_flags))
            .for_each(|it| it.store(0, Relaxed));
    }
}

/// False if calls may go past the shim. An older, shorter table lacks the later functions.
unsafe fn install(table: Table, hooks: &[(usize, &PointerHook)]) -> bool {
    hooks.iter().all(|&(place, hook)| {
        // SAFETY: a table starts with its size, and consists of aligned words.
        unsafe {
            table.is_null()
                || table.read() <= place * size_of::<usize>()
                || (sys::is_writable(table.add(place)) == Some(true)
                    && hook.install(AtomicUsize::from_ptr(table.add(place))))
        }
    })
}

/// Passes on a call's status, after `note` has seen what it made.
unsafe fn opened(
    status: c_int,
    object: *mut *mut Fid,
    note: impl FnOnce(&Fid) -> Option<()>,
) -> c_int {
    if status == 0 {
        // SAFETY: the call has just put its new object there.
        sys::keeping_errno(|| note(unsafe { (*object).as_ref() }?));
    }
    status
}

unsafe fn watch_fabric(fid: &Fid) -> Option<()> {
    let hooks = [
        (fabric::domain, &open_domain::HOOK),
        (fabric::domain2, &open_domain2::HOOK),
    ];
    // SAFETY: it is a fabric.
    unsafe { install(fid.ops, &hooks) }.then_some(())
}

unsafe fn watch_domain(fid: &Fid) -> Option<()> {
    let hooks = [
        (domain::av_open, &open_vector::HOOK),
        (domain::cq_open, &open_queue::HOOK),
        (domain::endpoint, &open_endpoint::HOOK),
        (domain::endpoint2, &open_endpoint2::HOOK),
    ];
    // SAFETY: it is a domain.
    unsafe { install(fid.ops, &hooks) }.then_some(())
}

/// An object is added only if all its `hooks` are in place and its `fi_close` will be seen, since an object of
/// another layout may reuse its memory.
unsafe fn add(
    fid: &Fid,
    hooks: &[(usize, &PointerHook)],
    fill: impl FnOnce(Watch, &Object) -> Option<()>,
) -> Option<()> {
    Watch::start(|watch| {
        // SAFETY: the hooks are for the object's class.
        let is_hooked = unsafe {
            install(fid.basics, &[(basics::close, &close::HOOK)]) && install(fid.ops, hooks)
        };
        watch.or_overflow(is_hooked.then_some(()))?;
        fill(watch, watch.add_object(core::ptr::from_ref(fid) as usize)?)
    });
    Some(())
}

unsafe fn add_queue(fid: &Fid, attr: *const CqAttr) -> Option<()> {
    // SAFETY: the queue has just been made from these.
    unsafe {
        let format = (!attr.is_null()).then(|| (*attr).format)?;
        let size = *ENTRY_SIZES
            .get(format as usize)
            .filter(|&&size| size != 0)?;
        add(fid, data::QUEUE, |_, queue| {
            queue.libfabric.size.store(size, Relaxed);
            Some(())
        })
    }
}

/// Connected endpoints are left to the hooks of verbs, and to TCP.
unsafe fn add_endpoint(fid: &Fid, info: *const Info) -> Option<()> {
    // SAFETY: the endpoint has just been made from this.
    unsafe {
        let info = info.as_ref()?;
        let is_understood =
            *info.endpoint.as_ref()? == EP_RDM && is_of_fixed_length(info.address_format);
        let hooks = [
            (basics::bind, &bind::HOOK),
            (basics::control, &control::HOOK),
        ];
        (is_understood && install(fid.basics, &hooks)).then_some(())?;
        let mut route = RouteText::new(c"libfabric");
        route.add(info.fabric.as_ref()?.provider, info.domain.as_ref()?.name);
        let flags = [info.tx, info.rx].map(|attr| attr.as_ref().map_or(0, |it| it.op_flags));
        add(fid, &[], |watch, endpoint| {
            let details = &endpoint.libfabric;
            (details.family).store(socket_family(info.address_format), Relaxed);
            details.caps.store(info.caps, Relaxed);
            (details.default_flags.iter().zip(flags))
                .for_each(|(cell, flags)| cell.store(flags, Relaxed));
            details
                .route
                .store(route.publish(watch).unwrap_or(u32::MAX), Relaxed);
            Some(())
        })
    }
}

unsafe fn note_binding(endpoint: usize, other: *const Fid, flags: u64) -> Option<()> {
    let watch = Watch::current()?;
    let (endpoint, _) = watch.object(endpoint).zip(watch.object(other as usize))?;
    let details = &endpoint.libfabric;
    // SAFETY: it is a known object.
    let class = unsafe { (*other).class };
    if class == CLASS_AV {
        details.vector.store(other as u64, Relaxed);
    }
    let implied = if flags & SELECTIVE_COMPLETION == 0 {
        COMPLETION
    } else {
        0
    };
    let directions = endpoint.queues.iter().zip(&details.implied_flags);
    for ((queue, implied_flags), direction) in directions.zip([SEND, RECV]) {
        if class == CLASS_CQ && flags & direction != 0 {
            queue.store(other as u64, Relaxed);
            implied_flags.store(implied, Relaxed);
        }
    }
    Some(())
}

/// A provider may choose an endpoint's address and tables, and its queues', as late as when it is enabled.
unsafe fn note_command(handle: *mut Endpoint, command: c_int) -> Option<()> {
    let watch = Watch::current()?;
    let endpoint = watch.object(handle as usize)?;
    let details = &endpoint.libfabric;
    if command == SETOPSFLAG {
        details
            .default_flags
            .iter()
            .for_each(|it| it.store(0, Relaxed));
    }
    let vector = watch.object(details.vector.load(Relaxed) as usize);
    let vector = &vector.filter(|_| command == ENABLE)?.libfabric;
    let (mut name, mut length) = ([0; LONGEST_ADDRESS], LONGEST_ADDRESS);
    // SAFETY: only an endpoint has a vector, and every program asks an enabled one for its name in this way.
    unsafe {
        type GetName = unsafe extern "C" fn(*mut Endpoint, *mut u8, *mut usize) -> c_int;
        let Endpoint {
            cm,
            msg,
            rma,
            tagged,
            ..
        } = *handle;
        let get_name =
            (!cm.is_null()).then(|| cm.add(cm::getname).cast::<Option<GetName>>().read())??;
        (get_name(handle, name.as_mut_ptr(), &mut length) == 0).then_some(())?;
        // A bound queue cannot have been closed.
        let mut queues = endpoint
            .queues
            .iter()
            .filter_map(|it| (it.load(Relaxed) as *const Fid).as_ref());
        let is_hooked = queues.all(|it| install(it.ops, data::QUEUE))
            && install(msg, data::MSG)
            && install(tagged, data::TAGGED)
            && install(rma, data::RMA);
        watch.or_overflow(is_hooked.then_some(()))?;
    }
    let address = hash(name.get(..length)?);
    vector.family.store(details.family.load(Relaxed), Relaxed);
    vector.size.store(length as u32, Relaxed);
    vector.route.store(details.route.load(Relaxed), Relaxed);
    watch.name_worker(endpoint, address)
}

/// Without `numbers` the vector is an `FI_AV_TABLE`, whose addresses are numbered in the order of insertion.
unsafe fn note_peers(
    handle: usize,
    addresses: *const u8,
    count: usize,
    numbers: *const u64,
) -> Option<()> {
    let watch = Watch::current()?;
    let vector = &watch.object(handle)?.libfabric;
    let first = vector.inserted.fetch_add(count as u64, Relaxed);
    let length = Some(vector.size.load(Relaxed) as usize).filter(|&it| it != 0)?;
    let family = vector.family.load(Relaxed);
    for index in 0..count {
        // SAFETY: the provider has just read or written all of these.
        let (address, number) = unsafe {
            let start = addresses.add(index * length);
            (family == 0 || u32::from(start.cast::<u16>().read_unaligned()) == family)
                .then_some(())?;
            let address = core::slice::from_raw_parts(start, length);
            let given = (!numbers.is_null()).then(|| numbers.add(index).read());
            (address, given.unwrap_or(first + index as u64))
        };
        watch.add_peer(
            [handle as u64, number],
            hash(address),
            vector.route.load(Relaxed),
        );
    }
    Some(())
}

/// FNV-1a.
fn hash(address: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    address.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

type Out = *mut *mut Fid;

hooks! {
    Messaging fn fi_fabric(attr: usize, fabric: Out, context: usize) -> c_int
        = |real| opened(real(attr, fabric, context), fabric, |it| watch_fabric(it));
    Messaging fn fi_fabric2(info: usize, fabric: Out, flags: u64, context: usize) -> c_int
        = |real| opened(real(info, fabric, flags, context), fabric, |it| watch_fabric(it));
}

pointer_hooks! {
    fn open_domain(fabric: usize, info: usize, domain: Out, context: usize) -> c_int
        = |real| opened(real(fabric, info, domain, context), domain, |it| watch_domain(it));
    fn open_domain2(fabric: usize, info: usize, domain: Out, flags: u64, context: usize) -> c_int
        = |real| opened(real(fabric, info, domain, flags, context), domain, |it| watch_domain(it));
    fn open_vector(domain: usize, attr: usize, vector: Out, context: usize) -> c_int = |real| {
        let note = |it: &Fid| add(it, &[(av::insert, &insert::HOOK)], |_, _| Some(()));
        opened(real(domain, attr, vector, context), vector, note)
    };
    fn open_queue(domain: usize, attr: *const CqAttr, queue: Out, context: usize) -> c_int
        = |real| opened(real(domain, attr, queue, context), queue, |it| add_queue(it, attr));
    fn open_endpoint(domain: usize, info: *const Info, endpoint: Out, context: usize) -> c_int
        = |real| opened(real(domain, info, endpoint, context), endpoint, |it| add_endpoint(it, info));
    fn open_endpoint2(domain: usize, info: *const Info, endpoint: Out, flags: u64, context: usize) -> c_int
        = |real| opened(real(domain, info, endpoint, flags, context), endpoint, |it| add_endpoint(it, info));
    fn close(object: usize) -> c_int = |real| {
        Watch::current().and_then(|it| it.remove_object(object));
        real(object)
    };
    fn bind(endpoint: usize, other: *const Fid, flags: u64) -> c_int = |real| {
        let status = real(endpoint, other, flags);
        (status == 0).then(|| note_binding(endpoint, other, flags));
        status
    };
    fn control(endpoint: *mut Endpoint, command: c_int, argument: usize) -> c_int = |real| {
        let status = real(endpoint, command, argument);
        (status == 0).then(|| sys::keeping_errno(|| note_command(endpoint, command)));
        status
    };
    fn insert(vector: usize, addresses: *const u8, count: usize, numbers: *mut u64, flags: u64, context: usize) -> c_int = |real| {
        let inserted = real(vector, addresses, count, numbers, flags, context);
        (inserted as usize == count).then(|| sys::keeping_errno(|| note_peers(vector, addresses, count, numbers)));
        inserted
    };
}
