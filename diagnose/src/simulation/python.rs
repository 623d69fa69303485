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
        self.is_sampled_in(rank, &[function; 3], number, seconds)
    }

    /// The same, with a function for each sample.
    pub fn is_sampled_in(
        &mut self,
        rank: usize,
        functions: &[&str],
        number: u32,
        seconds: u64,
    ) -> &mut Self {
        let native = functions.iter().map(|&it| Frame {
            function: Some(it.into()),
            ..Frame::default()
        });
        let samples = functions.len() as u32;
        let thread = Thread {
            tid: PID,
            state: 'S',
            samples: (0..samples).collect(),
            python: Some(samples),
            ..Thread::default()
        };
        let stacks = Stacks {
            frames: native.chain([line(number)]).collect(),
            stacks: (0..=samples).map(|it| vec![it]).collect(),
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
