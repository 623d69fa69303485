//! `fabwrap attach` on real MPI jobs in shared memory, where only stacks tell anything.

use fabwrap_testing::Sandbox;
use fabwrap_testing::process::has;

use crate::hangs::built;

/// Starts the job bare, attaches to its launcher, and returns the verdict as printed.
fn attached(sandbox: &Sandbox, job: &str) -> String {
    let script = format!("echo $$ >pid; UCX_TLS=self,sm exec {job}");
    let _job = sandbox.start(&script);
    sandbox.wait_for("out", "running");
    let attach = "FABWRAP_HOST=laptop fabwrap attach --for 4s --pid $(cat pid)";
    sandbox.output(&format!("{attach} || test $? = 1; kill -0 $(cat pid)"))
}

#[test]
fn a_diverged_rank_behind_a_script_is_named_with_its_line() {
    let Some(sandbox) = built() else { return };
    let verdict = attached(
        &sandbox,
        "mpiexec.mpich -n 3 sh -c './faults skip-barrier 1; true'",
    );
    has(&verdict, "waits in MPI_Recv, called from skip_barrier (");
    has(&verdict, "the job was not wrapped");
    assert_eq!(
        sandbox.report().verdict(),
        "suspect diverged-ranks laptop 1"
    );
}

#[test]
fn ranks_that_may_be_talking_in_shared_memory_are_shown_and_not_blamed() {
    let Some(sandbox) = built() else { return };
    let verdict = attached(&sandbox, "mpiexec.mpich -n 2 ./faults recv-cycle");
    has(&verdict, "no progress was seen for ");
    has(&verdict, "ranks 0-1 on laptop: waits in MPI_Recv");
    assert_eq!(sandbox.report().verdict(), "");
}

#[test]
fn a_rank_whose_argument_looks_like_a_hidden_command_is_found() {
    let sandbox = Sandbox::new();
    sandbox.put(
        "__main__.sh",
        "echo running; exec 3<>fifo; read -r line <&3",
    );
    attached(
        &sandbox,
        "env RANK=0 WORLD_SIZE=1 sh -c 'mkfifo fifo; exec sh __main__.sh'",
    );
    assert_eq!(sandbox.report().json["coverage"]["ranks_seen"], 1);
}

#[test]
fn what_is_no_running_job_is_refused_with_the_reason() {
    let sandbox = Sandbox::new();
    sandbox.put("squeue", "#!/bin/sh\nprintf \"$ANSWER\"");
    for (options, answer, reason) in [
        ("--pid 4194304", "", "there is no process 4194304 on "),
        ("--pid $$", "", "is not a rank of a parallel job"),
        ("--pid $$ --for 1s", "", "--for must be at least 4"),
        ("--pid $$ --host 'n[1-'", "", "is not a list of hosts"),
        (
            "--pid $$ --host 'n[1-99999999999]'",
            "",
            "at most 4096 hosts",
        ),
        ("--slurm-job '7;x'", "", "is not a Slurm job id"),
        ("--slurm-job 7", "", "job 7 has ended"),
        (
            "--slurm-job 7",
            "7 7 $(id -u) PENDING 4",
            "job 7 is pending, not running",
        ),
        (
            "--slurm-job 7",
            "7_0 8 0 RUNNING 1 n1\\n7_1 7 0 RUNNING 1 n2",
            "name one of its tasks",
        ),
    ] {
        let output = sandbox.run(&format!(
            "chmod +x squeue; ANSWER=\"{answer}\" PATH=$PWD:$PATH fabwrap attach {options}; exit"
        ));
        assert_eq!(output.status.code(), Some(2), "{options}");
        has(&output.err, reason);
        assert!(!sandbox.path("job").exists());
    }
}
