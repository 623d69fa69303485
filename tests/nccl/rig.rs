//! The rig itself: that its collectives are right, and that `train` does what it says.

use fabwrap_testing::gpu::Rig;

const ALL_PASSED: &str = "ok: collectives\nok: groups\nok: split\nok: abort\n";

/// Runs the self-test, and gives NCCL's log.
fn self_test(rig: Rig) -> String {
    let rig = rig
        .with("NCCL_DEBUG", "INFO")
        .with("NCCL_DEBUG_SUBSYS", "INIT,TUNING")
        .with("NCCL_DEBUG_FILE", "nccl.%p");
    let output = rig.output(&rig.launch("selftest"));
    assert!(output.ends_with(ALL_PASSED), "{output}");
    rig.output("cat nccl.*")
}

#[test]
fn rings_give_the_right_values_over_sockets() {
    let Some(rig) = Rig::new(4) else { return };
    let log = self_test(rig);
    assert!(log.contains("via NET/Socket") && !log.contains("via SHM"));
    assert!(!log.contains("Algo TREE"));
}

#[test]
fn ranks_of_one_host_use_shared_memory() {
    let Some(rig) = Rig::new(4) else { return };
    let log = self_test(rig.per_host(4));
    assert!(log.contains("via SHM") && !log.contains("via NET"));
}

#[test]
fn trees_give_the_right_values_within_and_between_hosts() {
    let Some(rig) = Rig::new(6) else { return };
    let log = self_test(rig.per_host(2).with("NCCL_ALGO", "Tree"));
    for phrase in ["Algo TREE", "via SHM", "via NET/Socket"] {
        assert!(log.contains(phrase), "NCCL never said '{phrase}'");
    }
}

#[test]
fn healthy_training_ends_in_every_shape() {
    let Some(rig) = Rig::new(4) else { return };
    for arguments in [
        "--grid 2 --group --wait event",
        "--two-communicators --broadcast --wait memcpy --watchdog 100",
        "--all-to-all --logger --wait item side-transfer",
        "--wait queue eval",
        "--wait device graph-replay",
        "late-start",
    ] {
        let output = rig.output(&rig.launch(&format!("train -n 6 -a 2 -t 0.3 {arguments}")));
        assert!(output.contains("6 steps in"), "{arguments}: {output}");
    }
    assert!(rig.read("metrics.3").contains("MemTotal"));
}

#[test]
fn the_watchdog_aborts_ranks_that_wait_and_the_launcher_ends_the_rest() {
    let Some(rig) = Rig::new(3) else { return };
    let output = rig.run(&rig.launch("train -a 2 --watchdog 3 loader-stuck"));
    assert_eq!(output.status.code(), Some(134), "{}", output.err);
    assert!(output.err.contains("caught a timeout in step 2"));
    assert!(!output.err.contains("rank 2:"), "{}", output.err);
}

#[test]
fn only_train_calls_cuda_through_the_loader() {
    let Some(rig) = Rig::new(3) else { return };
    let imports = |program| rig.output(&format!("nm --dynamic $(command -v {program})"));
    assert!(imports("train").contains("U cudaStreamSynchronize@libcudart.so.12"));
    assert!(!imports("train-static").contains("cuda"));
    let output = rig.output(&rig.launch("train-static -n 3"));
    assert!(output.contains("3 steps in"), "{output}");
}

#[test]
fn fabwrap_sees_every_rank_of_a_healthy_job() {
    let Some(rig) = Rig::new(4) else { return };
    rig.train("", "-n 10").succeeded("train");
    let report = rig.report();
    assert_eq!(report.json["coverage"]["ranks_seen"], 4);
    assert_eq!(report.verdict(), "");
}
