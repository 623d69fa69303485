use crate::simulation::*;

/// For 2 s of each window 1 MB is queued for the path.
const SLOW: [u64; 3] = [2_000_000, 500_000, 100];
const FAST: [u64; 3] = [50_000, 30_000_000, 0];

/// Each pair's busy time, best rate and share of samples with a queue, in windows of 3 s and 1 MB.
fn run(
    job: &mut Simulation,
    windows: std::ops::Range<u64>,
    pair: impl Fn(usize, usize) -> [u64; 3],
) {
    for window in windows {
        job.at(window * 3).tcp_counts(|from, to, counts| {
            let [busy, best_rate, queued] = pair(from, to);
            counts.sent += 1_000_000;
            counts.busy += busy;
            (counts.best_rate, counts.queued) = (best_rate, queued);
        });
    }
}

fn job(size: usize, pair: impl Fn(usize, usize) -> [u64; 3]) -> Simulation {
    let mut job = Simulation::new(size);
    run(job.tcp_mesh(), 1..5, pair);
    job
}

fn one_pair(odd: [u64; 3]) -> impl Fn(usize, usize) -> [u64; 3] {
    move |from, to| if (from, to) == (1, 2) { odd } else { FAST }
}

#[test]
fn a_slow_pair_is_named_until_it_recovers() {
    let mut job = job(4, one_pair(SLOW));
    assert_eq!(job.verdict(), "cause slow-pair n[2-3] 1-2");
    assert!(
        job.text()
            .contains("n2 eth0 to n3 eth0: queued data moves at 0.50 MB/s")
    );
    run(&mut job, 5..9, |_, _| FAST);
    assert_eq!(job.verdict(), "suspect slow-pair n[2-3] 1-2");
}

#[test]
fn a_slow_host_is_named_once() {
    let job = job(5, |from, to| if from == 3 || to == 3 { SLOW } else { FAST });
    assert_eq!(job.verdict(), "cause slow-host n4 3");
}

#[test]
fn a_receiver_that_reads_late_makes_no_slow_pair() {
    // Its window is closed, or its acknowledgements are delayed.
    for odd in [
        [60_000, 30_000_000, 0],
        [2_000_000, 30_000_000, 100],
        [2_000_000, 500_000, 0],
    ] {
        assert_eq!(job(4, one_pair(odd)).verdict(), "");
    }
}

#[test]
fn slowness_needs_comparable_pairs_that_are_faster() {
    assert_eq!(job(4, |_, _| SLOW).verdict(), "");
    assert_eq!(
        job(2, |from, _| if from == 0 { SLOW } else { FAST }).verdict(),
        ""
    );
}
