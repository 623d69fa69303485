//! The examples for a site, under Slurm's daemons.

use fabwrap_testing::report::list;
use serde_json::Value;

use crate::driver::{Outcome, Scenario, scenario};

/// Puts the examples into the folder `site`, with the log root `root` and the metrics in `metrics`.
fn examples() -> String {
    let files = [
        (
            "task-prolog",
            include_str!("../../../examples/launchers/task-prolog"),
        ),
        ("epilog", include_str!("../../../examples/site/epilog")),
        (
            "requeue.sbatch",
            include_str!("../../../examples/site/requeue.sbatch"),
        ),
    ];
    let files = files.map(|(name, text)| format!("cat >site/{name} <<'END'\n{text}END\n"));
    format!(
        r#"mkdir site; install -d -m 3773 root; install -d -m 1777 metrics; install -m 666 /dev/null paged
           {}chmod +x site/*; sed -i "s|/shared/fabwrap|$PWD/root|" site/epilog
           printf '%s\n' "log-root = '$PWD/root'" "metrics-dir = '$PWD/metrics'" "on-finding = 'cat >>$PWD/paged'" >site/config.toml
        "#,
        files.concat()
    )
}

/// Slurm holds a requeued job back until its credentials have expired, which takes a day in the lab.
/// slurmd refuses a launch in the second in which it revoked them, so the hold must not be lifted at once.
const RUN_TO_ITS_END: &str = r#"job=$(sbatch --parsable -o out "${options[@]}")
    while state=$(squeue -ho %T -j $job); [[ -n $state ]]; do
      [[ $state != PENDING ]] || { pause 2; scontrol update job=$job StartTime=now; } || true
      pause 1
    done
    scontrol --oneliner show job $job >record"#;

fn has_field(outcome: &Outcome, field: &str) {
    let record = outcome.file("record");
    assert!(record.split(' ').any(|it| it == field), "{field}: {record}");
}

fn json(outcome: &Outcome, name: &str) -> Value {
    serde_json::from_str(&outcome.file(name)).unwrap()
}

fn requeue(name: &str, set_up: &str, options: &str, fields: &'static [&str]) -> Scenario {
    let script = format!(
        "{}{set_up}; options=({options}); {RUN_TO_ITS_END}",
        examples()
    );
    scenario(name, script, move |outcome| {
        fields.iter().for_each(|it| has_field(outcome, it))
    })
    .long()
}

pub fn all() -> Vec<Scenario> {
    vec![
        scenario(
            "a_job_under_the_task_prolog_alone_announces_a_cut_pair",
            examples()
                + r#"set_up_site TaskProlog=/etc/fabwrap/task-prolog
                AS=as_user start_bare srun -N4 nccl_ring 6s; pause 1
                fault cut_pair 2 3; began=$EPOCHREALTIME; await stalled-pair
                echo "announced after $(((${EPOCHREALTIME/./} - ${began/./}) / 1000)) ms"
                await stalled-pair paged; await stalled-pair metrics/*.prom
                heal; finish; list_leftovers; cp -r root/4000/job* job"#,
            |outcome| {
                let announcements = outcome.announcements();
                assert!(
                    announcements[0].starts_with("cause[stalled-pair]: RDMA between n2 and n3")
                );
                assert!(announcements[1].starts_with("for more: fabwrap report /job/"));
                let job = &outcome.report().json["job"];
                assert_eq!(
                    (&job["command"][0], &job["exit_code"]),
                    (&"/usr/local/bin/nccl_ring".into(), &0.into())
                );
                assert_eq!(
                    [outcome.file("status"), outcome.file("leftovers")],
                    ["0", ""]
                );
            },
        ),
        scenario(
            "a_week_of_mixed_jobs_blames_and_drains_only_the_bad_host",
            examples()
                + r#"set_up_site TaskProlog=/etc/fabwrap/task-prolog Epilog=/etc/fabwrap/epilog TaskEpilog=/bin/true
                export FABWRAP_IDLE=6s; mpi="srun --mpi=pmi2 -K"; WRAPPER=$$
                as_user $mpi -N4 alltoall.mpich 2 >out
                as_user srun -w n2 sh -c 'sleep 2; kill -SEGV $$' || true
                fabwrap $mpi -w n[1-2] sh -c '[ $SLURM_PROCID = 0 ] || exit 3; sleep 9' || true
                for mode in 'skip-barrier 1' 'sleep 1'; do
                  fabwrap --max-idle 8s $mpi -w n[1-3] mpi_faults.mpich $mode >>out 2>>err || true
                done
                sinfo -ho '%N %E' -t drain >drained.before
                for node in 1 2 3; do cut_pair 4 $node; done
                NCCL_IB_TIMEOUT=16 as_user fabwrap --on-hang kill srun -N4 nccl_ring 50 >>out 2>>err || true
                until [[ -z $(squeue -h) ]]; do pause 1; done
                sinfo -ho '%N %E' -t drain >drained
                fabwrap report --format json root >week || true
                fabwrap report root --since 7d || true"#,
            |outcome| {
                let week = json(outcome, "week");
                let hosts = Vec::from_iter(list(&week["hosts"]).iter().map(|it| &it["host"]));
                assert_eq!((hosts, &week["jobs"]), (vec![&"n4".into()], &6.into()));
                assert!(
                    ["rank-died", "diverged-ranks", "rank-stuck"]
                        .iter()
                        .all(|it| week["rules"][it].is_u64())
                );
                assert!(outcome.file("err").contains("saw 3 of 3 ranks"), "the task's scripts are no ranks");
                assert_eq!(outcome.file("drained.before"), "");
                assert!(
                    outcome
                        .file("drained")
                        .starts_with("n4 fabwrap: stalled-pair in job")
                );
            },
        )
        .long(),
        requeue(
            "a_requeued_job_finishes_without_the_bad_host",
            "for node in 1 3 4; do cut_pair 2 $node; done; export NCCL_IB_TIMEOUT=16",
            "-N3 site/requeue.sbatch nccl_ring 50",
            &[
                "JobState=COMPLETED",
                "Restarts=1",
                "ExcNodeList=n2",
                "NodeList=n[1,3-4]",
            ],
        ),
        requeue(
            "a_fault_of_the_program_is_not_requeued",
            "export FABWRAP_IDLE=6s",
            "-N3 site/requeue.sbatch --mpi=pmi2 mpi_faults.mpich skip-barrier 1",
            &["JobState=FAILED", "Restarts=0", "ExitCode=124:0"],
        ),
        requeue(
            "a_job_is_requeued_only_so_often",
            "for pair in '1 2' '1 3' '1 4' '2 3' '2 4' '3 4'; do cut_pair $pair; done; sed -i s/MOST_REQUEUES=3/MOST_REQUEUES=1/ site/requeue.sbatch",
            "-N2 site/requeue.sbatch verbs_pair give-up",
            &["JobState=FAILED", "Restarts=1"],
        ),
    ]
}
