//! Ranks that run Python, as only their stacks and tracebacks show them.

use super::*;

fn line(number: u32) -> Frame {
    Frame {
        function: Some("main".into()),
        file: Some("train.py".into()),
        line: Some(number),
        ..Frame::default()
    }
}

impl Simulation {
    /// A dump of a main thread that is in `function`, called from that line, and has slept for so many seconds.
    pub fn sleeps_in(
        &mut self,
        rank: usize,
        function: &str,
        number: u32,
        seconds: u64,
    ) -> &mut Self {
        let native = Frame {
            function: Some(function.into()),
            ..Frame::default()
        };
        let thread = Thread {
            tid: PID,
            state: 'S',
            samples: vec![0; 3],
            python: Some(1),
            ..Thread::default()
        };
        let stacks = Stacks {
            frames: vec![native, line(number)],
            stacks: vec![vec![0], vec![1]],
            processes: vec![ProcessStacks {
                process: PROCESS,
                threads: vec![thread],
                ..ProcessStacks::default()
            }],
        };
        let state = ProcessDump {
            process: PROCESS,
            asleep: vec![(PID, time(self.seconds() - seconds))],
            ..ProcessDump::default()
        };
        let dump = NodeDump {
            id: self.now.to_string(),
            reason: DumpReason::Idle,
            began: self.now,
            processes: vec![state],
            ports: Vec::new(),
            stacks,
        };
        self.log(rank, NodeEvent::Dump(Box::new(dump)))
    }

    pub fn raises(&mut self, rank: usize, kind: &str, number: u32) -> &mut Self {
        self.prints(rank, kind, number).ends(rank, Status::Code(1))
    }

    /// A traceback.
    pub fn prints(&mut self, rank: usize, kind: &str, number: u32) -> &mut Self {
        let raised = Raised {
            process: PROCESS,
            kind: kind.into(),
            frames: vec![line(number)],
            is_about_peer: kind == "DistNetworkError",
        };
        self.log(rank, NodeEvent::Raised(Box::new(raised)))
    }

    /// Rank 1 has tried to reach rank 0's store since the start. Rank 0 does this, in that function.
    pub fn seeking_store(doing: Doing, function: &str) -> Self {
        let mut job = Self::new(2);
        job.does(0, doing).does(1, Doing::Sleeping).at(130);
        job.sleeps_in(0, function, 5, 0);
        job.sleeps_in(1, "c10d::detail::Socket::connect()", 5, 0);
        job
    }
}
