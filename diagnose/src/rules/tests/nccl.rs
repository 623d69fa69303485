//! Hangs of NCCL jobs. tests/nccl has the real library; here is what its stand-in GPU cannot show.

use super::proof::is_proved;
use crate::Job;
use crate::model::idleness::{idle_time, stood_still};
use crate::simulation::nccl::{all_reduce, all_reduces};
use crate::simulation::*;

/// The messages on each edge, from the culprit's on, once `size` ranks have passed on what they can.
/// A chunk is `slices` messages, and each end of a channel buffers `window`.
fn wave(size: usize, slices: u64, window: u64) -> Vec<(u64, u64)> {
    let total = 2 * (size as u64 - 1) * slices;
    let edges = (0..size as u64).map(|hop| {
        let hops_left = size as u64 - 1 - hop;
        let consumed_at_most = (hops_left * (2 * window - slices)).min(hop * slices);
        let arrived = (hop * slices).min(consumed_at_most + window);
        (arrived, (consumed_at_most + window).min(total) - arrived)
    });
    edges.collect()
}

/// A ring in which earlier broadcasts have left the totals uneven.
pub(super) fn ring(size: usize, culprit: usize, (slices, window): (u64, u64)) -> Simulation {
    let mut job = Simulation::new(size);
    for (hop, (arrived, room)) in wave(size, slices, window).into_iter().enumerate() {
        let from = (culprit + hop) % size;
        let earlier = if from + 1 == size { 900 } else { 1000 };
        job.channel(from, (from + 1) % size, earlier + arrived, room);
    }
    job.at(10).all_wait_for_gpus(15);
    job
}

pub(super) const SIMPLE: (u64, u64) = (2, 4);
const LOW_LATENCY: (u64, u64) = (1, 8);

fn named(level_and_rule: &str, rank: usize) -> String {
    format!("{level_and_rule} n{} {rank}", rank + 1)
}

#[test]
fn any_gpu_of_any_ring_is_named_in_either_protocol() {
    for (size, protocol) in itertools::iproduct!(2..=24, [SIMPLE, LOW_LATENCY]) {
        for culprit in 0..size {
            let mut job = ring(size, culprit, protocol);
            assert_eq!(job.at(100).verdict(), "");
            let expected = named("suspect gpu-stuck", culprit);
            assert_eq!(job.at(140).verdict(), expected, "{size} {protocol:?}");
            assert!(!is_proved(&job));
        }
    }
}

#[test]
fn the_rank_that_synchronises_first_is_not_blamed() {
    let mut job = ring(4, 2, SIMPLE);
    job.does_after(0, Doing::WaitingForGpu, all_reduces(13));
    assert_eq!(job.at(140).verdict(), "suspect gpu-stuck n3 2");
    // Nor if it sleeps between polls of an event.
    job.at(140).does_after(0, Doing::Sleeping, all_reduces(13));
    assert_eq!(job.at(300).verdict(), "suspect gpu-stuck n3 2");
}

#[test]
fn a_rank_that_is_behind_and_at_work_outweighs_the_traffic() {
    let mut job = ring(4, 2, SIMPLE);
    job.does_after(0, Doing::UsingGpu, all_reduces(13));
    assert_eq!(job.at(140).verdict(), "note rank-stuck n1 0");
}

/// Each child sends up once its own children have, and nothing has come down yet.
fn trees(parents: &[[Option<usize>; 4]], culprit: usize) -> Simulation {
    let mut job = Simulation::new(4);
    let mut rooms = std::collections::BTreeMap::<_, u64>::new();
    for parents in parents {
        let silent = Vec::from_iter(std::iter::successors(Some(culprit), |&it| parents[it]));
        for (child, parent) in parents.iter().enumerate() {
            if let &Some(parent) = parent {
                *rooms.entry((child, parent)).or_default() += u64::from(silent.contains(&child));
                *rooms.entry((parent, child)).or_default() += 1;
            }
        }
    }
    for ((from, to), room) in rooms {
        job.channel(from, to, 12, room);
    }
    job.at(10).all_wait_for_gpus(15).at(140);
    job
}

