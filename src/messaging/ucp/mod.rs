//! Watches UCX's UCP calls.
//!
//! Each observer makes the real call exactly once with the program's arguments, which is also its safety
//! condition. No callback is replaced. Instead the library is asked about a request, on the thread that polls for it.

mod abi;

use core::ffi::{CStr, c_int, c_uint};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fabwrap_record::shared::messaging::{Operation, Role};

use super::route::RouteText;
use super::{Object, Watch, count, names_one_sender, total_length};
use crate::{loader, mlx5, sys};
use abi::*;

/// Functions of the copy of UCX that made the worker.
pub struct Functions {
    is_completed: AtomicUsize,
    address_query: AtomicUsize,
    endpoint_query: AtomicUsize,
}

/// An operation's data, and whether its request is memory of the caller's.
#[derive(Clone, Copy)]
struct Data {
    bytes: Option<u64>,
    has_own_request: bool,
}

#[inline(always)]
unsafe fn typed(buffer: usize, count: usize, datatype: u64) -> Data {
    let bytes = match datatype % BYTES {
        CONTIGUOUS => Some((datatype >> DATATYPE_SHIFT).wrapping_mul(count as u64)),
        // SAFETY: the buffer is then such a list.
        IOV => Some(unsafe { total_length(buffer as *const [u64; 2], count) }),
        _ => None,
    };
    Data {
        bytes,
        has_own_request: false,
    }
}

#[inline(always)]
unsafe fn described(buffer: usize, count: usize, param: *const RequestParam) -> Data {
    // SAFETY: the library reads the same fields.
    unsafe {
        let fields = if param.is_null() { 0 } else { (*param).fields };
        let datatype = match fields & FIELD_DATATYPE {
            0 => BYTES,
            _ => (*param).datatype,
        };
        Data {
            has_own_request: fields & FIELD_REQUEST != 0,
            ..typed(buffer, count, datatype)
        }
    }
}

#[inline(always)]
fn plain(bytes: usize) -> Data {
    Data {
        bytes: Some(bytes as u64),
        has_own_request: false,
    }
}

impl Data {
    /// A request in the caller's memory may be freed at any time. So it gets a queue of its own, which counts as polled
    /// when the caller asks for its status. A request of the library's may be freed by a callback before the call returns.
    #[inline(always)]
    fn operation(self, request: usize, object: &Object) -> Option<Operation> {
        let worker = object.handle.load(Relaxed);
        // SAFETY: the worker has just returned it.
        let is_pending =
            (1..FIRST_ERROR).contains(&request) && unsafe { !object.ucp.is_done(request as u64) };
        is_pending.then(|| Operation {
            key: request as u64,
            queue: if self.has_own_request {
                request
            } else {
                worker
            } as u64,
            bytes: self.bytes.unwrap_or(0),
            ..Operation::default()
        })
    }
}

/// Without a `role` it is only counted.
#[inline(always)]
fn send(
    endpoint: usize,
    data: Data,
    role: Option<(Role, u64)>,
    call: impl FnOnce() -> usize,
) -> usize {
    let Some(watch) = Watch::current() else {
        return call();
    };
    let (ledger, bytes) = (watch.ledger(), data.bytes.unwrap_or(0));
    let tag = role.filter(|it| it.0 == Role::Send).map(|it| it.1);
    let start = tag.map_or(0, |_| ledger.start_time(bytes, sys::quick_now));
    // The rest comes after the call, so that the message does not wait for it.
    let result = call();
    let note = || {
        let (position, peer) = watch.find_peer([endpoint as u64, 0])?;
        count(peer, bytes, tag);
        if data.bytes.is_none() {
            peer.has_unsized_sends.store(1, Relaxed);
        }
        let ((role, tag), lookups) = (role.filter(|_| result != 0)?, &watch.0.messaging);
        let worker = lookups.senders.get(position)?.load(Relaxed);
        let worker = lookups.objects.get(worker as usize)?;
        let operation = Operation {
            role,
            tag,
            to: peer.address.load(Relaxed),
            ..data.operation(result, worker)?
        };
        ledger.begin(&operation, start);
        Some(())
    };
    if result < FIRST_ERROR {
        note();
    }
    result
}

