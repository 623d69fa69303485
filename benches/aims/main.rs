//! Measures each cost beside its baseline, and compares it with its aim. Run it with `benches/run`.

mod html;
mod jobs;
mod nccl;
mod scale;
mod stage;
mod torch;

use std::process::ExitCode;

use anyhow::{Result, bail};

use stage::Stage;

type Row = (&'static str, fn(&mut Stage) -> Result<()>);

const ROWS: [Row; 15] = [
    ("data-path", jobs::data_path),
    ("ping-pong", jobs::ping_pong),
    ("messaging", jobs::messaging),
    ("nccl", nccl::enqueue),
    ("torch", torch::step),
    ("compute", jobs::compute),
    ("process", jobs::process),
    ("job", jobs::job),
    ("shim", jobs::shim),
    ("agent", jobs::agent),
    ("log", scale::log),
    ("report", scale::report),
    ("follow", scale::follow),
    ("html", html::html),
    ("verdict", verdict),
];

fn verdict(_: &mut Stage) -> Result<()> {
    println!("  not measured here: the scoreboard times it, see docs/accuracy.md");
    Ok(())
}

/// Exits 1 if an aim was missed, and 2 if a row could not be measured.
fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::from(2)
    })
}

fn run() -> Result<ExitCode> {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .collect();
    let names = ROWS.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|word| !names.contains(&word.as_str())) {
        bail!("there is no row {unknown}; there are {}", names.join(", "));
    }
    let load = std::fs::read_to_string("/proc/loadavg")?;
    let load = load.split(' ').next().unwrap_or_default();
    println!("{} CPUs, load {load} at the start", stage::cpus());
    let (mut stage, mut troubled) = (Stage::new(), false);
    for (name, measure) in ROWS {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            println!("{name}");
            if let Err(error) = measure(&mut stage) {
                println!("  not measured: {error:#}");
                troubled = true;
            }
        }
    }
    Ok(ExitCode::from(if troubled {
        2
    } else {
        stage.has_missed.into()
    }))
}
