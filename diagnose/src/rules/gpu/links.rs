//! `gpu-link-degraded`: a GPU has lost an NVLink or PCIe lanes, or they have errors.

use fabwrap_record::log::GpuCounter;

use super::xids::{Kind, Xids};
use super::{Course, STOPS, Trouble};
use crate::job::gpus::HostGpu;
use crate::logs::GpuPart;
use crate::rules::prelude::*;

pub const RULE: Rule = Rule::new("gpu-link-degraded", Domain::Node, 7, Signal::Gpus)
    .shows(GpuTrouble)
    .causes(&[
        STOPS[0],
        STOPS[1],
        causes(&[SlowRank, SlowLink], FewHosts, Always),
        causes(&[LateSteps, SlowTransfers], Anywhere, Always),
    ]);

/// The limit of NVIDIA's DCGM.
const REPLAYS_A_MINUTE: u64 = 8;
/// A margin above that rate, since replays come in bursts.
const FEW_REPLAYS: u64 = 100;

/// What at least three in four of a model's GPUs have. A larger minority is another hardware design.
pub(super) struct Usual {
    nvlinks: Option<u32>,
    lanes: Option<u32>,
}

impl Usual {
    pub fn of(same_model: &[&HostGpu]) -> Self {
        let usual = |value: fn(&HostGpu) -> Option<u32>| {
            let counts = same_model.iter().filter_map(|it| value(it)).counts();
            let all: usize = counts.values().sum();
            counts
                .into_iter()
                .find(|&(_, count)| count * 4 >= all * 3)
                .map(|it| it.0)
        };
        Self {
            nvlinks: usual(|it| it.log.most_nvlinks),
            lanes: usual(|it| Some(it.facts().pcie_lanes?[0])),
        }
    }
}

pub(super) fn trouble(gpu: &HostGpu, usual: &Usual) -> Option<Trouble> {
    let (log, facts) = (gpu.log, gpu.facts());
    let growth = |counter| log.growth(counter).unwrap_or(0);
    let xids = Xids::of(log, &[Kind::Nvlink]);
    // Each fault's summary, detail and time, the most serious first.
    let (mut of_nvlink, mut of_pcie) = (Vec::new(), Vec::new());

    let (had, start) = (
        log.most_nvlinks.unwrap_or(0),
        log.first_seen.map(|it| [it; 2]),
    );
    let has_lost_link = facts.nvlinks.is_some_and(|up| up < had);
    if let Some(up) = facts.nvlinks {
        if has_lost_link {
            let line = format!("{up} of its NVLinks are up, and {had} were earlier in this job");
            of_nvlink.push((
                format!("lost {}", text::count(had - up, "NVLink")),
                line,
                log.changed(GpuPart::Nvlinks),
            ));
        } else if let Some(usual) = usual.nvlinks.filter(|&it| (1..it).contains(&up)) {
            // With none up it is a card without a bridge.
            let line =
                format!("{up} of its NVLinks are up, and {usual} on the other GPUs of its model");
            of_nvlink.push((
                format!("had {} down", text::count(usual - up, "NVLink")),
                line,
                start,
            ));
        }
    }
    if let recoveries @ 1.. = growth(GpuCounter::NvlinkRecoveries) {
        let line = format!(
            "its NVLinks had to recover {}",
            text::count(recoveries, "time")
        );
        of_nvlink.push((
            "had NVLink errors".into(),
            line,
            log.changed(GpuPart::Count(GpuCounter::NvlinkRecoveries)),
        ));
    }
    if let (Some([lanes, most]), Some(usual)) = (facts.pcie_lanes, usual.lanes)
        && lanes < most.min(usual)
    {
        let line = format!("the other GPUs of its model have PCIe x{usual}");
        of_pcie.push((format!("ran at PCIe x{lanes}"), line, start));
    }
    let watched = gpu.node.last_heard().since(gpu.since());
    // The count is logged each time that it doubles, so a fault is found at twice the limit at the latest.
    let replays = growth(GpuCounter::PcieReplays);
    if replays > FEW_REPLAYS + REPLAYS_A_MINUTE * watched.as_secs() / 60 {
        let line = format!(
            "{} in {}",
            text::count(replays, "PCIe replay"),
            text::duration(watched)
        );
        of_pcie.push(("had PCIe errors".into(), line, start));
    }

    let is_nvlink = !of_nvlink.is_empty() || xids.when().is_some();
    let first = if is_nvlink {
        of_nvlink.first()
    } else {
        of_pcie.first()
    };
    let lines = of_nvlink.iter().chain(&of_pcie).map(|it| it.1.clone());
    Some(Trouble {
        rule: RULE,
        level: Level::Suspect,
        words: format!("{}{}", first.map_or("had NVLink errors", |it| &it.0), xids.cited()),
        details: lines.chain(xids.lines()).collect(),
        when: xids.when().or(first.and_then(|it| it.2))?,
        course: match has_lost_link || xids.when().is_some() {
            true => Course::Abrupt,
            false => Course::Lasting,
        },
        advice: match is_nvlink {
            true => "reset the GPUs or reboot the host; if it recurs, check the bridge or baseboard with the vendor",
            false => "reseat the GPU, and check its slot and riser",
        }
        .into(),
        drains: true,
    })
}
