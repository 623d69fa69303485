use gimli::{Register, Vendor, X86_64};

use super::{Callee, Registers};
use crate::capture::Memory;

pub const REGISTER_COUNT: usize = 17;
pub const SP: Register = X86_64::RSP;
pub const FP: Register = X86_64::RBP;
pub const VENDOR: Vendor = Vendor::Default;
pub const CODE_ADDRESS_MASK: u64 = u64::MAX;
/// Where glibc's `struct pthread` keeps the kernel's thread id.
pub const PTHREAD_TID_OFFSET: u64 = 0x2d0;

/// A system call leaves these unchanged.
pub const CALL_ARGUMENTS: &[Register] = &[
    X86_64::RDI,
    X86_64::RSI,
    X86_64::RDX,
    X86_64::R10,
    X86_64::R8,
    X86_64::R9,
];

/// Resumable calls that newer architectures do not have.
pub const OLD_RESUMABLE_CALLS: &[i64] = &[libc::SYS_poll, libc::SYS_select, libc::SYS_pause];

/// Calls that have done nothing if they fail with EINTR.
const REPEATABLE_CALLS: &[i64] = &[
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
    libc::SYS_accept,
    libc::SYS_accept4,
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_recvmmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
];

/// The kernel's `user_regs_struct`.
#[derive(Default)]
pub struct RawRegisters(pub [u64; 27]);

impl RawRegisters {
    pub fn by_dwarf_number(&self) -> Registers {
        use libc::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
        let order = [
            RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
        ];
        let mut registers = Registers::at(self.0[libc::RIP as usize], 0);
        for (number, index) in (0..).zip(order) {
            registers.set(Register(number), Some(self.0[index as usize]));
        }
        registers
    }

    /// If the stop made a call fail with EINTR, the word to change and its new value. With that
    /// result the kernel repeats the call, or gives EINTR after all if a signal handler runs first.
    pub fn undo_interruption(&self) -> Option<(usize, u64)> {
        const ERESTARTNOHAND: i64 = 514;
        let call = self.0[libc::ORIG_RAX as usize] as i64;
        let result = self.0[libc::RAX as usize] as i64;
        (result == -i64::from(libc::EINTR) && REPEATABLE_CALLS.contains(&call))
            .then_some((libc::RAX as usize, -ERESTARTNOHAND as u64))
    }
}

/// The name under which unwind rules refer to the program counter.
pub const PC: Option<Register> = Some(X86_64::RA);

/// The room for local variables that a function's first instructions make.
pub fn locals_size(function: u64, memory: &Memory) -> Option<u64> {
    let code: [u8; 64] = memory.array(function)?;
    let size = code.windows(7).find_map(|bytes| match *bytes {
        // sub $n,%rsp in both widths, and add $-128,%rsp
        [0x48, 0x83, 0xec, n @ ..0x80, ..] => Some(n.into()),
        [0x48, 0x81, 0xec, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        [0x48, 0x83, 0xc4, 0x80, ..] => Some(128),
        _ => None,
    });
    Some(size.unwrap_or(0))
}

/// `None` if no call instruction ends at this address.
pub fn callee_before(address: u64, memory: &Memory) -> Option<Callee> {
    let code: [u8; 7] = memory.array(address.checked_sub(7)?)?;
    match code {
        [_, _, 0xe8, a, b, c, d] => {
            let target = relative(address, [a, b, c, d]);
            Some(Callee::At(through_stub(target, memory).unwrap_or(target)))
        }
        [_, 0xff, 0x15, a, b, c, d] => memory.word(relative(address, [a, b, c, d])).map(Callee::At),
        _ => [2, 3, 4, 6, 7]
            .into_iter()
            .any(|length| code[7 - length] == 0xff && code[8 - length] & 0x38 == 0x10)
            .then_some(Callee::Unknown),
    }
}

/// Where a PLT entry leads.
fn through_stub(stub: u64, memory: &Memory) -> Option<u64> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const BND: &[u8] = &[0xf2];
    let code: [u8; 11] = memory.array(stub)?;
    let rest = code.strip_prefix(ENDBR64).unwrap_or(&code);
    let rest = rest.strip_prefix(BND).unwrap_or(rest);
    let (distance, rest) = rest.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    let next = stub.wrapping_add((code.len() - rest.len()) as u64);
    memory.word(relative(next, *distance))
}

fn relative(next_instruction: u64, distance: [u8; 4]) -> u64 {
    next_instruction.wrapping_add_signed(i32::from_le_bytes(distance).into())
}
