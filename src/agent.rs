//! Reaches this node's agent over an abstract Unix socket.
//!
//! Whoever binds the name starts the agent, so racing ranks get exactly one. Neither the name nor
//! the memory passed over it is a file, so nothing is left behind however the job ends.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use fabwrap_record::handshake::UNSEEN;
use fabwrap_record::launch::{self, hash, hexadecimal};
use fabwrap_record::numbering::{SLURM_JOB, SLURM_STEP};

use crate::sys::{self, MILLISECOND, syscall};
use crate::{environment, spawn};

/// The longest that a process waits for the agent to log its message.
const TIMEOUT: u64 = 2000 * MILLISECOND;
/// Each timeout cuts the next wait to an eighth, so waits for a silent agent do not add up.
const HALVINGS_PER_MISS: u32 = 3;
const MOST_MISSES: u32 = 5;
/// How often to try again after meeting an agent that was just leaving.
const ATTEMPTS: usize = 3;

/// The agent last spoken to, remembered in case the program clears its environment.
static NAME: AtomicU64 = AtomicU64::new(0);

/// How many waits in a row have run out, here or in the programs that led to this one.
static MISSES: AtomicU32 = AtomicU32::new(0);

pub fn misses() -> u32 {
    MISSES.load(Relaxed)
}

