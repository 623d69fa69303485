//! `env-drift`: peers differ in a setting on which they must agree.

use super::{DISAGREE, env_not_forwarded};
use crate::job::split::Split;
use crate::rules::prelude::*;
use crate::rules::tcp::fallback;
use crate::settings::{self, Origin};

pub const RULE: Rule =
    Rule::new("env-drift", Domain::Settings, 63, Signal::Settings).causes(DISAGREE);
pub const CHECK: Check = Check::step(&[RULE], &[Signal::Settings], judge);

type Values<'a> = Split<'a, Option<String>>;

/// One finding for each set of odd ranks.
fn judge(scope: &Scope) -> Vec<Finding> {
    // Other rules explain why these variables differ.
    let mut lost = env_not_forwarded::variables(scope);
    if let Some(fallback) = fallback::find(scope) {
        lost.extend(fallback.variables().map(|it| -> &str { it }));
    }
    // Where there are connections, the class that they really have is judged instead.
    let classes_are_judged = !scope.is_over() || scope.rdma().next().is_some();
    let mut by_odd = BTreeMap::<BTreeSet<RankId>, Vec<(&str, Values)>>::new();
    let by_program = scope.members.iter().grouped_by(|rank| rank.program());
    for ranks in by_program.into_values() {
        let names = ranks.iter().flat_map(|rank| rank.settings().keys());
        let names = BTreeSet::from_iter(names.map(String::as_str));
        let shared = names.into_iter().filter(|name| {
            let has_other_rule =
                lost.contains(name) || (settings::is_class(name) && classes_are_judged);
            let is_read = || ranks.iter().any(|it| !it.ignores(name));
            settings::is_tuning(name) && !settings::is_local(name) && !has_other_rule && is_read()
        });
        for (name, split) in shared.filter_map(|name| Some((name, drift(&ranks, name)?))) {
            let split = split.knowing(&scope.departures.ranks(&Subject::Variable(name.into())));
            by_odd.entry(split.odd()).or_default().push((name, split));
        }
    }
    let finding = |(odd, splits): (_, Vec<_>)| finding(scope, odd, &splits);
    by_odd.into_iter().map(finding).collect()
}

fn drift<'a>(ranks: &[&'a Member<'a>], name: &str) -> Option<Values<'a>> {
    // What a program or a library sets is absent from ranks that have not got as far.
    let is_late = |rank: &&Member| {
        let setting = rank.settings().get(name);
        setting.is_some_and(|it| it.origin != Origin::Environment)
    };
    let stage = |rank: &Member| {
        let has_world = rank.record().mpi_world.is_some();
        (
            rank.communicates(),
            has_world,
            !rank.process.libraries.is_empty(),
        )
    };
    let needed = ranks.iter().copied().filter(is_late).map(stage).min();
    let is_comparable = |rank: &&Member| needed.is_none_or(|needed| stage(rank) >= needed);
    let comparable = ranks.iter().copied().filter(is_comparable);
    let meaning = |rank: &Member| settings::meaning(name, rank.setting(name)?);
    let split = Split::of(comparable.map(|rank| (meaning(rank), rank)))?;
    (!is_by_design(&split)).then_some(split)
}

/// Each rank or host has a value of its own, or each host spreads the same values over its ranks.
fn is_by_design(split: &Values) -> bool {
    let groups = split.groups.iter().enumerate();
    let used =
        groups.flat_map(|(index, (_, ranks))| ranks.iter().map(move |it| (it.node.host, index)));
    let by_host: BTreeMap<_, BTreeSet<_>> = used.grouped_into();
    let (values, hosts) = (split.groups.len(), by_host.len());
    let ranks: usize = split.groups.iter().map(|(_, ranks)| ranks.len()).sum();
    let is_one_per_host = values == hosts && by_host.values().all(|own| own.len() == 1);
    let are_hosts_alike = hosts > 1 && by_host.values().all(|own| own.len() == values);
    (values > 2 && (values == ranks || is_one_per_host)) || are_hosts_alike
}

fn finding(scope: &Scope, odd: BTreeSet<RankId>, splits: &[(&str, Values)]) -> Finding {
    let names = || splits.iter().map(|&(name, _)| name);
    // A rank that has not yet communicated may load any library.
    let reads = |rank: &Member| !rank.communicates() || names().any(|it| rank.may_read(it));
    let level = Level::suspect_or_note(scope.members.iter().any(reads));
    let mut finding = scope.finding(RULE, level, odd);
    finding.concerns(Subject::Variable, names());

    let who = scope.who(&finding);
    let names = text::at_most(3, "setting", names().map(String::from)).join(", ");
    let (_, most) = &splits[0].1.groups[0];
    finding.summary = if most.iter().all(|rank| finding.ranks.contains(&rank.id)) {
        format!("{who} disagree on {names}, and no side is a majority")
    } else {
        let differ = text::agreeing(splits.len(), "differs", "differ");
        format!("{names} on {who} {differ} from the other ranks")
    };
    let lines = splits.iter().map(|(name, split)| {
        let words = split.words(scope.job, |_, rank| match rank.settings().get(*name) {
            Some(it) => format!("{} (from {})", it.value, it.origin),
            None => "unset".into(),
        });
        format!("{name}: {words}")
    });
    finding.list(6, "setting", lines);

    let mut origins = splits.iter().flat_map(|(name, split)| {
        let groups = split.groups.iter().rev();
        groups.filter_map(|(_, ranks)| Some(&ranks[0].settings().get(*name)?.origin))
    });
    // Where the job sets it for some ranks, the hosts' files may all be alike.
    let is_by_files = origins.clone().all(|it| matches!(it, Origin::File { .. }));
    finding.fix = match origins.find(|&it| *it != Origin::Environment) {
        Some(Origin::File { path, .. }) => {
            if is_by_files {
                finding.rule.domain = Domain::Node;
            }
            let path = text::plain_or(path, "that file");
            format!("make {path} the same on all hosts, or set the variable in the job, which beats the file").into()
        }
        Some(_) => "have the program set the same value in every rank".into(),
        None => "give every rank the same value: see how the launcher passes variables on, and what each host's start-up files set".into(),
    };
    finding
}
