//! Copies a thread's registers and stack, by stopping it only if it runs.

mod hold;

use std::io;

pub use hold::{Outcome, hold};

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
}

impl Snapshot {
    fn copy(task: Task, registers: Registers, maps: &Maps) -> Self {
        let sp = registers.sp();
        let (low, high) = maps.find(sp).map_or((sp, u64::MAX), |m| (m.start, m.end));
        let start = sp.saturating_sub(RED_ZONE).max(low);
        let mut stack = vec![0; (high - start).min(STACK_COPY_BYTES) as usize];
        let length = sys::read_memory(task.tid, start, &mut stack).unwrap_or(0);
        stack.truncate(length);
        let tid = task.tid;
        let memory = Memory { tid, start, stack };
        Self { registers, memory }
    }
}

/// Copies a sleeping thread without waking it. `None` if it runs.
pub fn peek(task: Task, maps: &Maps) -> io::Result<Option<Snapshot>> {
    let Some(before) = task.asleep()? else {
        return Ok(None);
    };
    let snapshot = Snapshot::copy(task, before.registers.clone(), maps);
    Ok((task.asleep()? == Some(before)).then_some(snapshot))
}
