use core::sync::atomic::AtomicU64;

/// Datagrams between one local queue pair and one peer, in one direction.
///
/// Threads that race may each make an entry for the same key, so readers add such entries up.
#[repr(C)]
pub struct Flow {
    /// A packed [`FlowKey`], written last.
    pub key: AtomicU64,
    pub datagrams: AtomicU64,
    pub bytes: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FlowKey {
    /// The local queue pair's serial number.
    pub serial: u32,
    /// Index into the destinations, or `None` for arrivals: on RoCE a completion gives the
    /// sender's queue-pair number but not its address.
    pub destination: Option<u16>,
    pub peer_number: u32,
}

impl FlowKey {
    const INBOUND: u16 = u16::MAX;
    const NUMBER: u32 = 0xff_ffff;

    /// Never zero. `None` once a process has made more queue pairs than the key has room for.
    #[inline]
    pub fn pack(self) -> Option<u64> {
        let destination = self.destination.unwrap_or(Self::INBOUND);
        (1..=Self::NUMBER).contains(&self.serial).then(|| {
            u64::from(self.serial) << 40
                | u64::from(destination) << 24
                | u64::from(self.peer_number & Self::NUMBER)
        })
    }

    pub fn unpack(key: u64) -> Option<Self> {
        let destination = (key >> 24) as u16;
        (key != 0).then_some(Self {
            serial: (key >> 40) as u32,
            destination: (destination != Self::INBOUND).then_some(destination),
            peer_number: key as u32 & Self::NUMBER,
        })
    }
}
