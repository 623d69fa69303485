use crate::simulation::*;

#[test]
fn a_cycle_is_blamed_and_not_the_ranks_in_the_barrier_behind_it() {
    let mut job = Simulation::new(4);
    job.connect_all()
        .at(10)
        .all_wait_in(collective("MPI_Barrier"), 5);
    job.waits(0, receive(1), 4)
        .waits(1, receive(0), 4)
        .host_trait(0, "CPU", "Xeon");
    assert_eq!(job.at(140).verdict(), "cause idle-hang n[1-2] 0-1");
    assert!(job.text().contains("all that was sent arrived"));
    assert!(job.text().contains("differ in CPU: none on n2; Xeon on n1"));
}

#[test]
fn separate_cycles_are_separate_findings() {
    let mut job = Simulation::new(4);
    job.at(10);
    (0..4).for_each(|rank| _ = job.waits(rank, receive(rank as u32 ^ 1), 0));
    assert_eq!(
        job.at(140).verdict(),
        "cause idle-hang n[1-2] 0-1; cause idle-hang n[3-4] 2-3"
    );
    assert!(
        job.text().contains("was not observed"),
        "nothing is known of a transport without queue pairs"
    );
}

#[test]
fn the_rank_that_got_out_of_the_barrier_is_not_to_blame() {
    let mut job = Simulation::new(2);
    job.at(10)
        .waits(0, collective("MPI_Barrier"), 5)
        .waits(1, receive(0), 5);
    assert_eq!(job.at(140).verdict(), "cause idle-hang n[1-2] 0");
}

#[test]
fn a_short_wait_in_one_collective_is_only_a_suspect() {
    let mut job = Simulation::new(2);
    job.at(10)
        .all_wait_in(collective("MPI_Allreduce"), 5)
        .at(20)
        .ending(Ending::Signal(2));
    assert_eq!(job.verdict(), "suspect idle-hang n[1-2] 0-1");
}

#[test]
fn polling_is_a_hang_only_if_the_stacks_show_no_work() {
    let verdict = |sample: Option<&str>| {
        let mut job = Simulation::new(2);
        job.at(10)
            .all_wait_in(
                Call {
                    any_peer: true,
                    ..call("MPI_Iprobe", CallKind::Receive, &[])
                },
                0,
            )
            .at(140);
        sample
            .into_iter()
            .for_each(|sample| _ = job.dump(0, &[sample]).dump(1, &[sample]));
        job.verdict()
    };
    assert_eq!(
        verdict(Some("main MPI_Iprobe@libmpi.so")),
        "cause idle-hang n[1-2] 0-1"
    );
    assert_eq!(verdict(Some("main solve")), "");
    assert_eq!(verdict(None), "");
}

#[test]
fn a_lone_server_and_ranks_that_all_compute_are_no_hang() {
    assert_eq!(
        Simulation::new(1).does(0, Doing::Waiting).at(999).verdict(),
        ""
    );
    assert_eq!(
        Simulation::new(2)
            .does(0, Doing::Computing)
            .does(1, Doing::Computing)
            .at(999)
            .verdict(),
        ""
    );
}
