use crate::simulation::*;

const RESENT: Resends = Resends {
    timeouts: Some(3),
    not_ready: Some(0),
};
const NONE_RESENT: Resends = Resends {
    timeouts: Some(0),
    not_ready: Some(0),
};
const REFUSED: Resends = Resends {
    timeouts: Some(0),
    not_ready: Some(900),
};

fn connected(size: usize) -> Simulation {
    let mut job = Simulation::new(size);
    job.connect_all().at(10);
    job
}

#[test]
fn both_directions_of_one_path_are_one_finding_and_waiters_go_free() {
    let mut job = connected(4);
    job.stalls(1, 2)
        .stalls(2, 1)
        .all_wait_in(collective("MPI_Alltoall"), 7);
    assert_eq!(job.at(300).verdict(), "cause stalled-pair n[2-3] 1-2");
}

#[test]
fn a_cancelled_job_has_not_recovered_just_because_its_launcher_exits_with_0() {
    let mut job = connected(4);
    job.stalls(1, 2).at(30).ending(Ending::Signal(15));
    (0..4).for_each(|rank| _ = job.ends(rank, Status::Signal(15)));
    assert_eq!(job.exit(0).verdict(), "cause stalled-pair n[2-3] 1-2");
}

#[test]
fn two_faults_give_two_findings() {
    assert_eq!(
        connected(4).stalls(0, 1).stalls(3, 2).at(16).verdict(),
        "cause stalled-pair n[1-2] 0-1; cause stalled-pair n[3-4] 2-3"
    );
}

#[test]
fn a_host_in_all_stalls_is_named_once() {
    assert_eq!(
        connected(6)
            .stalls(0, 4)
            .stalls(4, 1)
            .stalls(5, 4)
            .at(16)
            .verdict(),
        "cause stalled-pair n5 4"
    );

    let mut ring = Simulation::new(4);
    ring.connect(0, 1).connect(1, 2).connect(2, 3).connect(3, 0);
    assert_eq!(
        ring.at(10).stalls(0, 1).stalls(1, 2).at(16).verdict(),
        "cause stalled-pair n2 1"
    );
}

#[test]
fn a_fabric_that_fails_everywhere_is_one_finding() {
    let mut job = connected(5);
    for one in 0..5 {
        (0..one).for_each(|other| _ = job.stalls(one, other));
    }
    assert_eq!(job.at(16).verdict(), "cause stalled-pair n[1-5] 0-4");
    assert!(job.text().contains("no single host is common to them"));
}

#[test]
fn a_stall_that_clears_is_reported_as_such() {
    let mut job = connected(2);
    assert_eq!(
        job.stalls(0, 1).at(22).resumed(0, 1).at(60).verdict(),
        "suspect stalled-pair n[1-2] 0-1"
    );
    assert!(job.text().contains("stalled for 12 s and then cleared"));
}

/// Rank 0's next packet is number 2, just past the wrap.
fn unsignalled(expected: u32, resends: Resends) -> Simulation {
    let mut job = connected(2);
    for second in [12, 14, 15] {
        job.at(second)
            .reading(0, 1, [2, 0], resends)
            .reading(1, 0, [0, expected], NONE_RESENT);
    }
    job
}

#[test]
fn a_lost_unsignalled_write_shows_in_the_sequence_numbers() {
    let mut job = unsignalled(0xff_ffff, RESENT);
    assert_eq!(job.verdict(), "cause stalled-pair n[1-2] 0-1");
    assert!(job.text().contains("3 packets never arrived"));
    assert_eq!(
        job.at(30).reading(1, 0, [0, 2], NONE_RESENT).verdict(),
        "suspect stalled-pair n[1-2] 0-1"
    );
}

#[test]
fn the_retransmits_of_a_stall_are_no_packet_loss_of_its_sender() {
    let verdict = |in_all| {
        let timeouts = Some(76);
        let mut job = unsignalled(0xff_ffff, Resends { timeouts, ..RESENT });
        job.all_ports(|_| {})
            .at(30)
            .reading(1, 0, [0, 2], NONE_RESENT)
            .counters(0, &[(Counter::Retransmits, in_all)])
            .counters(1, &[(Counter::Retransmits, 0)])
            .verdict()
    };
    assert_eq!(verdict(102), "suspect stalled-pair n[1-2] 0-1");
    assert!(verdict(5000).starts_with("suspect packet-loss n1 0"));
}

