//! Prints one line of JSON for each process: `cargo run -p fabwrap-stacks --example take PID...`

use std::env;
use std::num::ParseIntError;

use fabwrap_stacks::{Options, take};

fn main() -> Result<(), ParseIntError> {
    let pids = env::args().skip(1).map(|pid| pid.parse());
    let pids: Vec<u32> = pids.collect::<Result<_, _>>()?;
    take(&pids, &Options::default(), |stacks| {
        println!("{}", serde_json::json!(stacks));
    });
    Ok(())
}
