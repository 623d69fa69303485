use crate::simulation::*;

fn all_on_tcp(size: usize) -> Simulation {
    on_tcp(size, |_, _| 50 << 20)
}

fn device(access: &mut RdmaAccess) -> &mut RdmaDevice {
    &mut access.devices.as_mut().unwrap()[0]
}

fn fails(job: &mut Simulation, call: &str, errno: u32) {
    let verbs = VerbsUse {
        process: ProcessId(1),
        devices_opened: 1,
        failed_calls: vec![FailedCall {
            call: call.into(),
            errno,
            count: 1,
        }],
        ..VerbsUse::default()
    };
    job.log(1, NodeEvent::Verbs(verbs));
}

#[test]
fn only_the_host_with_a_reason_is_blamed() {
    type Fault = fn(&mut Simulation);
    let cases: [(Fault, &str); 7] = [
        (
            |job| _ = job.access(1, |it| _ = it.libraries.remove(0)),
            "libibverbs is not loaded",
        ),
        (
            |job| _ = job.access(1, |it| it.providers = vec!["rxe".into()]),
            "no provider for ibp1s0",
        ),
        (
            |job| {
                _ = job.access(1, |it| {
                    device(it).node = DeviceNode::Denied("/dev/u".into())
                })
            },
            "/dev/u may not be opened",
        ),
        (
            |job| _ = job.access(1, |it| device(it).is_active = false),
            "no port of ibp1s0 is active",
        ),
        (
            |job| _ = job.setting(1, "UCX_NET_DEVICES", "mlx5_0:1,eth0"),
            "selects none of ibp1s0",
        ),
        (
            |job| _ = job.setting(1, "UCX_TLS", "^ib"),
            "rank 1 on n2: UCX_TLS=^ib (from",
        ),
        (
            |job| fails(job, "ibv_create_cq", 12),
            "ibv_create_cq failed",
        ),
    ];
    for (fault, words) in cases {
        let mut job = all_on_tcp(2);
        fault(&mut job);
        assert_eq!(job.verdict(), "suspect tcp-fallback n2 1", "{words}");
        assert!(job.text().contains(words), "{}", job.text());
    }
}

#[test]
fn probes_and_other_libraries_settings_are_no_reason() {
    let mut job = all_on_tcp(2);
    (0..2).for_each(|rank| _ = job.setting(rank, "NCCL_IB_DISABLE", "1"));
    fails(&mut job, "ibv_create_qp", 95);
    assert_eq!(job.verdict(), "suspect tcp-fallback n[1-2] 0-1");
    assert!(
        job.text()
            .contains("nothing that RDMA needs was seen to be missing")
    );
}

#[test]
fn gloo_beside_nccl_is_no_fall_back() {
    let verdict = |is_one_way: bool| {
        let mut job = all_on_tcp(3);
        job.each(|job, rank| job.maps(rank, "/lib/libnccl.so.2", "1", &[]));
        job.tcp_counts(
            |from, to, counts| match (is_one_way, to == (from + 1) % 3) {
                (true, true) => counts.received = 0,
                (true, false) => counts.sent = 0,
                (false, _) => {}
            },
        );
        job.at(100).verdict()
    };
    assert_eq!(verdict(false), "");
    assert_eq!(verdict(true), "suspect tcp-fallback n[1-3] 0-2");
}

#[test]
fn a_stray_comma_in_nccls_list_of_devices_names_none() {
    for (list, selects_none) in [("mlx5_0:1,", true), ("^mlx5_0,", false), (",", false)] {
        let mut job = all_on_tcp(2);
        job.access(1, |it| it.libraries.push("libnccl.so.2".into()));
        job.setting(1, "NCCL_IB_HCA", list);
        let text = job.text();
        assert_eq!(
            text.contains("selects none"),
            selects_none,
            "{list}: {text}"
        );
    }
}

#[test]
fn many_small_messages_are_a_fall_back_too() {
    let mut job = on_tcp(2, |_, _| 80_000);
    assert_eq!(job.verdict(), "");
    job.tcp_counts(|_, _, counts| counts.segments = 10_000);
    assert_eq!(job.verdict(), "suspect tcp-fallback n[1-2] 0-1");
}

#[test]
fn one_host_on_tcp_among_others_on_rdma_is_named() {
    let mut job = on_tcp(
        4,
        |from, to| if from == 2 || to == 2 { 50 << 20 } else { 100 },
    );
    job.connect(0, 1).connect(0, 3).connect(1, 3);
    assert_eq!(job.verdict(), "suspect mixed-transport n3 2");
    job.access(2, |it| it.devices = Some(Vec::new()));
    assert!(job.text().contains("the kernel shows no RDMA device"));
    job.record(2, |it| it.command = vec!["reader".into()]);
    assert_eq!(job.verdict(), "");
}

