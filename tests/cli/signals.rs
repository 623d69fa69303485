use nix::sys::signal::{Signal, killpg};

use crate::sandbox::{Running, Sandbox, state_of, wait_until};

fn listening(sandbox: &Sandbox) -> Running<'_> {
    let job = sandbox.start(
        "cc -g -o signals $TESTS/cli/programs/signals.c && exec fabwrap env RANK=0 ./signals",
    );
    sandbox.wait_for("out", "ready");
    // Once one signal has been passed on, the wrapper is wholly up.
    job.signal(Signal::SIGUSR1);
    sandbox.wait_for("out", "10");
    job
}

#[test]
fn each_signal_reaches_the_job_once_whether_it_was_for_the_wrapper_or_the_group() {
    let sandbox = Sandbox::new();
    let job = listening(&sandbox);
    killpg(job.pid(), Signal::SIGINT).unwrap();
    sandbox.wait_for("out", "\n2\n");
    job.signal(Signal::SIGUSR2);
    sandbox.wait_for("out", "12");
    job.signal(Signal::SIGINT);
    sandbox.wait_for("out", "12\n2\n");
    job.signal(Signal::SIGTERM);
    let output = job.finish();
    assert_eq!(
        (output.out.as_str(), output.status.code()),
        ("ready\n10\n2\n12\n2\n15\n", Some(7))
    );
}

#[test]
fn sigterm_is_passed_on_after_a_dump() {
    let sandbox = Sandbox::new();
    let job = listening(&sandbox);
    job.signal(Signal::SIGTERM);
    assert_eq!(job.finish().status.code(), Some(7));
    assert_eq!(
        crate::report::ranks_in(sandbox.report().dump("sigterm"), "main"),
        ["0"]
    );
}

#[test]
fn the_wrapper_stops_and_goes_on_with_the_job() {
    let sandbox = Sandbox::new();
    let job = listening(&sandbox);
    let rank = sandbox.report().json["ranks"][0]["pid"].clone();
    job.signal(Signal::SIGTSTP);
    wait_until("both are stopped", || {
        [state_of(job.pid()), state_of(&rank)] == [Some('T'); 2]
    });
    job.signal(Signal::SIGCONT);
    job.signal(Signal::SIGUSR2);
    sandbox.wait_for("out", "12");
}

#[test]
fn the_job_outlives_a_killed_wrapper_and_can_still_be_reported() {
    let sandbox = Sandbox::new();
    let job = listening(&sandbox);
    job.signal(Signal::SIGKILL);
    wait_until("the wrapper is gone", || state_of(job.pid()).is_none());
    killpg(job.pid(), Signal::SIGTERM).unwrap();
    wait_until("the rank's end is logged", || {
        sandbox.report().json["ranks"][0]["exit"]["code"] == 7
    });
    assert!(
        sandbox
            .output("fabwrap report job")
            .contains("it still runs, or its wrapper was killed")
    );
}

#[test]
fn a_timeout_dumps_and_then_ends_even_what_ignores_sigterm_or_has_left_the_group() {
    let sandbox = Sandbox::new();
    let output = sandbox.run(
        r#"fabwrap --timeout 2s sh -c 'trap "" TERM; RANK=0 setsid sleep 600 & RANK=1 sleep 600'"#,
    );
    assert_eq!(output.status.code(), Some(124));
    let report = sandbox.report();
    assert_eq!(
        (
            &report.json["job"]["exit_code"],
            &report.json["job"]["ended_by"]
        ),
        (&124.into(), &"timeout".into())
    );
    assert_eq!(
        report.dump("timeout")["stacks"][0]["ranks"],
        serde_json::json!([0, 1])
    );
    assert!(
        report
            .list("ranks")
            .iter()
            .all(|rank| state_of(&rank["pid"]).is_none())
    );
}
