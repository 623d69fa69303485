//! `singleton-world`: the launcher started many ranks, and each believes that it is alone.

use fabwrap_record::secrets::MASK;

use crate::rules::prelude::*;

const RULE: Rule = Rule::new("singleton-world", Domain::Settings, 35, Signal::Calls)
    .causes(&[causes(&[Abort, Absence, Deadlock], Anywhere, Always)]);
pub const CHECK: Check = Check::single(&[RULE], &[Signal::Settings], judge);

fn judge(scope: &Scope) -> Option<Finding> {
    let (first, others) = scope.members.split_first()?;
    let started = scope.step.size.filter(|&it| it > 1 && !others.is_empty())?;
    // In a task farm each task is its own job on purpose. Tasks differ in their arguments, or run under a script.
    let is_copy = scope.members.iter().all(|rank| {
        let record = &rank.record();
        record.mpi_world == Some(1) && may_be_equal(&record.command, &first.record().command)
    });
    // Only their agent has seen what is masked, so that can be compared only within a node.
    let mut numbers = BTreeMap::new();
    let is_copy_on_each_node = scope.members.iter().all(|rank| {
        let number = rank.record().command_number;
        *numbers.entry(rank.node.name).or_insert(number) == number
    });
    (is_copy && is_copy_on_each_node).then_some(())?;
    let is_masked = |word: &String| word.contains(MASK);
    let may_differ =
        numbers.len() == scope.members.len() && first.record().command.iter().any(is_masked);
    let is_scripted = scope.members.iter().any(|rank| rank.processes.len() > 1);
    let level = Level::suspect_or_note(!is_scripted && !may_differ);
    let mut finding = scope.finding(RULE, level, scope.members);
    let (ranks, program) = (text::count(started, "rank"), first.program());
    finding.summary =
        format!("the launcher started {ranks}, but each runs as an MPI job of its own");
    finding.add(format!(
        "all run {program}, and MPI_COMM_WORLD has size 1 in each"
    ));
    if may_differ {
        finding.add("their arguments are masked, and may differ");
    }
    if let Some(it) = first.libraries().find(|it| it.name().starts_with("libmpi")) {
        finding.add(format!("the library is {}", text::library(it)));
    }
    finding.fix = "use the mpirun that belongs to that library; under Slurm pick its protocol with srun --mpi=pmix or --mpi=pmi2".into();
    Some(finding)
}

/// A path is masked for a rank that started before it was made.
fn may_be_equal(one: &[String], other: &[String]) -> bool {
    let agree = |(one, other): (&String, &String)| {
        one == other || one.contains(MASK) || other.contains(MASK)
    };
    one.len() == other.len() && one.iter().zip(other).all(agree)
}
