use crate::simulation::*;

#[test]
fn an_earlier_success_tells_a_broken_path_from_a_missing_one() {
    assert_eq!(
        worked().fails(0, 1, 12).verdict(),
        "cause retry-exceeded n[1-2] 0-1"
    );
    assert_eq!(
        worked().fails(1, 2, 12).verdict(),
        "cause peer-unreachable n[2-3] 1-2"
    );
}

#[test]
fn the_first_error_leads_and_the_deaths_and_errors_after_it_fold_under_it() {
    let mut job = worked();
    job.fails(0, 1, 10).fails(1, 0, 5).ends(0, Status::Code(1));
    job.at(40).fails(2, 0, 12).ends(2, Status::Code(1)).exit(1);
    assert_eq!(job.verdict(), "cause access-error n1 0");
}

#[test]
fn giving_up_on_a_dead_peer_blames_its_death() {
    let mut job = worked();
    job.ends(1, Status::Signal(11))
        .at(40)
        .fails(0, 1, 12)
        .ends(0, Status::Code(1));
    assert_eq!(job.verdict(), "cause rank-died n2 1");
}

#[test]
fn giving_up_after_a_stall_stays_one_finding() {
    let mut job = worked();
    assert_eq!(
        job.stalls(0, 1).at(40).fails(0, 1, 12).verdict(),
        "cause stalled-pair n[1-2] 0-1"
    );
    assert!(job.text().contains("status 12"));
}

#[test]
fn running_out_of_rnr_retries_blames_the_receiver() {
    assert_eq!(
        worked().fails(0, 1, 13).verdict(),
        "cause receiver-not-ready n2 1"
    );
}

#[test]
fn flushes_and_errors_of_a_cancelled_job_are_no_fault() {
    assert_eq!(worked().fails(0, 1, 5).verdict(), "");
    assert_eq!(
        worked()
            .ending(Ending::Signal(2))
            .at(12)
            .fails(0, 1, 12)
            .verdict(),
        ""
    );
}
