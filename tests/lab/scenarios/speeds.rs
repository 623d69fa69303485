//! Pairs that are slow, and jobs that only seem slow.

use fabwrap_testing::report::list;
use serde_json::json;

use crate::driver::{Scenario, scenario};

const NCCL: &str = "srun -N4 nccl_ring 1000000";
const MPI: &str = "srun --mpi=pmi2 -N4 alltoall.mpich 1000";
/// Emulated links have no speed of their own, so all are given one. A slow one has a quarter of it.
const EVEN: &str = "shape_all rate 8mbit";
const SLOW: &str = "rate 2mbit";

fn slow<const N: usize>(
    name: &str,
    script: String,
    verdict: &'static str,
    words: [&'static str; N],
) -> Scenario {
    let rule = verdict.split(' ').nth(1).unwrap();
    scenario(
        name,
        format!("{EVEN}; {script}; await {rule}"),
        move |outcome| {
            let report = outcome.report();
            assert_eq!(report.verdict(), verdict);
            report.says(&words);
        },
    )
}

fn quiet(name: &str, script: &str) -> Scenario {
    scenario(name, script, |outcome| {
        let report = outcome.report();
        assert_eq!(
            (report.verdict(), outcome.announcements().len()),
            (String::new(), 1)
        );
        let timed = |qp: &serde_json::Value| qp["paces"] != json!([]);
        assert!(
            report
                .list("ranks")
                .iter()
                .any(|rank| list(&rank["queue_pairs"]).iter().any(timed))
        );
    })
}

pub fn all() -> Vec<Scenario> {
    let from_start = |command| format!("slow_pair 2 3 {SLOW}; start {command}");
    let mid_run = |command| format!("start {command}; pause 8; fault slow_pair 2 3 {SLOW}");
    let one_host = format!("slow_host 3 {SLOW}; start {MPI}");
    let (pair, way) = ("cause slow-pair n2,n3 1,2", "n2 rxe0:1 to n3 rxe0:1");
    let mut all = vec![
        slow(
            "one_direction_under_nccl_from_the_start",
            from_start(NCCL),
            pair,
            [way, "not seen to be faster before"],
        )
        .long(),
        slow(
            "one_direction_under_nccl_from_mid_run",
            mid_run(NCCL),
            pair,
            [way, "a step down"],
        )
        .fault("slow-pair", "n[2-3]")
        .long(),
        slow(
            "one_direction_under_mpi_from_the_start",
            from_start(MPI),
            pair,
            [way],
        )
        .long(),
        slow(
            "one_direction_under_mpi_from_mid_run",
            mid_run(MPI),
            pair,
            [way, "a step down"],
        )
        .fault("slow-pair", "n[2-3]")
        .long(),
        slow(
            "all_links_of_one_node",
            one_host,
            "cause slow-host n3 2",
            ["between n3 and"],
        )
        .fault("slow-host", "n3")
        .long(),
        slow(
            "large_messages_that_take_half_as_long_again",
            "slow_pair 2 3 rate 5333kbit; start srun --mpi=pmi2 -N4 traffic.mpich ring 1000".into(),
            pair,
            [way],
        )
        .long(),
        quiet(
            "large_messages_in_a_ring",
            &format!("{EVEN}; run srun --mpi=pmi2 -N4 traffic.mpich ring 25"),
        )
        .long(),
        quiet(
            "large_messages_both_ways",
            &format!("{EVEN}; run srun --mpi=pmi2 -N4 alltoall.mpich 25 1048576"),
        )
        .long(),
        quiet(
            "uneven_traffic",
            &format!("{EVEN}; run srun --mpi=pmi2 -N4 traffic.mpich uneven 18"),
        )
        .resembles(&["slow-pair"])
        .long(),
        scenario(
            "a_rank_that_polls_late",
            format!("{EVEN}; run srun --mpi=pmi2 -N4 traffic.mpich late 18"),
            |outcome| assert_eq!(outcome.report().verdict(), "suspect straggler n2 1"),
        )
        .fault("straggler", "n2")
        .long(),
    ];
    let workloads = [
        "srun -N4 nccl_ring 500",
        "srun --mpi=pmi2 -N4 alltoall.mpich 20",
        "mpirun.openmpi $OPENMPI_ARGS alltoall.openmpi 20",
    ];
    let runs = (1..=10).zip(workloads.into_iter().cycle());
    all.extend(runs.map(|(number, command)| {
        quiet(
            &format!("healthy_run_{number:02}"),
            &format!("run {command}"),
        )
        .long()
    }));
    all
}
