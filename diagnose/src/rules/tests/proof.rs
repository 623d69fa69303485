use crate::model::idleness::stood_still;
use crate::simulation::*;
use crate::{Job, judge, proved_hangs};

pub fn is_proved(job: &Simulation) -> bool {
    let job = Job::new(&job.logs);
    !proved_hangs(&job, &judge(&job)).is_empty()
}

fn seconds_still(job: &Simulation) -> Option<u64> {
    let job = Job::new(&job.logs);
    stood_still(&job, &job.ranks).map(|lasted| lasted.as_secs())
}

fn started(size: usize) -> Simulation {
    let mut job = Simulation::new(size);
    job.connect_all().at(10);
    job
}

fn all_in_barrier_but_rank_0() -> Simulation {
    let mut job = started(3);
    job.all_wait_in(collective("MPI_Barrier"), 5);
    job
}

/// From the tenth second on, with seven retries.
fn stalled(timeout: u8) -> Simulation {
    let mut job = started(2);
    job.change(0, 1, |qp| {
        (qp.timeout, qp.retry_count) = (Some(timeout), Some(7))
    });
    job.stalls(0, 1)
        .does(0, Doing::Waiting)
        .does(1, Doing::Waiting);
    job
}

#[test]
fn a_deadlock_is_proved_after_the_idle_time() {
    let any = Call {
        any_peer: true,
        ..call("MPI_Recv", CallKind::Receive, &[])
    };
    for calls in [[receive(1), receive(0)], [any.clone(), any]] {
        let mut job = started(2);
        job.waits(0, calls[0].clone(), 0)
            .waits(1, calls[1].clone(), 0);
        job.at(60).dump(0, &["main"]).dump(1, &["main"]);
        assert!(!is_proved(&job));
        assert!(is_proved(job.at(140)));
    }
    assert!(is_proved(
        all_in_barrier_but_rank_0().waits(0, receive(1), 4).at(140)
    ));
}

#[test]
fn only_a_stopped_rank_is_proved_to_be_stuck_and_only_while_it_is() {
    for doing in [Doing::Sleeping, Doing::Computing, Doing::Io, Doing::Blocked] {
        assert!(
            !is_proved(all_in_barrier_but_rank_0().does(0, doing).at(9999)),
            "{doing:?}"
        );
    }
    let mut job = all_in_barrier_but_rank_0();
    assert!(is_proved(job.does(0, Doing::Stopped).at(20)));
    assert!(!is_proved(job.moves(0).at(21)));
}

#[test]
fn a_rank_that_polls_or_listens_on_another_thread_may_yet_act() {
    let listens = Call {
        thread: 7,
        ..receive(1)
    };
    for call in [call("MPI_Iprobe", CallKind::Receive, &[1]), listens] {
        let mut job = started(2);
        job.waits(0, call, 0).waits(1, receive(0), 0).at(140);
        assert!(!is_proved(job.dump(0, &["main MPI_Iprobe@libmpi.so"])));
    }
    // A progress thread polls whatever the program does.
    assert!(!is_proved(
        started(2)
            .does(0, Doing::Waiting)
            .does(1, Doing::Waiting)
            .at(999)
    ));
}

#[test]
fn a_slow_start_or_end_of_the_library_is_no_cause() {
    for name in [
        "MPI_Init",
        "MPI_Init_thread",
        "ncclCommInitRank",
        "MPI_Finalize",
    ] {
        let mut job = started(2);
        job.all_wait_in(call(name, CallKind::SetUp, &[]), 0).at(999);
        assert_eq!(job.verdict(), "suspect idle-hang n[1-2] 0-1");
        assert!(!is_proved(&job), "{name}");
    }
    let mut job = all_in_barrier_but_rank_0();
    assert!(!is_proved(
        job.waits(0, call("MPI_Init", CallKind::SetUp, &[]), 0)
            .at(999)
    ));
}

#[test]
fn ranks_whose_nccl_proxies_poll_may_have_work_on_their_gpus() {
    let mut job = started(2);
    for rank in 0..2 {
        let last = Call {
            communicator: Some("nccl-1".into()),
            ..collective("ncclAllReduce")
        };
        let calls = Calls {
            current: Vec::new(),
            last: Some(last.clone()),
            ..job.calls(rank, last, 8)
        };
        let quiet = Quiet {
            doing: Doing::Waiting,
            calls: Some(calls),
            ..Quiet::default()
        };
        job.quiet(rank, quiet);
    }
    assert_eq!(job.at(999).verdict(), "suspect idle-hang n[1-2] 0-1");
    assert!(!is_proved(&job));
}

#[test]
fn a_stall_is_proved_once_its_retries_are_spent() {
    // 34 s as NCCL has it, 137 s, which is beyond the idle time, and no limit.
    for (timeout, too_soon, spent) in [(20, 44, 45), (22, 147, 148), (0, 129, 130)] {
        let mut job = stalled(timeout);
        assert!(job.at(too_soon).verdict().starts_with("cause stalled-pair"));
        assert!(!is_proved(&job), "{timeout}");
        assert!(is_proved(job.at(spent)), "{timeout}");
    }
    assert!(is_proved(stalled(22).at(20).fails(0, 1, 12).at(21)));
}

#[test]
fn a_stall_that_has_cleared_or_that_the_sender_gets_round_is_no_proof() {
    assert!(!is_proved(stalled(20).at(50).resumed(0, 1).at(51)));
    assert!(!is_proved(stalled(20).at(50).moves(0).at(999)));
}

#[test]
fn a_death_is_proof_unless_the_rest_work_or_have_got_over_it() {
    let after_death = |waits_from, doing| {
        let mut job = started(3);
        job.ends(2, Status::Signal(11)).at(waits_from);
        is_proved(job.does(0, doing).does(1, Doing::Waiting).at(999))
    };
    assert!(after_death(11, Doing::Waiting));
    assert!(!after_death(11, Doing::Computing));
    assert!(!after_death(500, Doing::Sleeping));
}

#[test]
fn a_standstill_counts_from_the_last_progress_or_io_of_any_rank() {
    let mut job = all_in_barrier_but_rank_0();
    assert_eq!(
        seconds_still(job.does(0, Doing::Computing).at(30)),
        Some(20)
    );
    assert_eq!(seconds_still(job.moves(0).at(40)), None);
    assert_eq!(seconds_still(job.does(0, Doing::Io).at(90)), None);
    let asleep = Quiet {
        process: ProcessId(1),
        since: time(40),
        doing_since: time(90),
        ..Quiet::default()
    };
    job.log(0, NodeEvent::Quiet(Box::new(asleep)));
    assert_eq!(seconds_still(job.at(95)), Some(5));
}

#[test]
fn ranks_that_all_compute_do_not_stand_still_but_those_of_a_silent_node_do() {
    let mut job = started(2);
    assert_eq!(
        seconds_still(
            job.does(0, Doing::Computing)
                .does(1, Doing::Computing)
                .at(99)
        ),
        None
    );
    let mut job = started(2);
    assert_eq!(
        seconds_still(job.goes_silent(1).does(0, Doing::Waiting).at(99)),
        Some(89)
    );
}