#[test]
fn a_node_whose_log_is_late_is_waited_for() {
    let mut job = Simulation::new(3);
    job.tcp_mesh()
        .at(20)
        .tcp_counts(|_, _, counts| counts.sent = 50 << 20);
    (0..3).for_each(|rank| _ = job.setting(rank, "OMPI_MCA_pml", "ob1"));
    assert_eq!(job.access(0, |_| {}).access(1, |_| {}).verdict(), "");
    assert_eq!(job.at(100).verdict(), "note tcp-fallback n[1-3] 0-2");
}

#[test]
fn a_program_that_turns_to_tcp_under_a_low_limit_has_made_no_choice() {
    let mut job = all_on_tcp(3);
    fails(&mut job, "ibv_reg_mr", 12);
    job.access(1, |it| it.libraries.push("libucp".into()));
    job.setting(1, "UCX_TLS", "tcp")
        .record(1, |it| it.changed = [("UCX_TLS".into(), None)].into());
    assert_eq!(job.at(40).verdict(), "suspect tcp-fallback n2 1");
    assert!(job.text().contains("; then: UCX_TLS=tcp"), "{}", job.text());
    job.limit(1, "memlock", Some(65536), Some(65536));
    assert_eq!(job.verdict(), "cause memlock-low n2 1");
}

#[test]
fn a_choice_of_tcp_is_a_note() {
    let mut job = all_on_tcp(2);
    job.setting(0, "UCX_TLS", "tcp,self")
        .setting(1, "UCX_TLS", "tcp,self");
    assert_eq!(job.verdict(), "note tcp-fallback n[1-2] 0-1");
}

#[test]
fn tcp_is_no_fault_beside_rdma_without_it_or_in_gloo() {
    assert_eq!(all_on_tcp(3).connect_all().verdict(), "");
    let (mut plain, mut gloo, mut tcpx) = (all_on_tcp(2), all_on_tcp(2), all_on_tcp(2));
    for rank in 0..2 {
        plain.access(rank, |it| device(it).is_active = false);
        gloo.record(rank, |it| it.communicates = false);
        tcpx.setting(rank, "NCCL_GPUDIRECTTCPX_CTRL_DEV", "eth0");
    }
    assert_eq!([plain, gloo, tcpx].map(|job| job.verdict()), [""; 3]);
}

#[test]
fn rdma_that_no_hook_sees_may_carry_the_real_load() {
    let mut job = all_on_tcp(2);
    for rank in 0..2 {
        job.log(
            rank,
            NodeEvent::Devices(ProcessId(1), ["cxi0".into()].into()),
        );
    }
    assert_eq!(job.verdict(), "note unobserved-transport n[1-2] 0-1");
}

#[test]
fn bootstrap_and_storage_are_no_fall_back() {
    let mut job = on_tcp(2, |_, _| 200_000);
    let ends = [(tcp::ip(0), 900).into(), (tcp::ip(1), 2049).into()];
    job.socket(0, 77, SocketState::Open, ends);
    job.tcp_counts(|_, to, counts| counts.sent += if to == 77 { 1 << 40 } else { 0 });
    assert_eq!(job.at(60).verdict(), "");
}

#[test]
fn ob1_rules_rdma_out_only_without_a_btl_for_it() {
    for (btls, is_ruled_out) in [("openib,tcp,self", false), ("^openib", true)] {
        let mut job = all_on_tcp(2);
        for rank in 0..2 {
            job.setting(rank, "OMPI_MCA_pml", "ob1")
                .setting(rank, "OMPI_MCA_btl", btls);
        }
        let text = job.text();
        assert_eq!(text.contains("rules RDMA out"), is_ruled_out, "{text}");
    }
}

#[test]
fn excluding_one_transport_of_several_does_not_rule_rdma_out() {
    for (name, value) in [
        ("UCX_TLS", "^ud"),
        ("UCX_TLS", "^dc"),
        ("OMPI_MCA_pml", "^cm"),
        ("OMPI_MCA_btl", "^openib,tcp"),
        ("FI_PROVIDER", "^efa"),
    ] {
        let mut job = all_on_tcp(2);
        job.setting(0, name, value).setting(1, name, value);
        assert!(!job.text().contains("rules RDMA out"), "{name}={value}");
    }
}
