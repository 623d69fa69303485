//! `--nccl-events`. The last tests use a stand-in for NCCL, and say so.

use fabwrap_testing::Sandbox;
use fabwrap_testing::gpu::Rig;
use fabwrap_testing::wait::wait_until;
use serde_json::{Value, json};

const HANG: &str = "--nccl-events --stall 2s --max-idle 5s";

/// What the report says was not seen of the events.
fn unseen(sandbox: &Sandbox) -> String {
    let text = sandbox.run("fabwrap report job").out;
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    let why = words.split_once("--nccl-events shows nothing, because ");
    why.map_or("", |(_, why)| why).into()
}

#[track_caller]
fn assert_unseen(sandbox: &Sandbox, why: &str) {
    let said = unseen(sandbox);
    assert!(said.starts_with(why), "'{why}' does not start: {said}");
}

/// The kernel states in each process's last `quiet` event that has any, by host and process.
fn kernel_states(sandbox: &Sandbox) -> Vec<Value> {
    let mut last = std::collections::BTreeMap::new();
    let lines = sandbox.run(r#"grep -H '"kernels":\[' job/nodes/*"#).out;
    for (file, line) in lines.lines().filter_map(|it| it.split_once(':')) {
        let quiet = serde_json::from_str::<Value>(line).unwrap()["event"]["quiet"].take();
        last.insert((file, quiet["process"].as_u64()), quiet);
    }
    let each = last.into_values().map(|quiet| {
        let states = quiet["kernels"].as_array().unwrap().iter();
        Value::from_iter(states.map(|it| json!([it["state"], it["operation"]])))
    });
    each.collect()
}

fn in_all_reduce(state: &str, number: u64) -> Value {
    json!([state, {"collective": ["ncclAllReduce", number]}])
}

fn fresh(sandbox: &Sandbox, script: &str) -> String {
    sandbox.output(&format!("rm -rf job; {script}"))
}

#[test]
#[ignore = "long"]
fn a_slow_gpu_is_told_from_a_slow_cpu() {
    let Some(rig) = Rig::new(4) else { return };
    for (arguments, verdict, phrase) in [
        ("-r 0 gpu-slow", "suspect straggler n1 0", "its GPU is late"),
        ("-r 1 cpu-slow", "suspect straggler n2 1", "its CPU is late"),
        // Its row's other rank is then late in its column.
        (
            "-r 3 --grid 2 gpu-slow",
            "suspect straggler n4 3",
            "its GPU is late",
        ),
    ] {
        let job = rig.launch(&format!("train -n 30 -a 2 {arguments}"));
        fresh(&rig, &format!("fabwrap --nccl-events {job}"));
        let report = rig.report();
        assert_eq!(report.verdict(), verdict, "{arguments}");
        report.says(&[phrase, "its kernels are the shortest"]);
    }
}

#[test]
#[ignore = "long"]
fn healthy_jobs_have_no_straggler() {
    let Some(rig) = Rig::new(4) else { return };
    for arguments in ["-n 90", "-n 90 -0 --group", "-t 6 eval"] {
        let job = rig.launch(&format!("train {arguments}"));
        fresh(&rig, &format!("fabwrap --nccl-events {job}"));
        let findings = rig.report().json["findings"].to_string();
        assert!(!findings.contains("straggler"), "{arguments}: {findings}");
        assert_eq!(unseen(&rig), "");
    }
}

#[test]
fn the_log_shows_which_gpu_never_started_under_both_interfaces() {
    let Some(rig) = Rig::new(3) else { return };
    let older = "tests/nccl/programs/older.c";
    (rig.compile(older, "-shared -fPIC -DNEWEST=4", "older.so")).unwrap();
    for (preload, shape) in [("", "--non-blocking"), ("$PWD/older.so", "")] {
        let train = format!(
            r#"sh -c 'LD_PRELOAD="{preload} $LD_PRELOAD" exec train -a 3 -r 1 {shape} gpu-hang'"#
        );
        rig.run(&format!(
            "rm -rf job; fabwrap {HANG} {}",
            rig.launch(&train)
        ));
        let expected = ["running", "queued", "running"].map(|it| json!([in_all_reduce(it, 4)]));
        assert_eq!(kernel_states(&rig), expected, "{preload}");
    }
}

#[test]
fn a_hung_gpu_is_named_among_the_ranks_of_its_host() {
    for (ranks, arguments, culprit) in [
        (2, "-r 1", "n1 1"),
        (4, "-r 2 -0", "n2 2"),
        (4, "-r 3 --grid 2 --watchdog 8", "n2 3"),
    ] {
        let Some(rig) = Rig::new(ranks) else { return };
        let rig = rig.per_host(2);
        // The watchdog is to come first.
        let ending = match arguments.contains("watchdog") {
            true => "--timeout 60s",
            false => "--max-idle 6s",
        };
        let options = format!("--nccl-events --stall 2s --idle 5s {ending}");
        rig.train(&options, &format!("-a 3 {arguments} gpu-hang"));
        let report = rig.report();
        let verdict = report.verdict();
        assert!(
            verdict.ends_with(&format!(" gpu-stuck {culprit}")),
            "{arguments}: {verdict}"
        );
        report.says(&["ncclAllReduce number 4"]);
    }
}

#[test]
#[ignore = "long"]
fn communicators_of_one_shape_are_kept_apart() {
    let Some(rig) = Rig::new(2) else { return };
    rig.train(HANG, "-a 3 -r 1 --two-communicators gpu-hang");
    let [running, queued] = ["running", "queued"].map(|it| in_all_reduce(it, 4));
    assert_eq!(
        kernel_states(&rig),
        [json!([running, queued]), json!([queued, queued])]
    );
}

#[test]
fn a_gpu_that_may_wait_in_a_broadcast_is_not_called_late() {
    let Some(rig) = Rig::new(3) else { return };
    rig.train(HANG, "-a 3 -r 1 --broadcast cpu-stuck");
    // The root is past its broadcast, and the last rank waits in it.
    let expected = [
        json!([in_all_reduce("running", 4)]),
        json!([["idle", null]]),
    ];
    assert_eq!(kernel_states(&rig), expected);
}

/// With the events left on, NCCL's proxy waits for the broadcast's, and `ncclCommDestroy` hangs.
#[test]
fn a_send_to_self_switches_the_events_off_and_the_job_ends() {
    let Some(rig) = Rig::new(2) else { return };
    let run = |steps| {
        let job = rig.launch(&format!("operations {steps}"));
        fresh(&rig, &format!("fabwrap --nccl-events --max-idle 20s {job}"));
    };
    run("all-to-all broadcast-0 all-reduce");
    assert_unseen(&rig, "NCCL's events are wrong after a send to self");
    run("broadcast-0 broadcast-1 all-reduce");
    assert_eq!(unseen(&rig), "");
}

#[test]
fn a_plugin_of_the_user_comes_first_and_the_environment_stays() {
    let Some(rig) = Rig::new(2) else { return };
    rig.output(
        r#"trace=$(dirname "$(command -v launch)")/libtrace.so
        mkdir default; ln -s "$trace" default/libnccl-profiler.so
        echo "NCCL_PROFILER_PLUGIN=$trace" >nccl.conf"#,
    );
    let is_set = "NCCL_PROFILER_PLUGIN is set";
    for (setting, why) in [
        (
            "NCCL_PROFILER_PLUGIN=$PWD/default/libnccl-profiler.so",
            is_set,
        ),
        ("NCCL_CONF_FILE=$PWD/nccl.conf", is_set),
        (
            "LD_LIBRARY_PATH=$PWD/default",
            "NCCL has another profiler plugin",
        ),
    ] {
        let job = rig.launch(&format!("env {setting} operations all-reduce"));
        fresh(&rig, &format!("rm -f trace.*; fabwrap --nccl-events {job}"));
        assert!(rig.read("trace.1").contains("KernelCh"), "{setting}");
        assert_unseen(&rig, why);
    }
    assert!(!fresh(&rig, "fabwrap --nccl-events env").contains("NCCL_PROFILER"));
}

#[test]
#[ignore = "long"]
fn nccl_gets_a_plugin_only_with_the_option_and_an_old_one_is_reported() {
    let Some(rig) = Rig::new(2) else { return };
    let job = rig.launch("env NCCL_DEBUG=INFO operations all-reduce");
    let loads = |prefix| fresh(&rig, &format!("{prefix} {job}")).contains("Loaded fabwrap (v5)");
    assert!(!loads("fabwrap"));
    assert!(loads("FABWRAP_NCCL_EVENTS=1 fabwrap"));

    let older = "tests/nccl/programs/older.c";
    (rig.compile(older, "-shared -fPIC -DNEWEST=3", "older.so")).unwrap();
    let job =
        rig.launch(r#"sh -c 'LD_PRELOAD="$PWD/older.so $LD_PRELOAD" exec operations all-reduce'"#);
    fresh(&rig, &format!("fabwrap --nccl-events {job}"));
    assert_unseen(&rig, "this NCCL does not take the plugin");
}

/// `./profiled` with its library, which searches `own/` and is bound at once.
fn stand_in() -> Sandbox {
    let (sandbox, source) = (Sandbox::new(), "tests/nccl/programs/profiled.c");
    let flags = r#"-DLIBRARY -shared -fPIC -Wl,-z,now,-rpath,"$PWD/own" -ldl"#;
    sandbox.compile(source, flags, "libnccl.so.2").unwrap();
    (sandbox.compile(source, r#""$PWD/libnccl.so.2""#, "profiled")).unwrap();
    sandbox
}

fn profiled(sandbox: &Sandbox, steps: &str) -> String {
    fresh(
        sandbox,
        &format!("fabwrap --nccl-events ./profiled {steps}"),
    )
}

#[test]
fn a_stand_in_keeps_the_plugins_on_its_own_path() {
    let sandbox = stand_in();
    assert_eq!(profiled(&sandbox, "show"), "fabwrap 70\n");
    for name in ["libnccl-profiler.so", "libnccl-net.so"] {
        sandbox.output("rm -rf own; mkdir own");
        let source = "tests/nccl/programs/idle_plugin.c";
        (sandbox.compile(source, "-shared -fPIC", &format!("own/{name}"))).unwrap();
        assert_eq!(profiled(&sandbox, "show"), "idle 70\n", "{name}");
        assert_unseen(&sandbox, "NCCL has another profiler plugin");
    }
}

#[test]
fn a_stand_in_is_followed_through_many_communicators_and_a_fork() {
    let sandbox = stand_in();
    let hang = |steps| {
        sandbox.output("rm -rf job");
        let _job = sandbox.start(&format!(
            "exec fabwrap --nccl-events --stall 1s ./profiled {steps} hang"
        ));
        wait_until("the rank is quiet", || {
            sandbox.run("grep -q quiet job/nodes/*").status.success()
        });
        kernel_states(&sandbox)
    };
    assert_eq!(
        hang("come-and-go fork"),
        [json!([in_all_reduce("queued", 2)])]
    );
    assert_eq!(hang("capture"), [Value::Null; 0]);
}

#[test]
fn a_stand_in_is_not_trusted_with_graphs_grouped_broadcasts_or_too_many_communicators() {
    let sandbox = stand_in();
    for (step, mask, why) in [
        (
            "capture",
            70,
            "NCCL's events cannot be trusted with CUDA graphs",
        ),
        (
            "two-roots",
            0,
            "NCCL's events are wrong after a group of broadcasts",
        ),
        ("hoard", 0, "there was no room for all communicators"),
    ] {
        assert_eq!(
            profiled(&sandbox, &format!("{step} show")),
            format!("fabwrap {mask}\n")
        );
        assert_unseen(&sandbox, why);
    }
}
