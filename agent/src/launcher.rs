//! An agent that the wrapper starts for its own command while no rank appears. It follows that process as
//! it would a rank without the shim, and the wrapper ends it once the ranks are there.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use fabwrap_cmdline::launchers::remote;
use fabwrap_node::worker::Worker;
use fabwrap_node::{clock, host, processes};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::{NodeEvent, Process, RemoteHost};

use crate::collector::TICK;
use crate::driver::Driver;
use crate::{detach, follow_requests};

const SEARCH_EVERY: Duration = Duration::from_secs(2);

pub fn watch_launcher(pid: u32) -> Result<()> {
    detach::from_parent()?;
    let config = LaunchConfig::inherited().context("the wrapper starts this agent")?;
    let notices = follow_requests(config.folder.clone(), config.has_wrapper)?;
    // The ranks' agent reads the GPUs.
    let mut driver = Driver::new(config, host::name(), None, clock::now())?;
    let mut watched = BTreeSet::new();

    let mut resolver = Worker::start(1, with_addresses)?;
    let (mut known, mut searched) = (BTreeSet::new(), Default::default());
    while processes::alive(pid).is_some() {
        if clock::now().since(searched) >= SEARCH_EVERY && !resolver.is_busy() {
            searched = clock::now();
            let family = processes::launcher_family(pid);
            let commands =
                BTreeMap::from_iter(family.into_iter().map(|it| (it, processes::command(it))));
            // The options of a torchrun inside a script say whom it waits for.
            let launchers = commands
                .iter()
                .filter(|(it, words)| **it == pid || remote::is_torchrun(words));
            for (&pid, words) in launchers.filter(|it| watched.insert(*it.0)) {
                let record = Process {
                    pid,
                    is_launcher: true,
                    ..Process::default()
                };
                driver.at(clock::now()).register(record, words, None);
            }
            let hosts = remote_hosts(commands.values());
            if hosts != known {
                known.clone_from(&hosts);
                resolver.submit(hosts);
            }
        }
        if let Some(hosts) = resolver.take(Duration::ZERO) {
            driver.log(NodeEvent::RemoteHosts(hosts));
        }
        for ended in Vec::from_iter(
            watched
                .iter()
                .copied()
                .filter(|&it| processes::alive(it).is_none()),
        ) {
            watched.remove(&ended);
            driver.at(clock::now()).end_process(ended, None);
        }
        driver.serve(&notices);
        driver.flush();
        std::thread::sleep(TICK);
    }
    driver.at(clock::now()).end_process(pid, None);
    driver.leave(clock::now());
    Ok(())
}

/// The hosts on which an MPI launcher is starting its daemons, and whether a remote shell shows that.
fn remote_hosts<'c>(
    commands: impl Iterator<Item = &'c Vec<OsString>> + Clone,
) -> BTreeSet<(String, bool)> {
    let shells = commands.clone().filter_map(|it| remote::daemon_host(it));
    let shells = BTreeSet::from_iter(shells.map(|host| (host, true)));
    let listed = commands.flat_map(|it| remote::listed_hosts(it));
    match shells.is_empty() {
        true => listed.map(|host| (host, false)).collect(),
        false => shells,
    }
}

/// Runs `getent`, since a static binary cannot load the NSS modules.
fn with_addresses(hosts: BTreeSet<(String, bool)>) -> Vec<RemoteHost> {
    let all = hosts.into_iter().map(|(name, has_shell)| {
        let output = Command::new("getent").args(["ahosts", &name]).output();
        let text = output.map_or(Vec::new(), |it| it.stdout);
        let text = String::from_utf8_lossy(&text);
        let addresses = text
            .lines()
            .filter_map(|it| it.split(' ').next()?.parse().ok());
        RemoteHost {
            addresses: addresses.collect(),
            name,
            has_shell,
        }
    });
    all.collect()
}
