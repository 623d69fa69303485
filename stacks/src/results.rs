//! What is asked for, and what comes back.

use std::collections::BTreeSet;
use std::time::Duration;

use fabwrap_record::log::{AwaitedFile, Frame};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// From 1 to 100.
    pub samples: u32,
    pub interval: Duration,
    /// Without it there are no frames at all: only state, kernel wait and CPU time.
    pub frames: bool,
    pub python: bool,
    /// Of these processes only the main thread is wanted, and only after all others are done.
    pub children: BTreeSet<u32>,
    /// For the whole call. A process that is not done by then is reported as far as it got.
    pub deadline: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            samples: 3,
            interval: Duration::from_millis(100),
            frames: true,
            python: true,
            children: BTreeSet::new(),
            deadline: Duration::from_secs(20),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessStacks {
    pub pid: u32,
    /// The main thread first.
    pub threads: Vec<Thread>,
    /// What could not be collected, and why.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    /// The kernel's letter, as in `ps`, at the last sample.
    pub state: char,
    pub kernel_wait: Option<String>,
    /// Used between the first sample and the last, in steps of 10 ms.
    pub cpu_time: Duration,
    /// Innermost frame first. A sample that gave no stack is left out.
    pub samples: Vec<Vec<Frame>>,
    pub python: Option<Vec<Frame>>,
    pub file: Option<Box<AwaitedFile>>,
}
