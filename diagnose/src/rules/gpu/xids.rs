//! What NVIDIA's Xids mean, after its Xid catalogue of October 2025; and `gpu-exception`, for those
//! that do not show the GPU to be at fault.

use super::{Course, STOPS, Trouble, spanning};
use crate::logs::{Between, GpuLog};
use crate::rules::prelude::*;

pub const EXCEPTION: Rule = Rule::new("gpu-exception", Domain::Program, 9, Signal::Gpus)
    .shows(GpuError)
    .causes(&[
        causes(&[Death, Abort], SomeHosts, Outage),
        causes(&[Absence, Block, Deadlock], Anywhere, Outage),
        STOPS[1],
    ]);

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lost,
    Memory,
    /// It has affected only one process. That is a memory error only if one was counted too.
    Contained,
    /// The GPU or its firmware has stopped, and needs a reset.
    Halt,
    Nvlink,
    Program,
    /// It follows from another, or only informs.
    Notice,
    Other,
}

fn meaning(xid: u32) -> (Kind, &'static str) {
    use Kind::*;
    match xid {
        79 => (Lost, "fallen off the bus"),
        48 => (Memory, "double-bit ECC error"),
        64 => (Memory, "a row could not be remapped"),
        95 => (Memory, "uncontained memory error"),
        140 => (Memory, "unrecovered ECC error"),
        94 => (Contained, "contained error"),
        46 | 158 => (Halt, "the GPU timed out"),
        54 => (Halt, "no auxiliary power"),
        62 | 169 => (Halt, "a microcontroller has halted"),
        110 => (Halt, "security fault"),
        119 => (Halt, "the GSP firmware timed out"),
        120 => (Halt, "error in the GSP firmware"),
        143 => (Halt, "the GPU did not initialise"),
        74 | 155 => (Nvlink, "NVLink error"),
        136 => (Nvlink, "a link failed to train"),
        // NVML does not say whether it was fatal. If so, the link goes down or the driver asks for a reset.
        144..=150 => (Other, "NVLink error"),
        // The catalogue asks for a reset, but it also follows a program's Xid 13. The driver says if one is needed.
        109 => (Other, "a context switch timed out"),
        13 => (Program, "exception in a kernel"),
        31 => (Program, "illegal memory access"),
        43 => (Program, "a channel was stopped"),
        11 | 25 | 32 | 69 | 80 => (Program, "invalid commands"),
        37 | 38 | 44 | 45 | 63 | 66 | 67 | 92 | 93 | 106 | 107 | 121 | 137 | 141 => (Notice, ""),
        152..=154 | 156 | 157 | 160..=165 | 171 | 172 => (Notice, ""),
        _ => (Other, "see NVIDIA's catalogue"),
    }
}

/// Some of the Xids that a GPU has reported, the earliest first.
pub struct Xids(Vec<(u32, Between)>);

impl Xids {
    pub fn of(log: &GpuLog, kinds: &[Kind]) -> Self {
        let such = log
            .xids
            .iter()
            .filter(|it| kinds.contains(&meaning(*it.0).0));
        Self(
            such.map(|(&xid, &when)| (xid, when))
                .sorted_by_key(|it| it.1)
                .collect(),
        )
    }

    pub fn has(&self, kind: Kind) -> bool {
        self.0.iter().any(|it| meaning(it.0).0 == kind)
    }

    pub fn when(&self) -> Option<Between> {
        spanning(self.0.iter().map(|it| it.1))
    }

    /// As in ` (Xid 48, 95)`.
    pub fn cited(&self) -> String {
        match self.0.iter().map(|it| it.0).sorted().join(", ") {
            none if none.is_empty() => none,
            numbers => format!(" (Xid {numbers})"),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        Vec::from_iter(
            self.0
                .iter()
                .map(|&(xid, _)| format!("Xid {xid}: {}", meaning(xid).1)),
        )
    }
}

/// Only a note by itself, since a program may catch the error or start its worker again.
pub(super) fn exception(log: &GpuLog) -> Option<Trouble> {
    let xids = Xids::of(log, &[Kind::Program, Kind::Contained, Kind::Other]);
    let (rule, words, advice) = match xids.has(Kind::Program) {
        true => (
            EXCEPTION,
            "stopped a faulty kernel",
            "this is usually a bug in the program, so leave the node in service: find the kernel with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer. Suspect the GPU only if other programs fail on it too",
        ),
        false => (
            EXCEPTION.domain(Domain::Unknown),
            "reported an error",
            "start the job again; if the error follows the GPU and not the program, report it to NVIDIA",
        ),
    };
    Some(Trouble {
        rule,
        level: Level::Note,
        words: format!("{words}{}", xids.cited()),
        details: xids.lines(),
        when: xids.when()?,
        course: Course::Abrupt,
        advice: advice.into(),
        drains: false,
    })
}
