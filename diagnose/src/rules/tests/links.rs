use crate::simulation::*;

#[test]
fn a_narrow_link_with_its_errors_and_slow_pairs_is_one_finding() {
    let mut job = on_fabric(5);
    job.port(3, |facts| facts.rate = rate(25))
        .counters(3, &[(Counter::SymbolErrors, 4000)]);
    assert_eq!(job.verdict(), "suspect link-degraded n4 3");
    (1..=3).for_each(|window| {
        _ = job
            .at(10 + window * 4)
            .window(|from, to| [if from == 3 || to == 3 { 400 } else { 100 }; 2])
    });
    assert_eq!(job.verdict(), "cause link-degraded n4 3");
    assert!(job.text().contains("4,000 symbol errors") && job.text().contains("times slower"));
}

#[test]
fn narrow_links_by_design_a_faster_host_and_two_generations_are_no_fault() {
    assert_eq!(
        on_fabric(4)
            .all_ports(|facts| facts.rate = rate(25))
            .verdict(),
        ""
    );
    assert_eq!(
        on_fabric(4)
            .port(0, |facts| facts.rate = rate(200))
            .verdict(),
        ""
    );
    assert_eq!(
        on_fabric(5)
            .port(0, |facts| facts.rate = rate(50))
            .port(1, |facts| facts.rate = rate(50))
            .verdict(),
        ""
    );
}

#[test]
fn an_unused_port_may_be_down_and_a_used_one_explains_its_stall() {
    let down = PortFacts {
        device: "mlx5_1".into(),
        port: 1,
        state: Some("DOWN".into()),
        ..PortFacts::default()
    };
    assert_eq!(
        on_fabric(3)
            .log(0, NodeEvent::PortFacts(Box::new(down)))
            .verdict(),
        ""
    );
    assert_eq!(
        on_fabric(4)
            .port(1, |facts| facts.state = Some("INIT".into()))
            .stalls(0, 1)
            .at(20)
            .verdict(),
        "cause link-degraded n2 1"
    );
}

#[test]
fn a_flap_or_climbing_errors_name_the_port_and_a_stray_error_does_not() {
    assert_eq!(
        on_fabric(3)
            .counters(1, &[(Counter::LinkDowns, 1)])
            .verdict(),
        "suspect link-errors n2 1"
    );
    assert_eq!(
        on_fabric(3)
            .counters(1, &[(Counter::SymbolErrors, 2)])
            .verdict(),
        ""
    );
    let event = |port| AsyncEvent {
        device: "mlx5_0".into(),
        port: Some(port),
        name: "PORT_ERR".into(),
        count: 1,
    };
    let verdict = |port| {
        on_fabric(3)
            .log(
                2,
                NodeEvent::Verbs(VerbsUse {
                    process: ProcessId(1),
                    events: vec![event(port)],
                    ..VerbsUse::default()
                }),
            )
            .verdict()
    };
    assert_eq!([verdict(1), verdict(2)], ["suspect link-errors n3 2", ""]);
}

#[test]
fn a_slot_that_trained_down_is_named_and_half_of_a_two_slot_adapter_is_not() {
    assert_eq!(
        on_fabric(3)
            .all_ports(|facts| facts.pcie = pcie(16, 16))
            .port(2, |facts| facts.pcie = pcie(8, 16))
            .verdict(),
        "suspect pcie-degraded n3 2"
    );
    assert_eq!(
        on_fabric(4)
            .all_ports(|facts| facts.pcie = pcie(8, 16))
            .verdict(),
        "suspect pcie-degraded n[1-4] 0-3"
    );
    assert_eq!(
        on_fabric(3)
            .all_ports(|facts| facts.pcie = pcie(8, 8))
            .verdict(),
        ""
    );
}

#[test]
fn a_slow_device_beside_the_rails_counts_only_if_it_carries_traffic() {
    let verdict = |bytes| with_slow_device(bytes).verdict();
    assert_eq!(
        [verdict(1 << 30), verdict(4096)],
        ["suspect odd-device n1 0", ""]
    );
}

