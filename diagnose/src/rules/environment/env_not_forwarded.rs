//! `env-not-forwarded`: the user set a variable, and ranks never got it.

use fabwrap_record::log::{Launch, Launcher};
use fabwrap_record::secrets::MASK;

use crate::rules::prelude::*;
use crate::settings;

const RULE: Rule =
    Rule::new("env-not-forwarded", Domain::Settings, 62, Signal::Settings).causes(super::DISAGREE);
/// When the traffic class is not forwarded, the majority is wrong: only the launch host has the intended one.
const LOST_CLASS: Rule = RULE.causes(&[causes(&[WrongClass], Anywhere, Always)]);
pub const CHECK: Check = Check::step(&[RULE], &[Signal::Settings], judge);

/// These start remote ranks over ssh, and pass on only the variables that they are told to.
const SSH_LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orterun", "prterun", "mpirun_rsh"];
/// Prefixes of the options with which a user chooses what is passed on.
const EXPORT_LISTS: [&str; 7] = [
    "--export",
    "-genvexcl",
    "-envexcl",
    "-genvlist",
    "-genvnone",
    "-envlist",
    "-envnone",
];
/// After one of these, `NAME=value` is meant for a command further along the line.
const PASSES_ON: [&str; 7] = ["env", "/usr/bin/env", "-e", "--env", "-x", "-genv", "-env"];

type Lost<'a> = BTreeMap<&'a str, BTreeSet<RankId>>;

/// The variables that some rank never got.
pub fn variables<'a>(scope: &Scope<'a>) -> BTreeSet<&'a str> {
    let launch = scope.job.logs.launch.iter();
    let left_behind = launch.flat_map(|(_, it)| left_behind(scope, it).into_keys());
    left_behind.chain(misplaced(scope).into_keys()).collect()
}

fn judge(scope: &Scope) -> Vec<Finding> {
    let misplaced = misplaced(scope);
    let launch = scope.job.logs.launch();
    let left_behind = launch.map_or_else(Lost::new, |it| left_behind(scope, it));
    let launcher = launch.map_or("", launcher);

    let mut findings = Vec::new();
    if !misplaced.is_empty() {
        let mut finding = finding(scope, Level::Suspect, &misplaced, launcher);
        finding.add("it stands after the program's name, so the program got it as an argument");
        findings.push(finding);
    }
    // A site's profile sets variables for libraries that this job may not use.
    let is_read = |name: &str, ranks: &BTreeSet<RankId>| {
        ranks.iter().any(|&rank| scope.job[rank].may_read(name))
    };
    let (read, unread): (Lost, Lost) = left_behind
        .into_iter()
        .partition(|(name, ranks)| is_read(name, ranks));
    for (level, lost) in [(Level::Suspect, read), (Level::Note, unread)] {
        if let Some(launch) = launch.filter(|_| !lost.is_empty()) {
            let mut finding = finding(scope, level, &lost, launcher);
            let values = lost.keys().map(|&name| {
                let (value, host) = (&launch.settings[name], &launch.host);
                format!("{name}={value} is set where the job was launched, on {host}")
            });
            finding.list(4, "variable", values);
            if level == Level::Note {
                finding.add("the ranks have not loaded a library that reads it");
            }
            if lost.keys().any(|name| settings::is_class(name)) {
                finding.rule = LOST_CLASS;
            }
            findings.push(finding);
        }
    }
    findings
}

/// The launcher's usual name or, for a script, the name that was typed.
fn launcher(launch: &Launch) -> &str {
    match launch.launcher {
        Launcher::Srun => return "srun",
        Launcher::OpenMpi4 | Launcher::OpenMpi5 => return "mpirun",
        Launcher::Hydra | Launcher::IntelMpi => return "mpiexec",
        Launcher::MpirunRsh => return "mpirun_rsh",
        Launcher::Torchrun | Launcher::Exec | Launcher::Attach | Launcher::Other => {}
    }
    let file = text::program(&launch.command);
    file.split('.').next().unwrap_or(file)
}

/// `NAME=value` among the program's arguments.
fn misplaced<'a>(scope: &Scope<'a>) -> Lost<'a> {
    let mut lost = Lost::new();
    for rank in scope.members.iter().filter(|rank| scope.has_started(rank)) {
        let words = rank.record().command.iter();
        let words = words.take_while(|word| !PASSES_ON.contains(&word.as_str()));
        for (name, value) in words.skip(1).filter_map(|word| word.split_once('=')) {
            let is_name = name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || it == '_');
            // A shell's `-c` has a whole command line in one word.
            if is_name
                && !value.contains(' ')
                && !value.contains(MASK)
                && settings::is_tuning(name)
                && rank.setting(name) != Some(value)
            {
                lost.entry(name).or_default().insert(rank.id);
            }
        }
    }
    lost
}

/// Variables of the wrapper that the ranks on its own host have, and others do not.
fn left_behind<'a>(scope: &Scope<'a>, launch: &'a Launch) -> Lost<'a> {
    let is_list = |word: &String| EXPORT_LISTS.iter().any(|start| word.starts_with(start));
    let is_deliberate = launch.command.iter().any(is_list);
    let is_local = |rank: &&Member| rank.node.host == launch.host;
    let (local, remote): (Vec<_>, Vec<_>) = scope.members.iter().partition(is_local);
    // With no rank here to compare with, a script may as well have unset it.
    if is_deliberate || (local.is_empty() && !SSH_LAUNCHERS.contains(&launcher(launch))) {
        return Lost::new();
    }
    let ever_had = |rank: &Member, name: &str| {
        let mut processes = rank.processes.iter().map(|(_, process)| process);
        rank.setting(name) == Some(&launch.settings[name])
            || processes.any(|it| {
                it.record.truncated
                    || it.first_variables.contains(name)
                    || it.record.setting_at_start(name).is_some()
            })
    };
    let tuning = launch.settings.iter().filter(|(name, value)| {
        settings::is_tuning(name) && settings::meaning(name, value).is_some()
    });
    let mut lost = Lost::new();
    for (name, _) in tuning.filter(|(name, _)| local.iter().all(|rank| ever_had(rank, name))) {
        for rank in &remote {
            if scope.has_started(rank) && !ever_had(rank, name) && !rank.ignores(name) {
                lost.entry(name).or_default().insert(rank.id);
            }
        }
    }
    lost
}

fn finding(scope: &Scope, level: Level, lost: &Lost, launcher: &str) -> Finding {
    let mut finding = scope.finding(RULE, level, lost.values().flatten());
    finding.concerns(Subject::Variable, lost.keys().copied());
    let names = text::at_most(3, "variable", lost.keys().map(|name| name.to_string()));
    let ranks = scope.job.placed(&finding.ranks);
    finding.summary = format!("{} never reached {ranks}", names.join(", "));
    let name = text::plain_or(lost.keys().next().copied().unwrap_or_default(), "NAME");
    let mut numberings = scope.members.iter().map(|rank| &rank.record().numbering);
    let is_open_mpi = numberings.any(|it| it.contains_key("OMPI_COMM_WORLD_RANK"));
    finding.fix = match launcher {
        "mpirun_rsh" => format!("put {name}=VALUE before the program's name, or use -export"),
        _ if is_open_mpi => format!("export it, and pass it on with mpirun -x {name}"),
        "mpirun" | "mpiexec" => format!(
            "export it before the launch, or put -genv {name} VALUE before the program's name"
        ),
        _ => format!("export it before the launch, as in {name}=VALUE srun ..."),
    }
    .into();
    finding
}
