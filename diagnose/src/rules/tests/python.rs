//! Jobs whose library is not hooked, their launches, and their exceptions.

use crate::simulation::*;

const IN_GLOO: &str = "gloo::allreduce(gloo::AllreduceOptions const&)";

/// Ranks 0 and 2 have slept in a collective for so many seconds. Rank 1 does this, in that function.
fn unhooked(seconds: u64, doing: Doing, function: &str) -> Simulation {
    let mut job = Simulation::new(3);
    job.does(0, Doing::Sleeping)
        .does(1, doing)
        .does(2, Doing::Sleeping)
        .at(130);
    job.sleeps_in(0, IN_GLOO, 20, seconds)
        .sleeps_in(2, IN_GLOO, 20, seconds);
    job.sleeps_in(1, function, 7, seconds);
    job
}

#[test]
fn the_rank_outside_the_library_is_named_with_its_line() {
    let job = unhooked(100, Doing::Sleeping, "sem_wait");
    assert_eq!(job.verdict(), "suspect rank-stuck n2 1");
    assert!(job.text().contains("at main (train.py:7)"));
}

#[test]
fn a_quarter_of_the_samples_may_lose_the_librarys_frames() {
    let verdict = |lost: usize| {
        let mut functions = [IN_GLOO; 8];
        functions[..lost].fill("futex_wait");
        let mut job = Simulation::new(3);
        for rank in 0..3 {
            job.does(rank, Doing::Sleeping);
        }
        job.at(130).sleeps_in(0, IN_GLOO, 20, 100);
        job.sleeps_in(1, "sem_wait", 7, 100);
        job.is_sampled_in(2, &functions, 20, 100).verdict()
    };
    assert_eq!(verdict(2), "suspect rank-stuck n2 1");
    assert_ne!(verdict(3), verdict(2));
}

#[test]
fn a_wait_does_not_begin_anew_when_a_rank_that_spins_gets_more_cpu() {
    let mut job = Simulation::new(2);
    job.does(0, Doing::Intermittent).does(1, Doing::Sleeping);
    let busier = Quiet {
        process: ProcessId(1),
        since: time(0),
        doing: Doing::Computing,
        doing_since: time(129),
        ..Quiet::default()
    };
    job.at(129).log(0, NodeEvent::Quiet(Box::new(busier)));
    job.at(130).sleeps_in(0, "MPI_Allreduce", 20, 0);
    job.sleeps_in(1, "sem_wait", 7, 100);
    let text = job.text();
    assert!(text.contains("for rank 1 on n2 for 2 min"), "{text}");
}

#[test]
fn one_of_many_short_waits_is_no_hang() {
    assert_eq!(
        unhooked(1, Doing::Sleeping, "sem_wait").at(900).verdict(),
        ""
    );
    let mut job = unhooked(10, Doing::Sleeping, "sem_wait");
    assert_eq!(job.at(900).verdict(), "note rank-stuck n2 1");
}

#[test]
fn light_work_is_a_note_until_someone_gives_up() {
    let mut job = unhooked(100, Doing::Intermittent, "nanosleep");
    assert_eq!(job.verdict(), "note rank-stuck n2 1");
    job.at(140).ending(Ending::Timeout);
    assert_eq!(job.verdict(), "suspect rank-stuck n2 1");
}

#[test]
fn if_all_wait_the_one_at_another_line_is_named() {
    let job = unhooked(100, Doing::Sleeping, "gloo::barrier(gloo::BarrierOptions&)");
    assert_eq!(job.verdict(), "suspect diverged-ranks n2 1");
}

#[test]
fn a_store_that_is_out_of_reach_is_told_from_one_that_is_late() {
    let job = Simulation::seeking_store(Doing::Sleeping, "c10d::TCPStore::TCPStore()");
    assert_eq!(job.verdict(), "suspect launch-stuck n2 1");
    let job = Simulation::seeking_store(Doing::Computing, "compile");
    assert!(!job.verdict().contains("suspect"));
}

#[test]
fn the_first_exception_leads_also_if_its_victims_end_sooner() {
    let mut job = Simulation::new(3);
    job.at(10).log(1, NodeEvent::Leaving(ProcessId(1)));
    job.at(11)
        .raises(0, "DistNetworkError", 20)
        .ends(2, Status::Signal(15));
    job.at(15).raises(1, "ValueError", 7).exit(1);
    assert_eq!(job.verdict(), "cause rank-died n2 1");
    assert!(
        job.text()
            .contains("raised ValueError at main (train.py:7)")
    );
}

#[test]
fn an_exception_on_all_ranks_is_one_finding() {
    let mut job = Simulation::new(2);
    job.at(10)
        .raises(0, "KeyError", 7)
        .raises(1, "KeyError", 7)
        .exit(1);
    assert_eq!(job.verdict(), "cause rank-died n[1-2] 0-1");
}

#[test]
fn an_exception_that_was_only_logged_explains_no_later_death() {
    let mut job = Simulation::new(2);
    job.at(10).prints(1, "DistNetworkError", 7);
    job.at(900)
        .ends(1, Status::Code(1))
        .ends(0, Status::Signal(15))
        .exit(1);
    assert_eq!(job.verdict(), "cause rank-died n2 1");
    assert!(!job.text().contains("peer") && !job.text().contains("raised"));
}

#[test]
fn ranks_get_their_librarys_numbers_unless_two_jobs_share_them() {
    let numbers = |places: &[u32]| {
        let mut job = Simulation::new(1);
        for (id, &number) in (1..).zip(places) {
            let record = Process {
                id: ProcessId(id),
                pid: id,
                communicates: true,
                place: Some((Rank(number), 2)),
                ..Process::default()
            };
            job.log(0, NodeEvent::Process(Box::new(record)));
        }
        let ranks = crate::Job::new(&job.logs).ranks;
        Vec::from_iter(ranks.iter().map(|it| it.record().pid))
    };
    assert_eq!(numbers(&[1, 0]), [2, 1]);
    assert_eq!(numbers(&[1, 0, 0, 1]), [1, 2, 3, 4]);
}
