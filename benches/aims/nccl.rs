//! The row for an NCCL enqueue: with real NCCL on the stand-in GPU, and its callbacks alone.

use std::process::Command;

use anyhow::Result;

use crate::stage::*;

const EVENTS: (&str, &str) = ("FABWRAP_NCCL_EVENTS", "1");
const PLUGIN: &str = "NCCL_PROFILER_PLUGIN";

pub fn enqueue(stage: &mut Stage) -> Result<()> {
    stage.build(
        "tests/nccl/programs/idle_plugin.c",
        "-O2 -shared -fPIC",
        "idle.so",
    )?;
    callbacks(stage)?;
    real(stage)
}

/// The difference is too small to show among real enqueues, so the callbacks are timed alone.
fn callbacks(stage: &mut Stage) -> Result<()> {
    let source = "tests/nccl/programs/profiled.c";
    stage.build(source, "-O2 -DLIBRARY -shared -fPIC -ldl", "libnccl.so.2")?;
    let program = stage.build(source, r#"-O2 "$PWD/libnccl.so.2""#, "profiled")?;
    let time = |command: &mut Command| {
        let both = numbers(&output(command.arg(&program).arg("time"))?)?;
        let column = |first| median(both.iter().skip(first).step_by(2).copied().collect());
        anyhow::Ok([0, 1].map(column))
    };
    let idle = time(Command::new("env").env(PLUGIN, stage.path("idle.so")))?;
    let events = time(stage.wrapper().0.envs([EVENTS]))?;
    let beside = format!(
        "caller {:.0} ns, proxy {:.0}; an idle plugin {:.0} and {:.0}",
        events[0], events[1], idle[0], idle[1]
    );
    let added = events[0] + events[1] - idle[0] - idle[1];
    stage.judge(
        "an all-reduce's callbacks, added",
        [added, 300.0],
        "ns",
        &beside,
    );
    Ok(())
}

fn real(stage: &mut Stage) -> Result<()> {
    let programs = stand_in_gpu()?;
    let mut times = [const { Vec::new() }; 4];
    for _ in 0..5 {
        let (bare, mut idle) = (Command::new("env"), Command::new("env"));
        let (wrapped, mut events) = (stage.wrapper().0, stage.wrapper().0);
        idle.env(PLUGIN, stage.path("idle.so"));
        events.envs([EVENTS]);
        for (mut command, times) in [bare, wrapped, idle, events].into_iter().zip(&mut times) {
            command.arg(programs.join("launch"));
            command.args(["--per-host", "2", "2", "operations", "time"]);
            times.push(median(numbers(&output(&mut command)?)?));
        }
    }
    let names = [
        "bare",
        "under fabwrap",
        "with an idle plugin",
        "with --nccl-events",
    ];
    for (name, times) in names.into_iter().zip(times) {
        let least = times.iter().copied().fold(f64::MAX, f64::min);
        let most = times.iter().copied().fold(0.0, f64::max);
        let (what, middle) = (format!("real enqueue, {name}"), median(times));
        println!("  {what:<38}{middle:>9.0} ns  five runs: {least:.0} to {most:.0}");
    }
    Ok(())
}