#[test]
fn any_gpu_is_named_in_two_trees_and_in_one() {
    let both = [
        [None, Some(2), Some(0), Some(2)],
        [Some(1), Some(3), Some(1), None],
    ];
    for (culprit, count) in itertools::iproduct!(0..4, 1..=2) {
        let expected = named("suspect gpu-stuck", culprit);
        assert_eq!(
            trees(&both[..count], culprit).verdict(),
            expected,
            "{count}"
        );
    }
    let bare_branch = [[None, Some(0), Some(1), Some(2)]];
    assert_eq!(trees(&bare_branch, 3).verdict(), "suspect gpu-stuck n4 3");
}

#[test]
fn trees_that_have_backed_up_name_no_ancestor() {
    // As NCCL 2.30.7 left them over Soft-RoCE, with 4 MiB and rank 4's GPU hung.
    let full = [(0, 1), (2, 4), (5, 4)];
    let silent = [
        (0, 4),
        (1, 0),
        (1, 3),
        (1, 5),
        (2, 1),
        (3, 1),
        (3, 4),
        (4, 0),
        (4, 2),
        (4, 3),
        (4, 5),
        (5, 1),
    ];
    let mut job = Simulation::new(6);
    full.into_iter()
        .for_each(|(from, to)| _ = job.channel(from, to, 8, 0));
    silent
        .into_iter()
        .for_each(|(from, to)| _ = job.channel(from, to, 4, 4));
    // Ranks 2 and 3 are neighbours in both trees.
    job.channel(1, 2, 8, 4)
        .channel(2, 3, 12, 4)
        .channel(3, 2, 12, 8);
    job.at(10).all_wait_for_gpus(5);
    assert_eq!(job.at(140).verdict(), "suspect gpu-stuck n5 4");
}

#[test]
fn the_last_rank_of_a_broadcast_is_not_blamed_for_waiting() {
    // Of two channels a small broadcast takes one. The other has room for the all-reduce after it.
    for (rooms, verdict) in [
        ([5, 5, 5, 8], "n1 0"),
        ([2, 5, 5, 8], "n2 1"),
        ([8, 8, 0, 8], "n4 3"),
    ] {
        let (mut job, mut recent) = (Simulation::new(4), all_reduces(14));
        recent[12].root = Some(0);
        job.each(|job, from| job.channel(from, (from + 1) % 4, 80, rooms[from]));
        job.at(10)
            .each(|job, rank| job.does_after(rank, Doing::WaitingForGpu, recent.clone()));
        assert_eq!(
            job.at(140).verdict(),
            format!("suspect gpu-stuck {verdict}")
        );
    }
}

#[test]
fn unread_bytes_outweigh_the_late_end_of_the_collective_before() {
    // The ranks after rank 1 wait in a broadcast, and slow hosts got their last data long after their last send.
    let mut job = Simulation::new(5);
    job.at(10)
        .socket_ring(&[(500, 4096), (450, 0), (600, 0), (700, 0), (400, 0)]);
    job.all_wait_for_gpus(9)
        .does_after(1, Doing::Sleeping, all_reduces(7));
    assert_eq!(job.at(140).verdict(), "suspect rank-stuck n2 1");
}

#[test]
fn a_parent_that_holds_one_childs_data_waits_for_the_other() {
    // As NCCL 2.30.7 left a tree's sockets, with rank 3's GPU hung. Rank 2 has the children 1 and 3.
    let up = [
        (1, 2, 790, 0),
        (3, 2, 520, 0),
        (2, 4, 590, 0),
        (4, 0, 610, 0),
    ];
    let down = [
        (0, 4, 620, 0),
        (4, 2, 650, 0),
        (2, 1, 665, 0),
        (2, 3, 665, 0),
    ];
    let mut job = Simulation::new(5);
    job.at(10).one_way_sockets(&[up, down].concat());
    assert_eq!(
        job.all_wait_for_gpus(4).at(140).verdict(),
        "suspect gpu-stuck n4 3"
    );
}

