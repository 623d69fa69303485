//! What one process has asked of NCCL, and where its channels stood when it was quiet.

use std::time::Duration;

use fabwrap_record::log::{Channel, Enqueued, Time};

/// A process that enqueues collectives this long after an abort has got over it.
const RECOVERY: Duration = Duration::from_secs(10);
/// Enough to reach back before an abort has closed the sockets.
const KEPT_READINGS: usize = 4;

#[derive(Default)]
pub struct NcclLog {
    pub enqueued: Option<Enqueued>,
    pub gave_up: Option<Time>,
    /// Oldest first.
    pub channels: Vec<(Time, Vec<Channel>)>,
}

impl NcclLog {
    pub(super) fn add_enqueued(&mut self, enqueued: Enqueued) {
        // What it did before it gave up is what explains the hang.
        if self.gave_up.is_none() {
            self.enqueued = Some(enqueued);
        }
    }

    pub(super) fn add_channels(&mut self, at: Time, channels: Vec<Channel>) {
        if self.channels.len() == KEPT_READINGS {
            self.channels.remove(0);
        }
        self.channels.push((at, channels));
    }

    pub(super) fn note_collectives(&mut self, at: Time) {
        self.gave_up.take_if(|gave_up| at >= *gave_up + RECOVERY);
    }
}
