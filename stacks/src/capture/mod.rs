//! Copies a thread's stack without stopping, waking or signalling it.
//!
//! A request to stop is a pending signal to the kernel: it cuts short or fails whatever call the
//! thread is in by then, and no look beforehand can tell which that will be. So nothing here attaches.

mod changes;
mod hooked_call;
mod profiler;

use std::io;

pub use changes::{Changes, StackWatch};
pub use hooked_call::HookedCall;
pub use profiler::Profiler;

use crate::arch::Registers;
use crate::maps::Maps;
use crate::sys;
use crate::task::Task;

/// Frames beyond this are read later, from the live process. Outer frames seldom change.
const STACK_COPY_BYTES: u64 = 256 << 10;
/// Unwind rules in an epilogue may still point at what was just popped.
const RED_ZONE: u64 = 128;

pub struct Snapshot {
    pub registers: Registers,
    pub memory: Memory,
}

/// A process's memory, with one stack as it was at the time of the sample.
pub struct Memory {
    tid: u32,
    start: u64,
    stack: Vec<u8>,
}

impl Memory {
    pub fn live(task: Task) -> Self {
        Self {
            tid: task.tid,
            start: 0,
            stack: Vec::new(),
        }
    }

    fn copy(task: Task, start: u64, length: u64) -> Self {
        let mut stack = vec![0; length as usize];
        let length = sys::read_memory(task.tid, start, &mut stack).unwrap_or(0);
        stack.truncate(length);
        let tid = task.tid;
        Self { tid, start, stack }
    }

    /// The stack from `below` bytes under `sp` outward.
    fn around(task: Task, sp: u64, below: u64, maps: &Maps) -> Self {
        let (low, high) = maps.find(sp).map_or((sp, u64::MAX), |m| (m.start, m.end));
        let start = sp.saturating_sub(below).max(low);
        Self::copy(task, start, (high - start).min(STACK_COPY_BYTES))
    }

    pub fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let copied = self.stack.get(address.wrapping_sub(self.start) as usize..);
        if let Some(bytes) = copied.and_then(<[u8]>::first_chunk) {
            return Some(*bytes);
        }
        let mut bytes = [0; N];
        (sys::read_memory(self.tid, address, &mut bytes).ok()? == N).then_some(bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    /// The address of each word in the copy, lowest first.
    pub fn slots(&self) -> impl DoubleEndedIterator<Item = u64> + use<> {
        let end = self.start.saturating_add(self.stack.len() as u64);
        (self.start.div_ceil(8)..end / 8).map(|index| index * 8)
    }
}

/// Copies a sleeping thread without waking it. `None` if it runs.
pub fn peek(task: Task, maps: &Maps) -> io::Result<Option<Snapshot>> {
    let Some(before) = task.asleep()? else {
        return Ok(None);
    };
    let registers = before.registers.clone();
    let memory = Memory::around(task, registers.sp(), RED_ZONE, maps);
    Ok((task.asleep()? == Some(before)).then_some(Snapshot { registers, memory }))
}