#[test]
fn a_broadcast_of_which_nothing_was_sent_waits_for_its_root() {
    let (mut job, mut recent) = (Simulation::new(3), all_reduces(14));
    recent[12].name = "ncclBroadcast".into();
    recent[12].root = Some(0);
    job.at(10).socket_ring(&[(500, 0), (505, 0), (495, 0)]);
    job.each(|job, rank| job.does_after(rank, Doing::WaitingForGpu, recent.clone()));
    assert_eq!(job.at(140).verdict(), "suspect gpu-stuck n1 0");
    assert!(job.text().contains("it is the root of a broadcast"));
}

#[test]
fn a_rank_that_waits_in_its_row_is_not_blamed_for_its_column() {
    // Rank 4's row is 3, 4 and 5. The other row has gone on to the columns.
    let mut job = Simulation::new(6);
    job.channel(4, 5, 0, 4)
        .channel(5, 3, 2, 4)
        .channel(3, 4, 4, 0);
    job.channel(0, 1, 8, 0)
        .channel(1, 2, 8, 0)
        .channel(2, 0, 8, 0);
    for upper in 0..3 {
        job.channel(upper, upper + 3, 2, 2)
            .channel(upper + 3, upper, 0, 4);
    }
    job.at(10).each(|job, rank| {
        let own = [all_reduce(rank / 3, 1), all_reduce(2 + rank % 3, 1)];
        job.does_after(rank, Doing::WaitingForGpu, own.into())
    });
    assert_eq!(job.at(140).verdict(), "suspect gpu-stuck n5 4");
}

#[test]
fn a_host_of_several_ranks_is_named_whole() {
    // The ring enters each host at its first rank and leaves at its second. Rank 3's GPU hangs.
    let mut job = Simulation::new(4);
    job.runs_on(1, "n1").runs_on(2, "n2").runs_on(3, "n2");
    job.channel(3, 0, 144, 4).channel(1, 2, 148, 4);
    job.at(10).all_wait_for_gpus(15).at(140);
    assert_eq!(job.verdict(), "suspect gpu-stuck n2 2-3");
    assert!(job.text().contains("--nccl-events"));

    // After a broadcast the same totals prove nothing.
    let mut recent = all_reduces(15);
    recent[0].root = Some(0);
    job.each(|job, rank| job.does_after(rank, Doing::WaitingForGpu, recent.clone()));
    assert_eq!(job.at(300).verdict(), "suspect idle-hang n[1-2] 0-3");
}

#[test]
fn without_traffic_all_ranks_are_dumped_and_none_is_picked() {
    for frame in [
        "cudaMemcpyAsync@libcudart.so.12",
        "cuLaunchKernel",
        "@libcuda.so.1",
    ] {
        let mut job = Simulation::new(3);
        job.at(10)
            .each(|job, rank| job.does_after(rank, Doing::Computing, all_reduces(8)));
        assert_eq!(job.at(140).verdict(), "");
        assert!(idle_time(&Job::new(&job.logs)).is_some());
        job.each(|job, rank| job.dump(rank, &[&format!("main {frame}")]));
        assert_eq!(job.verdict(), "suspect idle-hang n[1-3] 0-2");
    }
}

#[test]
fn ranks_whose_cuda_calls_return_do_not_stand_still() {
    let mut job = Simulation::new(3);
    job.at(10)
        .each(|job, rank| job.does_after(rank, Doing::UsingGpu, all_reduces(8)));
    job.at(999)
        .each(|job, rank| job.dump(rank, &["main cudaStreamSynchronize"]));
    let all = Job::new(&job.logs);
    assert_eq!(
        (idle_time(&all), stood_still(&all, &all.ranks)),
        (None, None)
    );
    assert_eq!(job.ending(Ending::Timeout).verdict(), "");
}

