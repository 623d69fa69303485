//! Ranks that wait for each other, and runs that are compared.

use fabwrap_testing::report::{Report, ranks_in};
use serde_json::json;

use crate::driver::{Outcome, Scenario, scenario};

const SHORT: &str = "--stall 2s --idle 4s --on-hang kill";

/// Where mpi_faults.c first has `call` after the start of `function`.
fn source_line(function: &str, call: &str) -> String {
    let lines = (1..).zip(include_str!("../workloads/mpi_faults.c").lines());
    let (number, _) = lines
        .skip_while(|(_, line)| !line.contains(&format!("void {function}(")))
        .find(|(_, line)| line.contains(call))
        .unwrap();
    format!("mpi_faults.c:{number})")
}

/// Two-rank jobs on four pairs of hosts, of which the first and the last hang.
fn four_runs(preparation: &str, options: &str, program: &str) -> String {
    format!(
        "{preparation}
         for pair in n1,n2 n1,n4 n2,n3 n3,n4; do
           fabwrap --dir $pair {options} srun --mpi=pmi2 -N2 -w $pair {program} >>out 2>>err || true
         done"
    )
}

fn check_table(outcome: &Outcome, rule: &str) -> Report {
    let folders = ["n1,n2", "n1,n4", "n2,n3", "n3,n4"].map(|name| outcome.0.join(name));
    let verdicts = folders
        .each_ref()
        .map(|folder| Report::of(&[folder]).verdict());
    assert_eq!(
        verdicts,
        [
            format!("cause {rule} n1,n2 0,1"),
            String::new(),
            String::new(),
            format!("cause {rule} n3,n4 0,1")
        ]
    );
    let table = json!([
        { "hosts": ["n1", "n2"], "worked": [], "hung": [0] },
        { "hosts": ["n1", "n4"], "worked": [1], "hung": [] },
        { "hosts": ["n2", "n3"], "worked": [2], "hung": [] },
        { "hosts": ["n3", "n4"], "worked": [], "hung": [3] },
    ]);
    assert_eq!(Report::of(&folders).json["host_pairs"], table);
    Report::of(&folders[..1])
}

pub fn all() -> Vec<Scenario> {
    vec![
        scenario(
            "two_pairs_hang_on_a_sound_fabric",
            // Two of the hosts report another operating system during this scenario.
            four_runs(
                "echo PRETTY_NAME=Other >os-release
                 for node in 2 3; do on $node mount --bind $PWD/os-release /etc/os-release; done
                 trap 'for node in 2 3; do on $node umount /etc/os-release; done' EXIT",
                SHORT,
                "mpi_faults.mpich mutual-wait n1:n2 n3:n4",
            ),
            |outcome| {
                check_table(outcome, "idle-hang").says(&[
                    "all that was sent arrived",
                    "the hosts differ in system",
                    "Other on n2",
                    "MPI_Recv from rank 1",
                ]);
                let all = Report::of(
                    &["n1,n2", "n1,n4", "n2,n3", "n3,n4"].map(|name| outcome.0.join(name)),
                );
                assert_eq!(
                    all.json["set_apart"],
                    json!(["only the runs that hung have hosts that differ in system"])
                );
            },
        )
        .long(),
        scenario(
            "two_pairs_are_cut_before_the_launch",
            four_runs(
                "cut_pair 1 2; cut_pair 3 4; export UCX_UD_VERBS_TIMEOUT=30m",
                "--idle 15s --on-hang kill",
                "mpi_faults.mpich mutual-wait",
            ),
            |outcome| {
                check_table(outcome, "stalled-pair").says(&["datagrams went out and none arrived"])
            },
        )
        .long(),
        scenario(
            "one_rank_skips_a_barrier",
            format!("run {SHORT} srun --mpi=pmi2 -N4 mpi_faults.mpich skip-barrier 2"),
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "cause diverged-ranks n3 2");
                let lines =
                    ["MPI_Recv", "MPI_Barrier"].map(|call| source_line("skip_barrier", call));
                report.says(&[
                    "rank 2 on n3: waits in MPI_Recv from rank 3",
                    "waits in MPI_Barrier",
                    &lines[0],
                    &lines[1],
                ]);
                assert!(lines.iter().all(|line| outcome.file("err").contains(line)));
                assert_eq!(
                    ranks_in(report.dump("idle"), "skip_barrier"),
                    ["2", "0,1,3"]
                );
            },
        ).long().fault("diverged-ranks", "n3"),
        scenario(
            "receives_form_a_cycle",
            format!("run {SHORT} srun --mpi=pmix -N4 mpi_faults.openmpi recv-cycle"),
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "cause idle-hang n1,n2,n3,n4 0,1,2,3");
                report.says(&[
                    "rank 3 on n4: waits in MPI_Recv from rank 0",
                    "all that was sent arrived",
                ]);
            },
        ).fault("idle-hang", "n[1-4]")
        .long(),
        scenario(
            "ranks_are_in_different_collectives",
            format!(
                "run {SHORT} mpirun.openmpi $OPENMPI_ARGS mpi_faults.openmpi mixed-collectives 1; list_leftovers"
            ),
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "cause diverged-ranks n2 1");
                report.says(&[
                    "MPI_Allreduce",
                    &source_line("mixed_collectives", "MPI_Barrier"),
                ]);
                assert_eq!(
                    [outcome.file("status"), outcome.file("leftovers")],
                    ["124", ""]
                );
            },
        ).fault("diverged-ranks", "n2")
        .long(),
        scenario(
            "one_rank_is_always_last",
            "run srun --mpi=pmi2 -N4 mpi_faults.mpich straggler 2 20 6",
            |outcome| {
                assert_eq!(outcome.report().verdict(), "suspect straggler n3 2");
            },
        ).fault("straggler", "n3")
        .long(),
    ]
}
