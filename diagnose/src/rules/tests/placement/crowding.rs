use super::*;

const OVERLAP: &str = "cause cpu-overlap n1 0-3";

fn on_one_core(_: usize) -> Vec<ThreadGroup> {
    vec![busy("0", 1, 0.25)]
}

fn spread(rank: usize) -> Vec<ThreadGroup> {
    vec![busy(&rank.to_string(), 1, 1.0)]
}

fn under(name: &str, cpus: &str) -> Confinement {
    let parent = Parent {
        name: name.into(),
        cpus: set(cpus),
    };
    Confinement {
        parent: Some(parent),
        ..Confinement::default()
    }
}

#[test]
fn ranks_on_one_core_are_named_with_the_layer_that_put_them_there() {
    let mut launcher = Cluster::one_host("0-7", &["0"; 4]);
    launcher.confined(under("slurmstepd", "0-7"));
    let mut inherited = Cluster::one_host("0-7", &["0"; 4]);
    inherited.confined(under("mpiexec", "0"));
    let mut command = Cluster::one_host("0-7", &["0-7"; 4]);
    for rank in 0..4 {
        command.loads_program(rank, "/bin/taskset", "0-7");
        command.loads_program(rank, "app", "0");
    }
    for (mut cluster, layer) in [
        (
            launcher,
            "at launch, under slurmstepd; before that, CPUs 0-7",
        ),
        (inherited, "as the parent, mpiexec, already was"),
        (command, "command taskset"),
        (Cluster::one_host("0-7", &["0-7"; 4]), "after start"),
        (Cluster::one_host("0", &["0"; 4]), "cpuset"),
    ] {
        assert_eq!(cluster.runs(4, on_one_core).verdict(), OVERLAP);
        assert_eq!(cluster.binding(), Binding::Faulty);
        cluster.says(layer);
        cluster.says("75% of their time");
    }
}

#[test]
fn a_short_job_is_judged_once_it_ends() {
    let mut cluster = Cluster::one_host("0-7", &["0"; 4]);
    assert_eq!(cluster.runs(1, on_one_core).verdict(), "");
    assert_eq!(cluster.job.exit(0).verdict(), OVERLAP);
}

#[test]
fn a_crowd_at_set_up_is_forgotten_and_a_long_one_is_remembered() {
    let mut cluster = Cluster::one_host("0-7", &["0"; 4]);
    assert_eq!(cluster.runs(2, on_one_core).runs(20, spread).verdict(), "");
    assert_eq!(cluster.binding(), Binding::Fine);
    let mut cluster = Cluster::one_host("0-7", &["4"; 4]);
    cluster
        .runs(70, |_| vec![busy("4", 1, 0.25)])
        .runs(900, spread);
    assert_eq!(cluster.verdict(), "suspect cpu-overlap n1 0-3");
}

#[test]
fn only_the_ranks_that_share_are_blamed_once_for_all_hosts() {
    let masks = ["0", "0", "0", "0", "1", "1"];
    let mut cluster = Cluster::new(2, &topology("0-7"), &masks);
    cluster.runs(4, |rank| vec![busy(masks[rank], 1, 0.5)]);
    assert_eq!(cluster.verdict(), "cause cpu-overlap n[1-2] 0-3");
}

#[test]
fn masks_that_overlap_in_part_are_counted_together() {
    let masks = ["0-1", "0-1", "1-2", "1-2"];
    let mut cluster = Cluster::one_host("0-7", &masks);
    cluster.runs(4, |rank| vec![busy(masks[rank], 1, 0.75)]);
    assert_eq!(cluster.verdict(), OVERLAP);
}

#[test]
fn unbound_ranks_are_no_fault_however_many() {
    for allowed in ["0-7", "0-1"] {
        let mut cluster = Cluster::one_host(allowed, &[allowed; 12]);
        cluster.runs(9, |_| vec![busy(allowed, 1, 0.1)]);
        assert_eq!(cluster.verdict(), "");
        assert_eq!(cluster.binding(), Binding::Oversubscribed);
    }
}

#[test]
fn idle_helpers_and_a_host_that_others_keep_busy_are_no_fault() {
    let mut helpers = Cluster::one_host("0-7", &["0"; 4]);
    helpers.runs(9, |rank| match rank {
        0 => vec![busy("0", 1, 0.3), asleep("0", 64)],
        _ => vec![asleep("0", 1)],
    });
    let mut socket = Cluster::one_host("0-7", &["0-3"; 4]);
    socket.runs(9, |_| vec![busy("0-3", 1, 0.2)]);
    for cluster in [helpers, socket] {
        assert_eq!(cluster.verdict(), "");
        assert_eq!(cluster.binding(), Binding::Fine);
    }
}

#[test]
fn oversubscription_on_request_is_no_fault_unless_it_leaves_cpus_unused() {
    let masks = ["0", "1", "0", "1"];
    let verdict = |allowed, name, value| {
        let mut cluster = Cluster::one_host(allowed, &masks);
        cluster.setting(name, value);
        cluster
            .runs(4, |rank| vec![busy(masks[rank], 1, 0.5)])
            .verdict()
    };
    assert_eq!(verdict("0-1", "SLURM_OVERCOMMIT", "1"), "");
    assert_eq!(verdict("0-1", "OMPI_MCA_mpi_oversubscribe", "0"), OVERLAP);
    assert_eq!(verdict("0-7", "SLURM_OVERCOMMIT", "1"), OVERLAP);
    let policy = "OMPI_MCA_hwloc_base_binding_policy";
    assert_eq!(verdict("0-7", policy, "core:overload-allowed"), "");
}

