//! The options of `fabwrap probe`.

use std::net::IpAddr;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::value_parser;
use fabwrap_probe_worker::orders::SLOTS;

use crate::cli::duration;

/// The largest MTU, so that a message of this size fills a packet on any path.
pub const FULL_PACKET: u32 = 4096;
const LARGEST_MESSAGE: i64 = 64 << 20;
const MTUS: [&str; 5] = ["256", "512", "1024", "2048", "4096"];

#[derive(clap::Args)]
#[group(id = "probe")]
pub struct Options {
    /// How long all tests may take together. Past it, fewer pairs are measured
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "5m")]
    pub budget: Duration,
    /// How long each pair sends in each direction. A congested test aims at four times that
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "200ms")]
    pub duration: Duration,
    /// How long a message may take before its pair is given up
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "2s")]
    pub patience: Duration,
    /// How long to wait for all ranks to start
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1m")]
    pub wait: Duration,
    /// The most peers that a port is tested with. With more hosts than this, pairs are sampled
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..=SLOTS as i64), default_value = "64")]
    pub peers: u16,
    /// The size of a message in the tests of bandwidth
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(i64::from(FULL_PACKET)..=LARGEST_MESSAGE), default_value = "65536")]
    pub size: u32,
    /// Leave out the all-to-all and the incast, which disturb other jobs on the fabric
    #[arg(long)]
    pub no_congestion: bool,
    /// The ports to test, as in mlx5_0,mlx5_2:1 or ^mlx5_4 [default: NCCL_IB_HCA, or all]
    #[arg(long, value_name = "LIST")]
    pub devices: Option<String>,
    /// The RoCE traffic class, which is four times the DSCP [default: NCCL_IB_TC, or 0]
    #[arg(long)]
    pub class: Option<u8>,
    /// The service level [default: NCCL_IB_SL, or 0]
    #[arg(long, value_name = "LEVEL", value_parser = value_parser!(u8).range(0..16))]
    pub service_level: Option<u8>,
    /// The entry of the GID table to send from [default: NCCL's choice]
    #[arg(long, value_name = "INDEX")]
    pub gid_index: Option<u8>,
    /// The largest path MTU to use [default: the smaller of the two ports']
    #[arg(long, value_name = "BYTES", value_parser = clap::builder::PossibleValuesParser::new(MTUS).try_map(|it| it.parse::<u32>()))]
    pub mtu: Option<u32>,
    /// How many ranks there are, where the launcher does not say
    #[arg(long, value_name = "N")]
    pub ranks: Option<u32>,
    /// Where rank 0 listens for the others [default: all of its addresses]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<IpAddr>,
}