#[test]
fn a_rank_that_may_evaluate_alone_is_a_note_until_the_job_is_ended() {
    for (doing, rule) in [
        (Doing::UsingGpu, "rank-stuck"),
        (Doing::Computing, "gpu-stuck"),
    ] {
        let mut job = ring(4, 0, SIMPLE);
        job.does_after(0, doing, all_reduces(12)).at(140);
        job.dump(0, &["main evaluate cudaStreamSynchronize"]);
        assert_eq!(job.verdict(), format!("note {rule} n1 0"));
        job.at(150).ending(Ending::Timeout);
        assert_eq!(job.verdict(), format!("suspect {rule} n1 0"));
    }
}

#[test]
fn a_rank_in_poll_is_stuck_unless_the_rest_wait_for_its_next_request() {
    // A step's all-reduce, a server's broadcast, and a barrier.
    for (root, elements, level) in [
        (None, 1024, "suspect"),
        (Some(0), 1024, "note"),
        (None, 1, "note"),
    ] {
        let mut recent = all_reduces(13);
        (recent[12].root, recent[12].elements) = (root, elements);
        let mut job = Simulation::new(3);
        job.at(10)
            .each(|job, rank| job.does_after(rank, Doing::WaitingForGpu, recent.clone()));
        job.does_after(0, Doing::Sleeping, all_reduces(12));
        assert_eq!(job.at(140).verdict(), format!("{level} rank-stuck n1 0"));
    }
}

pub(super) fn with_rank_2_asleep() -> Simulation {
    let mut job = Simulation::new(4);
    job.at(10).all_wait_for_gpus(15);
    job.does_after(2, Doing::Sleeping, all_reduces(12));
    job
}

#[test]
fn the_awaited_rank_leads_after_watchdogs_end_the_rest() {
    for (aborts_first, second) in [(true, 40), (false, 40), (true, 600), (false, 600)] {
        let mut job = with_rank_2_asleep();
        job.at(second);
        if aborts_first {
            job.gives_up(0).moves(0).at(second + 2);
        }
        job.ends(0, Status::Signal(6)).at(second + 3);
        (1..4).for_each(|rank| _ = job.ends(rank, Status::Signal(15)));
        assert_eq!(job.exit(1).verdict(), "suspect rank-stuck n3 2");
        assert!(
            job.text()
                .contains("then aborted, as by a watchdog: rank 0")
        );
    }
}

#[test]
fn the_awaited_rank_that_crashes_is_no_victim() {
    let mut job = with_rank_2_asleep();
    job.at(599)
        .gives_up(2)
        .at(600)
        .ends(2, Status::Signal(6))
        .at(620);
    assert!(job.verdict().starts_with("cause rank-died n3 2"));
}

#[test]
fn a_job_that_goes_on_after_an_abort_has_recovered() {
    let mut job = with_rank_2_asleep();
    job.at(140).gives_up(0).each(Simulation::moves);
    assert_eq!(job.at(145).verdict(), "suspect rank-stuck n3 2");
    let call_totals = CallTotals {
        collectives: 99,
        ..CallTotals::default()
    };
    assert_eq!(job.at(160).call_totals(0, call_totals).verdict(), "");
}

#[test]
fn an_abort_that_only_clears_up_is_no_alarm() {
    for second in [40, 600] {
        let mut job = Simulation::new(2);
        job.at(10)
            .each(|job, rank| job.does_after(rank, Doing::Computing, all_reduces(9)));
        job.at(second)
            .each(|job, rank| job.gives_up(rank).moves(rank));
        assert_eq!(job.at(second + 5).verdict(), "");
    }
}

#[test]
fn without_traffic_one_rank_that_is_behind_in_cuda_may_work_alone() {
    let mut job = Simulation::new(4);
    job.at(10)
        .all_wait_for_gpus(15)
        .does_after(0, Doing::Computing, all_reduces(12));
    job.at(140)
        .dump(0, &["main evaluate cudaStreamSynchronize"]);
    assert_eq!(job.verdict(), "note idle-hang n[1-4] 0-3");
}
