//! The command line. Scripts depend on it, so options are added and never removed.

mod defaults;

use std::collections::BTreeSet;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    attach, check, clean, diff, dump, explain, manual, probe, profile, report, top,
};
use crate::durations::NO_LIMIT;
use crate::output::say;
use crate::wrapper::{self, Form, RunOptions};

/// Names the pair, node or rank behind an MPI or NCCL job that hangs or crawls.
///
/// Put it in front of the launch command: fabwrap srun -N4 ./app
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: RunOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job and watch it (the default)
    Run(RunOptions),
    /// Watch a job from in front of each rank, as in a container: srun fabwrap exec -- ./app
    #[command(mut_arg("command", |it| it.value_name("PROGRAM").help("The rank's program, with its arguments")))]
    Exec(RunOptions),
    /// Print the lines with which a Slurm TaskProlog has its task watched
    #[command(mut_arg("command", |it| it.required(false).hide(true)))]
    TaskProlog(RunOptions),
    /// Give the verdict on a running job that was not wrapped. The job goes on
    ///
    /// Exits with 0 if nothing is above a note, 1 on findings, and 2 on trouble.
    Attach(attach::Options),
    /// Give the verdict on a running, finished or killed job, compare several, or rank the hosts of a log root
    ///
    /// Exits with 0 if nothing is above a note, 1 on findings, and 2 on trouble.
    Report(report::Options),
    /// Take every rank's stacks and state now, and show them. The job goes on
    Dump(dump::Options),
    /// Say what has changed from a good run to another: nodes, settings, libraries and speeds
    ///
    /// Exits with 0 if nothing is above a note, 1 on findings, and 2 on trouble.
    Diff(diff::Options),
    /// Judge this node without a job. The first line fits a drain reason
    ///
    /// Exits with 0 if nothing is above a note, 1 on findings, and 2 on trouble.
    Check(check::Options),
    /// List, show or write profiles of known-good settings
    #[command(subcommand)]
    Profile(profile::Command),
    /// Test the fabric between the nodes of a launch: fabwrap srun -N8 fabwrap probe
    Probe(probe::Options),
    /// Watch a job live: ranks, pairs and findings
    Top(top::Options),
    /// Say what a rule means, how to confirm it and how to fix it
    Explain(explain::Options),
    /// List finished job folders by age or size, and with --yes remove them
    Clean(clean::Options),
    #[command(name = "__manual", hide = true)]
    Manual(manual::Options),
    #[command(name = "__agent", hide = true)]
    Agent { launcher: Option<u32> },
    #[command(name = "__attach", hide = true)]
    AttachOnNode(attach::NodeOptions),
    #[command(name = "__watch", hide = true)]
    Watch(wrapper::detached::Options),
    #[command(name = "__stacks", hide = true)]
    Stacks {
        #[arg(long)]
        frames: bool,
        #[arg(long, default_value = "3")]
        samples: u32,
        #[arg(long = "child")]
        children: Vec<u32>,
        pids: Vec<u32>,
    },
    #[command(name = "__hotspots", hide = true)]
    Hotspots { families: Vec<String> },
    #[command(name = "__on-finding", hide = true, disable_help_flag = true)]
    OnFinding {
        #[arg(allow_hyphen_values = true)]
        command: OsString,
    },
    #[command(name = "__signal-detector", hide = true)]
    SignalDetector,
    #[command(name = "__rank", hide = true, disable_help_flag = true)]
    Rank {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
}

pub fn parse() -> Command {
    let first = std::env::args_os().nth(1);
    // The wrapper's options are not even read for another command, since a job's variables may set them.
    let name = first
        .as_ref()
        .and_then(|word| word.to_str())
        .filter(|word| Command::has_subcommand(word));
    let command = match name {
        Some(name) => {
            let definition = Command::augment_subcommands(clap::Command::new("fabwrap"));
            let matches = definition.mut_subcommand(name, with_defaults).get_matches();
            Command::from_arg_matches(&matches).map(|command| with_flag_sources(command, &matches))
        }
        None => RunOptions::from_arg_matches(&with_defaults(Cli::command()).get_matches())
            .map(Command::Run),
    };
    let mut command = command.unwrap_or_else(|error| error.exit());
    if let Command::Run(options) | Command::Exec(options) | Command::TaskProlog(options) =
        &mut command
    {
        for limit in [&mut options.timeout, &mut options.max_idle] {
            limit.take_if(|limit| *limit == NO_LIMIT);
        }
    }
    command
}

fn with_flag_sources(mut command: Command, matches: &ArgMatches) -> Command {
    let is_flag = |option| {
        let source = matches
            .subcommand()
            .and_then(|(_, own)| own.value_source(option));
        source == Some(ValueSource::CommandLine)
    };
    match &mut command {
        Command::Report(report::Options { references, .. }) => {
            references.is_profile_flag = is_flag("profile");
            references.is_baseline_flag = is_flag("baseline");
        }
        Command::Check(options) => options.is_sysfs_flag = is_flag("sysfs"),
        _ => {}
    }
    command
}

/// Each option that has a variable is also a key of the config files. Both give it a new default,
/// and a wrong one gives only a warning, since someone other than the user may have set it.
fn with_defaults(definition: clap::Command) -> clap::Command {
    fn keys(command: &clap::Command) -> impl Iterator<Item = &str> {
        let options = command
            .get_arguments()
            .filter(|option| option.get_env().is_some());
        options.filter_map(clap::Arg::get_long)
    }
    if keys(&definition).next().is_none() {
        return definition;
    }
    let runs_a_job = keys(&definition).any(|key| key == "on-hang");
    let (mut defaults, mut warnings) = Default::default();
    if !(runs_a_job && wrapper::is_disabled()) {
        let all = Cli::command();
        let all_keys: BTreeSet<_> = all.get_subcommands().flat_map(keys).collect();
        (defaults, warnings) = defaults::defaults(&definition, &Vec::from_iter(all_keys));
    }
    let form = match definition.get_name() {
        "exec" | "task-prolog" => Form::Rank,
        _ => Form::Launcher,
    };
    if form.gives_warnings() {
        warnings.iter().for_each(|warning| say(warning));
    }
    definition.mut_args(|mut option| {
        // `defaults` has handled the variables that are set. The others stay, so that the help names them.
        if option.get_env().and_then(std::env::var_os).is_some() {
            option = option.env(None);
        }
        match option.get_long().and_then(|key| defaults.get(key)) {
            Some(value) => option.default_value(value.clone()),
            None => option,
        }
    })
}
