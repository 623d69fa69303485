use gimli::{AArch64, Register, Vendor};

use super::{Callee, Registers};
use crate::capture::Memory;

pub const REGISTER_COUNT: usize = 32;
pub const SP: Register = AArch64::SP;
pub const FP: Register = AArch64::X29;
pub const PC: Option<Register> = None;
pub const VENDOR: Vendor = Vendor::AArch64;
/// The upper bits of a return address may hold an authentication code.
pub const CODE_ADDRESS_MASK: u64 = (1 << 48) - 1;
/// Where glibc's `struct pthread` keeps the kernel's thread id.
pub const PTHREAD_TID_OFFSET: u64 = 0xd0;
pub const CALL_ARGUMENTS: &[Register] = &[];
pub const OLD_RESUMABLE_CALLS: &[i64] = &[];

/// The kernel's `user_pt_regs`: x0 to x30, sp, pc and pstate.
pub struct RawRegisters(pub [u64; 34]);

impl Default for RawRegisters {
    fn default() -> Self {
        Self([0; 34])
    }
}

impl RawRegisters {
    pub fn by_dwarf_number(&self) -> Registers {
        let mut registers = Registers::at(self.0[32], 0);
        for (number, &value) in (0..).zip(&self.0[..REGISTER_COUNT]) {
            registers.set(Register(number), Some(value));
        }
        registers
    }

    /// Here the kernel has decided against a restart before the tracer sees the thread.
    pub fn undo_interruption(&self) -> Option<(usize, u64)> {
        None
    }
}

pub fn locals_size(_function: u64, _memory: &Memory) -> Option<u64> {
    None
}

pub fn callee_before(_address: u64, _memory: &Memory) -> Option<Callee> {
    None
}
