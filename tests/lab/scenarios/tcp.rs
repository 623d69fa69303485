//! Jobs on TCP, by choice or because RDMA is unavailable.

use crate::driver::{Scenario, scenario};

const ON_TCP: &str = "export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self";
const MAY_FALL_BACK: &str = "export UCX_TLS=rc_v,ud_v,tcp,self UCX_NET_DEVICES=rxe0:1,eth0";
const OPEN_MPI: &str = "srun --mpi=pmix -N4 alltoall.openmpi";

pub fn all() -> Vec<Scenario> {
    vec![
        scenario(
            "a_short_job_that_falls_back_is_seen_without_root",
            format!(
                "{MAY_FALL_BACK}; hide_verbs 2
                 as_user fabwrap --dir job srun --mpi=pmix -N2 alltoall.openmpi 0 1000000 >out 2>err"
            ),
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "suspect tcp-fallback n2 1");
                report.says(&["/dev/infiniband/uverbs0 does not exist"]);
                report.saw_all(2);
                let pair = report.pair(0, 1);
                assert_eq!([&pair["transport"], &pair["to"]["interface"]], ["tcp", "eth0"]);
                assert!(pair["bytes"].as_u64() >= Some(1_000_000), "{pair}");
            },
        ).fault("tcp-fallback", "n2"),
        scenario(
            "a_cut_pair_is_named_and_dumped",
            format!(
                "{ON_TCP}; start --stall 2s --idle 8s --on-hang kill {OPEN_MPI} 200; fault cut_tcp 2 3
                 await stalled-pair; finish"
            ),
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "cause stalled-pair n2,n3 1,2");
                report.says(&["TCP between n2 and n3", "unacknowledged"]);
                assert_eq!(outcome.file("status"), "124");
assert_eq!(outcome.announcements().len(), 2);
                report.dump("stall");
            },
        ).long().fault("stalled-pair", "n[2-3]"),
        scenario(
            "a_healthy_job_is_quiet",
            format!("{ON_TCP}; run --stall 2s {OPEN_MPI} 20"),
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "");
                report.says(&["OMPI_MCA_pml=ob1", "rules RDMA out"]);
                report.saw_all(4);
                assert_eq!((report.list("pairs").len(), outcome.announcements().len()), (12, 1));
            },
        ).resembles(&["tcp-fallback"])
        .long(),
        scenario(
            "uneven_traffic_and_late_readers_are_not_slow",
            format!(
                "{ON_TCP}; run bash -c 'for how in uneven late; do srun --mpi=pmix -N4 traffic.openmpi $how 20; done'"
            ),
            |outcome| {
                // The late reader holds up the rest, and no link does.
                assert_eq!(outcome.report().verdict(), "suspect straggler n2 1");
                let mut others = outcome.announcements();
                others.retain(|it| !it.contains("[straggler]"));
                assert_eq!(others.len(), 1, "{others:?}");
            },
        )
        .long(),
        scenario(
            "a_slow_pair_is_named",
            format!(
                "{ON_TCP}; slow_tcp 2 3 rate 600kbit; start {OPEN_MPI} 200 262144; await slow-pair; cancel"
            ),
            |outcome| {
                assert_eq!(outcome.report().verdict(), "cause slow-pair n2,n3 1,2");
            },
        ).fault("slow-pair", "n[2-3]")
        .long(),
        scenario(
            "one_host_falls_back",
            format!(
                "{MAY_FALL_BACK}; hide_verbs 3; start srun --mpi=pmi2 -N4 alltoall.mpich 200
                 await mixed-transport; cancel"
            ),
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "suspect mixed-transport n3 2");
                assert_eq!(report.pair(0, 2)["transport"], "tcp");
            },
        ).fault("mixed-transport", "n3")
        .long(),
        scenario(
            "a_dropped_connect_is_named",
            // Slurm's own PMIx would need that path too, and end the job first.
            format!(
                "{ON_TCP}; cut_tcp 2 3
                 fabwrap --dir job --stall 2s mpirun.openmpi $OPENMPI_ARGS --mca plm_rsh_no_tree_spawn 1 \\
                   --mca routed direct alltoall.openmpi 200 >out 2>err & WRAPPER=$!
                 await connect-stuck; cancel"
            ),
            |outcome| assert_eq!(outcome.report().verdict(), "cause connect-stuck n2,n3 1,2"),
        ).fault("connect-stuck", "n[2-3]")
        .long(),
        scenario(
            "loopback_between_hosts_is_named",
            "export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self OMPI_MCA_btl_tcp_if_include=lo
             run --stall 2s --timeout 20s srun --mpi=pmix -N2 alltoall.openmpi 1",
            |outcome| {
                let report = outcome.report();
                assert_eq!(report.verdict(), "cause wrong-interface n1,n2 0,1");
                report.says(&["if_include=lo selects lo"]);
            },
        ).fault("wrong-interface", "n[1-2]")
        .long(),
    ]
}
