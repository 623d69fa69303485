//! Notices data that moves by `send`, `recv` or `splice` on a Unix socket or a pipe.
//!
//! The kernel counts no bytes for these calls. But a thread that moves data is found asleep in
//! them, and wakes up again and again, which one that is stuck there does not.

use std::collections::BTreeMap;

use fabwrap_node::{host, processes};

/// The kernel functions in which such a thread sleeps, by the start of their names.
const WAITS: [&str; 6] = [
    "unix_stream_",
    "unix_dgram_",
    "unix_wait_for_peer",
    "sock_alloc_send_pskb",
    "__skb_wait_for_more_packets",
    "pipe_wait",
];
/// Wake-ups a second that count as moving data. Heartbeats cause fewer.
const BUSY: f64 = 20.0;
const MOST_THREADS: usize = 64;

#[derive(Default)]
pub struct LocalSockets {
    /// How often each thread that was found in such a call has gone to sleep.
    sleeps: BTreeMap<u32, u64>,
}

impl LocalSockets {
    /// Whether one of these processes has moved data in the `seconds` since the last sample.
    pub fn are_busy(&mut self, pids: &[u32], seconds: f64) -> bool {
        let before = std::mem::take(&mut self.sleeps);
        let threads = pids.iter().flat_map(|&pid| processes::threads(pid));
        for tid in threads.take(MOST_THREADS) {
            let wait = host::read(format!("/proc/{tid}/wchan")).unwrap_or_default();
            let runs_between_calls = wait == "0" && before.contains_key(&tid);
            if runs_between_calls || WAITS.iter().any(|name| wait.starts_with(name)) {
                let sleeps = host::number_in(&processes::status(tid), "voluntary_ctxt_switches");
                self.sleeps.extend(sleeps.map(|count| (tid, count)));
            }
        }
        before.iter().any(|(tid, &before)| {
            let now = self.sleeps.get(tid).copied().unwrap_or(0);
            now.saturating_sub(before) as f64 >= BUSY * seconds
        })
    }
}
