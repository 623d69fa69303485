use crate::simulation::*;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn with_memlock(bytes: u64) -> Simulation {
    let mut job = Simulation::new(4);
    job.each(|job, rank| {
        job.limit(rank, "memlock", None, None)
            .uses(rank, |it| it.registered = 32 * KIB)
    });
    job.limit(2, "memlock", Some(bytes), Some(bytes)).at(10);
    job
}

fn refuse(job: &mut Simulation, bytes: u64) -> &mut Simulation {
    job.uses(2, |it| it.refused = bytes)
        .call_fails(2, "ibv_reg_mr", 12)
}

#[test]
fn a_refused_registration_is_traced_to_slurmd_and_explains_the_death() {
    let mut job = with_memlock(64 * KIB);
    assert_eq!(job.verdict(), "suspect memlock-low n3 2");
    refuse(&mut job, MIB).ends(2, Status::Code(1)).at(12);
    [0, 1, 3]
        .into_iter()
        .for_each(|rank| _ = job.waits(rank, collective("MPI_Barrier"), 1));
    assert_eq!(job.at(30).verdict(), "cause memlock-low n3 2");
    for phrase in [
        "hard limit of 64 KiB comes from slurmd",
        "LimitMEMLOCK=infinity",
        "refused for 1 MiB",
        "n[1-2,4]: the limit is unlimited",
    ] {
        assert!(job.text().contains(phrase), "{phrase}: {}", job.text());
    }
}

#[test]
fn a_large_limit_is_a_cause_only_once_it_is_reached() {
    let mut job = with_memlock(8192 * MIB);
    job.uses(2, |it| {
        (it.pinned, it.registered) = (100 * MIB, 99_999 * MIB)
    });
    assert_eq!(refuse(&mut job, 200 * MIB).verdict(), "");
    assert_eq!(
        job.uses(2, |it| it.pinned = 8000 * MIB).verdict(),
        "cause memlock-low n3 2"
    );
}

#[test]
fn a_low_limit_does_no_harm_to_root_or_without_rdma() {
    let mut job = with_memlock(64 * KIB);
    assert_eq!(
        job.record(2, |it| it.may_exceed_memlock = true).verdict(),
        "note limit-drift n3 2"
    );
    let mut job = Simulation::new(2);
    job.each(|job, rank| job.limit(rank, "memlock", Some(64 * KIB), Some(64 * KIB)));
    assert_eq!(job.at(10).verdict(), "");
}

#[test]
fn a_soft_limit_from_the_submitting_shell_gets_another_fix() {
    let mut job = Simulation::new(2);
    let low = Limit {
        soft: Some(8 * MIB),
        hard: Some(8 * MIB),
    };
    job.launch(|it| it.limits = [("memlock".into(), low)].into());
    job.each(|job, rank| job.limit(rank, "memlock", low.soft, None));
    assert_eq!(job.at(10).verdict(), "note limit-drift n[1-2] 0-1");
    job.each(|job, rank| job.uses(rank, |it| it.pinned = MIB));
    assert_eq!(job.verdict(), "suspect memlock-low n[1-2] 0-1");
    assert!(job.text().contains("PropagateResourceLimitsExcept=MEMLOCK"));
}

#[test]
fn hosts_with_less_are_blamed_unless_the_limit_is_ample_or_only_soft() {
    let verdict = |name, soft: [u64; 3], hard: [u64; 3]| {
        let mut job = Simulation::new(3);
        job.each(|job, rank| job.limit(rank, name, Some(soft[rank]), Some(hard[rank])));
        job.at(10).verdict()
    };
    assert_eq!(
        verdict("nofile", [1024; 3], [4096, 4096, 524_288]),
        "suspect limit-drift n[1-2] 0-1"
    );
    assert_eq!(verdict("nofile", [1024, 1024, 524_288], [524_288; 3]), "");
    assert_eq!(
        verdict(
            "nproc",
            [500_000, 510_000, 990_000],
            [500_000, 510_000, 990_000]
        ),
        ""
    );
    assert_eq!(
        verdict("stack", [8 * MIB, 1024 * MIB, 1024 * MIB], [1024 * MIB; 3]),
        "note limit-drift n1 0"
    );
}

#[test]
fn descriptors_are_held_against_the_limit_of_the_moment() {
    let mut job = Simulation::new(2);
    let mut verdict = |open, limit| {
        job.at(10)
            .uses(1, |it| {
                (it.descriptors, it.descriptor_limit) = (Some(open), Some(limit))
            })
            .verdict()
    };
    assert_eq!(verdict(40, 1024), "");
    assert_eq!(verdict(2000, 65_536), "");
    assert_eq!(verdict(60_000, 65_536), "suspect open-files n2 1");
    assert!(job.text().contains("60,000 open of 65,536, up from 40"));
    assert_eq!(
        job.call_fails(1, "ibv_open_device", 24).verdict(),
        "cause open-files n2 1"
    );
}

#[test]
fn sigbus_is_blamed_on_shared_memory_only_if_that_was_full() {
    let verdict = |least| {
        let mut job = Simulation::new(2);
        for free in [64 * MIB, least] {
            job.log(
                1,
                NodeEvent::SharedMemory(SharedMemory {
                    size: 64 * MIB,
                    free,
                }),
            );
        }
        assert_eq!(job.at(5).verdict(), "");
        job.ends(1, Status::Signal(7))
            .at(6)
            .waits(0, receive(1), 0)
            .at(30)
            .verdict()
    };
    assert_eq!(verdict(0), "cause shm-small n2 1");
    assert_eq!(verdict(64 * MIB), "cause rank-died n2 1");
}

#[test]
fn a_fork_is_not_blamed_in_a_job_that_succeeded() {
    let mut job = forking(false, false, 5);
    assert!(job.at(20).verdict().contains("unsafe-fork"));
    assert!(!job.exit(0).verdict().contains("unsafe-fork"));
}

#[test]
fn a_fork_is_blamed_only_where_nothing_protects_it() {
    let verdict = |kernel_is_safe, is_protected, forked| {
        forking(kernel_is_safe, is_protected, forked)
            .at(20)
            .verdict()
    };
    assert_eq!(verdict(false, false, 5), "cause unsafe-fork n1 0");
    for other in [
        verdict(true, false, 5),
        verdict(false, true, 5),
        verdict(false, false, 15),
    ] {
        assert!(
            other.starts_with("cause access-error") && !other.contains(';'),
            "{other}"
        );
    }
}
