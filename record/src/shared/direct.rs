use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::*};

/// What a queue pair on an mlx5 adapter has beyond verbs. Addresses are the rank's own.
#[repr(C)]
pub struct DirectCell {
    /// Of the doorbell record's word for sends. Zero once the queue pair is about to go.
    pub doorbell: AtomicU64,
    /// The library's object for it, which is a DEVX object or an `ibv_qp`.
    pub object: AtomicU64,
    /// The library's function that queries `object`. Zero while it must not be called.
    pub query: AtomicU64,
    /// The next packet to send in the upper half, and the next one expected in the lower.
    numbers: AtomicU64,
    pub marks: AtomicU32,
    /// Counts once [`mark::HAS_DSCP`] is set.
    pub dscp: AtomicU8,
    question: AtomicU8,
}

/// Bits of [`DirectCell::marks`].
pub mod mark {
    /// The program has the means to post without verbs.
    pub const DIRECT: u32 = 1;
    /// Its state is changed by DEVX commands.
    pub const DEVX: u32 = 1 << 1;
    pub const HAS_DOORBELL: u32 = 1 << 2;
    /// The adapter has answered a query, and the next two describe that answer.
    pub const HELD: u32 = 1 << 3;
    pub const AGREES: u32 = 1 << 4;
    pub const HAS_DSCP: u32 = 1 << 5;
    /// The sequence numbers are those at its end.
    pub const HAS_LAST_NUMBERS: u32 = 1 << 6;
}

/// In place of an `ibv_qp_type`, which has only one value for all vendors' own types.
pub const KIND_DC: u8 = 0xfe;

/// The agent asks for sequence numbers, and the rank answers when it next polls in vain.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Question {
    None,
    Open,
    Answered,
    Failed,
}

impl DirectCell {
    pub fn has(&self, mark: u32) -> bool {
        self.marks.load(Acquire) & mark != 0
    }

    pub fn add(&self, marks: u32) {
        self.marks.fetch_or(marks, Release);
    }

    pub fn question(&self) -> Question {
        match self.question.load(Acquire) {
            1 => Question::Open,
            2 => Question::Answered,
            3 => Question::Failed,
            _ => Question::None,
        }
    }

    pub fn set_question(&self, question: Question) {
        self.question.store(question as u8, Release);
    }

    pub fn numbers(&self) -> [u32; 2] {
        let both = self.numbers.load(Relaxed);
        [(both >> 32) as u32, both as u32]
    }

    pub fn set_numbers(&self, [send, expect]: [u32; 2]) {
        self.numbers
            .store(u64::from(send) << 32 | u64::from(expect), Relaxed);
    }
}
