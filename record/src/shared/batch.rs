use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering::Relaxed};

/// For how many peers a batch can hold datagrams back.
const PEERS: usize = 10;

/// The requests that a thread has built with `ibv_wr_*` and not yet posted. Only the shim uses it,
/// and only one thread at a time.
#[repr(C)]
pub struct Batch {
    /// As [`super::QpSlot::posted`].
    counts: [AtomicU64; 3],
    /// The bytes that came before the current datagram.
    earlier_bytes: AtomicU64,
    /// One more than the position of the current datagram's flow.
    flow: AtomicU32,
    begins_with_read: AtomicU8,
    /// Some datagrams found no room in `shares`, and cannot be taken back.
    spilled: AtomicU8,
    /// Packed, and zero from the first free one on.
    shares: [AtomicU64; PEERS],
}

/// A batch's datagrams to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// Position in the flows.
    pub flow: u16,
    pub datagrams: u16,
    pub bytes: u32,
}

impl Share {
    fn pack(self) -> u64 {
        u64::from(self.flow) << 48 | u64::from(self.datagrams) << 32 | u64::from(self.bytes)
    }

    fn unpack(bits: u64) -> Self {
        Self {
            flow: (bits >> 48) as u16,
            datagrams: (bits >> 32) as u16,
            bytes: bits as u32,
        }
    }

    /// `None` if `known` is another peer's, or full.
    fn added_to(self, known: Self) -> Option<Self> {
        (known.datagrams == 0 || known.flow == self.flow).then_some(Self {
            flow: self.flow,
            datagrams: known.datagrams.checked_add(self.datagrams)?,
            bytes: known.bytes.checked_add(self.bytes)?,
        })
    }
}

#[inline(always)]
fn add(cell: &AtomicU64, amount: u64) {
    cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// `swap` would be a locked instruction.
#[inline(always)]
fn take(cell: &AtomicU64) -> u64 {
    let value = cell.load(Relaxed);
    cell.store(0, Relaxed);
    value
}

impl Batch {
    #[inline(always)]
    pub fn begin_request(&self, is_signalled: bool) {
        add(&self.counts[1], 1);
        add(&self.counts[2], is_signalled.into());
    }

    #[inline(always)]
    pub fn add_bytes(&self, bytes: u64) {
        add(&self.counts[0], bytes);
    }

    /// The request that has just begun is an RDMA read.
    #[inline(always)]
    pub fn note_read(&self) {
        if self.counts[1].load(Relaxed) == 1 {
            self.begins_with_read.store(1, Relaxed);
        }
    }

    /// Its counts, and whether it begins with a read.
    #[inline(always)]
    pub fn take(&self) -> ([u64; 3], bool) {
        let is_read = self.begins_with_read.load(Relaxed) != 0;
        self.begins_with_read.store(0, Relaxed);
        (self.counts.each_ref().map(take), is_read)
    }

    pub fn address(&self, flow: u16) {
        self.flow.store(u32::from(flow) + 1, Relaxed);
    }

    /// Files the current datagram under its peer, or hands it back if there is no room.
    pub fn end_datagram(&self) -> Option<Share> {
        let (total, flow) = (self.counts[0].load(Relaxed), self.flow.load(Relaxed));
        let bytes = total.wrapping_sub(self.earlier_bytes.load(Relaxed));
        self.earlier_bytes.store(total, Relaxed);
        self.flow.store(0, Relaxed);
        let share = Share {
            flow: flow.checked_sub(1)? as u16,
            datagrams: 1,
            bytes: bytes as u32,
        };
        for cell in &self.shares {
            if let Some(sum) = share.added_to(Share::unpack(cell.load(Relaxed))) {
                cell.store(sum.pack(), Relaxed);
                return None;
            }
        }
        self.spilled.store(1, Relaxed);
        Some(share)
    }

    /// The datagrams that have been filed, and whether those are all.
    pub fn take_shares(&self) -> (impl Iterator<Item = Share> + use<>, bool) {
        let is_whole = self.spilled.load(Relaxed) == 0;
        self.spilled.store(0, Relaxed);
        self.flow.store(0, Relaxed);
        self.earlier_bytes.store(0, Relaxed);
        let shares = self.shares.each_ref().map(take).into_iter();
        (
            shares.take_while(|&bits| bits != 0).map(Share::unpack),
            is_whole,
        )
    }
}
