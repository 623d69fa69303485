//! A dump changes no result, and still has the stack of a rank that spins in MPI.

use std::thread;

use fabwrap_testing::Sandbox;
use fabwrap_testing::report::{list, ranks_in};
use nix::sys::signal::{Signal, killpg};

/// An agent looks for requests once a second, and queues a few.
const AT_ONCE: usize = 2;
const MPICH: &str = "UCX_TLS=self,sm mpiexec.mpich";
const OPEN_MPI: &str = "mpiexec.openmpi --allow-run-as-root --oversubscribe --mca btl self,tcp \
                        --mca btl_tcp_if_include lo --mca pml ob1 --mca mpi_yield_when_idle 1";

#[derive(Clone, Copy, PartialEq)]
enum Perf {
    AsItIs,
    Refused,
}

/// Dumps one job `count` times. Open MPI spins with `epoll_wait` and `sched_yield` in its loop.
fn dump_busy_job(mpi: &str, perf: Perf, count: usize) {
    let found = format!("command -v mpicc.{mpi}");
    let Some(sandbox) = Sandbox::prepared(&found, &format!("a test that needs {mpi}")) else {
        return;
    };
    sandbox.output(&format!(
        "cc -o without_perf $TESTS/cli/programs/without_perf.c &&
         mpicc.{mpi} -w -g -O2 -pthread -o dumped $TESTS/cli/programs/dumped.c"
    ));
    let launcher = if mpi == "mpich" { MPICH } else { OPEN_MPI };
    let confine = if perf == Perf::Refused {
        "./without_perf"
    } else {
        ""
    };
    let job = sandbox.start(&format!(
        "exec {confine} fabwrap env {launcher} -n 3 nice ./dumped"
    ));
    sandbox.wait_for("out", "running");
    thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                (0..count / AT_ONCE).for_each(|_| drop(sandbox.output("fabwrap dump job")))
            });
        }
    });
    sandbox.output("touch stop");
    let output = job.finish();
    assert!(output.status.success(), "{}", output.err);
    assert!(output.out.contains("\n0 bad calls of "), "{}", output.err);

    let report = sandbox.report();
    let dumps = report.list("dumps").iter();
    let dumps: Vec<_> = dumps.filter(|dump| dump["reason"] == "request").collect();
    assert_eq!(dumps.len(), count);
    let mut polling = 0;
    for dump in dumps {
        let problems = dump["not_collected"].to_string();
        assert_eq!(ranks_in(dump, "waits"), ["1"], "{problems}");
        let mut stacks = list(&dump["stacks"]).iter();
        let waiting = stacks.find(|it| it["main_thread"] == true && it["ranks"][0] == 1);
        assert!(waiting.unwrap()["frames"].to_string().contains("MPI_Recv"));
        assert!(perf != Perf::Refused || problems.contains("perf_event"));
        polling += usize::from(ranks_in(dump, "polls") == ["2"]);
    }
    // The rank has no stack if it is between two polls and gets no CPU during the dump.
    assert!(polling > count / 2, "{polling} of {count}");
    let calls = output.out.lines().last().unwrap();
    println!("{mpi}: {count} dumps, {polling} with the polling rank's stack; {calls}");
}

#[test]
fn dumps_leave_large_calls_whole_and_show_the_ranks_that_spin() {
    dump_busy_job("mpich", Perf::AsItIs, 4);
}

#[test]
fn so_they_do_where_perf_is_refused() {
    dump_busy_job("openmpi", Perf::Refused, 4);
}

#[test]
#[ignore = "takes a quarter of an hour"]
fn a_thousand_dumps_change_no_result() {
    thread::scope(|scope| {
        for perf in [Perf::AsItIs, Perf::Refused] {
            scope.spawn(move || {
                for mpi in ["mpich", "openmpi"].repeat(5) {
                    dump_busy_job(mpi, perf, 50);
                }
            });
        }
    });
}

#[test]
fn the_dump_on_sigterm_leaves_a_checkpoint_whole() {
    let sandbox = Sandbox::new();
    sandbox.output("cc -o saves $TESTS/cli/programs/saves_on_sigterm.c");
    let job = sandbox.start("exec fabwrap env RANK=0 WORLD_SIZE=1 ./saves");
    sandbox.wait_for("out", "running");
    sandbox.wait_for("err", "running");
    killpg(job.pid(), Signal::SIGTERM).unwrap();
    // It is answered after any dump that the signal has started.
    sandbox.output("fabwrap dump job && touch stop");
    assert!(job.finish().out.ends_with("\n0 cut short\n"));
}
