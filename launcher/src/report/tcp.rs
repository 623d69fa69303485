//! The pairs of ranks that TCP connects.

use std::net::SocketAddr;

use fabwrap_diagnose::Job;
use fabwrap_diagnose::job::tcp::{TcpConnection, TcpEnd, TcpPair, listed_pairs};
use fabwrap_diagnose::text::{self, count};
use serde_json::{Value, json};

use super::page::Page;

/// With every key of an RDMA pair, so that a script can read both alike.
pub fn json(job: &Job) -> Vec<Value> {
    let end = |end: TcpEnd, address: SocketAddr| {
        json!({
            "rank": job[end.rank].number,
            "host": end.node.host,
            "device": null,
            "port": null,
            "interface": end.node.interface(address.ip()),
            "ip": address.ip(),
        })
    };
    let entry = |pair: TcpPair| {
        let TcpConnection { from, to } = pair.connection;
        json!({
            "step": job.step_of(from.rank).name,
            "transport": "tcp",
            "from": end(from, from.local()),
            "to": end(to, from.remote()),
            "bytes": pair.bytes,
            "requests": null,
            "completions": null,
            "first_error": null,
            "dscp": [],
            "service_level": [],
            "segments": pair.segments,
            "retransmits": pair.retransmits,
            "unacknowledged": pair.unacknowledged,
        })
    };
    listed_pairs(job).into_iter().map(entry).collect()
}

pub fn write(page: &mut Page, job: &Job, most: usize) {
    let mut pairs = listed_pairs(job);
    if pairs.is_empty() {
        return;
    }
    pairs.sort_by_key(|pair| std::cmp::Reverse(pair.bytes));
    page.heading("TCP pairs, by bytes sent");
    let lines = pairs.iter().map(|pair| line(job, pair));
    page.lines(2, text::at_most(most, "pair", lines));
}

fn line(job: &Job, pair: &TcpPair) -> String {
    let [near, far] = pair.connection.places();
    let waiting = match pair.unacknowledged {
        0 => String::new(),
        bytes => format!(", {} unacknowledged", count(bytes, "byte")),
    };
    format!(
        "{} ({near}) to {} ({far}): {}, {}{waiting}",
        job.rank_list([pair.connection.from.rank]),
        job.rank_list([pair.connection.to.rank]),
        count(pair.bytes, "byte"),
        count(pair.retransmits, "retransmit")
    )
}