#[test]
fn without_a_count_of_waiting_a_crowd_is_a_suspect() {
    let threads = ThreadGroup {
        waited: None,
        ..busy("0", 1, 0.25)
    };
    let mut cluster = Cluster::one_host("0-7", &["0"; 4]);
    cluster.runs(4, |_| vec![threads.clone()]);
    assert_eq!(cluster.verdict(), "suspect cpu-overlap n1 0-3");
}

#[test]
fn many_threads_on_few_cpus_starve_whether_or_not_others_are_unused() {
    let verdict = |allowed, threads| {
        let masks = ["0-1", "2-3"];
        let mut cluster = Cluster::one_host(allowed, &masks);
        cluster
            .runs(4, |rank| vec![busy(masks[rank], threads, 0.4)])
            .verdict()
    };
    assert_eq!(verdict("0-7", 4), "cause cpu-starved n1 0-1");
    assert_eq!(verdict("0-3", 4), "cause cpu-starved n1 0-1");
    assert_eq!(verdict("0-3", 2), "");
}

#[test]
fn a_librarys_thread_that_spins_in_mpi_init_is_not_one_too_many() {
    let mut cluster = Cluster::one_host("0", &["0"]);
    let workers = MessagingEvent::Workers(Vec::new()).of(cluster.process(0));
    cluster
        .job
        .maps(0, "/lib/libmpich.so.12", "1", &[])
        .log(0, workers);
    let two_threads = |_| vec![busy("0", 2, 0.4)];
    assert_eq!(cluster.runs(8, two_threads).verdict(), "");
    cluster.job.record(0, |it| it.mpi_world = Some(1));
    assert_eq!(cluster.runs(2, |_| vec![busy("0", 1, 1.0)]).verdict(), "");
    assert_eq!(
        cluster.runs(8, two_threads).verdict(),
        "cause cpu-starved n1 0"
    );
}

#[test]
fn threads_that_shrank_to_one_core_are_narrowed_and_not_also_starved() {
    let mut cluster = Cluster::one_host("0-7", &["4-7"]);
    cluster.runs(4, |_| vec![busy("6-7", 4, 0.5), asleep("4-7", 1)]);
    assert_eq!(cluster.verdict(), "cause cpu-narrowed n1 0");
    cluster.says("before that, CPUs 4-7");
}

#[test]
fn children_that_inherit_the_main_threads_core_are_narrowed() {
    let children = ThreadGroup {
        children: true,
        ..busy("0", 3, 0.3)
    };
    let mut cluster = Cluster::one_host("0-7", &["0"]);
    cluster.setting("OMP_PROC_BIND", "true");
    cluster.runs(4, |_| {
        vec![asleep("0", 1), busy("1", 1, 1.0), children.clone()]
    });
    assert_eq!(cluster.verdict(), "cause cpu-narrowed n1 0");
    cluster.says("OMP_PROC_BIND=true");
}

#[test]
fn a_pinned_main_thread_and_a_lone_pinned_thread_are_no_fault() {
    let mut cluster = Cluster::one_host("0-7", &["0-3", "4-7"]);
    cluster.runs(9, |rank| match rank {
        0 => vec![busy("0", 1, 0.6), busy("1-3", 3, 0.6)],
        _ => vec![busy("4", 1, 0.6)],
    });
    assert_eq!(
        (cluster.verdict(), cluster.binding()),
        (String::new(), Binding::Fine)
    );
}

#[test]
fn masks_alone_clear_only_ranks_that_are_unbound_or_each_have_a_cpu() {
    assert_eq!(
        Cluster::one_host("0-7", &["0-7"; 9]).binding(),
        Binding::Fine
    );
    assert_eq!(
        Cluster::one_host("0-7", &["0", "1"]).binding(),
        Binding::Fine
    );
    assert_eq!(
        Cluster::one_host("0-7", &["0", "0"]).binding(),
        Binding::Unobserved
    );
    let mut old_log = Cluster::one_host("0-7", &["0"]);
    old_log.job = Simulation::new(1);
    assert_eq!(old_log.binding(), Binding::Unobserved);
}

#[test]
fn a_straggler_is_absorbed_only_if_it_is_the_starved_rank() {
    let verdict = |late| {
        let mut cluster = Cluster::new(4, &topology("0-7"), &["0"; 4]);
        cluster.runs(9, |rank| {
            vec![busy("0", if rank == 2 { 4 } else { 1 }, 0.25)]
        });
        for rank in 0..4 {
            let call_totals = CallTotals {
                collectives: 80,
                samples: 100,
                in_collective: if rank == late { 3 } else { 80 },
                ..CallTotals::default()
            };
            cluster.job.call_totals(rank, call_totals);
        }
        cluster.says("the rest keep waiting");
        cluster.verdict()
    };
    assert_eq!(verdict(2), "cause cpu-starved n3 2");
    assert_eq!(verdict(1), "cause cpu-starved n3 2; suspect straggler n2 1");
}

#[test]
fn a_job_that_never_repeats_itself_takes_bounded_room() {
    let mut cluster = Cluster::one_host("0-7", &["0"]);
    for threads in 2..200 {
        cluster.runs(1, |_| vec![busy("0", threads, 0.1)]);
    }
    assert_eq!(cluster.job.logs.nodes["n1"].placement.phases.len(), 24);
    assert_eq!(cluster.verdict(), "cause cpu-starved n1 0");
}
