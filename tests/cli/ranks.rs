//! What is recorded of each rank, and which process is one.

use fabwrap_testing::Sandbox;
use fabwrap_testing::needs::installed;
use fabwrap_testing::process::state_of;
use fabwrap_testing::wait::wait_until;
use serde_json::json;

#[test]
fn settings_limits_and_binding_are_those_of_the_rank() {
    let sandbox = Sandbox::new();
    let cpu = sandbox.output("grep -Po 'Cpus_allowed_list:\\s*\\K\\d+' /proc/self/status");
    let cpu = cpu.trim();
    sandbox.output(&format!("fabwrap bash -c 'ulimit -Sl 4; ulimit -Hl 8; taskset -c {cpu} env RANK=3 NCCL_IB_TC=106 UNRELATED=1 true 5'"));
    let rank = &sandbox.report().json["ranks"][0];
    assert_eq!(
        [&rank["rank"], &rank["cpus"], &rank["command"]],
        [&json!(3), &json!(cpu), &json!(["true", "5"])]
    );
    assert_eq!(
        rank["env"],
        json!({ "NCCL_IB_TC": { "value": "106", "origin": "environment" } })
    );
    assert_eq!(
        rank["limits"]["memlock"],
        json!({ "soft": 4096, "hard": 8192 })
    );
    assert_eq!(rank["limits"].as_object().unwrap().len(), 16);
}

#[test]
fn a_script_and_its_helpers_are_one_rank_and_a_launcher_is_none() {
    let sandbox = Sandbox::new();
    let launcher =
        "RANK=0 WORLD_SIZE=2 sh -c 'uname; uname; true'; RANK=1 WORLD_SIZE=2 uname; true";
    sandbox.output(&format!("fabwrap env SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NTASKS=1 sh -c \"{launcher}\""));
    let report = sandbox.report();
    report.saw_all(2);
    let ranks: Vec<_> = report
        .list("ranks")
        .iter()
        .map(|rank| json!([rank["rank"], rank["step"], rank["command"][0]]))
        .collect();
    assert_eq!(ranks, [json!([0, "7.0", "sh"]), json!([1, "7.0", "uname"])]);
}

#[test]
fn two_launches_in_one_script_are_two_steps() {
    let sandbox = Sandbox::new();
    sandbox.output("fabwrap sh -c 'for round in a b; do PMI_RANK=0 PMI_SIZE=1 /bin/true; done'");
    let report = sandbox.report();
    report.saw_all(2);
    assert_ne!(
        report.json["ranks"][0]["step"],
        report.json["ranks"][1]["step"]
    );
}

#[test]
fn ranks_that_left_no_record_are_listed_whatever_size_is_claimed() {
    let sandbox = Sandbox::new();
    sandbox.output("fabwrap env RANK=1 WORLD_SIZE=4294967295 true");
    let report = sandbox.report();
    assert_eq!(
        report.json["coverage"]["unobserved"],
        json!(["ranks 0,2-4294967294 left no record"])
    );
    assert_eq!(
        (report.verdict(), &report.json["findings"][0]["rule"]),
        (String::new(), &json!("missing-ranks"))
    );
}

#[test]
fn racing_ranks_share_one_agent_which_leaves_with_them() {
    let sandbox = Sandbox::new();
    let rank = "echo >>up; until [ \\$(wc -l <up) = 8 ]; do sleep 0.05; done";
    sandbox.output(&format!("fabwrap sh -c 'for rank in $(seq 0 7); do RANK=$rank WORLD_SIZE=8 bash -c \"{rank}\" & done; wait'"));
    sandbox.report().saw_all(8);
    let agents = sandbox.output("ls job/nodes");
    let [log] = agents.lines().collect::<Vec<_>>()[..] else {
        panic!("{agents}")
    };
    wait_until("the agent is gone", || {
        state_of(log.rsplit(['-', '.']).nth(1).unwrap()).is_none()
    });
}

#[test]
fn text_from_a_job_stays_text() {
    let sandbox = Sandbox::new();
    sandbox.output(
        r"FABWRAP_HOST=$'../\e[2J' fabwrap env RANK=0 NCCL_X=$'a\n\e]0;b\xff' true $'\e[31m'",
    );
    let text = sandbox.output("fabwrap report --verbose job");
    assert!(
        text.contains(r"NCCL_X=a\n\u{1b}]0;b") && !text.contains('\x1b'),
        "{text}"
    );
    assert_eq!(sandbox.report().json["ranks"][0]["host"], "../\x1b[2J");
}

#[test]
fn a_death_is_named_though_no_rank_communicates() {
    let sandbox = Sandbox::new();
    let dies = "RANK=1 sh -c 'until [ -e up ]; do sleep 0.1; done; kill -SEGV $$'";
    let launcher =
        format!("RANK=0 sh -c 'touch up; exec sleep 100' & {dies}; kill $!; wait; exit 1");
    sandbox.put("launch", launcher);
    sandbox.run("ulimit -c 0; FABWRAP_HOST=n1 fabwrap sh launch");
    assert_eq!(sandbox.report().verdict(), "cause rank-died n1 1");
}

#[test]
fn the_children_of_a_spawn_are_told_from_their_parent() {
    if !installed(&["mpicc.openmpi"]) {
        return;
    }
    let sandbox = Sandbox::new().with("UCX_TLS", "self,sm");
    sandbox.output("mpicc.openmpi -o spawns $TESTS/cli/programs/spawns.c");
    let launcher = "mpiexec.openmpi --allow-run-as-root --oversubscribe";
    sandbox.run(&format!(
        "ulimit -c 0; fabwrap --timeout 100s {launcher} -n 1 ./spawns"
    ));
    sandbox.report().says(&["spawned rank 0 on", "SIGABRT"]);

    // Debian's MPICH cannot spawn, so Hydra's variables are set here.
    sandbox.output("rm -r job; fabwrap env PMI_RANK=0 sh -c 'PMI_SPAWNED=1 sh -c :; :'");
    let report = sandbox.report();
    assert!(
        report
            .list("ranks")
            .iter()
            .any(|it| it["step"] == "spawned")
    );
}
