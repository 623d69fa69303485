//! Finds the fabric devices that a process has mapped, which shows RDMA that no hook sees,
//! and the GPUs' libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fabwrap_node::{gpu, processes};
use fabwrap_record::log::{NodeEvent, Time};

use crate::collector::{Collector, Stage};
use crate::context::Context;
use crate::process::{Processes, Watched};

/// Verbs, Slingshot, Omni-Path and True Scale. A number follows, except for the last.
const DRIVERS: [&str; 4] = ["uverbs", "cxi", "hfi1_", "ipath"];
const SHORTEST_GAP: Duration = Duration::from_millis(500);
const FAMILY: usize = 8;

/// By pid.
#[derive(Default)]
pub struct Devices(BTreeMap<u32, Mapped>);

struct Mapped {
    since: Time,
    due: Time,
    logged: Option<BTreeSet<String>>,
}

impl Collector for Devices {
    fn sample(&mut self, processes: &mut Processes, cx: &mut Context) {
        for (pid, mapped) in &mut self.0 {
            if let Some(process) = processes.get_mut(pid).filter(|_| cx.now >= mapped.due) {
                mapped.read(process, cx);
            }
        }
    }

    fn follow(&mut self, stage: Stage, process: &mut Watched, cx: &mut Context) {
        let mut new = Mapped {
            since: cx.now,
            due: cx.now + SHORTEST_GAP,
            logged: None,
        };
        match stage {
            Stage::Registered if process.record.communicates => {
                new.read(process, cx);
                self.0.insert(process.pid, new);
            }
            Stage::Registered => _ = self.0.entry(process.pid).or_insert(new),
            Stage::Exited => _ = self.0.remove(&process.pid),
            _ => {}
        }
    }
}

impl Mapped {
    fn read(&mut self, process: &mut Watched, cx: &mut Context) {
        // Listing a large process's mappings takes milliseconds, so it is done ever more rarely.
        self.due = cx.now + cx.now.since(self.since).max(SHORTEST_GAP);
        let mut names = self.logged.clone().unwrap_or_default();
        // Children count, since a static program below a script cannot register itself.
        let family = processes::family(process.pid, FAMILY, |_| true).into_iter();
        let files = Vec::from_iter(family.flat_map(processes::mapped_files));
        process.gpu_source = gpu::Source::of_mapped(&files);
        names.extend(
            files
                .iter()
                .filter_map(|path| device(path).map(String::from)),
        );
        if self.logged.as_ref() != Some(&names) {
            self.logged = Some(names.clone());
            cx.log(NodeEvent::Devices(process.id, names));
        }
    }
}

/// The name of the fabric device in a mapping's path, if there is one.
pub fn device(mapping: &str) -> Option<&str> {
    let (_, below) = mapping.rsplit_once("/dev/")?;
    let name = below.strip_prefix("infiniband/").unwrap_or(below);
    let driver = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    DRIVERS.contains(&driver).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_fabric_devices_count() {
        let found = [
            "infiniband/uverbs12",
            "hfi1_0",
            "shm/cxi0",
            "cxi0.so",
            "zero",
        ]
        .map(|name| device(&format!("7f00-7f10 rw-s 0 00:05 9 /dev/{name}")).map(String::from));
        assert_eq!(
            found.each_ref().map(Option::as_deref),
            [Some("uverbs12"), Some("hfi1_0"), None, None, None]
        );
    }
}