/// For the calls that return a status. Those that take the caller's `request` may leave it in progress.
#[inline(always)]
fn send_with_status(
    endpoint: usize,
    data: Data,
    (role, request): (Option<(Role, u64)>, usize),
    call: impl FnOnce() -> Status,
) -> Status {
    let mut status = OK;
    let data = Data {
        has_own_request: true,
        ..data
    };
    send(endpoint, data, role, || {
        status = call();
        match status {
            OK => 0,
            IN_PROGRESS => request,
            _ => FIRST_ERROR,
        }
    });
    status
}

#[inline(always)]
fn receive(
    worker: usize,
    data: Data,
    [tag, mask]: [u64; 2],
    call: impl FnOnce() -> usize,
) -> usize {
    let Some(watch) = Watch::current().filter(|_| names_one_sender(!mask)) else {
        return call();
    };
    let start = (watch.ledger()).start_time(data.bytes.unwrap_or(0), sys::quick_now);
    let result = call();
    if let Some(object) = watch.object(worker)
        && let Some(operation) = data.operation(result, object)
    {
        let operation = Operation {
            role: Role::Receive,
            to: object.address.load(Relaxed),
            tag,
            ignored: !mask,
            ..operation
        };
        watch.ledger().begin(&operation, start);
    }
    result
}

#[inline(always)]
fn release(request: usize) {
    if let Some(watch) = Watch::current() {
        watch.ledger().end(request as u64, sys::quick_now);
    }
}

#[inline(always)]
fn checked(request: usize, status: Status) -> Status {
    if status != IN_PROGRESS {
        release(request);
    } else if let Some(ledger) = Watch::current().map(Watch::ledger)
        && ledger.wants_polls()
        && ledger.has(request as u64, request as u64)
    {
        ledger.polled(request as u64, sys::quick_now, |_| false);
    }
    status
}

#[inline(always)]
fn progressed(worker: usize, events: c_uint) -> c_uint {
    #[cold]
    fn answer(watch: Watch, worker: usize) -> Option<()> {
        let functions = &watch.object(worker)?.ucp;
        // SAFETY: the ledger asks only about requests of this worker.
        let is_done = |request| unsafe { functions.is_done(request) };
        (watch.ledger()).polled(worker as u64, sys::quick_now, is_done);
        Some(())
    }
    if let Some(watch) = Watch::current().filter(|it| it.ledger().wants_polls()) {
        answer(watch, worker);
    }
    if events == 0 {
        mlx5::use_idle_thread();
    }
    events
}

/// This thread is in a call of `create`. Before UCX 1.12 an address has no worker id, and nothing is watched.
unsafe fn add_worker(
    watch: Watch,
    worker: usize,
    params: *const WorkerParams,
    create: usize,
) -> Option<()> {
    // SAFETY: see above.
    let find =
        |name: &CStr| unsafe { loader::sibling_definition(c"ucp_worker_create", create, name) };
    watch.remove_object(worker);
    watch.ledger().forget(worker as u64);
    let is_completed = find(c"ucp_request_is_completed")?;
    let address_query = find(c"ucp_worker_address_query")?;
    // SAFETY: the worker has just been made from these.
    let is_shared = unsafe {
        (*params).fields & FIELD_THREAD_MODE != 0 && (*params).thread_mode == THREAD_MODE_MULTI
    };
    // That query takes no lock, and another thread could free what it reads.
    let endpoint_query = find(c"ucp_ep_query").filter(|_| !is_shared).unwrap_or(0);
    let object = watch.add_object(worker)?;
    object.ucp.is_completed.store(is_completed, Relaxed);
    object.ucp.address_query.store(address_query, Relaxed);
    object.ucp.endpoint_query.store(endpoint_query, Relaxed);
    (object.queues.iter()).for_each(|queue| queue.store(worker as u64, Relaxed));
    Some(())
}

