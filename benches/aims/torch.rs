//! The row for a PyTorch step on Gloo.

use std::process::Command;

use anyhow::{Result, ensure};
use fabwrap_testing::paths::{in_checkout, in_target};

use crate::stage::*;

const ROUNDS: usize = 7;

pub fn step(stage: &mut Stage) -> Result<()> {
    output(&mut Command::new(in_checkout("tests/torch/install")))?;
    let (mut times, mut losses) = ([const { Vec::new() }; 2], Vec::new());
    for _ in 0..ROUNDS {
        for (mut command, times) in [Command::new("env"), stage.wrapper().0]
            .into_iter()
            .zip(&mut times)
        {
            command
                .arg(in_target("torch/bin/torchrun"))
                .env("GLOO_SOCKET_IFNAME", "lo");
            command.args(["--master-addr", "127.0.0.1", "--nproc-per-node", "2"]);
            command.arg(in_checkout("tests/torch/programs/train.py"));
            let printed = numbers(&output(command.args(["time", "--steps", "1000"]))?)?;
            times.push(printed[0]);
            losses.push(printed[1]);
        }
    }
    ensure!(
        losses.iter().all(|&it| it == losses[0]),
        "the losses differ: {losses:?}"
    );
    let range = |times: &[f64]| {
        let least = times.iter().copied().fold(f64::MAX, f64::min);
        format!(
            "{least:.0} to {:.0}",
            times.iter().copied().fold(0.0, f64::max)
        )
    };
    let [bare, wrapped] = times.clone().map(median);
    let beside = format!(
        "{wrapped:.0} µs ({}), bare {bare:.0} ({}); equal losses",
        range(&times[1]),
        range(&times[0])
    );
    stage.judge(
        "a DDP step on Gloo, added",
        [(wrapped / bare - 1.0) * 100.0, 0.5],
        "%",
        &beside,
    );
    Ok(())
}
