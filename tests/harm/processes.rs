//! What a rank does to itself, and what happens to fabwrap's own processes.

use crate::{Fixture, assert_has};

#[test]
fn a_rank_may_fork_exec_close_unload_cancel_and_leave_abruptly() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    for variables in ["", "RANK=0 WORLD_SIZE=1"] {
        for steps in [
            "descriptor fork vfork closefrom descriptor dlclose nccl",
            "cancel exec fork _exit",
        ] {
            fixture.unharmed(&format!("$WRAP env {variables} ./rank {steps}"));
            fixture.counted();
        }
    }
}

#[test]
fn an_environment_that_another_thread_has_freed_is_no_crash() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    fixture.unharmed("$WRAP ./rank setenv");
    fixture.counted();
}

#[test]
fn tight_limits_cost_only_observation() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    // Pipes, since the limit on file size would hit the job's own output.
    for limit in ["-v 200000", "-f 0", "-f 1", "-f 4000", "-n 8", "-s 256"] {
        let job = "./rank nccl fork";
        for command in [
            format!("ulimit {limit}; $WRAP {job}"),
            format!("$WRAP bash -c 'ulimit {limit}; RANK=0 {job}'"),
        ] {
            fixture.unharmed(&format!("set -o pipefail; ({command}) 2>&1 | cat >&2"));
        }
    }
    fixture.unharmed("$WRAP bash -c 'ulimit -v 12000; RANK=0 ./rank nccl'");
}

#[test]
fn a_wrapper_that_can_start_no_thread_warns_once() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    // No address space has room for such a stack.
    let warning = fixture.unharmed("RUST_MIN_STACK=1000000000000000000 $WRAP ./rank");
    assert_has(&warning, "runs unwatched");
}

#[test]
fn queue_pairs_beyond_a_small_budget_work_and_are_said_to_be_unseen() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    // The limit leaves room for 1,024.
    fixture.unharmed("$WRAP bash -c 'ulimit -Sf 12000; PAIRS=2000 ./rank pairs'");
    assert_has(&fixture.0.output("cat job/nodes/*"), r#""overflowed":true"#);
}

#[test]
#[ignore = "long"]
fn queue_pairs_and_devices_beyond_the_whole_budget_work() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    fixture.unharmed("PAIRS=70000 $WRAP ./rank pairs");
    assert_has(&fixture.0.output("cat job/nodes/*"), r#""overflowed":true"#);
}

const AGENT: &str = "$($TESTS/harm/programs/agent)";

#[test]
fn the_agent_may_be_killed_between_any_two_steps() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    let kill = format!("for pid in {AGENT}; do kill -KILL $pid && touch killed; done");
    std::fs::write(fixture.0.path("kill"), kill).unwrap();
    for command in [
        "sh -c 'sh kill; exec ./rank nccl'",
        "./rank 'sh kill' nccl fork exec nccl",
        "./rank nccl 'sh kill'",
    ] {
        fixture.unharmed(&format!("$WRAP env RANK=0 {command}"));
        fixture.0.output("rm killed");
    }
}

#[test]
fn the_wrapper_may_be_killed_at_any_moment_of_its_job() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    // Only the wrapper's own status is then lost.
    let kill = "[ -z \"$FABWRAP_LAUNCH\" ] || kill -KILL $WRAPPER";
    std::fs::write(fixture.0.path("kill"), kill).unwrap();
    for command in [
        "sh kill; ./rank nccl",
        "./rank \"sh kill\" nccl",
        "./rank nccl \"sh kill\"",
    ] {
        fixture.unharmed(&format!(
            "$WRAP sh -c 'export WRAPPER=$PPID RANK=0; {command}; echo $? >status' 2>&1 | cat; exit $(cat status; rm status)"
        ));
        fixture.counted();
    }
}

/// Each step of it would wait for the agent.
pub const MANY_WAITS: &str =
    "LD_PRELOAD=$LD_PRELOAD:./waits.so RANK=1 env env ./rank nccl nccl nccl exec nccl";
pub const BUILD_WAITS: &str = "cc -shared -fPIC -o waits.so $TESTS/harm/programs/waits.c -ldl";

/// The milliseconds of the waits that ran out. One full wait is 2 s.
pub fn timed_out_milliseconds(fixture: &Fixture) -> u32 {
    let waits = fixture.0.read("waits");
    waits.lines().map(|line| line.parse::<u32>().unwrap()).sum()
}

#[test]
fn waits_for_a_stopped_agent_do_not_add_up() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    fixture.0.output(BUILD_WAITS);
    let job = format!(
        "for pid in {AGENT}; do kill -STOP $pid; trap 'kill -CONT $pid' EXIT; done
         {MANY_WAITS}"
    );
    std::fs::write(fixture.0.path("stops"), job).unwrap();
    fixture.unharmed("$WRAP env RANK=0 sh stops");
    let waited = timed_out_milliseconds(&fixture);
    assert!((1000..3000).contains(&waited), "{waited}");
}

#[test]
fn a_thread_that_exits_during_the_goodbye_does_not_change_the_status() {
    let Some(fixture) = Fixture::new() else {
        return;
    };
    // With the agent stopped, the goodbye takes 2 s.
    let stop = format!("for pid in {AGENT}; do kill -STOP $pid; echo $pid >stopped; done");
    fixture.0.put("stop", stop);
    fixture.unharmed(
        "$WRAP ./rank 'sh stop' late-exit; status=$?; [ -z \"$WRAP\" ] || kill -CONT $(cat stopped); exit $status",
    );
}
