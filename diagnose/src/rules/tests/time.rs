//! `straggler` and `slowdown`.

use crate::Domain;
use crate::model::time::StepTimes;
use crate::references::baseline::summary;
use crate::simulation::*;

/// Steps of 100 ms of work and 10 of transfer, in which the `late` ranks work for longer.
fn with_late(late: &[usize], extra: u64) -> impl Fn(usize) -> StepParts {
    move |rank| match late.contains(&rank) {
        true => StepParts::new(100 + extra, 10),
        false => StepParts::new(100, 10 + extra),
    }
}

fn even(_: usize) -> StepParts {
    StepParts::new(100, 10)
}

fn after_an_hour(seconds: u64, parts: impl Fn(usize) -> StepParts) -> Simulation {
    let mut job = Simulation::new(4);
    job.steps(3600, even).steps(seconds, parts);
    job
}

#[track_caller]
fn says(job: &Simulation, words: &str) {
    assert!(job.text().contains(words), "{}", job.text());
}

#[test]
fn a_steady_imbalance_is_a_note_until_it_costs_a_quarter() {
    let verdict = |late, extra| {
        Simulation::new(4)
            .steps(60, with_late(late, extra))
            .verdict()
    };
    assert_eq!(verdict(&[2], 5), "");
    assert_eq!(verdict(&[2], 30), "note straggler n3 2");
    assert_eq!(verdict(&[2], 40), "suspect straggler n3 2");
    assert_eq!(verdict(&[0, 1], 110), "suspect straggler n[1-2] 0-1");
    says(
        Simulation::new(4).steps(60, with_late(&[2], 110)),
        "costs the job 50% of its time",
    );
}

#[test]
fn steps_are_counted_also_where_few_windows_were_kept() {
    let job = after_an_hour(0, even);
    let steps = StepTimes::of_job(&crate::Job::new(&job.logs)).unwrap();
    assert_eq!((steps.median(), steps.count() / 100), (110_000_000, 327));
}

#[test]
fn a_busy_root_a_pipeline_and_a_warm_up_are_notes() {
    assert_eq!(
        Simulation::new(4).steps(60, with_late(&[0], 300)).verdict(),
        "note straggler n1 0"
    );
    let mut job = Simulation::new(4);
    assert_eq!(
        job.steps(12, with_late(&[2], 300)).verdict(),
        "note straggler n3 2"
    );
    assert_eq!(
        job.steps(48, with_late(&[2], 300)).verdict(),
        "suspect straggler n3 2"
    );
    let calls = Some(Box::new(CallTimes {
        is_one_way: true,
        ..CallTimes::default()
    }));
    job.log(
        0,
        NodeEvent::Times(Times {
            calls,
            ..Times::default()
        }),
    );
    assert_eq!(job.verdict(), "note straggler n3 2");
}

#[test]
fn a_manager_and_a_rank_that_evaluates_alone_are_no_fault() {
    let manager = |rank| match rank {
        0 => StepParts {
            serving: 99,
            ..StepParts::new(1, 0)
        },
        _ => StepParts::new(99, 1),
    };
    assert_eq!(Simulation::new(2).steps(60, manager).verdict(), "");
    let evaluates = |rank| match rank {
        1 => StepParts {
            paused: 200,
            ..even(1)
        },
        _ => StepParts::new(100, 210),
    };
    assert_eq!(Simulation::new(4).steps(60, evaluates).verdict(), "");
}

#[test]
fn ranks_that_take_turns_are_all_named() {
    let mut job = Simulation::new(3);
    job.steps(60, |_| StepParts {
        late: 50,
        ..StepParts::new(150, 100)
    });
    assert_eq!(job.verdict(), "suspect straggler n[1-3] 0-2");
    says(
        &job,
        "take turns at keeping the rest waiting, which costs the job 59%",
    );
}

#[test]
fn a_rank_that_makes_steps_a_fifth_longer_after_an_hour_is_named_within_30_s() {
    for late in [0, 2] {
        let job = after_an_hour(24, with_late(&[late], 22));
        assert_eq!(
            job.verdict(),
            format!("cause straggler n{} {late}", late + 1)
        );
        says(
            &job,
            "steps became 20% longer after 59 min: some ranks arrive late",
        );
    }
}

