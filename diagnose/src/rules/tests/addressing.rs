use fabwrap_record::log::FailedCall;

use crate::simulation::*;

#[test]
fn different_mtus_are_a_suspect_and_name_the_failure_that_they_cause() {
    let mut job = on_fabric(2);
    assert_eq!(
        job.change(1, 0, |qp| qp.mtu = Some(1024)).verdict(),
        "suspect mtu-mismatch n2 1"
    );
    assert_eq!(job.fails(0, 1, 9).verdict(), "cause mtu-mismatch n2 1");
    assert_eq!(
        on_fabric(2)
            .change(0, 1, |qp| qp.local.active_mtu = Some(1024))
            .verdict(),
        "suspect mtu-mismatch n1 0"
    );
}

#[test]
fn ports_that_differ_but_agreed_on_the_smaller_mtu_are_no_fault() {
    let mut job = on_fabric(2);
    job.change(0, 1, |qp| {
        (qp.mtu, qp.local.active_mtu) = (Some(1024), Some(4096))
    });
    assert_eq!(
        job.change(1, 0, |qp| (qp.mtu, qp.local.active_mtu) =
            (Some(1024), Some(1024)))
            .verdict(),
        ""
    );
}

#[test]
fn a_stall_at_the_first_large_message_points_to_the_paths_mtu() {
    let after = |signalled, is_signalled| {
        Some(FirstLarge {
            signalled,
            is_signalled,
            ..FirstLarge::default()
        })
    };
    let stalled = |first_large| {
        let mut job = on_fabric(2);
        job.sent(0, 1, 6, 5)
            .change(0, 1, |qp| qp.first_large = first_large)
            .stalls(0, 1)
            .at(16);
        job
    };
    assert_eq!(
        stalled(after(5, true)).verdict(),
        "cause path-mtu n[1-2] 0-1"
    );
    for first_large in [after(2, true), after(5, false), None] {
        assert_eq!(
            stalled(first_large).verdict(),
            "cause stalled-pair n[1-2] 0-1"
        );
    }
    let large_came_back = stalled(after(5, true))
        .sent(1, 0, 3, 3)
        .change(1, 0, |qp| qp.first_large = after(0, true))
        .verdict();
    assert_eq!(large_came_back, "cause stalled-pair n[1-2] 0-1");
    assert_eq!(
        stalled(after(5, true))
            .after_milliseconds(-6000)
            .ends(1, Status::Signal(9))
            .verdict(),
        "cause rank-died n2 1"
    );
}

#[test]
fn mismatched_or_unroutable_gids_matter_only_where_nothing_gets_through() {
    let version_1 = |facts: &mut PortFacts| facts.gids[0].version = Some(1);
    assert_eq!(
        on_fabric(2).port(1, version_1).fails(0, 1, 12).verdict(),
        "cause gid-mismatch n[1-2] 0-1"
    );
    assert_eq!(
        on_fabric(2).all_ports(version_1).fails(0, 1, 12).verdict(),
        "cause gid-mismatch n[1-2] 0-1"
    );
    assert_eq!(
        on_fabric(2).all_ports(version_1).sent(0, 1, 5, 5).verdict(),
        ""
    );
    assert_eq!(
        on_fabric(2).fails(0, 1, 12).verdict(),
        "cause peer-unreachable n[1-2] 0-1"
    );
}

#[test]
fn a_gid_that_goes_while_in_use_is_named_and_another_entry_is_not() {
    assert_eq!(
        on_fabric(2).port(0, |facts| facts.gids.clear()).verdict(),
        "suspect gid-invalid n1 0"
    );
    let other = GidEntry {
        index: 5,
        gid: address(9).unwrap(),
        version: Some(2),
    };
    assert_eq!(
        on_fabric(2)
            .port(0, |facts| facts.gids.push(other))
            .port(0, |facts| _ = facts.gids.pop())
            .verdict(),
        ""
    );
}

#[test]
fn an_empty_index_is_named_wherever_it_is_set_once_a_rank_was_refused() {
    let mut job = on_fabric(3);
    for (rank, index) in ["9", "9", "0"].into_iter().enumerate() {
        job.setting(rank, "NCCL_IB_GID_INDEX", index)
            .change(rank, (rank + 1) % 3, |qp| qp.remote = None);
    }
    assert!(!job.verdict().contains("gid-invalid"));
    job.change(1, 2, |qp| {
        qp.failed_calls.push(FailedCall {
            call: "ibv_modify_qp".into(),
            errno: 61,
            count: 1,
        });
    });
    assert!(job.verdict().starts_with("cause gid-invalid n[1-2] 0-1"));
    assert_eq!(job.text().matches("ibv_modify_qp failed").count(), 1);
}
