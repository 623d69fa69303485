//! Tells from /proc what a process has done since its last progress.

use std::collections::BTreeSet;
use std::time::Duration;

use fabwrap_node::processes;
use fabwrap_record::log::{Call, Doing, Thresholds, Time};

use super::local_sockets::LocalSockets;
use super::sleepers::{self, Sleepers};
use crate::process::Watched;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
/// Children count toward their rank, up to this many.
const FAMILY: usize = 32;
/// Clock ticks a second, of 100, above which a process computes. Helper threads use less.
const BUSY_TICKS: f64 = 10.0;
/// Wake-ups a second from which a main thread may be doing light work, and not just checking on a timer.
const FREQUENT_WAKEUPS: f64 = 3.0;
/// Bytes a second that count as I/O, and that do so even during an MPI call that is on no file.
const SOME_IO: f64 = 4096.0;
const MUCH_IO: f64 = 1_048_576.0;

#[derive(Default)]
pub struct History {
    pub since: Time,
    pub first_poll: Option<Time>,
    pub sleepers: Sleepers,
    last_call: Option<Time>,
    last_poll: Option<Time>,
    last_sample: Option<Sample>,
    last_gpu: Option<Time>,
    last_cpu: Option<Time>,
    last_frequent_wakeups: Option<Time>,
    last_wake: Option<Time>,
    last_io: Option<Time>,
    last_much_io: Option<Time>,
    local_sockets: LocalSockets,
    uninterruptible_since: Option<Time>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Time,
    cpu_ticks: u64,
    /// Of its main thread.
    timeslices: u64,
    io_bytes: u64,
    /// The same, but in a training job without the rank's background threads.
    own_io_bytes: u64,
}

impl History {
    pub fn note_call(&mut self, now: Time) {
        self.last_call = Some(now);
    }

    pub fn note_poll(&mut self, now: Time) {
        self.last_poll = Some(now);
        self.first_poll.get_or_insert(now);
    }

    /// A CUDA call has returned. Right after progress that is ignored, since it belongs to the work before.
    pub fn note_gpu_use(&mut self, now: Time) {
        self.last_gpu = Some(now).filter(|_| now >= self.since + SAMPLE_EVERY);
    }

