//! `fabwrap attach` on jobs that were started bare.

use crate::driver::{Outcome, Scenario, scenario};

const MPICH: &str = "srun --mpi=pmi2 -N4";
const OPEN_MPI: &str = "srun --mpi=pmix -N4";

fn check(outcome: &Outcome, verdict: &str, words: &[&str]) {
    let report = outcome.report();
    assert_eq!(report.verdict(), verdict);
    assert_eq!(report.json["coverage"]["ranks_seen"], 4);
    let printed = outcome.file("verdict");
    for word in words {
        assert!(printed.contains(word), "{word} is not in {printed}");
    }
    let status = if verdict.is_empty() { "0" } else { "1" };
    assert_eq!(
        [outcome.file("attach.status"), outcome.file("afterwards")],
        [status, "runs"]
    );
}

fn case(name: &str, script: String, verdict: &'static str, words: &'static [&str]) -> Scenario {
    scenario(name, format!("{script}\nabandon"), move |outcome| {
        check(outcome, verdict, words)
    })
    .long()
}

pub fn all() -> Vec<Scenario> {
    vec![
        scenario(
            "names_a_cut_pair_and_the_job_runs_on",
            "start_bare srun -N4 nccl_ring 10s; cut_pair 2 3; pause 1; attach; heal; finish",
            |outcome| {
                check(outcome, "cause stalled-pair n2,n3 1,2", &["sequence numbers", "nccl_ring"]);
                assert_eq!(outcome.file("status"), "0");
            },
        ),
        case(
            "names_a_cut_pair_under_mpi",
            format!("start_bare {MPICH} alltoall.mpich 1000; cut_pair 1 3; pause 1; attach"),
            "cause stalled-pair n1,n3 0,2",
            &[],
        ),
        case(
            "names_a_cut_pair_under_open_mpi",
            format!("start_bare {OPEN_MPI} alltoall.openmpi 1000; cut_pair 2 4; pause 1; attach"),
            "cause stalled-pair n2,n4 1,3",
            &[],
        ),
        case(
            "names_a_cut_tcp_pair_as_root_in_a_users_job",
            format!(
                "OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self AS=as_user start_bare {OPEN_MPI} alltoall.openmpi 1000
                 cut_tcp 2 3; pause 1; attach"
            ),
            "cause stalled-pair n2,n3 1,2",
            &["TCP between n2 and n3"],
        ),
        case(
            "names_a_rank_that_sleeps",
            format!("AS=as_user; start_bare {MPICH} mpi_faults.mpich sleep 2; attach --pid $(pgrep -o -x srun)"),
            "suspect rank-stuck n3 2",
            &["sleep_for_ever", "waits in MPI_Barrier"],
        ),
        case(
            "names_a_diverged_rank_as_root_in_a_users_job",
            format!("AS=as_user start_bare {OPEN_MPI} mpi_faults.openmpi skip-barrier 1; attach"),
            "suspect diverged-ranks n2 1",
            &["waits in MPI_Recv, called from skip_barrier"],
        ),
        case(
            "finds_the_hosts_of_mpiexec",
            "start_bare mpiexec.mpich -launcher ssh -hosts n1,n2,n3,n4 mpi_faults.mpich mixed-collectives 3; attach --pid $WRAPPER".into(),
            "suspect diverged-ranks n4 3",
            &["waits in MPI_Allreduce"],
        ),
        case(
            "says_what_ptrace_scope_hides",
            "for node in 1 2 3 4; do on $node 'echo 1 >/proc/sys/kernel/yama/ptrace_scope'; done
                 AS=as_user; start_bare srun -N4 nccl_ring 999999; on 2 pkill -STOP nccl_ring; attach".into(),
            "cause rank-stuck n2 1",
            &["ptrace_scope"],
        ),
        case(
            "is_quiet_on_a_healthy_exchange",
            format!("start_bare {MPICH} alltoall.mpich 1000; attach"),
            "",
            &["no fault found"],
        ),
        case(
            "is_quiet_on_ranks_that_compute",
            format!("start_bare {MPICH} mpi_faults.mpich compute 100; attach"),
            "",
            &["no fault found"],
        ),
        case(
            "is_quiet_on_real_collectives",
            "NCCL_NET=IB start_bare srun -N4 /opt/gpu/launch 4 train -n 100000; attach".into(),
            "",
            &[],
        ),
        scenario(
            "refuses_a_job_that_is_unknown_or_foreign",
            "start_bare srun -N1 nccl_ring 999999
             for id in $JOB 99999; do as_user fabwrap attach --slurm-job $id 2>>said || echo $? >>said; done; abandon",
            |outcome| {
                let said = outcome.file("said");
                assert!(said.contains("belongs to uid 0: attach as that user or as root\n2\n"), "{said}");
                assert!(said.contains("Slurm does not show job 99999") && said.ends_with('2'), "{said}");
            },
        )
        .long(),
    ]
}
