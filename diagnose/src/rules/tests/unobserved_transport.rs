use crate::Job;
use crate::job::unobserved::uses_unobserved_rdma;
use crate::simulation::*;

const NOTE: &str = "note unobserved-transport n1 0";

fn is_blind(job: &Simulation) -> bool {
    let job = Job::new(&job.logs);
    uses_unobserved_rdma(&job, &job.ranks[0])
}

/// Rank 0's only queue pair has no one peer.
fn unconnected(kind: QpKind) -> Simulation {
    let mut job = Simulation::new(2);
    job.connect_all_by_devx()
        .change(0, 1, |qp| (qp.kind, qp.remote) = (kind, None));
    job
}

#[test]
fn a_mapped_device_names_its_stack_and_what_is_still_covered() {
    for (device, name) in [
        ("cxi0", "Slingshot"),
        ("hfi1_0", "PSM"),
        ("ipath", "PSM"),
        ("uverbs0", "LD_BIND_NOW"),
    ] {
        let mut job = Simulation::new(2);
        assert_eq!(job.maps_device(0, device).verdict(), NOTE);
        assert!(job.text().contains(name) && job.text().contains("MPI and NCCL calls"));
        assert!(is_blind(&job));
    }
}

#[test]
fn one_host_a_loaded_library_and_connections_yet_to_be_made_are_quiet() {
    assert_eq!(Simulation::new(1).maps_device(0, "cxi0").verdict(), "");
    assert_eq!(
        Simulation::new(2).library(0, "/lib/libpsm2.so.2").verdict(),
        ""
    );
    let mut job = Simulation::new(2);
    assert_eq!(job.maps_device(0, "uverbs0").opens_device(0).verdict(), "");
    assert!(!is_blind(&job) && !is_blind(job.connect_all()));
}

#[test]
fn dc_and_direct_datagrams_count_once_they_have_sent() {
    for (kind, name) in [(QpKind::Dc, "DC transport"), (QpKind::Ud, "datagrams")] {
        let mut job = unconnected(kind);
        assert_eq!((job.verdict().as_str(), is_blind(&job)), ("", false));
        assert_eq!(job.rings(0, 1).verdict(), NOTE);
        assert!(job.text().contains(name));
    }
}

#[test]
fn devx_connections_are_observed_unless_their_doorbell_is_out_of_reach() {
    let mut job = Simulation::new(3);
    job.connect_all_by_devx()
        .change(0, 2, |qp| (qp.kind, qp.remote) = (QpKind::Ud, None))
        .rings(0, 2);
    assert_eq!((job.verdict().as_str(), is_blind(&job)), ("", true));
    job.change(0, 1, |qp| {
        qp.direct.as_mut().unwrap().doorbell = Doorbell::OutOfReach
    });
    assert_eq!(job.verdict(), NOTE);
    assert!(job.text().contains("GPU-initiated"));
}

#[test]
fn efa_is_known_by_its_device_and_its_own_type_of_queue_pair() {
    let mut job = unconnected(QpKind::Other);
    job.change(0, 1, |qp| (qp.direct, qp.posts_unseen) = (None, true));
    assert_eq!(job.verdict(), "");
    job.change(0, 1, |qp| qp.local.device = "rdmap16s27".into());
    assert_eq!(job.verdict(), NOTE);
}
