//! What `--nccl-events` adds.

use crate::simulation::*;

/// Ten seconds and 100 operations, with these milliseconds in collectives and with nothing enqueued.
fn times(in_collectives: u64, unfed: u64) -> KernelTimes {
    KernelTimes {
        process: ProcessId(1),
        trust: EventTrust::Trusted,
        finished: 100,
        untimed: 0,
        span: 10_000,
        in_collectives,
        in_transfers: 0,
        unfed,
    }
}

fn job<const N: usize>(all: [KernelTimes; N]) -> Simulation {
    let mut job = Simulation::new(N);
    for (rank, times) in all.into_iter().enumerate() {
        job.log(rank, NodeEvent::Kernels(times));
    }
    job.at(25);
    job
}

fn with_rank_2(own: KernelTimes) -> Simulation {
    job([times(7000, 300), times(7100, 300), own, times(6900, 300)])
}

#[test]
fn the_shortest_kernels_are_the_late_ranks() {
    for (unfed, which) in [(300, "its GPU is late"), (6000, "its CPU is late")] {
        let job = with_rank_2(times(500, unfed));
        assert_eq!(job.verdict(), "suspect straggler n3 2");
        assert!(job.findings()[0].summary.ends_with(which));
    }
}

#[test]
fn small_gaps_short_runs_pipelines_and_other_work_are_no_fault() {
    let late = times(500, 0);
    let (span, in_transfers, finished) = (4000, 3000, 30);
    for own in [
        times(4000, 0),
        KernelTimes {
            span,
            finished: 40,
            ..late
        },
        KernelTimes {
            in_transfers,
            ..late
        },
        KernelTimes { finished, ..late },
        KernelTimes {
            trust: EventTrust::Graphs,
            ..late
        },
    ] {
        assert_eq!(with_rank_2(own).verdict(), "", "{own:?}");
    }
    assert_eq!(
        job([2000, 2000, 100, 2000].map(|it| times(it, 0))).verdict(),
        ""
    );
}

#[test]
fn rank_0_is_named_as_any_other() {
    let waiting = times(7000, 0);
    let verdict = |unfed| job([times(100, unfed), waiting, waiting, waiting]).verdict();
    assert_eq!(verdict(6000), "suspect straggler n1 0");
    assert_eq!(verdict(0), "suspect straggler n1 0");
}

#[test]
fn several_ranks_are_named_only_if_none_can_have_waited_unseen() {
    let verdict = |untimed| {
        let all = [70, 70, 70, 70, 70, 70, 5, 5].map(|it| times(it * 100, 0));
        job(all.map(|it| KernelTimes { untimed, ..it })).verdict()
    };
    assert_eq!(verdict(1), "suspect straggler n[7-8] 6-7");
    assert_eq!(verdict(100), "");
}

#[test]
fn a_gpu_that_slows_down_after_hours_is_named() {
    let mut job = Simulation::new(4);
    for minute in 1..=600u64 {
        for rank in 0..4 {
            let waited = if rank == 2 {
                0
            } else {
                minute.saturating_sub(590)
            };
            let totals = KernelTimes {
                finished: minute * 600,
                span: minute * 60_000,
                ..times(minute * 3000 + waited * 30_000, 0)
            };
            job.log(rank, NodeEvent::Kernels(totals));
        }
    }
    assert_eq!(job.at(25).verdict(), "suspect straggler n3 2");
}

#[test]
fn events_overrule_samples_only_if_all_ranks_have_them() {
    let verdict = |trust| {
        let even = times(3000, 0);
        let mut job = job([even, even, even, KernelTimes { trust, ..even }]);
        for (rank, in_collective) in [80, 78, 3, 85].into_iter().enumerate() {
            let call_totals = CallTotals {
                collectives: 100,
                samples: 100,
                in_collective,
                ..CallTotals::default()
            };
            job.call_totals(rank, call_totals);
        }
        (
            job.verdict(),
            job.gaps()
                .join("\n")
                .contains("rank 3 on n4: --nccl-events"),
        )
    };
    assert_eq!(verdict(EventTrust::Trusted), (String::new(), false));
    assert_eq!(
        verdict(EventTrust::SendToSelf),
        ("suspect straggler n3 2".into(), true)
    );
}

#[test]
fn a_kernels_state_holds_only_until_its_rank_moves_or_is_killed() {
    let quiet = |state| Quiet {
        kernels: vec![KernelState {
            communicator: Some("nccl-1".into()),
            state,
            operation: Some(Operation::Collective("ncclAllReduce".into(), 13)),
        }],
        ..Quiet::default()
    };
    let mut job = Simulation::new(2);
    job.at(10).quiet(0, quiet(Kernel::Running));
    job.at(20).moves(0);
    job.at(30).quiet(0, quiet(Kernel::Queued));
    job.at(40).ends(0, Status::Signal(9));
    let job = crate::Job::new(&job.logs);
    let rank = &job.ranks[0];
    let states = [5, 15, 25, 35, 45].map(|it| rank.kernel_at("nccl-1", time(it)));
    assert_eq!(
        states,
        [
            None,
            Some(Kernel::Running),
            None,
            Some(Kernel::Queued),
            None
        ]
    );
    assert_eq!(rank.kernel_at("nccl-2", time(35)), None);
    let operation = rank.operation_at("nccl-1", time(35));
    assert_eq!(operation.unwrap(), "ncclAllReduce number 13");
}