pub fn set_misses(count: u32) {
    MISSES.store(count.min(MOST_MISSES), Relaxed);
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfAbsent {
    Start,
    GiveUp,
}

/// Sends `message`, with the descriptor `attachment` if given, and returns the agent's pid.
pub fn tell(message: &[u8], attachment: Option<c_int>, mut if_absent: IfAbsent) -> Option<u32> {
    let deadline = sys::now() + (TIMEOUT >> (HALVINGS_PER_MISS * misses()));
    let ask = |name, if_absent| {
        NAME.store(name, Relaxed);
        exchange(name, message, attachment, if_absent, deadline)
    };
    let agent = if if_absent == IfAbsent::Start {
        // A new agent would become this process's child, and each would wait for the other to end.
        // If the process has children, the running agent may be one of them.
        if spawn::adopts_orphans() {
            (!spawn::has_children()).then_some(())?;
            if_absent = IfAbsent::GiveUp;
        }
        // Containers may share the network, and so the names, without seeing each other's pids.
        let common = socket_name()?;
        let namespace = sys::status(c"/proc/self/ns/pid").map_or(0, |it| it.st_ino);
        let own = hash(common, &namespace.to_ne_bytes());
        match ask(own, IfAbsent::GiveUp).or_else(|| ask(common, if_absent)) {
            Some(UNSEEN) => ask(own, if_absent),
            agent => agent,
        }
    } else {
        ask(NAME.load(Relaxed), if_absent)
    };
    let agent = agent.filter(|&pid| pid != UNSEEN);
    if agent.is_some() {
        set_misses(0);
    } else if sys::now() >= deadline {
        set_misses(misses() + 1);
    }
    agent
}

fn exchange(
    name: u64,
    message: &[u8],
    attachment: Option<c_int>,
    if_absent: IfAbsent,
    deadline: u64,
) -> Option<u32> {
    let address = Address::new(name);
    for _ in 0..ATTEMPTS {
        let socket = new_socket()?;
        let agent = connect(socket, &address, if_absent, deadline).and_then(|()| {
            let answer = send(socket, message, attachment).and_then(|()| receive(socket, deadline));
            (answer.is_some() || sys::now() < deadline).then_some(answer)
        });
        sys::close(socket);
        if let Some(pid) = agent? {
            return Some(pid);
        }
    }
    None
}

/// One agent per launch and Slurm step, because Slurm kills it with the step that started it.
fn socket_name() -> Option<u64> {
    let launch = hash(0, environment::find(launch::LAUNCH)?.value);
    let parts = [SLURM_JOB, SLURM_STEP, launch::HOST].into_iter();
    Some(
        parts
            .filter_map(environment::find)
            .fold(launch, |name, part| hash(name, part.entry)),
    )
}

/// A `sockaddr_un` in the abstract namespace.
#[repr(C)]
struct Address {
    family: libc::sa_family_t,
    prefix: [u8; 10],
    name: [u8; 16],
}

impl Address {
    fn new(name: u64) -> Self {
        Self {
            family: libc::AF_UNIX as _,
            prefix: *b"\0fabwrap-/",
            name: hexadecimal(name.into()),
        }
    }

    fn connect(&self, socket: c_int) -> Result<usize, c_int> {
        // SAFETY: `self` is a socket address of that size.
        unsafe { syscall!(SYS_connect, socket, &raw const *self, size_of::<Self>()) }
    }

    fn listen(&self, socket: c_int) -> bool {
        // SAFETY: `self` is a socket address of that size.
        unsafe {
            syscall!(SYS_bind, socket, &raw const *self, size_of::<Self>()).is_ok()
                && syscall!(SYS_listen, socket, libc::SOMAXCONN).is_ok()
        }
    }
}

fn new_socket() -> Option<c_int> {
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: plain integers.
    Some(unsafe { syscall!(SYS_socket, libc::AF_UNIX, kind) }.ok()? as c_int)
}

fn connect(socket: c_int, address: &Address, if_absent: IfAbsent, deadline: u64) -> Option<()> {
    loop {
        match address.connect(socket) {
            Ok(_) => return peer_is_this_user(socket).then_some(()),
            Err(libc::ECONNREFUSED) if if_absent == IfAbsent::Start => {
                let listener = new_socket()?;
                // Connects first, since an agent without a client exits.
                let started = address.listen(listener).then(|| {
                    address.connect(socket).is_ok() && spawn::start_agent(listener).is_some()
                });
                sys::close(listener);
                if let Some(started) = started {
                    return started.then_some(());
                }
            }
            Err(libc::EAGAIN | libc::EINTR) => {}
            Err(_) => return None,
        }
        (sys::now() < deadline).then_some(())?;
        sys::wait_for_input(-1, MILLISECOND);
    }
}

/// Any user of the node can bind an abstract name.
fn peer_is_this_user(socket: c_int) -> bool {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let mut size = size_of_val(&peer) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
    // SAFETY: `peer` and `size` are writable and agree.
    unsafe {
        syscall!(
            SYS_getsockopt,
            socket,
            level,
            option,
            &raw mut peer,
            &raw mut size
        )
        .is_ok()
            && syscall!(SYS_geteuid) == Ok(peer.uid as usize)
    }
}

fn send(socket: c_int, message: &[u8], attachment: Option<c_int>) -> Option<()> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, c_int, c_int);

    let control = libc::cmsghdr {
        cmsg_len: size_of::<libc::cmsghdr>() + size_of::<c_int>(),
        cmsg_level: libc::SOL_SOCKET,
        cmsg_type: libc::SCM_RIGHTS,
    };
    let mut rights = Rights(control, attachment.unwrap_or(-1), 0);
    let mut data = libc::iovec {
        iov_base: message.as_ptr().cast_mut().cast(),
        iov_len: message.len(),
    };
    let header = libc::msghdr {
        msg_name: core::ptr::null_mut(),
        msg_namelen: 0,
        msg_iov: &raw mut data,
        msg_iovlen: 1,
        msg_control: (&raw mut rights).cast(),
        msg_controllen: attachment.map_or(0, |_| size_of::<Rights>()),
        msg_flags: 0,
    };
    // SAFETY: the header points to live data of the stated sizes, which is only read.
    unsafe { syscall!(SYS_sendmsg, socket, &raw const header, libc::MSG_NOSIGNAL) }
        .ok()
        .map(drop)
}

fn receive(socket: c_int, deadline: u64) -> Option<u32> {
    while !sys::wait_for_input(socket, deadline.checked_sub(sys::now())?) {}
    let mut pid = 0u32;
    // SAFETY: `pid` has four writable bytes.
    (unsafe { syscall!(SYS_read, socket, &raw mut pid, 4) } == Ok(4)).then_some(pid)
}