    /// Leaves out children that are `watched` themselves, such as the ranks that Lightning's first rank starts.
    pub fn sample(
        &mut self,
        process: &mut Watched,
        watched: &BTreeSet<u32>,
        thresholds: Thresholds,
        now: Time,
    ) {
        if now < self.last_sample.map_or(self.since, |it| it.at) + SAMPLE_EVERY {
            return;
        }
        let Some(own) = processes::stat(process.pid) else {
            return;
        };
        let (pid, state) = (process.pid, own.state);
        (self.sleepers).sample(pid, now, now.since(self.since), thresholds.idle / 4);
        // A script does what the program in it does.
        let is_script = process.memory.is_none();
        let family = processes::family(pid, FAMILY, |it| is_script || !watched.contains(it));
        let relatives = family
            .iter()
            .skip(1)
            .filter_map(|&pid| processes::stat(pid));
        let stats = Vec::from_iter(relatives.chain([own]));
        let ticks = stats
            .iter()
            .map(|it| it.utime + it.stime + (it.cutime + it.cstime) as u64);
        let mut io = family.iter().copied().map(processes::io_bytes);
        let (all_threads, children) = (io.next().unwrap_or(0), io.sum::<u64>());
        // A training job has threads that write logs and read /proc, whether it hangs or not.
        let is_pytorch =
            process.calls.uses_gloo() || process.record.settings.contains_key("MASTER_ADDR");
        let own_threads = match is_pytorch || process.calls.uses_nccl() {
            true => processes::main_thread_io_bytes(process.pid),
            false => all_threads,
        };
        let sample = Sample {
            at: now,
            cpu_ticks: ticks.sum(),
            timeslices: sleepers::timeslices(pid, pid).unwrap_or(0),
            io_bytes: all_threads + children,
            own_io_bytes: own_threads + children,
        };

        if let Some(before) = self.last_sample.replace(sample) {
            let seconds = now.since(before.at).as_secs_f64();
            let rate = |after: u64, before: u64| after.saturating_sub(before) as f64 / seconds;
            let cpu = rate(sample.cpu_ticks, before.cpu_ticks);
            let io = rate(sample.io_bytes, before.io_bytes);
            // On a crowded node a busy process gets little CPU time, but it is always runnable.
            let busy = cpu >= BUSY_TICKS || (cpu > 0.0 && stats.iter().any(|it| it.state == 'R'));
            // This reads a file for each thread, so it starts only after a quarter of `--idle`.
            let streams = now.since(self.since) >= thresholds.idle / 4
                && self.local_sockets.are_busy(&family, seconds);
            let note = |seen: bool, last: &mut Option<Time>| *last = seen.then_some(now).or(*last);
            note(busy, &mut self.last_cpu);
            let wakes_often = rate(sample.timeslices, before.timeslices) >= FREQUENT_WAKEUPS;
            note(wakes_often, &mut self.last_frequent_wakeups);
            note(sample.timeslices != before.timeslices, &mut self.last_wake);
            let own_io = rate(sample.own_io_bytes, before.own_io_bytes);
            note(
                own_io >= SOME_IO || io >= MUCH_IO || streams,
                &mut self.last_io,
            );
            let is_on_file = process.calls.current().any(Call::is_on_file);
            note(
                io >= MUCH_IO || (is_on_file && io >= SOME_IO),
                &mut self.last_much_io,
            );
        }
        self.uninterruptible_since =
            (state == 'D').then(|| self.uninterruptible_since.unwrap_or(now));

        let in_gpu_call = process.calls.gpu_call().map(|call| now.since(call.since));
        let doing = self.classify(state, in_gpu_call, thresholds, now);
        if !process.is_doing(doing) {
            // What the first sample finds is dated from the last progress.
            process.doing = Some((doing, process.doing.map_or(self.since, |_| now)));
        }
        // A job whose messages are too small to see always seems asleep. One long sleep is news, and worth a dump.
        if let Some(((Doing::Sleeping, since), woke)) = process.doing.zip(self.last_wake)
            && woke > since + SAMPLE_EVERY
            && now >= woke + thresholds.idle
        {
            process.doing = Some((doing, woke));
        }
    }

    fn classify(
        &self,
        state: char,
        in_gpu_call: Option<Duration>,
        thresholds: Thresholds,
        now: Time,
    ) -> Doing {
        // Work comes in bursts, and the label should not flap with them.
        let memory = (thresholds.idle / 2).clamp(SAMPLE_EVERY * 2, Duration::from_secs(30));
        let within =
            |last: Option<Time>, span: Duration| last.is_some_and(|last| now.since(last) <= span);
        let blocked = self
            .uninterruptible_since
            .is_some_and(|since| now.since(since) >= memory);
        let uses_gpu = within(self.last_gpu, memory);
        let long_call = if uses_gpu {
            thresholds.stall
        } else {
            SAMPLE_EVERY / 2
        };
        // NCCL's proxy polls for a posted receive while its rank works on.
        let waits = within(self.last_call, SAMPLE_EVERY * 2)
            || (within(self.last_poll, SAMPLE_EVERY * 2) && !uses_gpu);
        if matches!(state, 'T' | 't') {
            Doing::Stopped
        } else if blocked && !within(self.last_io, memory) {
            Doing::Blocked
        } else if in_gpu_call >= Some(long_call) {
            Doing::WaitingForGpu
        } else if waits && !within(self.last_much_io, memory) {
            Doing::Waiting
        } else if within(self.last_io, memory) {
            Doing::Io
        } else if uses_gpu {
            Doing::UsingGpu
        } else if within(self.last_cpu, memory) {
            Doing::Computing
        } else if within(self.last_frequent_wakeups, memory) {
            Doing::Intermittent
        } else {
            Doing::Sleeping
        }
    }
}
