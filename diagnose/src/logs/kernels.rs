use fabwrap_record::log::KernelTimes;

/// In milliseconds of a process's own span.
const RECENT: u64 = 300_000;

/// A process's totals of time on its GPU.
#[derive(Default)]
pub struct KernelLog {
    pub whole: KernelTimes,
    /// Earlier totals, oldest first.
    marks: [KernelTimes; 2],
}

impl KernelLog {
    pub(super) fn add(&mut self, times: KernelTimes) {
        // The process has run another program.
        if times.finished < self.whole.finished {
            *self = Self::default();
        }
        self.whole = times;
        if times.span.saturating_sub(self.marks[1].span) >= RECENT {
            self.marks = [self.marks[1], times];
        }
    }

    /// The last five to ten minutes. The totals of a long run would hide a recent fault.
    pub fn recent(&self) -> KernelTimes {
        let (whole, before) = (self.whole, self.marks[0]);
        KernelTimes {
            finished: whole.finished.saturating_sub(before.finished),
            untimed: whole.untimed.saturating_sub(before.untimed),
            span: whole.span.saturating_sub(before.span),
            in_collectives: whole.in_collectives.saturating_sub(before.in_collectives),
            in_transfers: whole.in_transfers.saturating_sub(before.in_transfers),
            unfed: whole.unfed.saturating_sub(before.unfed),
            ..whole
        }
    }
}
