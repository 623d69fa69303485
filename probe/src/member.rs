//! What every rank does once it has joined: it passes rank 0's orders on to its worker.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabwrap_probe_worker::orders::{Answer, Order};
use serde::{Deserialize, Serialize};

use super::Options;
use super::control::Connection;
use super::nccl::Settings;
use super::worker::Worker;

/// On RoCE, connecting to a host that is down waits a second or more for its address. No
/// connection is begun after this time, so that many such peers do not add up.
pub const CONNECTING: Duration = Duration::from_secs(5);
/// How far rank 0 may be behind its plan before it counts as gone.
const OVERRUN: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub enum Task {
    Open { port: String, bytes: u32 },
    Orders(Vec<Order>),
    Finish,
}

/// One answer for each order, unless there was no time for it. An error means that the worker is gone.
pub type Reply = Result<Vec<Option<Answer>>, String>;

pub fn serve(
    mut connection: Connection,
    mut worker: Worker,
    settings: &Settings,
    options: &Options,
) -> Result<()> {
    const GONE: &str = "the probe has lost rank 0, or has gone on without this rank";
    let wait = options.wait + options.budget + OVERRUN;
    loop {
        let answers = match connection.receive(wait).context(GONE)? {
            Task::Open { port, bytes } => {
                let answer = worker.open(&port, settings.key_index, bytes);
                answer.map(|answer| vec![Some(answer)])
            }
            Task::Orders(orders) => pass_on(&mut worker, &orders),
            Task::Finish => break,
        };
        let reply: Reply = answers.map_err(|error| format!("{error:#}"));
        connection.send(&reply).context(GONE)?;
    }
    worker.finish();
    connection.send(&Reply::Ok(Vec::new())).context(GONE)
}

fn pass_on(worker: &mut Worker, orders: &[Order]) -> Result<Vec<Option<Answer>>> {
    let began = Instant::now();
    let answers = orders.iter().map(|order| match order {
        Order::Connect(..) if began.elapsed() > CONNECTING => Ok(None),
        _ => worker.ask(order).map(Some),
    });
    answers.collect()
}
