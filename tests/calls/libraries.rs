//! What is counted at the calls of the real UCX and libfabric, on this host.

use fabwrap_testing::needs::installed;
use fabwrap_testing::report::Report;
use serde_json::{Value, json};

use crate::each_mpi;
use crate::job::Fixture;

/// By default Open MPI uses UCX only with adapters that it knows.
const ON_UCX: &str = "OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any";
const ON_LIBFABRIC: &str = "OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_mtl_ofi_provider_include='tcp;ofi_rxm' \
                            FI_PROVIDER=tcp FI_TCP_IFACE=lo";

fn sends(fixture: &Fixture, mpi: &str, settings: &str, command: &str) -> Report {
    fixture.output(&format!(
        "mpicc.{mpi} $P/../../lab/workloads/sends.c -o sends"
    ));
    fixture.report(&format!(
        "{settings} fabwrap --stall 1s mpiexec.{mpi} {command}"
    ))
}

fn pairs<'r>(report: &'r Report, transport: &str) -> Vec<&'r Value> {
    Vec::from_iter(
        report
            .list("pairs")
            .iter()
            .filter(|it| it["transport"] == transport),
    )
}

#[test]
fn ranks_in_shared_memory_are_pairs_with_the_bytes_that_they_sent() {
    for mpi in each_mpi("mpicc") {
        let report = sends(&Fixture::new(), mpi, ON_UCX, "-n 2 ./sends counted");
        let bytes = pairs(&report, "shm")
            .into_iter()
            .map(|it| it["bytes"].as_u64().unwrap());
        // MPI's own start adds a little.
        assert_eq!(
            Vec::from_iter(bytes.map(|it| it / 1000)),
            [350, 140],
            "{mpi}"
        );
        assert_eq!(report.verdict(), "");
    }
}

#[test]
fn each_form_of_a_ucp_send_counts_once() {
    if installed(&["mpicc.openmpi"]) {
        let fixture = Fixture::new();
        fixture.output("mpicc.openmpi $P/ucp_forms.c -o forms -lucp");
        let report = fixture.report("fabwrap mpiexec.openmpi -n 2 ./forms");
        let pair = report.pair(0, 1);
        assert_eq!([&pair["bytes"], &pair["requests"]], [1023 * 1024, 11]);
    }
}

#[test]
fn what_tcp_carries_is_listed_once() {
    let on_tcp = format!("{ON_UCX} UCX_TLS=self,tcp UCX_NET_DEVICES=lo");
    for (settings, library) in [(&*on_tcp, "ucx"), (ON_LIBFABRIC, "libfabric")] {
        if installed(&["mpicc.openmpi"]) {
            let fixture = Fixture::new();
            let report = sends(&fixture, "openmpi", settings, "-n 2 ./sends late 30 0");
            fixture.output(&format!(r#"grep -q '"library":"{library}"' job/nodes/*"#));
            assert_eq!(
                pairs(&report, "tcp").len(),
                report.list("pairs").len(),
                "{library}"
            );
            assert!(!report.list("pairs").is_empty());
        }
    }
}

/// Each rank calls itself another host, so that shared memory is judged as a fabric would be.
#[test]
fn a_send_that_waits_for_its_receiver_is_no_stall() {
    for way in ["late 1 5000", "early"] {
        if !installed(&["mpicc.mpich"]) {
            return;
        }
        let fixture = Fixture::new();
        let command = format!("-n 4 sh -c 'FABWRAP_HOST=n$PMI_RANK exec ./sends {way}'");
        let report = sends(&fixture, "mpich", "", &command);
        fixture.output(r#"grep -q '"outstanding":.*"role":"send"' job/nodes/*"#);
        let states = pairs(&report, "ucx").into_iter().map(|it| &it["state"]);
        assert_eq!(
            states.collect::<std::collections::HashSet<_>>(),
            [&json!("ok")].into()
        );
        assert!(!report.json["findings"].to_string().contains("stalled-pair"));
    }
}
