//! The agent of `fabwrap attach`: watches processes that run already, dumps them once, and prints its log.

use std::time::Duration;

use anyhow::Result;
use fabwrap_node::{clock, host, limits, processes};
use fabwrap_record::launch::Queries;
use fabwrap_record::launch_config::LaunchConfig;
use fabwrap_record::log::{DumpReason, Request, Thresholds};

use crate::collector::TICK;
use crate::driver::Driver;
use crate::{registration, stream};

/// Limits the wait for standard input to end, since `fabwrap attach` may have been suspended.
const LONGEST_EXTRA_WAIT: Duration = Duration::from_secs(60);

/// Thresholds that are reached within `duration`, with time left for the dump.
pub fn thresholds_for(duration: Duration) -> Thresholds {
    Thresholds {
        stall: duration / 8 * 5,
        idle: duration / 4 * 3,
    }
}

/// Each of `ranks` is a pid, with whether it has a communication library. It watches for `duration`, and then
/// until its standard input ends.
pub fn watch_running(
    id: String,
    ranks: &[(u32, bool)],
    duration: Duration,
    nvml_program: &'static [u8],
) -> Result<()> {
    // Root's groups would let it read more of the files that a rank names than the rank can.
    let _ = nix::unistd::setgroups(&[]);
    limits::raise_own_descriptors();
    crate::prefer_for_oom_kill();
    let thresholds = thresholds_for(duration);
    let config = LaunchConfig {
        id: id.clone(),
        stacks: true,
        queries: Queries::Off,
        nccl_events: false,
        thresholds,
        has_wrapper: true,
        records_arguments: false,
        token: None,
        folder: stream::STANDARD_OUTPUT.into(),
    };
    let mut driver = Driver::new(config, host::name(), Some(nvml_program), clock::now())?;
    for &(pid, communicates) in ranks {
        let record = registration::from_outside(pid, communicates);
        (driver.at(clock::now())).register(record, &processes::command(pid), None);
    }
    let read_input = || std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
    let input = std::thread::Builder::new().spawn(read_input)?;
    let began = clock::now();
    // A thread must be seen to have slept for half of `idle`, from the first second on.
    let dump_after = thresholds.idle / 2 + Duration::from_millis(1250);
    let mut dump = Some(Request::Dump {
        id,
        reason: DumpReason::Request,
        only: None,
    });
    let is_asked_to_stay =
        || !input.is_finished() && clock::now() < began + duration + LONGEST_EXTRA_WAIT;
    while !driver.is_empty()
        && (clock::now() < began + duration || driver.is_dumping() || is_asked_to_stay())
    {
        driver.at(clock::now()).tick();
        if let Some(dump) = dump.take_if(|_| clock::now() >= began + dump_after) {
            driver.handle_request(dump);
        }
        driver.flush();
        std::thread::sleep(TICK);
        for &(pid, _) in ranks.iter().filter(|it| processes::alive(it.0).is_none()) {
            driver.at(clock::now()).end_process(pid, None);
        }
    }
    driver.leave(clock::now());
    Ok(())
}
