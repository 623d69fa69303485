//! The row for a PyTorch step on Gloo.

use std::process::Command;

use anyhow::{Result, ensure};
use fabwrap_testing::paths::{in_checkout, in_target};

use crate::stage::*;

const ROUNDS: usize = 5;

pub fn step(stage: &mut Stage) -> Result<()> {
    output(&mut Command::new(in_checkout("tests/torch/install")))?;
    let pipes = ["turn-0", "turn-1"].map(|it| stage.path(it));
    output(Command::new("mkfifo").args(&pipes))?;
    let job = |mut command: Command, side: usize| {
        command
            .arg(in_target("torch/bin/torchrun"))
            .env("GLOO_SOCKET_IFNAME", "lo");
        command.args([
            "--nproc-per-node",
            "2",
            "--master-port",
            ["29611", "29612"][side],
        ]);
        command.arg(in_checkout("tests/torch/programs/train.py"));
        command
            .args(["time", "--steps", "60", "--turns"])
            .args([&pipes[side], &pipes[1 - side]]);
        std::thread::spawn(move || numbers(&output(&mut command)?))
    };
    let (mut added, mut steps) = (Vec::new(), Vec::new());
    for side in (0..ROUNDS).map(|it| it % 2) {
        let jobs = [
            job(Command::new("env"), side),
            job(stage.wrapper().0, 1 - side),
        ];
        let [bare, wrapped] = jobs.map(|it| it.join().unwrap());
        let (mut bare, mut wrapped) = (bare?, wrapped?);
        ensure!(bare.pop() == wrapped.pop(), "the losses differ");
        let ratios = wrapped
            .iter()
            .zip(&bare)
            .map(|it| (it.0 / it.1 - 1.0) * 100.0);
        added.push(median(ratios.collect()));
        steps.extend(bare);
    }
    let beside = format!(
        "of {:.0} µs; the runs gave {added:.2?}; equal losses",
        median(steps)
    );
    stage.judge(
        "a DDP step on Gloo, added",
        [median(added), 0.5],
        "%",
        &beside,
    );
    Ok(())
}
