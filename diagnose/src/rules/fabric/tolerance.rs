//! How many errors and retransmits a sound link may have, for the time and the traffic that it has had.

use fabwrap_record::log::Counter::{self, *};

use crate::job::ports::UsedPort;

/// Errors come in bursts, so even a short period is allowed an hour's errors.
const HOUR: f64 = 3600.0;
/// What InfiniBand's specification allows:
/// <https://docs.nvidia.com/dgx-superpod/design-guide-cabling-data-centers/latest/widths-rates.html>
const ERRORS_A_BIT: f64 = 1e-12;
/// At 400 Gb/s that would be 1,440 an hour, and NVIDIA's monitor declares a link failed at 120:
/// <https://github.com/NVIDIA/NVSentinel/blob/213b3e8f0993b3adc7444d7f6dc8ccf7d424fc41/docs/configuration/nic-health-monitor.md>
const ERRORS_A_SECOND: f64 = 120.0 / HOUR;
/// Where that monitor warns. A passing congestion may cause that many, but not for a whole job.
const RETRANSMITS_A_SECOND: f64 = 1.0;

/// By how much a counter has grown beyond what is allowed, over the whole job or in its worst burst.
pub fn excess(port: &UsedPort, counter: Counter) -> u64 {
    let (log, seconds) = (port.log, port.log.watched().as_secs_f64());
    let bits = |of| {
        let bytes = log
            .growth(of)
            .filter(|_| !log.counts.saturated.contains(&of));
        bytes.map(|it| it as f64 * 8.0)
    };
    let by_time = seconds * ERRORS_A_SECOND;
    let within = |bits: Option<f64>| bits.map_or(by_time, |it| by_time.min(it * ERRORS_A_BIT));
    let line = port.real_rate().map(|it| f64::from(it.megabits) * 1e6);
    let (in_all, a_second) = match counter {
        // An idle link sends symbols too.
        SymbolErrors => (within(line.map(|it| it * seconds)), ERRORS_A_SECOND),
        ReceiveErrors => (within(bits(BytesReceived)), ERRORS_A_SECOND),
        // An error on any link of the path costs one retransmit.
        Retransmits => {
            let sent = bits(BytesSent).unwrap_or(port.bytes as f64 * 8.0);
            (by_time.max(sent * ERRORS_A_BIT), RETRANSMITS_A_SECOND)
        }
        _ => (0.0, 0.0),
    };
    let beyond = |count: u64, allowed: f64| count.saturating_sub(allowed as u64);
    let (most, length) = log.burst(counter).unwrap_or_default();
    let in_burst = beyond(most, length.as_secs_f64().max(HOUR) * a_second);
    beyond(log.growth(counter).unwrap_or(0), in_all).max(in_burst)
}
