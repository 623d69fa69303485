//! Text, JSON, HTML, metrics and `top` agree on each pair's state and on the gaps.

use fabwrap_diagnose::simulation::*;

use crate::rendered::{Rendered, between};

/// Of a job of four ranks that are all connected. Other pairs than those in `odd` are ok.
#[track_caller]
fn assert_all_agree(job: &Simulation, odd: &[([u64; 2], &str)]) -> Rendered {
    let all = Rendered::of(job);
    let states = all.states_in_json();
    let not_ok = states.iter().map(|(&ends, state)| (ends, &**state));
    assert_eq!(Vec::from_iter(not_ok.filter(|it| it.1 != "ok")), odd);
    assert_eq!(states.len(), 12);
    assert_eq!(all.states_in_text(), states, "text");
    assert_eq!(all.states_in_html(), states, "HTML");
    assert_eq!(all.states_in_top(), states, "top");
    for state in ["ok", "slow", "stalled", "failed", "unobserved"] {
        let pairs = states.values().filter(|it| *it == state).count();
        assert_eq!(
            all.metric("pairs", &format!("state=\"{state}\"")),
            pairs,
            "{state}"
        );
    }

    let gaps: Vec<String> =
        serde_json::from_value(all.json["coverage"]["unobserved"].clone()).unwrap();
    for page in [&all.text, &all.findings] {
        let job = between(page, "\njob\n", "\n\n");
        let lines = between(job, "  not seen ", "\n\n").lines();
        assert_eq!(Vec::from_iter(lines.map(str::trim)), gaps, "{page}");
    }
    let items = between(&all.html, r#"id="not-seen""#, "</section>").split("<li>");
    assert_eq!(
        Vec::from_iter(items.skip(1).map(|it| between(it, "", "</li>"))),
        gaps
    );
    assert_eq!(all.html.contains("No gap is known"), gaps.is_empty());
    assert_eq!(all.overview.contains(" not seen"), !gaps.is_empty());
    assert_eq!(
        ["unobserved", "not_seen"].map(|it| all.metric(it, "")),
        [gaps.len(); 2]
    );
    all
}

fn waiting_on_tcp() -> Simulation {
    let mut job = on_tcp(4, |_, _| 1 << 30);
    job.all_wait_in(collective("MPI_Alltoall"), 7);
    job
}

#[test]
fn a_stall_that_only_sequence_numbers_prove() {
    let mut job = on_fabric(4);
    let resent = Resends {
        timeouts: Some(3),
        not_ready: Some(0),
    };
    for second in [16, 17, 22] {
        job.at(second)
            .reading(1, 2, [105, 0], resent)
            .reading(2, 1, [0, 100], resent);
    }
    let all = assert_all_agree(&job, &[([1, 2], "stalled")]);
    assert_eq!(all.json["findings"][0]["rule"], "stalled-pair");
}

#[test]
fn a_stall_that_has_cleared() {
    let mut job = on_fabric(4);
    assert_all_agree(job.stalls(1, 2).at(20), &[([1, 2], "stalled")]);
    assert_all_agree(job.resumed(1, 2).at(30), &[]);
}

#[test]
fn a_tcp_receiver_that_does_not_read_beside_one_that_does_not_answer() {
    let mut job = waiting_on_tcp();
    assert_all_agree(job.blocked(1, 2, Blocked::Unread).at(40), &[]);
    job.blocked(3, 0, Blocked::Unanswered).at(50);
    assert_all_agree(&job, &[([3, 0], "stalled")]);
}

#[test]
fn a_slow_pair_beside_one_that_is_a_little_slower_than_the_rest() {
    let mut job = on_fabric(4);
    for second in 11..16 {
        job.at(second).window(|from, to| match (from, to) {
            (0, 3) => [400; 2],
            (1, 2) => [160; 2],
            _ => [100; 2],
        });
    }
    let all = assert_all_agree(&job, &[([0, 3], "slow")]);
    assert_eq!(all.json["findings"][0]["rule"], "slow-pair");
}

#[test]
fn a_failed_pair_and_one_whose_sends_are_not_counted() {
    let mut job = on_fabric(4);
    job.change(3, 2, |qp| qp.posts_unseen = true);
    job.sent(0, 1, 9, 8).fails(0, 1, 12).at(20);
    let all = assert_all_agree(&job, &[([0, 1], "failed"), ([3, 2], "unobserved")]);
    assert_eq!(all.metric("not_seen", r#"signal="traffic""#), 1);
}

#[test]
fn nodes_that_never_answered_a_dump() {
    let mut job = on_fabric(4);
    job.dump(0, &["main solve"]).dump(1, &["main solve"]).at(40);
    let all = assert_all_agree(&job, &[]);
    let gap = all.json["coverage"]["unobserved"][0].as_str().unwrap();
    assert!(
        gap.starts_with("ranks 2-3 on n[3-4]") && gap.contains("no answer"),
        "{gap}"
    );
    assert_eq!(all.metric("not_seen", r#"signal="stacks""#), 1);
}
