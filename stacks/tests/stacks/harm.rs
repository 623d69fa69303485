//! The target goes on as if nothing had happened.

use std::process::Stdio;
use std::time::Duration;

use fabwrap_stacks::Options;

use crate::target::*;

fn start(mode: &str) -> (Target, Built) {
    let program = build("delicate.c", "-O2");
    (Target::start(&program, mode), program)
}

fn assert_free(target: &Target) {
    eventually("no thread is traced or stopped", || {
        target.statuses("TracerPid").iter().all(|pid| pid == "0")
            && !target.statuses("State").concat().contains(['t', 'T'])
    });
}

#[test]
fn calls_that_a_stop_would_end_go_on() {
    for flags in ["-O2", "-O0"] {
        let program = build("delicate.c", flags);
        let target = Target::start(&program, "asleep").settled("SSSSS");
        let stacks = target.stacks(3);
        let functions = ["main", "in_epoll", "in_sigtimedwait", "in_recv", "in_write"];
        assert_eq!(stacks.threads.len(), functions.len());
        for (thread, function) in stacks.threads.iter().zip(functions) {
            assert_eq!(own_names(&thread.samples[2]), [function]);
        }
        assert_eq!(stacks.problems, [""; 0]);
        target.settled("SSSSS").assert_unharmed();
    }
}

#[test]
fn the_test_program_does_notice_a_stop() {
    let (target, _program) = start("asleep");
    let target = target.settled("SSSSS");
    target.signal("STOP");
    let target = target.settled("TTTTT");
    target.signal("CONT");
    assert_eq!(target.settled("SSSSS").outcome(), "4 disturbed, 0 lost");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_call_entered_just_before_the_stop_does_not_fail() {
    let (target, _program) = start("restless");
    for _ in 0..10 {
        assert!(!target.stacks(100).threads[1].samples.is_empty());
    }
    target.assert_unharmed();
}

#[test]
fn no_signal_is_lost() {
    let (target, _program) = start("signals");
    for _ in 0..5 {
        assert!(!target.stacks(100).threads[1].samples.is_empty());
    }
    target.assert_unharmed();
}

#[test]
fn threads_may_come_and_go() {
    let (target, _program) = start("churn");
    assert_eq!(target.stacks(100).threads[0].samples.len(), 100);
    assert_free(&target);
    target.assert_unharmed();
}

#[test]
fn a_stopped_process_gives_stacks_and_stays_stopped() {
    // Without unwind tables the frame pointer is needed, and only attaching gives that.
    for flags in ["-O2", "-O0 -fno-asynchronous-unwind-tables"] {
        let program = build("delicate.c", flags);
        let target = Target::start(&program, "spin").settled("SR");
        eventually("the thread spins", || {
            own_names(&target.stacks(1).threads[1].samples[0]) == ["spinning"]
        });
        target.signal("STOP");
        let target = target.settled("TT");
        let stacks = target.stacks(1);
        assert_eq!(stacks.threads[1].state, 'T');
        assert_eq!(own_names(&stacks.threads[1].samples[0]), ["spinning"]);
        assert_eq!(stacks.held.is_zero(), flags == "-O2");
        let target = target.settled("TT");
        target.signal("CONT");
        target.assert_unharmed();
    }
}

#[test]
fn a_thread_that_cannot_be_stopped_is_reported_and_goes_on_later() {
    let (target, _program) = start("vfork");
    let target = target.settled("SRD");
    let stacks = target.stacks(2);
    let parent = &stacks.threads[2];
    assert_problem(&stacks, &format!("{}: cannot be stopped", parent.tid));
    assert_eq!(own_names(&parent.samples[1]), ["in_vfork"]);
    assert_eq!(stacks.threads[1].samples.len(), 2);
    assert_free(&target);
    target.assert_unharmed();
}

#[test]
fn a_killed_tracer_leaves_nothing_stopped_and_loses_no_signal() {
    if let Some(pid) = given_pid() {
        let options = Options {
            interval: Duration::ZERO,
            ..options(100)
        };
        while take_all(&[pid], &options)[0].threads.len() > 1 {}
        return;
    }
    let (target, _program) = start("signals");
    for _ in 0..20 {
        let mut tracer = rerun_for(&target).stdout(Stdio::null()).spawn().unwrap();
        eventually("the tracer attaches", || {
            (0..100).any(|_| target.statuses("TracerPid").iter().any(|pid| pid != "0"))
        });
        tracer.kill().unwrap();
        tracer.wait().unwrap();
        assert_free(&target);
    }
    target.assert_unharmed();
}

#[test]
fn without_leave_to_stop_there_are_only_states() {
    let program = build("shapes.c", "-O2");
    let target = Target::start(&program, "threads").settled("SR");
    let switches = target.statuses("voluntary_ctxt_switches");
    let options = Options {
        stop_threads: false,
        ..options(3)
    };
    let stacks = take_all(&[target.pid()], &options).remove(0);
    let states: String = stacks.threads.iter().map(|thread| thread.state).collect();
    assert_eq!(states, "SR");
    assert!(stacks.threads[0].kernel_wait.is_some());
    assert!(stacks.threads.iter().all(|t| t.samples.is_empty()));
    // A stop counts as a voluntary switch.
    assert_eq!(target.statuses("voluntary_ctxt_switches"), switches);
}
