//! `gpu-failed`: a GPU is lost, has had a memory error, or needs a reset.

use fabwrap_record::log::{GpuCounter, GpuRepair, GpuVendor};

use super::xids::{Kind, Xids};
use super::{Course, STOPS, Trouble};
use crate::logs::{GpuLog, GpuPart};
use crate::rules::prelude::*;

/// A failed GPU's NVLinks go down with it, at both ends, and its driver may hang.
pub const RULE: Rule = Rule::new("gpu-failed", Domain::Node, 5, Signal::Gpus).causes(&[
    STOPS[0],
    STOPS[1],
    causes(&[GpuTrouble], Hosts, Always),
]);

const RESET: &str = "reset the GPU, and report it to the vendor if it recurs";
const REBOOT: &str = "reboot the host, and report the GPU to the vendor if it recurs";

pub(super) fn trouble(log: &GpuLog) -> Option<Trouble> {
    let gpu = &log.gpu;
    let errors = log.changed(GpuPart::Count(GpuCounter::UncorrectedErrors));
    let mut kinds = vec![Kind::Lost, Kind::Memory, Kind::Halt];
    kinds.extend(errors.map(|_| Kind::Contained));
    let xids = Xids::of(log, &kinds);
    let is_lost = gpu.is_lost || xids.has(Kind::Lost);
    let is_contained =
        xids.has(Kind::Contained) && !xids.has(Kind::Memory) && !xids.has(Kind::Halt);
    let needs = gpu.needs.map(|it| match it {
        GpuRepair::Remap => (
            "had a row of memory to be remapped",
            "reset the GPU when it is next idle",
        ),
        GpuRepair::Reset => ("needed a reset", RESET),
        GpuRepair::Reboot => ("needed a reboot", REBOOT),
        GpuRepair::Replacement => (
            "failed to remap a row of memory",
            "run NVIDIA's field diagnostic, and have the GPU replaced",
        ),
    });
    let is_broken = gpu.needs.is_some_and(|it| it != GpuRepair::Remap);

    // An Xid has the exact time. A reading only shows that it happened since the previous reading.
    let (words, advice, read) = if is_lost {
        ("fell off the bus", REBOOT, log.changed(GpuPart::Presence))
    } else if errors.is_some() || xids.has(Kind::Memory) {
        let advice = match needs.filter(|_| is_broken) {
            Some((_, advice)) => advice,
            None if is_contained => {
                "the error was contained, so start the job again, and reset the GPU when it is next idle"
            }
            None => RESET,
        };
        ("had an uncorrected memory error", advice, errors)
    } else if xids.has(Kind::Halt) {
        (
            "stopped working",
            needs.filter(|_| is_broken).map_or(RESET, |it| it.1),
            None,
        )
    } else {
        (needs?.0, needs?.1, log.changed(GpuPart::Needs))
    };
    let has_worked_on = !is_lost && errors.is_none() && xids.when().is_none();
    let is_only_pending = has_worked_on && !is_broken;

    let mut details = xids.lines();
    details.extend(gpu.is_lost.then(|| match gpu.vendor {
        GpuVendor::Nvidia => "NVML says that the GPU is lost".into(),
        GpuVendor::Amd => "its PCI configuration space does not answer".into(),
    }));
    for (counter, noun) in [
        (GpuCounter::UncorrectedErrors, "uncorrected ECC error"),
        (GpuCounter::RemappedRows, "remapped row"),
    ] {
        let growth = log.growth(counter).filter(|&it| it > 0);
        details.extend(growth.map(|it| format!("{} during this job", text::count(it, noun))));
    }
    details.extend(needs.map(|it| format!("the driver says that it {}", it.0)));
    Some(Trouble {
        rule: RULE,
        level: Level::suspect_or_note(!is_only_pending),
        words: format!("{words}{}", xids.cited()),
        details,
        when: xids.when().or(read)?,
        course: match gpu.needs {
            _ if is_lost => Course::Fatal,
            Some(GpuRepair::Remap | GpuRepair::Replacement) if has_worked_on => Course::Lasting,
            _ => Course::Abrupt,
        },
        advice: advice.into(),
        drains: is_lost || is_broken || !(is_contained || is_only_pending),
    })
}
