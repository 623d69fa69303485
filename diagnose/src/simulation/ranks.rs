//! What the imagined job's ranks do, and how they end.

use super::*;

impl Simulation {
    pub fn quiet(&mut self, rank: usize, quiet: Quiet) -> &mut Self {
        self.log(
            rank,
            NodeEvent::Quiet(Box::new(Quiet {
                process: PROCESS,
                since: self.now,
                doing_since: self.now,
                ..quiet
            })),
        )
    }

    /// From now on, and with no progress.
    pub fn does(&mut self, rank: usize, doing: Doing) -> &mut Self {
        self.quiet(
            rank,
            Quiet {
                doing,
                ..Quiet::default()
            },
        )
    }

    pub fn moves(&mut self, rank: usize) -> &mut Self {
        self.log(rank, NodeEvent::Moving(PROCESS))
    }

    pub fn calls(&self, rank: usize, call: Call, collectives: u64) -> Calls {
        let last_collective = (call.kind == CallKind::Collective).then(|| call.name.clone());
        let id = call.communicator.clone().unwrap_or_default();
        let communicator = Communicator {
            id,
            size: self.hosts.len() as u32,
            rank: rank as u32,
            collectives,
            last_collective,
        };
        Calls {
            mpi_running: true,
            world_rank: Some(Rank(rank as u32)),
            current: vec![call],
            last: None,
            gpu: None,
            communicators: vec![communicator],
        }
    }

    /// In `call`, having entered this many collectives.
    pub fn waits(&mut self, rank: usize, call: Call, collectives: u64) -> &mut Self {
        self.quiet(
            rank,
            Quiet {
                doing: Doing::Waiting,
                calls: Some(self.calls(rank, call, collectives)),
                ..Quiet::default()
            },
        )
    }

    pub fn all_wait_in(&mut self, call: Call, collectives: u64) -> &mut Self {
        (0..self.hosts.len()).for_each(|rank| _ = self.waits(rank, call.clone(), collectives));
        self
    }

    pub fn call_totals(&mut self, rank: usize, call_totals: CallTotals) -> &mut Self {
        self.log(
            rank,
            NodeEvent::Counts(Counts {
                call_totals: vec![CallTotals {
                    process: PROCESS,
                    ..call_totals
                }],
                ..Counts::default()
            }),
        )
    }

    pub fn ends(&mut self, rank: usize, status: Status) -> &mut Self {
        self.log(
            rank,
            NodeEvent::Exit(Exit {
                process: PROCESS,
                status: Some(status),
                memory_ruled_out: true,
                ..Exit::default()
            }),
        )
    }

    /// A dump of one running thread. Each sample lists `function@module`, outermost first.
    pub fn dump(&mut self, rank: usize, samples: &[&str]) -> &mut Self {
        let mut stacks = Stacks::default();
        for sample in samples {
            let first = stacks.frames.len() as u32;
            let names = sample
                .rsplit(' ')
                .map(|frame| frame.split_once('@').unwrap_or((frame, "app")));
            stacks.frames.extend(names.map(|(function, module)| Frame {
                function: Some(function.into()),
                module: Some(module.into()),
                ..Frame::default()
            }));
            stacks
                .stacks
                .push((first..stacks.frames.len() as u32).collect());
        }
        let thread = Thread {
            tid: PID,
            state: 'R',
            samples: (0..samples.len() as u32).collect(),
            ..Thread::default()
        };
        stacks.processes.push(ProcessStacks {
            process: PROCESS,
            threads: vec![thread],
            ..ProcessStacks::default()
        });
        let processes = vec![ProcessDump {
            process: PROCESS,
            ..ProcessDump::default()
        }];
        let dump = NodeDump {
            id: self.now.to_string(),
            reason: DumpReason::Idle,
            began: self.now,
            processes,
            ports: Vec::new(),
            stacks,
        };
        self.log(rank, NodeEvent::Dump(Box::new(dump)))
    }
}