#[test]
fn a_slowdown_that_has_just_begun_neither_makes_a_straggler_nor_unmakes_one() {
    let mut job = Simulation::new(4);
    job.steps(12, even).steps(8, with_late(&[2], 300));
    assert!(!job.verdict().contains("suspect"), "{}", job.verdict());
    let mut job = Simulation::new(4);
    job.steps(60, with_late(&[2], 100))
        .steps(12, with_late(&[2], 300));
    assert_eq!(job.verdict(), "suspect straggler n3 2");
}

#[test]
fn a_slowdown_of_all_says_what_has_grown() {
    for (parts, words) in [
        (
            StepParts::new(100, 120),
            "the transfer went from 9.98 ms a step to 119 ms",
        ),
        (
            StepParts::new(210, 10),
            "all ranks take longer for their own work",
        ),
        (
            StepParts { io: 110, ..even(0) },
            "all ranks take longer for I/O",
        ),
    ] {
        let job = after_an_hour(24, |_| parts);
        assert_eq!(job.verdict(), "suspect slowdown");
        assert!((time(3599)..time(3601)).contains(&job.findings()[0].since));
        says(&job, words);
    }
}

#[test]
fn a_phase_a_drift_and_larger_messages_are_no_more_than_notes() {
    let slow = |_| StepParts::new(400, 10);
    assert_eq!(after_an_hour(12, slow).verdict(), "");
    assert_eq!(after_an_hour(12, slow).steps(60, even).verdict(), "");
    assert_eq!(
        after_an_hour(60, slow).steps(60, even).verdict(),
        "note slowdown"
    );
    let larger = |_| StepParts {
        elements: 1000,
        ..StepParts::new(100, 120)
    };
    assert_eq!(after_an_hour(60, larger).verdict(), "note slowdown");

    let mut job = Simulation::new(2);
    for work in 100..300 {
        assert_eq!(job.steps(8, |_| StepParts::new(work, 10)).verdict(), "");
    }
}

#[test]
fn steps_are_held_against_those_of_a_good_run_that_did_the_same() {
    let run = |work, elements| {
        let mut job = Simulation::new(2);
        job.steps(60, |_| StepParts {
            elements,
            ..StepParts::new(work, 10)
        });
        job
    };
    let verdict = |mut job: Simulation| {
        job.logs.baseline = Some(summary("good", &crate::Job::new(&run(100, 500).logs)));
        job.verdict()
    };
    assert_eq!(verdict(run(125, 500)), "suspect slowdown");
    assert_eq!([verdict(run(110, 500)), verdict(run(200, 1000))], ["", ""]);
}

#[test]
fn the_stacks_say_whose_fault_it_is() {
    let cpu = |nanoseconds| Hotspots {
        arithmetic: Some(nanoseconds),
        ..Hotspots::default()
    };
    let (solves, collects) = (
        (95, Work::Computing, "solve"),
        (50, Work::CollectingGarbage, "main"),
    );
    for (spot, rest, domain, words) in [
        (
            solves,
            cpu(200),
            Domain::Node,
            "arithmetic takes 2.0 times as long",
        ),
        (
            solves,
            cpu(100),
            Domain::Unknown,
            "95% of its time computing in solve (app); rank 1 spends 45%",
        ),
        (
            (50, Work::Computing, "refine"),
            cpu(200),
            Domain::Program,
            "computing in refine",
        ),
        (
            collects,
            cpu(100),
            Domain::Program,
            "collecting garbage in main",
        ),
        (
            solves,
            Hotspots {
                starved: Some(2500),
                ..cpu(100)
            },
            Domain::Unknown,
            "waits for a CPU 50%",
        ),
        (
            solves,
            Hotspots {
                major_faults: 4000,
                ..cpu(100)
            },
            Domain::Unknown,
            "is paging",
        ),
    ] {
        let mut job = Simulation::new(4);
        job.steps(60, with_late(&[2], 110))
            .hotspots(2, &[spot], rest);
        job.hotspots(1, &[(45, Work::Computing, "solve")], cpu(100));
        assert_eq!(job.findings()[0].domain(), domain, "{words}");
        says(&job, words);
    }
}

#[test]
fn a_stored_job_with_only_its_samples_of_calls_keeps_its_straggler() {
    let mut job = Simulation::new(4);
    job.at(25);
    for (rank, in_collective) in [80, 78, 3, 85].into_iter().enumerate() {
        job.call_totals(
            rank,
            CallTotals {
                collectives: 80,
                samples: 100,
                in_collective,
                ..CallTotals::default()
            },
        );
    }
    assert_eq!(job.verdict(), "suspect straggler n3 2");
}