#[test]
fn one_host_that_retransmits_is_named_unless_all_do_or_its_peer_is_gone() {
    let with = |counter, counts: [u64; 4]| {
        let mut job = on_fabric(4);
        counts
            .into_iter()
            .enumerate()
            .for_each(|(rank, count)| _ = job.counters(rank, &[(counter, count)]));
        job
    };
    assert_eq!(
        with(Counter::Retransmits, [2, 5000, 0, 9]).verdict(),
        "suspect packet-loss n2 1"
    );
    assert_eq!(
        with(Counter::Retransmits, [4000, 5000, 3000, 9000]).verdict(),
        ""
    );
    assert_eq!(with(Counter::CnpsHandled, [0, 5000, 0, 0]).verdict(), "");
    assert_eq!(with(Counter::OutOfSequence, [0, 5000, 0, 0]).verdict(), "");
    assert_eq!(
        with(Counter::Retransmits, [0, 5000, 0, 0])
            .ends(2, Status::Signal(9))
            .does(1, Doing::Waiting)
            .at(20)
            .verdict(),
        "cause rank-died n3 2"
    );
}

const HOUR: u64 = 3600;
const WEEK: u64 = 168 * HOUR;
const TERABYTE: u64 = 1_000_000_000_000;

/// After that long, in which each 400 Gb/s port has sent and received so much, and n2's has counted that.
fn after(seconds: u64, bytes: u64, counter: Counter, count: u64) -> Simulation {
    let mut job = on_fabric(4);
    job.all_ports(|it| it.rate = rate(400));
    count_at(&mut job, seconds, bytes, (counter, count));
    job
}

fn count_at(job: &mut Simulation, seconds: u64, bytes: u64, (counter, count): (Counter, u64)) {
    job.at(seconds).each(|job, rank| {
        let own = (counter, if rank == 1 { count } else { 0 });
        let [sent, received] = [Counter::BytesSent, Counter::BytesReceived].map(|it| (it, bytes));
        job.counters(rank, &[own, sent, received])
    });
}

#[test]
fn the_thresholds_for_errors_and_retransmits_grow_with_time_and_traffic() {
    use Counter::*;
    let cases = [
        (SymbolErrors, 60, 0, [11, 20]),
        (SymbolErrors, HOUR, 0, [100, 200]),
        (SymbolErrors, WEEK, 0, [5000, 30_000]),
        (ReceiveErrors, WEEK, 900 * TERABYTE, [1000, 10_000]),
        (ReceiveErrors, WEEK, TERABYTE, [14, 100]),
        (Retransmits, 60, TERABYTE, [100, 200]),
        (Retransmits, WEEK, 900 * TERABYTE, [10_000, 30_000]),
        (Retransmits, HOUR, 150 * TERABYTE, [1000, 2000]),
    ];
    for (counter, seconds, bytes, counts) in cases {
        let rule = if counter == Retransmits {
            "packet-loss"
        } else {
            "link-errors"
        };
        assert_eq!(
            counts.map(|count| after(seconds, bytes, counter, count).verdict()),
            [String::new(), format!("suspect {rule} n2 1")],
            "{counter:?} in {seconds} s"
        );
    }
    let flap = after(WEEK, 900 * TERABYTE, LinkDowns, 1);
    assert_eq!(flap.verdict(), "suspect link-errors n2 1");
}

#[test]
fn a_clean_week_does_not_hide_a_burst_of_errors() {
    let verdict = |counter, count| {
        let mut job = after(WEEK, 900 * TERABYTE, counter, 0);
        count_at(&mut job, WEEK + 30, 900 * TERABYTE, (counter, count));
        job.verdict()
    };
    assert_eq!(verdict(Counter::SymbolErrors, 14), "");
    assert_eq!(
        verdict(Counter::SymbolErrors, 500),
        "suspect link-errors n2 1"
    );
    assert_eq!(verdict(Counter::Retransmits, 500), "");
    assert_eq!(
        verdict(Counter::Retransmits, 5000),
        "suspect packet-loss n2 1"
    );
}