#[test]
fn a_write_that_arrived_is_no_stall_whatever_other_jobs_resend() {
    assert_eq!(unsignalled(2, RESENT).verdict(), "");
    assert_eq!(unsignalled(1, NONE_RESENT).verdict(), "");
}

#[test]
fn a_receivers_old_reading_proves_nothing() {
    let mut job = Simulation::new(2);
    job.connect_all()
        .at(5)
        .reading(1, 0, [0, 1], NONE_RESENT)
        .at(9)
        .reading(1, 0, [0, 1], NONE_RESENT);
    assert_eq!(job.at(16).reading(0, 1, [2, 0], RESENT).verdict(), "");
}

#[test]
fn packets_that_were_posted_just_before_a_reading_are_not_lost() {
    // The agent had yet to see the post, and the receiver was read a moment sooner.
    let (mut job, uncounted) = (unsignalled(2, Resends::default()), Resends::default());
    job.at(20)
        .reading(1, 0, [0, 2], uncounted)
        .reading(0, 1, [6, 0], uncounted);
    assert_eq!(job.at(30).verdict(), "");
}

fn datagrams(receiver: Doing, arrive: bool) -> String {
    let mut job = Simulation::new(2);
    job.at(10).does(1, receiver);
    for sent in 1..=8 {
        job.at(10 + sent)
            .datagrams(0, 1, sent, arrive.then_some(sent));
    }
    job.verdict()
}

#[test]
fn datagrams_are_lost_only_if_the_receiver_polls_and_gets_none() {
    assert_eq!(
        datagrams(Doing::Waiting, false),
        "cause stalled-pair n[1-2] 0-1"
    );
    assert_eq!(datagrams(Doing::Waiting, true), "");
    assert_eq!(datagrams(Doing::Computing, false), "");
}

#[test]
fn a_receiver_that_waits_in_a_call_need_not_be_polling() {
    let verdict = |polls| {
        let mut job = Simulation::new(2);
        job.at(10).quiet(
            1,
            Quiet {
                doing: Doing::Waiting,
                polls,
                ..Quiet::default()
            },
        );
        (1..=8).for_each(|sent| _ = job.at(10 + sent).datagrams(0, 1, sent, None));
        job.verdict()
    };
    assert_eq!(
        verdict(Polls::Since(time(10))),
        "cause stalled-pair n[1-2] 0-1"
    );
    assert_eq!(verdict(Polls::Since(time(17))), "");
    assert_eq!(verdict(Polls::No), "");
}

#[test]
fn a_receiver_without_buffers_is_blamed_alone_unless_it_is_busy() {
    let verdict = |doing, seconds| {
        connected(2)
            .stalls(0, 1)
            .does(1, doing)
            .at(13)
            .reading(0, 1, [1, 0], REFUSED)
            .at(seconds)
            .verdict()
    };
    assert_eq!(verdict(Doing::Waiting, 16), "cause receiver-not-ready n2 1");
    assert_eq!(
        verdict(Doing::Computing, 16),
        "note receiver-not-ready n2 1"
    );
    assert_eq!(
        verdict(Doing::Computing, 200),
        "suspect receiver-not-ready n2 1"
    );
}

#[test]
fn sends_that_a_cancellation_leaves_open_are_no_stall() {
    assert_eq!(
        connected(2)
            .ending(Ending::Signal(15))
            .at(11)
            .stalls(0, 1)
            .at(20)
            .verdict(),
        ""
    );
}

#[test]
fn a_clock_that_is_behind_does_not_hide_a_stall() {
    let mut job = connected(2);
    job.logs.clocks.insert("n1".into(), 60_000);
    job.goes_silent(1).at(70).stalls(0, 1).at(76);
    job.after_milliseconds(-60_000).log(1, NodeEvent::Alive);
    assert_eq!(job.verdict(), "cause stalled-pair n[1-2] 0-1");
}
