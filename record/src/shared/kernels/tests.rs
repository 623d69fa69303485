use super::*;

const ALL_REDUCE: u8 = 2;

/// One communicator, with the program's count of its collective calls.
struct Gpu(Box<KernelBoard>, u64);

fn all_reduce(number: u64) -> Option<Name> {
    Some(Name {
        function: ALL_REDUCE,
        number,
    })
}

impl Gpu {
    fn new() -> Self {
        let layout = std::alloc::Layout::new::<KernelBoard>();
        // SAFETY: the memory has the type's layout, and zeroes are valid for atomics.
        let board: Box<KernelBoard> =
            unsafe { Box::from_raw(std::alloc::alloc_zeroed(layout).cast()) };
        board.totals.queues_used.store(1, Relaxed);
        board.totals.raise(EventTrust::Trusted);
        Self(board, 0)
    }

    fn enqueue(&mut self, function: u8, number: u64, now: u64) -> EventHandle {
        let name = Name { function, number };
        self.1 += u64::from(!name.is_transfer());
        (self.0.enqueue(&self.0.queues[0], name, self.1, now)).unwrap()
    }

    fn start(&self, operation: EventHandle, channel: u8, time: u64) -> EventHandle {
        self.0.start(0, operation, channel, time).unwrap()
    }

    fn finish(&self, channel: EventHandle, time: u64) {
        self.0.finish(channel, time, || time);
    }

    fn oldest(&self) -> Option<OldestKernel> {
        self.0.queues[0].oldest(self.1)
    }
}

#[test]
fn an_operation_runs_from_its_first_channel_to_its_last() {
    let mut gpu = Gpu::new();
    let [first, second] = [0, 1].map(|number| gpu.enqueue(ALL_REDUCE, number, 5));
    assert_eq!(gpu.oldest(), Some(OldestKernel::Queued(all_reduce(0))));
    let channels = [gpu.start(first, 0, 100), gpu.start(first, 63, 110)];
    gpu.finish(channels[0], 150);
    assert_eq!(gpu.oldest(), Some(OldestKernel::Running(all_reduce(0))));
    gpu.finish(channels[1], 170);
    assert_eq!(gpu.oldest(), Some(OldestKernel::Queued(all_reduce(1))));
    gpu.finish(gpu.start(second, 0, 300), 310);
    assert_eq!(gpu.oldest(), Some(OldestKernel::Idle));

    let late = gpu.enqueue(ALL_REDUCE, 2, 350);
    gpu.start(late, 0, 400);
    let totals = &gpu.0.totals;
    let totals = [&totals.finished, &totals.in_collectives, &totals.unfed];
    assert_eq!(totals.map(|it| it.load(Relaxed)), [2, 80, 40]);
}

#[test]
fn a_finished_send_does_not_hide_the_receive_beside_it() {
    let mut gpu = Gpu::new();
    let [receive, send] = [RECEIVE, 0].map(|function| gpu.enqueue(function, 3, 0));
    gpu.start(receive, 0, 10);
    gpu.finish(gpu.start(send, 0, 10), 20);
    let name = Name {
        function: RECEIVE,
        number: 3,
    };
    assert_eq!(gpu.oldest(), Some(OldestKernel::Running(Some(name))));
    assert_eq!(gpu.0.totals.in_transfers.load(Relaxed), 10);
}

#[test]
fn nothing_is_said_behind_a_collective_without_events() {
    let mut gpu = Gpu::new();
    gpu.1 += 1;
    assert_eq!(gpu.oldest(), None);
    let [first, _] = [0, 1].map(|number| gpu.enqueue(ALL_REDUCE, number, 0));
    assert_eq!(gpu.oldest(), None);
    gpu.finish(gpu.start(first, 0, 10), 20);
    assert_eq!(gpu.oldest(), Some(OldestKernel::Queued(all_reduce(1))));
}

#[test]
fn an_end_that_overtook_its_start_leaves_doubt_until_the_next_start() {
    let mut gpu = Gpu::new();
    let [first, _lost, third, _] = [0, 1, 2, 3].map(|number| gpu.enqueue(ALL_REDUCE, number, 0));
    let stale = gpu.start(first, 0, 10);
    gpu.finish(stale, 20);
    gpu.finish(stale, 40);
    assert_eq!(gpu.oldest(), None);
    let running = gpu.start(third, 0, 50);
    gpu.finish(running, 60);
    assert_eq!(gpu.oldest(), Some(OldestKernel::Queued(all_reduce(3))));
    assert_eq!(gpu.0.totals.in_collectives.load(Relaxed), 20);
}

#[test]
fn a_program_far_ahead_of_its_gpu_costs_only_the_name() {
    let mut gpu = Gpu::new();
    let first = gpu.enqueue(ALL_REDUCE, 0, 0);
    (1..1000).for_each(|number| _ = gpu.enqueue(ALL_REDUCE, number, 0));
    gpu.start(first, 0, 10);
    assert_eq!(gpu.oldest(), Some(OldestKernel::Running(None)));
}

#[test]
fn a_repeated_number_shows_a_graph() {
    let mut gpu = Gpu::new();
    gpu.enqueue(ALL_REDUCE, 0, 0);
    gpu.enqueue(ALL_REDUCE + 1, 0, 0);
    assert_eq!(gpu.0.totals.trust(), EventTrust::Trusted);
    gpu.enqueue(ALL_REDUCE, 0, 0);
    assert_eq!(gpu.0.totals.trust(), EventTrust::Graphs);
}

#[test]
fn what_an_abort_left_open_is_gone_for_the_next_communicator() {
    let mut gpu = Gpu::new();
    let open = gpu.enqueue(ALL_REDUCE, 7, 0);
    gpu.start(open, 1, 10);
    let steps = gpu.0.queues[0].steps();
    gpu.0.queues[0].close();
    assert_eq!(gpu.0.queues[0].steps(), steps);
    gpu.0.queues[0].clear();
    gpu.1 = 0;
    gpu.enqueue(ALL_REDUCE, 0, 0);
    assert_eq!(gpu.oldest(), Some(OldestKernel::Queued(all_reduce(0))));
    assert_eq!(gpu.0.totals.trust(), EventTrust::Trusted);
}