impl Functions {
    /// `request` must be one of this worker's. Even a freed one stays in its pool.
    #[inline(always)]
    unsafe fn is_done(&self, request: u64) -> bool {
        type IsCompleted = Option<unsafe extern "C" fn(u64) -> c_int>;
        // SAFETY: that is its type, and it only reads a flag.
        unsafe {
            let function = transmute::<usize, IsCompleted>(self.is_completed.load(Relaxed));
            function.is_none_or(|it| it(request) != 0)
        }
    }

    /// Zero if the address holds none. The library must have made or accepted it.
    unsafe fn uid(&self, address: usize) -> u64 {
        type Query = unsafe extern "C" fn(usize, *mut [u64; 2]) -> Status;
        let mut attr = [FIELD_UID, 0];
        // SAFETY: that is its type, and it only reads the address's header.
        unsafe { transmute::<usize, Query>(self.address_query.load(Relaxed))(address, &mut attr) };
        let [_, uid] = attr;
        uid
    }

    /// For an endpoint that has just been made. Before UCX 1.14 no lane is filled in.
    unsafe fn route(&self, endpoint: usize) -> RouteText {
        type Query = Option<unsafe extern "C" fn(usize, *mut EndpointAttr) -> Status>;
        let mut lanes = [[core::ptr::null(); 2]; MOST_LANES];
        let mut attr = EndpointAttr {
            fields: FIELD_TRANSPORTS,
            name_and_sockets: [0; _],
            lanes: lanes.as_mut_ptr(),
            lane_count: MOST_LANES as c_uint,
            lane_size: size_of::<[usize; 2]>(),
        };
        let mut route = RouteText::new(c"ucx");
        // SAFETY: that is its type, and it fills in only the lanes, with names that live as long as the worker.
        unsafe {
            if let Some(query) = transmute::<usize, Query>(self.endpoint_query.load(Relaxed)) {
                query(endpoint, &mut attr);
            }
            (lanes.iter()).for_each(|&[transport, device]| route.add(transport, device));
        }
        route
    }
}

unsafe fn name_worker(watch: Watch, worker: usize, address: usize) -> Option<()> {
    let object = watch.object(worker)?;
    // SAFETY: the library has just made the address.
    watch.name_worker(object, unsafe { object.ucp.uid(address) })
}

/// An endpoint that is made from a socket's address has no known peer.
unsafe fn add_peer(
    watch: Watch,
    worker: usize,
    params: *const EndpointParams,
    endpoint: usize,
) -> Option<()> {
    let name = [endpoint as u64, 0];
    watch.remove_peer(name);
    let (position, object) = watch.find_object(worker)?;
    // SAFETY: the library has just made the endpoint from these.
    let (address, route) = unsafe {
        ((*params).fields & FIELD_REMOTE_ADDRESS != 0).then_some(())?;
        (
            object.ucp.uid((*params).address),
            object.ucp.route(endpoint),
        )
    };
    let peer = watch.add_peer(name, address, route.publish(watch)?)?;
    (watch.0.messaging.senders.get(peer)?).store(position as u32, Relaxed);
    Some(())
}

fn close(endpoint: usize) {
    if let Some(watch) = Watch::current() {
        watch.remove_peer([endpoint as u64, 0]);
    }
}

fn if_ok(status: Status, note: impl FnOnce(Watch) -> Option<()>) -> Status {
    if status == OK {
        Watch::start(note);
    }
    status
}

const ONE_SIDED: Option<(Role, u64)> = Some((Role::OneSided, 0));

#[inline(always)]
fn tagged(tag: u64) -> Option<(Role, u64)> {
    Some((Role::Send, tag))
}

