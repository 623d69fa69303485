//! Writes the message in which a process describes itself.

use core::ffi::c_int;

use fabwrap_record::handshake::{self, LIMIT_NAMES, MAX_MESSAGE, Tag, Writer};
use fabwrap_record::{numbering, settings};

use crate::environment;
use crate::sys::{self, syscall};

const MAX_COMMAND: usize = 16 * 1024;
/// Room for the kernel's largest CPU and node masks.
const CPU_MASK_BYTES: usize = 1024;
const NODE_MASK_WORDS: usize = 16;

#[derive(Clone, Copy)]
pub enum Role {
    /// Has a rank number, and has not communicated.
    Candidate,
    /// Uses a watched library. `memory` is the descriptor of its counters.
    Communicates { memory: Option<c_int> },
    /// Has registered before, and has now finished starting MPI, NCCL or Gloo.
    LibraryIsUp,
}

pub fn with_message<T>(
    role: Role,
    claimant: u32,
    send: impl FnOnce(&[u8]) -> Option<T>,
) -> Option<T> {
    sys::with_scratch(MAX_MESSAGE + MAX_COMMAND, |scratch| {
        let (buffer, scratch) = scratch.split_at_mut_checked(MAX_MESSAGE)?;
        let mut message = Writer::new(buffer);
        message.words(Tag::Hello, &[handshake::VERSION, claimant.into()]);
        match role {
            Role::Candidate => {}
            Role::Communicates { .. } => message.bytes(Tag::Communicates, &[]),
            Role::LibraryIsUp => message.bytes(Tag::LibraryIsUp, &[]),
        }
        for resource in 0..LIMIT_NAMES.len() {
            if let Some([soft, hard]) = sys::limit(resource) {
                message.words(Tag::Limit, &[resource as u64, soft, hard]);
            }
        }
        add_binding(&mut message, scratch);
        add_command(&mut message, scratch);
        // Rank variables first, so that they fit whatever the size of the settings.
        for wanted in [numbering::is_rank_variable, settings::is_setting] {
            for variable in environment::all().filter(|variable| wanted(variable.name)) {
                message.bytes(Tag::Variable, variable.entry);
            }
        }
        send(message.finish())
    })
}

fn add_binding(message: &mut Writer, scratch: &mut [u8]) {
    let room = scratch.len().min(CPU_MASK_BYTES);
    // SAFETY: `scratch` has `room` writable bytes.
    let length = unsafe { syscall!(SYS_sched_getaffinity, 0, room, scratch.as_mut_ptr()) };
    if let Some(mask) = length.ok().and_then(|length| scratch.get(..length)) {
        message.bytes(Tag::Cpus, mask);
    }

    let mut policy = [0u64; 1 + NODE_MASK_WORDS];
    let [mode, nodes @ ..] = &mut policy;
    let (mode, nodes) = (&raw mut *mode, nodes.as_mut_ptr());
    // SAFETY: the mode is an int in the low half of a little-endian word; the mask has that size.
    if unsafe { syscall!(SYS_get_mempolicy, mode, nodes, NODE_MASK_WORDS * 64) }.is_ok() {
        message.words(Tag::MemoryPolicy, &policy);
    }
}

fn add_command(message: &mut Writer, scratch: &mut [u8]) -> Option<()> {
    let (path, flags) = (c"/proc/self/cmdline", libc::O_RDONLY | libc::O_CLOEXEC);
    // SAFETY: the path is a C string, and the read stays within `scratch`.
    let length = unsafe {
        let fd = syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags).ok()?;
        let length = syscall!(SYS_read, fd, scratch.as_mut_ptr(), scratch.len());
        sys::close(fd as c_int);
        length.ok()?
    };
    message.bytes(Tag::Command, scratch.get(..length)?);
    if length == scratch.len() {
        message.bytes(Tag::Truncated, &[]);
    }
    Some(())
}
