//! `unobserved-transport`: ranks reach the fabric in a way that hides their peers or their progress.

use super::prelude::*;

use crate::job::unobserved::{Stack, stacks};

const RULE: Rule = Rule::new("unobserved-transport", Domain::Program, 89, Signal::Traffic);
pub const CHECK: Check = Check::step(&[RULE], &[], judge);

const PORTS: Option<&str> = Some("the ports' state, settings and counters");
const USE_RC: &str =
    "to see pairs, repeat the run with UCX_TLS=rc,sm,self, which takes more memory in a large job";
const NO_OTHER_WAY: &str =
    "nothing is known to be wrong; for the fabric itself, use its vendor's tools";

/// A transport's name, how it was detected, what is still covered beyond the usual, and what to do.
type Words<'a> = (&'a str, &'a str, Option<&'a str>, &'a str);

fn words(stack: Stack) -> Words<'static> {
    match stack {
        Stack::Dc => (
            "mlx5's DC transport",
            "a DC queue pair names its peer in each request, which goes straight to the adapter",
            PORTS,
            USE_RC,
        ),
        Stack::DirectDatagrams => (
            "datagrams written straight to an mlx5 adapter",
            "a UD queue pair names its peer in each request, and no connection was made",
            PORTS,
            USE_RC,
        ),
        Stack::GpuInitiated => (
            "GPU-initiated RDMA",
            "a DEVX queue pair has no doorbell record in ordinary memory, as when a GPU posts to it",
            Some("the ports, and each connection's peer, class and MTU"),
            "to see progress, repeat the run with the CPU posting, as with NVSHMEM_IB_ENABLE_IBGDA=0",
        ),
        Stack::Efa => (
            "EFA's direct path",
            "its queue pairs are of the vendor's own type, and their requests pass no counted call",
            PORTS,
            NO_OTHER_WAY,
        ),
        Stack::Slingshot => ("Slingshot", "a cxi device is mapped", None, NO_OTHER_WAY),
        Stack::Psm => (
            "PSM or OPX",
            "an hfi1 or ipath device is mapped",
            None,
            NO_OTHER_WAY,
        ),
        Stack::Unhooked => (
            "verbs that bypass the shim",
            "a verbs device is mapped, and no call to open it was seen",
            None,
            "link libibverbs dynamically; if it is, set LD_BIND_NOW=1, and load no other tool that diverts its calls",
        ),
    }
}

fn judge(scope: &Scope) -> Vec<Finding> {
    if scope.members.iter().map(|it| it.node.host).all_equal() {
        return Vec::new();
    }
    let uses = |rank| {
        stacks(scope.job, rank)
            .into_iter()
            .map(move |it| (it, rank))
    };
    let users = scope.members.iter().flat_map(uses).grouped();
    Vec::from_iter(users.iter().map(|(&stack, it)| finding(scope, stack, it)))
}

fn finding(scope: &Scope, stack: Stack, ranks: &[&Member]) -> Finding {
    let (name, sign, also_covered, fix) = words(stack);
    let mut finding = scope.finding(RULE, Level::Note, ranks);
    let count = text::count(ranks.len(), "rank");
    finding.summary = format!("traffic over {name} is not observed, for {count}");
    finding.add(format!("{}: {sign}", scope.job.placed(ranks)));
    finding.add(match stack {
        Stack::GpuInitiated => "not covered: bytes, speed and stalls of these connections",
        _ => "not covered: its pairs, with their bytes, classes, speed and stalls",
    });
    let has_calls = ranks.iter().all(|rank| rank.record().counted);
    let always = Some("still covered: settings, limits, exits and stacks");
    let calls = has_calls.then_some("MPI and NCCL calls");
    finding.add([always, calls, also_covered].iter().flatten().join("; "));
    finding.fix = fix.into();
    finding
}