type Param = *const RequestParam;

hooks! {
    Messaging fn ucp_worker_create(context: usize, params: *const WorkerParams, worker: *mut usize) -> Status
        = |real| if_ok(real(context, params, worker), |it| add_worker(it, *worker, params, real as usize));
    Messaging fn ucp_worker_destroy(worker: usize) -> () = |real| {
        Watch::current().and_then(|it| it.remove_object(worker));
        real(worker)
    };
    Messaging fn ucp_worker_get_address(worker: usize, address: *mut usize, length: usize) -> Status
        = |real| if_ok(real(worker, address, length), |it| name_worker(it, worker, *address));
    Messaging fn ucp_worker_query(worker: usize, attr: *mut WorkerAttr) -> Status = |real| {
        if_ok(real(worker, attr), |it| {
            ((*attr).fields & FIELD_WORKER_ADDRESS != 0).then_some(())?;
            name_worker(it, worker, (*attr).address)
        })
    };
    Messaging fn ucp_ep_create(worker: usize, params: *const EndpointParams, ep: *mut usize) -> Status
        = |real| if_ok(real(worker, params, ep), |it| add_peer(it, worker, params, *ep));
    Messaging fn ucp_ep_close_nbx(ep: usize, param: Param) -> usize = |real| { close(ep); real(ep, param) };
    Messaging fn ucp_ep_close_nb(ep: usize, mode: usize) -> usize = |real| { close(ep); real(ep, mode) };
    Messaging fn ucp_disconnect_nb(ep: usize) -> usize = |real| { close(ep); real(ep) };
    Messaging fn ucp_ep_destroy(ep: usize) -> () = |real| { close(ep); real(ep) };

    Messaging fn ucp_worker_progress(worker: usize) -> c_uint = |real| progressed(worker, real(worker));
    Messaging fn ucp_request_free(request: usize) -> () = |real| { release(request); real(request) };
    Messaging fn ucp_request_release(request: usize) -> () = |real| { release(request); real(request) };
    Messaging fn ucp_request_check_status(request: usize) -> Status = |real| checked(request, real(request));
    Messaging fn ucp_request_test(request: usize, info: usize) -> Status = |real| checked(request, real(request, info));
    Messaging fn ucp_tag_recv_request_test(request: usize, info: usize) -> Status
        = |real| checked(request, real(request, info));

    Messaging fn ucp_tag_recv_nbx(worker: usize, buffer: usize, n: usize, tag: u64, mask: u64, param: Param) -> usize
        = |real| receive(worker, described(buffer, n, param), [tag, mask], || real(worker, buffer, n, tag, mask, param));
    Messaging fn ucp_tag_recv_nb(worker: usize, buffer: usize, n: usize, kind: u64, tag: u64, mask: u64, then: usize) -> usize
        = |real| receive(worker, typed(buffer, n, kind), [tag, mask], || real(worker, buffer, n, kind, tag, mask, then));
    Messaging fn ucp_tag_recv_nbr(worker: usize, buffer: usize, n: usize, kind: u64, tag: u64, mask: u64, request: usize) -> Status = |real| {
        let (mut status, data) = (OK, Data { has_own_request: true, ..typed(buffer, n, kind) });
        receive(worker, data, [tag, mask], || {
            status = real(worker, buffer, n, kind, tag, mask, request);
            if status < OK { 0 } else { request }
        });
        status
    };

    Messaging fn ucp_tag_send_nbx(ep: usize, buffer: usize, n: usize, tag: u64, param: Param) -> usize
        = |real| send(ep, described(buffer, n, param), tagged(tag), || real(ep, buffer, n, tag, param));
    Messaging fn ucp_tag_send_sync_nbx(ep: usize, buffer: usize, n: usize, tag: u64, param: Param) -> usize
        = |real| send(ep, described(buffer, n, param), tagged(tag), || real(ep, buffer, n, tag, param));
    Messaging fn ucp_tag_send_nb(ep: usize, buffer: usize, n: usize, kind: u64, tag: u64, then: usize) -> usize
        = |real| send(ep, typed(buffer, n, kind), tagged(tag), || real(ep, buffer, n, kind, tag, then));
    Messaging fn ucp_tag_send_sync_nb(ep: usize, buffer: usize, n: usize, kind: u64, tag: u64, then: usize) -> usize
        = |real| send(ep, typed(buffer, n, kind), tagged(tag), || real(ep, buffer, n, kind, tag, then));
    Messaging fn ucp_tag_send_nbr(ep: usize, buffer: usize, n: usize, kind: u64, tag: u64, request: usize) -> Status
        = |real| send_with_status(ep, typed(buffer, n, kind), (tagged(tag), request), || real(ep, buffer, n, kind, tag, request));

    Messaging fn ucp_am_send_nbx(ep: usize, id: usize, header: usize, length: usize, buffer: usize, n: usize, param: Param) -> usize = |real| {
        let mut data = described(buffer, n, param);
        data.bytes = data.bytes.map(|it| it.wrapping_add(length as u64));
        send(ep, data, None, || real(ep, id, header, length, buffer, n, param))
    };
    Messaging fn ucp_am_send_nb(ep: usize, id: usize, buffer: usize, n: usize, kind: u64, then: usize, flags: usize) -> usize
        = |real| send(ep, typed(buffer, n, kind), None, || real(ep, id, buffer, n, kind, then, flags));
    Messaging fn ucp_stream_send_nbx(ep: usize, buffer: usize, n: usize, param: Param) -> usize
        = |real| send(ep, described(buffer, n, param), None, || real(ep, buffer, n, param));
    Messaging fn ucp_stream_send_nb(ep: usize, buffer: usize, n: usize, kind: u64, then: usize, flags: usize) -> usize
        = |real| send(ep, typed(buffer, n, kind), None, || real(ep, buffer, n, kind, then, flags));

    Messaging fn ucp_put_nbx(ep: usize, buffer: usize, n: usize, at: u64, key: usize, param: Param) -> usize
        = |real| send(ep, described(buffer, n, param), ONE_SIDED, || real(ep, buffer, n, at, key, param));
    Messaging fn ucp_get_nbx(ep: usize, buffer: usize, n: usize, at: u64, key: usize, param: Param) -> usize
        = |real| send(ep, described(buffer, n, param), ONE_SIDED, || real(ep, buffer, n, at, key, param));
    Messaging fn ucp_put_nb(ep: usize, buffer: usize, n: usize, at: u64, key: usize, then: usize) -> usize
        = |real| send(ep, plain(n), ONE_SIDED, || real(ep, buffer, n, at, key, then));
    Messaging fn ucp_get_nb(ep: usize, buffer: usize, n: usize, at: u64, key: usize, then: usize) -> usize
        = |real| send(ep, plain(n), ONE_SIDED, || real(ep, buffer, n, at, key, then));
    Messaging fn ucp_put_nbi(ep: usize, buffer: usize, n: usize, at: u64, key: usize) -> Status
        = |real| send_with_status(ep, plain(n), (None, 0), || real(ep, buffer, n, at, key));
    Messaging fn ucp_get_nbi(ep: usize, buffer: usize, n: usize, at: u64, key: usize) -> Status
        = |real| send_with_status(ep, plain(n), (None, 0), || real(ep, buffer, n, at, key));
    Messaging fn ucp_put(ep: usize, buffer: usize, n: usize, at: u64, key: usize) -> Status
        = |real| send_with_status(ep, plain(n), (None, 0), || real(ep, buffer, n, at, key));
    Messaging fn ucp_get(ep: usize, buffer: usize, n: usize, at: u64, key: usize) -> Status
        = |real| send_with_status(ep, plain(n), (None, 0), || real(ep, buffer, n, at, key));
}
