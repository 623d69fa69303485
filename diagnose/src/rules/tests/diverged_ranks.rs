use crate::simulation::*;

fn in_barrier() -> Simulation {
    let mut job = Simulation::new(4);
    job.at(10).all_wait_in(collective("MPI_Barrier"), 5);
    job
}

#[test]
fn the_rank_that_skipped_is_blamed_once_the_job_has_been_idle() {
    let mut job = in_barrier();
    assert_eq!(job.waits(2, receive(3), 4).at(100).verdict(), "");
    assert_eq!(job.at(140).verdict(), "cause diverged-ranks n3 2");
}

#[test]
fn a_job_that_is_ended_sooner_is_judged_as_it_was() {
    let mut job = in_barrier();
    job.waits(2, receive(3), 4).at(30).ending(Ending::Timeout);
    job.moves(0)
        .ends(0, Status::Signal(15))
        .ends(2, Status::Signal(15))
        .at(33);
    assert_eq!(job.verdict(), "cause diverged-ranks n3 2");
}

#[test]
fn a_watchdog_that_aborts_a_waiting_rank_does_not_make_it_guilty() {
    let mut job = in_barrier();
    job.waits(2, receive(3), 4)
        .at(610)
        .ends(0, Status::Signal(6))
        .at(620);
    assert_eq!(job.verdict(), "cause diverged-ranks n3 2");
}

#[test]
fn the_minority_is_blamed_for_another_call_or_an_extra_one() {
    assert_eq!(
        in_barrier()
            .waits(1, collective("MPI_Allreduce"), 5)
            .at(140)
            .verdict(),
        "cause diverged-ranks n2 1"
    );

    let mut job = Simulation::new(4);
    job.at(10)
        .all_wait_in(receive(0), 4)
        .waits(0, collective("MPI_Barrier"), 5);
    assert_eq!(job.at(140).verdict(), "cause diverged-ranks n1 0");
}

#[test]
fn a_rank_that_finalises_early_is_blamed() {
    let finalize = call("MPI_Finalize", CallKind::SetUp, &[]);
    assert_eq!(
        in_barrier().waits(3, finalize, 4).at(140).verdict(),
        "cause diverged-ranks n4 3"
    );
}

#[test]
fn skew_that_moves_is_no_fault() {
    assert_eq!(
        in_barrier()
            .waits(2, receive(3), 4)
            .at(130)
            .moves(2)
            .at(140)
            .verdict(),
        ""
    );
}

#[test]
fn in_a_grid_the_rank_that_left_is_named_and_not_one_that_waits_for_it() {
    // Each rank's groups and counts, and the group that it waits in. Rank 2 has gone on to a barrier.
    let ranks = [
        ([("row0", 7), ("column0", 7), ("world", 0)], "column0"),
        ([("row0", 7), ("a column", 7), ("world", 0)], "a column"),
        ([("row1", 6), ("column0", 6), ("world", 1)], "world"),
        ([("row1", 7), ("a column", 6), ("world", 0)], "row1"),
    ];
    let mut job = Simulation::new(4);
    for (rank, (groups, awaited)) in ranks.into_iter().enumerate() {
        let call = Call {
            communicator: Some(awaited.into()),
            ..collective("MPI_Allreduce")
        };
        let groups = groups.map(|(id, collectives)| Communicator {
            id: id.into(),
            collectives,
            ..Communicator::default()
        });
        let calls = Calls {
            current: vec![call],
            communicators: groups.into(),
            ..Calls::default()
        };
        let quiet = Quiet {
            doing: Doing::Waiting,
            calls: Some(calls),
            ..Quiet::default()
        };
        job.quiet(rank, quiet);
    }
    assert_eq!(job.at(200).verdict(), "cause diverged-ranks n3 2");
}
