//! What the default options say of real NCCL's hangs, over sockets.

use fabwrap_testing::gpu::Rig;
use fabwrap_testing::report::Report;

const HANG: &str = "--stall 2s --idle 4s --max-idle 6s";
const SPARE: &str = "--stall 2s --idle 3s --on-hang kill";
/// Only these rules must stay quiet. Spinning ranks may share few cores, which others rightly report.
const OF_RANKS: [&str; 6] = [
    "gpu-stuck",
    "rank-stuck",
    "rank-died",
    "diverged-ranks",
    "idle-hang",
    "straggler",
];

#[track_caller]
fn first(rig: &Rig, options: &str, job: &str, verdict: &str) -> Report {
    rig.run(&format!(
        "rm -rf job; fabwrap {options} {}",
        rig.launch(job)
    ));
    let report = rig.report();
    assert_eq!(report.verdict(), verdict, "{job}");
    report
}

#[test]
fn a_hung_gpu_is_named_whoever_synchronises() {
    let Some(rig) = Rig::new(4) else { return };
    for job in [
        "train -0",
        "train --grid 2 --group --logger --wait item",
        "train-static -0 --wait queue",
    ] {
        let report = first(
            &rig,
            HANG,
            &format!("{job} -a 3 gpu-hang"),
            "suspect gpu-stuck n3 2",
        );
        report.dump("idle");
    }
}

#[test]
#[ignore = "long"]
fn neither_a_tiny_size_nor_broadcasts_mislead() {
    let Some(rig) = Rig::new(3) else { return };
    let job = "train -a 3 -r 0 -b 4 --broadcast gpu-hang";
    first(&rig, HANG, job, "suspect gpu-stuck n1 0");
}

#[test]
#[ignore = "long"]
fn ranks_that_wait_in_one_communicator_are_not_blamed_for_the_next() {
    let Some(rig) = Rig::new(6) else { return };
    first(
        &rig,
        HANG,
        "train -a 3 --grid 3 -r 4 gpu-hang",
        "suspect gpu-stuck n5 4",
    );
}

#[test]
#[ignore = "long"]
fn a_tree_names_its_hung_gpu() {
    let Some(rig) = Rig::new(4) else { return };
    let rig = rig.with("NCCL_ALGO", "Tree");
    first(
        &rig,
        HANG,
        "train -a 3 -r 1 gpu-hang",
        "suspect gpu-stuck n2 1",
    );
}

#[test]
fn a_host_is_named_where_its_inner_links_are_unseen() {
    let Some(rig) = Rig::new(4) else { return };
    let job = "train -a 3 gpu-hang";
    let rig = rig.per_host(2);
    first(&rig, HANG, job, "suspect gpu-stuck n2 2,3");
    first(&rig.per_host(4), HANG, job, "suspect idle-hang n1 0,1,2,3").dump("idle");
}

#[test]
fn a_stuck_cpu_leads_also_after_the_watchdogs() {
    let Some(rig) = Rig::new(4) else { return };
    let verdict = "suspect rank-stuck n3 2";
    first(&rig, HANG, "train -a 3 loader-stuck", verdict);
    let job = "train -a 3 --watchdog 5 cpu-stuck";
    first(&rig, "--stall 2s", job, verdict).says(&["as by a watchdog"]);
}

#[test]
#[ignore = "long"]
fn a_rank_that_called_another_collective_and_left_is_named() {
    let Some(rig) = Rig::new(3) else { return };
    let job = "train -n 5 -b 262144 -e 5 --group -r 0 -a 3 other-collective";
    first(&rig, HANG, job, "cause diverged-ranks n1 0");
}

#[test]
fn ranks_that_disagree_are_named_with_both_calls() {
    let Some(rig) = Rig::new(4) else { return };
    for (arguments, phrases) in [
        ("-n 8 skip", ["rank 2 enqueued 7 collectives", "enqueued 8"]),
        (
            "-b 16384 other-count",
            ["of 8,192 float32", "of 4,096 float32"],
        ),
        ("other-order", ["in another order", "before ncclAllReduce"]),
    ] {
        let (options, job) = (
            format!("{SPARE} --timeout 100s"),
            format!("train -a 3 {arguments}"),
        );
        let report = first(&rig, &options, &job, "cause diverged-ranks n3 2");
        report.says(&phrases);
        assert_eq!(report.json["job"]["ended_by"], "on-hang", "{job}");
    }
}

#[test]
#[ignore = "long"]
fn a_slow_cpu_is_named() {
    let Some(rig) = Rig::new(4) else { return };
    first(&rig, "", "train -a 2 cpu-slow", "suspect straggler n3 2").says(&["waiting for its GPU"]);
    // The rest enqueue all their steps at once, and then wait.
    first(
        &rig,
        "",
        "train -a 2 -0 -r 1 -e 5 -b 4 cpu-slow",
        "suspect straggler n2 1",
    );
}

#[test]
fn healthy_jobs_stay_quiet_and_survive() {
    let Some(rig) = Rig::new(4) else { return };
    for job in [
        "train eval",
        "train-static eval",
        "train graph-replay",
        "train late-start",
    ] {
        let job = rig.launch(&job.replace(' ', " -n 8 -a 3 -t 6 "));
        let said = rig.output(&format!("rm -rf job; fabwrap {SPARE} {job} 2>&1"));
        assert!(
            !OF_RANKS.iter().any(|rule| said.contains(rule)),
            "{job}: {said}"
        );
    }
}
