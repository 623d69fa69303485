//! The row for a PyTorch step on Gloo.
//!
//! Two runs differ by ten times the aim. But the agent and the wrapper run in few of a job's steps, and the job
//! reads their CPU clocks at each. So one run tells how much of their time a step loses.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use fabwrap_testing::paths::{in_checkout, in_target};

use crate::stage::*;

const STEPS: usize = 30_000;
/// The step whose loss is compared with that of a bare run.
const COMPARED: usize = 200;
/// The run is cut into this many parts, whose spread gives the error of the result.
const PARTS: usize = 10;

pub fn step(stage: &mut Stage) -> Result<()> {
    output(&mut Command::new(in_checkout("tests/torch/install")))?;
    let watchers = stage.path("watchers");
    let job = |command: &mut Command, steps: usize| {
        command
            .arg(in_target("torch/bin/torchrun"))
            .env("GLOO_SOCKET_IFNAME", "lo");
        command.args(["--nproc-per-node", "2", "--master-port", "29611"]);
        command.arg(in_checkout("tests/torch/programs/train.py"));
        command.args([
            "time",
            "--steps",
            &steps.to_string(),
            "--at",
            &COMPARED.to_string(),
            "--watchers",
        ]);
        command.arg(&watchers);
    };
    let mut bare = Command::new("env");
    job(&mut bare, COMPARED + 1);
    fs::write(&watchers, "")?;
    let bare_loss = numbers(&output(&mut bare)?)?[0];

    fs::remove_file(&watchers)?;
    let (mut command, folder) = stage.wrapper();
    job(&mut command, STEPS);
    let wrapper = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    sleep(20.0);
    let pids = agent_of(&folder).map(|(_, agent)| format!("{agent} {}", wrapper.id()));
    // The job waits for the file, whatever it holds.
    fs::write(stage.path("pids"), pids.as_deref().unwrap_or_default())?;
    fs::rename(stage.path("pids"), &watchers)?;
    let printed = numbers(&String::from_utf8(wrapper.wait_with_output()?.stdout)?)?;
    pids?;
    ensure!(printed[0] == bare_loss, "the losses differ");

    // The agent samples more often in a job's first two minutes.
    let steps = Vec::from_iter(
        printed[1..]
            .chunks_exact(2)
            .map(|it| [it[0], it[1]])
            .skip(STEPS / 2),
    );
    let ([length, taken], lost) = (mean(&steps), share_lost(&steps).context("they never ran")?);
    let parts = Vec::from_iter(
        steps
            .chunks_exact(steps.len() / PARTS)
            .filter_map(share_lost),
    );
    let deviation =
        (parts.iter().map(|it| (it - lost).powi(2)).sum::<f64>()).sqrt() / parts.len() as f64;
    let share = taken / length * 100.0;
    let beside = format!(
        "± {:.2}, of {length:.0} µs; agent and wrapper take {share:.2}% of a core; equal losses",
        2.0 * deviation * share
    );
    stage.judge(
        "a DDP step on Gloo, added",
        [lost * share, 0.5],
        "%",
        &beside,
    );
    Ok(())
}

fn mean(steps: &[[f64; 2]]) -> [f64; 2] {
    [0, 1].map(|index| steps.iter().map(|it| it[index]).sum::<f64>() / steps.len() as f64)
}

/// The share of agent's and wrapper's CPU time that the steps lose, from each step's length and their CPU time
/// in it. A delay may reach into the next step.
///
/// They are more likely to run during a long step. So steps in which they ran for long are compared with steps in
/// which they ran briefly, and not with steps in which they did not run.
fn share_lost(steps: &[[f64; 2]]) -> Option<f64> {
    let met = steps.windows(2).filter(|two| two[0][1] > 0.0);
    let both = Vec::from_iter(met.map(|two| [0, 1].map(|it| two[0][it] + two[1][it])));
    let [_, usual] = mean(&both);
    let (long, short): (Vec<_>, Vec<_>) = both.into_iter().partition(|it| it[1] > usual);
    let (long, short) = (mean(&long), mean(&short));
    Some((long[0] - short[0]) / (long[1] - short[1])).filter(|it| it.is_finite())
}
