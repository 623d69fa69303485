//! `fabwrap probe`: tests the fabric between the hosts of a launch, and gives the verdict.

use std::env;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::TypedValueParser;
use clap::value_parser;
use fabwrap_diagnose::{Finding, Job, judge, probe_step};
use fabwrap_probe::{FULL_PACKET, Journal, Probe, SLOTS};
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_report as report;
use fabwrap_store::folder::Reader;

use crate::durations::duration;
use crate::embedded;
use crate::output::{print, status_of};

/// Set once the probe has put `fabwrap exec` in front of itself.
const RELAUNCHED: &str = "FABWRAP_PROBE_RELAUNCHED";
const LARGEST_MESSAGE: i64 = 64 << 20;
const MTUS: [&str; 5] = ["256", "512", "1024", "2048", "4096"];

#[derive(clap::Args)]
#[group(id = "probe")]
pub struct Options {
    /// How long all tests may take together. Past it, fewer pairs are measured
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    budget: Duration,
    /// How long each pair sends in each direction. A congested test aims at four times that
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "200ms")]
    duration: Duration,
    /// Give a pair up when a send has not completed for this long
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "2s")]
    patience: Duration,
    /// How long to wait for all ranks to start
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1m")]
    wait: Duration,
    /// The most peers that a port is tested with. With more hosts than this, pairs are sampled
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..=SLOTS as i64), default_value = "64")]
    peers: u16,
    /// The size of a message in the tests of bandwidth
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(i64::from(FULL_PACKET)..=LARGEST_MESSAGE), default_value = "65536")]
    size: u32,
    /// Leave out the all-to-all and the incast, which disturb other jobs on the fabric
    #[arg(long)]
    no_congestion: bool,
    /// The ports to test, as in mlx5_0,mlx5_2:1 or ^mlx5_4 [default: NCCL_IB_HCA, or all]
    #[arg(long, value_name = "LIST")]
    devices: Option<String>,
    /// The RoCE traffic class, which is four times the DSCP [default: NCCL_IB_TC, or 0]
    #[arg(long)]
    class: Option<u8>,
    /// The service level [default: NCCL_IB_SL, or 0]
    #[arg(long, value_name = "LEVEL", value_parser = value_parser!(u8).range(0..16))]
    service_level: Option<u8>,
    /// The entry of the GID table to send from [default: NCCL's choice]
    #[arg(long, value_name = "INDEX")]
    gid_index: Option<u8>,
    /// The largest path MTU to use [default: the smaller of the two ports']
    #[arg(long, value_name = "BYTES", value_parser = clap::builder::PossibleValuesParser::new(MTUS).try_map(|it| it.parse::<u32>()))]
    mtu: Option<u32>,
    /// How many ranks there are, where the launcher does not say
    #[arg(long, value_name = "N")]
    ranks: Option<u32>,
    /// Where rank 0 listens for the others [default: all of its addresses]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<IpAddr>,
}

pub fn run(given: Options) -> Result<ExitCode> {
    let options = fabwrap_probe::Options {
        budget: given.budget,
        duration: given.duration,
        send_timeout: given.patience,
        wait: given.wait,
        peers: given.peers,
        size: given.size,
        no_congestion: given.no_congestion,
        devices: given.devices,
        class: given.class,
        service_level: given.service_level,
        gid_index: given.gid_index,
        mtu: given.mtu,
        ranks: given.ranks,
        listen: given.listen,
    };
    let config = LaunchConfig::inherited();
    let probe = Probe::new(&options, config.as_ref().map(|it| it.folder.as_path()))?;
    let config = config.ok_or_else(relaunch)?;
    let status = probe.run(&config.folder, embedded::PROBE_WORKER, |journal| {
        conclude(journal, &config)
    })?;
    Ok(status.unwrap_or(ExitCode::SUCCESS))
}

/// With no wrapper around the launcher, `fabwrap exec` gives the ranks a common folder. Returns only on failure.
fn relaunch() -> anyhow::Error {
    if env::var_os(RELAUNCHED).is_some() || crate::wrapper::is_disabled() {
        return anyhow!(
            "the probe's ranks find each other through a job folder, and there is none: unset FABWRAP_DISABLE, or set FABWRAP_LOG_ROOT to a folder that all hosts share"
        );
    }
    let error = match env::current_exe() {
        Ok(own) => Command::new(&own)
            .args(["exec", "--"])
            .arg(&own)
            .args(env::args_os().skip(1))
            .env(RELAUNCHED, "1")
            .exec(),
        Err(error) => error,
    };
    anyhow!(error).context("cannot run fabwrap exec")
}

/// Shows the results. The status is that of `fabwrap report`, for this step alone.
fn conclude(journal: Journal, config: &LaunchConfig) -> Result<ExitCode> {
    let mut reader = Reader::new(&config.folder);
    reader.refresh();
    reader.logs.probes.insert(journal.name.clone(), journal.log);
    let (job, log) = (Job::new(&reader.logs), &reader.logs.probes[&journal.name]);
    print(&report::text::probe::text(
        &report::value::probe::Probe::new(log),
    ))?;

    let step = probe_step(&job, log);
    let mut findings: Vec<Finding> = judge(&job);
    findings.retain(|finding| finding.step == step && finding.is_above_note());
    // A wrapper prints them itself.
    for finding in findings.iter().filter(|_| !config.has_wrapper) {
        report::text::announce(&job, finding);
    }
    if let Some(error) = journal.failure {
        bail!("some of the probe's results could not be written to the job folder: {error}");
    }
    let has_tested = log.rails.iter().any(|rail| !rail.reach.is_empty());
    ensure!(
        has_tested || !findings.is_empty(),
        "the probe has tested nothing: it needs two hosts with a port of the same kind"
    );
    Ok(status_of(&findings))
}
