//! What must not pass for a mistake in MPI's calls. Real programs with such mistakes are in tests/calls.

use crate::simulation::*;

fn messages(count: u64, tags: &[i32]) -> Messages {
    Messages {
        count,
        tags: tags.iter().sum::<i32>() as u32,
        latest: tags[tags.len().saturating_sub(8)..]
            .iter()
            .map(|&it| (it, Some(0)))
            .collect(),
    }
}

fn history(job: &mut Simulation, rank: usize, change: impl FnOnce(&mut MpiHistory)) {
    let communicators = vec!["MPI_COMM_WORLD".into()];
    let mut history = MpiHistory {
        process: ProcessId(1),
        communicators,
        ..MpiHistory::default()
    };
    change(&mut history);
    job.log(rank, NodeEvent::Mpi(Box::new(history)));
}

/// Rank 1 has sent these tags to rank 0, which has posted receives for those and waits in `own`.
fn exchanged(sent: &[i32], received: &[i32], own: Call, other: Call) -> Simulation {
    let mut job = Simulation::new(2);
    job.at(10).waits(0, own, 1).waits(1, other, 1).at(140);
    let [sent, received] = [sent, received].map(|it| messages(it.len() as u64, it));
    history(&mut job, 0, |it| {
        it.peers.push((
            Rank(1),
            Exchange {
                received,
                ..Exchange::default()
            },
        ))
    });
    history(&mut job, 1, |it| {
        it.peers.push((
            Rank(0),
            Exchange {
                sent,
                ..Exchange::default()
            },
        ))
    });
    job
}

fn awaits(tag: i32) -> Call {
    Call {
        tag: Some(tag),
        ..receive(1)
    }
}

#[test]
fn a_message_that_was_sent_and_is_waited_for_is_no_deadlock() {
    let verdict = |sent: &[i32], received: &[i32]| {
        let mut job = exchanged(sent, received, awaits(0), receive(0));
        job.all_send("cxi/cxi0", 8).verdict()
    };
    assert_eq!(verdict(&[0, 0], &[0, 0]), "suspect stalled-pair n[1-2] 0-1");
    assert_eq!(verdict(&[0], &[0, 0]), "cause idle-hang n[1-2] 0-1");
    assert!(!verdict(&[0, 5], &[0, 0]).contains("stalled-pair"));
}

fn finalize() -> Call {
    call("MPI_Finalize", CallKind::SetUp, &[])
}

#[test]
fn only_a_message_that_fits_no_receive_is_a_mismatch() {
    let is_mismatch = |sent: &[i32], received: &[i32], own| {
        exchanged(sent, received, own, receive(0))
            .text()
            .contains("awaits")
    };
    assert!(is_mismatch(&[5, 6], &[5, 5], awaits(5)));
    assert!(is_mismatch(&[6; 20], &[5], awaits(5)));
    // It has yet to send, or what it has sent has not arrived.
    assert!(!is_mismatch(&[4], &[4, 5], awaits(5)));
    assert!(!is_mismatch(&[5; 20], &[5], awaits(5)));
    let (up, all) = (
        Vec::from_iter(0..16),
        call("MPI_Waitall", CallKind::Wait, &[1]),
    );
    let down = Vec::from_iter(up.iter().rev().copied());
    assert!(!is_mismatch(&down, &up, all));
}

#[test]
fn a_rank_in_finalize_is_named_only_if_it_left_a_message_unsent() {
    assert_eq!(
        exchanged(&[5], &[5, 5], awaits(5), finalize()).verdict(),
        "cause diverged-ranks n2 1"
    );
    assert!(
        !exchanged(&[5], &[5], awaits(5), finalize())
            .text()
            .contains("left for")
    );
}

#[test]
fn shared_locks_hold_nobody_up() {
    let verdict = |exclusive: &[usize]| {
        let mut job = Simulation::new(3);
        job.at(10).all_wait_in(collective("MPI_Barrier"), 2);
        job.waits(0, call("MPI_Win_flush", CallKind::Wait, &[1]), 1)
            .at(140);
        history(&mut job, 2, |it| {
            (it.locked, it.exclusive) = (vec![0], exclusive.into())
        });
        job.verdict()
    };
    assert_eq!(verdict(&[0]), "cause idle-hang n3 2");
    assert_eq!(verdict(&[]), "cause diverged-ranks n1 0");
}

#[test]
fn a_collective_write_that_all_have_entered_may_be_slow_and_is_not_ended() {
    let mut job = Simulation::new(2);
    job.at(10)
        .all_wait_in(collective("MPI_File_write_all"), 1)
        .at(140);
    assert_eq!(job.verdict(), "suspect idle-hang n[1-2] 0-1");
}

#[test]
fn a_stack_in_an_unhooked_mpi_function_is_waiting_and_one_at_the_clock_is_not() {
    let verdict = |function: &str| {
        let mut job = Simulation::new(3);
        let calls = Calls {
            current: Vec::new(),
            ..job.calls(2, receive(0), 1)
        };
        job.at(10).all_wait_in(collective("MPI_Barrier"), 2);
        job.quiet(
            2,
            Quiet {
                doing: Doing::Computing,
                calls: Some(calls),
                ..Quiet::default()
            },
        );
        job.at(140)
            .dump(2, &[&format!("main {function}@libmpi.so")])
            .verdict()
    };
    assert_eq!(verdict("PMPI_Comm_accept"), "cause diverged-ranks n3 2");
    assert_eq!(verdict("PMPI_Wtime"), "note rank-stuck n3 2");
}
