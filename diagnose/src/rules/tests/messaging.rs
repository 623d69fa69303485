use crate::Job;
use crate::simulation::*;

const DC: &str = "dc_mlx5/mlx5_0:1";
const STALL: &str = "cause stalled-pair n[1,3] 0,2";

/// From 10 s on all wait, rank 0 for `sent` and rank 2 for `awaited`.
fn waiting(sent: Envelope, awaited: Envelope, bytes: u64) -> Simulation {
    let mut job = Simulation::new(4);
    job.all_send(DC, 1 << 20)
        .at(10)
        .all_wait_in(collective("MPI_Alltoall"), 3);
    job.polls_for(0, &[sent], bytes)
        .polls_for(2, &[awaited], bytes);
    job
}

fn matched(bytes: u64) -> Simulation {
    waiting(
        envelope(Role::Send, 0, 2),
        envelope(Role::Receive, 0, 2),
        bytes,
    )
}

#[test]
fn a_send_whose_receive_is_posted_is_a_stall_until_it_completes() {
    let mut job = matched(1 << 20);
    assert_eq!(job.at(14).verdict(), "");
    assert_eq!(job.at(16).verdict(), STALL);
    assert!(job.text().contains(DC));
    job.polls_for(0, &[], 0).each(Simulation::moves).at(30);
    assert_eq!(job.verdict(), "suspect stalled-pair n[1,3] 0,2");
}

#[test]
fn a_cut_that_also_shows_beneath_the_library_is_one_finding() {
    let with_lost_datagrams = |to| {
        let mut job = matched(1 << 20);
        (1..=8).for_each(|sent| _ = job.at(10 + sent).datagrams(0, to, sent, None));
        job
    };
    let job = with_lost_datagrams(2);
    assert_eq!(job.verdict(), STALL);
    assert!(job.text().contains("datagrams went out and none arrived"));
    let of_two_pairs = with_lost_datagrams(1).verdict();
    assert_eq!(of_two_pairs.matches("cause stalled-pair").count(), 2);
}

#[test]
fn an_operation_that_fails_has_not_cleared() {
    let mut job = matched(1 << 20);
    job.at(30)
        .polls_for(0, &[], 0)
        .at(31)
        .ends(0, Status::Signal(6))
        .exit(134);
    assert_eq!(job.verdict(), STALL);
}

#[test]
fn a_huge_message_is_given_time() {
    let mut job = matched(1_000_000_000);
    assert_eq!(job.at(30).verdict(), "");
    assert_eq!(job.at(36).verdict(), STALL);
}

#[test]
fn a_send_without_its_own_receive_waits_for_the_program() {
    let (send, receive) = (envelope(Role::Send, 0, 2), envelope(Role::Receive, 0, 2));
    let from_another = Envelope {
        from: Some(envelope(Role::Send, 0, 1).to),
        ..receive
    };
    for other in [
        envelope(Role::Receive, 1, 2),
        from_another,
        envelope(Role::Worker, 0, 2),
    ] {
        assert_eq!(waiting(send, other, 1).at(20).verdict(), "", "{other:?}");
    }
    let mut job = matched(1);
    assert_eq!(job.at(12).does(2, Doing::Computing).at(20).verdict(), "");
}

#[test]
fn a_read_or_write_needs_only_a_peer_that_polls() {
    let (write, worker) = (envelope(Role::OneSided, 0, 2), envelope(Role::Worker, 0, 2));
    assert_eq!(waiting(write, worker, 1).at(16).verdict(), STALL);
    let another_worker = envelope(Role::Worker, 0, 7);
    assert_eq!(waiting(write, another_worker, 1).at(16).verdict(), "");
}

#[test]
fn a_lost_small_message_shows_in_the_port_and_the_receive() {
    let mut job = waiting(
        envelope(Role::Receive, 3, 0),
        envelope(Role::Receive, 0, 2),
        8,
    );
    assert_eq!(job.at(16).verdict(), "");
    assert_eq!(
        job.resends_messages(0, 11).verdict(),
        "suspect stalled-pair n[1,3] 0,2"
    );
}

#[test]
fn two_hosts_that_retransmit_are_a_pair_unless_one_peer_waits_for_both() {
    let verdict = |waiters: [usize; 2]| {
        let mut job = Simulation::new(4);
        job.all_send(DC, 1 << 20)
            .at(10)
            .all_wait_in(collective("MPI_Alltoall"), 3);
        for rank in [1, 3] {
            let senders = [0, 2].into_iter().zip(waiters).filter(|it| it.1 == rank);
            let awaited = senders.map(|it| envelope(Role::Receive, it.0, rank));
            job.polls_for(rank, &Vec::from_iter(awaited), 8);
        }
        job.at(16).resends_messages(0, 11).resends_messages(2, 11);
        job.verdict()
    };
    assert_eq!(verdict([3, 1]), "suspect stalled-pair n[1,3] 0,2");
    assert_eq!(verdict([1, 1]), "suspect stalled-pair n2 1");
}

#[test]
fn a_pair_is_slow_only_if_both_its_sends_and_its_receives_are() {
    let verdict = |times: [u64; 2]| {
        let mut job = Simulation::new(6);
        job.all_send(DC, 1 << 30)
            .all_ports(|it| it.rate = rate(400));
        // As in a ring, nothing comes back.
        job.never_sent(2, 1);
        for window in 1..12 {
            job.at(4 * window)
                .message_window(|from, to| if (from, to) == (1, 2) { times } else { [25; 2] });
        }
        job.verdict()
    };
    assert_eq!(verdict([100, 100]), "cause slow-pair n[2-3] 1-2");
    // A late receiver, a late sender, and what a busy CPU may add.
    assert_eq!([[900, 25], [25, 900], [40, 40]].map(verdict), ["", "", ""]);
}

#[test]
fn what_verbs_has_counted_is_not_counted_again() {
    let messages = |lane, posted| {
        let mut job = Simulation::new(2);
        job.connect_all()
            .all_send(lane, 1 << 20)
            .posted(0, 1, posted);
        Job::new(&job.logs).messages.len()
    };
    assert_eq!(messages("rc_verbs/mlx5_0:1", 2 << 20), 0);
    assert_eq!(messages("rc_verbs/mlx5_0:1", 100), 2);
    assert_eq!(messages(DC, 2 << 20), 2, "beside NCCL's queue pairs");
}

#[test]
fn a_stack_that_is_seen_at_the_library_is_no_longer_unobserved() {
    let mut job = Simulation::new(2);
    assert_eq!(
        job.maps_device(0, "cxi0").verdict(),
        "note unobserved-transport n1 0"
    );
    assert_eq!(job.all_send("cxi/cxi0", 1).verdict(), "");
    assert!(
        job.gaps()
            .iter()
            .any(|it| it.contains("large messages only"))
    );
}

#[test]
fn a_port_that_only_the_library_names_is_judged() {
    let mut job = Simulation::new(4);
    job.all_send(DC, 1 << 30)
        .all_ports(|it| it.rate = rate(400));
    assert_eq!(job.at(30).verdict(), "");
    job.port(2, |it| it.rate = rate(100));
    assert!(
        job.verdict().contains("link-degraded n3"),
        "{}",
        job.verdict()
    );
}
