use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Counts the asynchronous events that the program has read.
#[repr(C)]
pub struct Events([[AtomicU32; 2]; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventKey {
    /// Index into the sources, for the device.
    pub source: u16,
    /// 0 for an event that is not about a port.
    pub port: u8,
    /// An `ibv_event_type`.
    pub kind: u8,
}

impl Events {
    /// False if there is no room for another kind.
    pub fn note(&self, EventKey { source, port, kind }: EventKey) -> bool {
        let [low, high] = source.to_le_bytes();
        let wanted = u32::from_le_bytes([low, high, port, kind | 0x80]);
        let is_ours = |key: &AtomicU32| {
            key.compare_exchange(0, wanted, Relaxed, Relaxed)
                .err()
                .is_none_or(|known| known == wanted)
        };
        self.0
            .iter()
            .find(|[key, _]| is_ours(key))
            .map(|[_, count]| count.fetch_add(1, Relaxed))
            .is_some()
    }

    pub fn counts(&self) -> impl Iterator<Item = (EventKey, u32)> {
        let all = self
            .0
            .iter()
            .map(|[key, count]| (key.load(Relaxed).to_le_bytes(), count.load(Relaxed)));
        let counted = all.filter(|&(_, count)| count > 0);
        counted.map(|([low, high, port, kind], count)| {
            (
                EventKey {
                    source: u16::from_le_bytes([low, high]),
                    port,
                    kind: kind & 0x7f,
                },
                count,
            )
        })
    }
}
