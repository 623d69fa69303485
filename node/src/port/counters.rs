//! Follows a port's counters, under one vocabulary and as growth.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fabwrap_record::log::Counter::{self, *};
use fabwrap_record::log::PortCounts;

use super::PortFolder;
use crate::host;

/// In `counters/`: InfiniBand's own, with their bits. They stick at their maximum.
const STANDARD: &[(Counter, &str, u32)] = &[
    (BytesSent, "port_xmit_data", 32),
    (BytesReceived, "port_rcv_data", 32),
    (PacketsSent, "port_xmit_packets", 32),
    (TransmitWaits, "port_xmit_wait", 32),
    (Discards, "port_xmit_discards", 16),
    (SymbolErrors, "symbol_error", 16),
    (ReceiveErrors, "port_rcv_errors", 16),
    (LinkRecoveries, "link_error_recovery", 8),
    (LinkDowns, "link_downed", 8),
];

/// In `hw_counters/`, where each driver has names of its own: mlx5, mlx4, rxe, bnxt_re, irdma, efa.
/// Those that a port has are added up.
const VENDORS: &[(Counter, &str)] = &[
    (BytesSent, "tx_bytes ip4OutOctets ip6OutOctets"),
    (BytesReceived, "rx_bytes ip4InOctets ip6InOctets"),
    (PacketsSent, "sent_pkts tx_pkts ip4OutPkts ip6OutPkts"),
    (
        Retransmits,
        "local_ack_timeout_err roce_adp_retrans sq_num_to completer_retry_err to_retransmits tcpRetransSegs retrans_pkts",
    ),
    (
        SequenceErrors,
        "packet_seq_err implied_nak_seq_err sq_num_oos rcvd_seq_err seq_err_naks_rcvd",
    ),
    (
        OutOfSequence,
        "out_of_sequence rq_num_oos out_of_seq_request oos_drop_count",
    ),
    (Duplicates, "duplicate_request rq_num_dup dup_req"),
    (
        NotReady,
        "rnr_nak_retry_err sq_num_rnr rcvd_rnr_err rnr_naks_rcvd",
    ),
    (
        NoBuffer,
        "out_of_buffer rq_num_rnr send_rnr_err rx_out_of_buffer",
    ),
    (
        RetriesExceeded,
        "req_transport_retries_exceeded req_rnr_retries_exceeded sq_num_tree sq_num_rree retry_exceeded_err retry_rnr_exceeded_err max_retry_exceeded",
    ),
    (CnpsSent, "np_cnp_sent tx_cnp_pkts cnpSent"),
    (CnpsHandled, "rp_cnp_handled rx_cnp_pkts cnpHandled"),
    (
        EcnMarks,
        "np_ecn_marked_roce_packets rx_ecn_marked_pkts RxECNMrkd",
    ),
    (Discards, "rx_drops"),
    (LinkDowns, "link_downed"),
];

pub struct Counters(Vec<File>);

struct File {
    counter: Counter,
    path: PathBuf,
    /// Data is counted in units of four bytes.
    unit: u64,
    /// Where it sticks. The others wrap, mostly at 32 bits.
    maximum: Option<u64>,
    last: u64,
    growth: u64,
}

impl Counters {
    /// Counters that cannot be read now, such as those that say `N/A (no PMA)`, are left out for good.
    pub fn start(folder: &PortFolder) -> Self {
        let open = |counter, name: String, unit, maximum| {
            let path = folder.path(&name);
            Some(File {
                last: host::value(&path)?,
                counter,
                path,
                unit,
                maximum,
                growth: 0,
            })
        };
        let standard = STANDARD.iter().filter_map(|&(counter, name, bits)| {
            let unit = if name.ends_with("_data") { 4 } else { 1 };
            // Old kernels keep the wide ones apart.
            let (wide, narrow) = (
                format!("counters_ext/{name}_64"),
                format!("counters/{name}"),
            );
            open(counter, wide, unit, Some(u64::MAX))
                .or_else(|| open(counter, narrow, unit, Some((1 << bits) - 1)))
        });
        let mut files: Vec<_> = standard.collect();
        for &(counter, names) in VENDORS {
            if files.iter().all(|file| file.counter != counter) {
                let names = names.split(' ').map(|name| format!("hw_counters/{name}"));
                files.extend(names.filter_map(|name| open(counter, name, 1, None)));
            }
        }
        Self(files)
    }

    /// Each read may be a query to the device.
    pub fn sample(&mut self, wanted: impl Fn(Counter) -> bool) {
        const WRAP: u64 = 1 << 32;
        for file in self.0.iter_mut().filter(|file| wanted(file.counter)) {
            let Some(now) = host::value::<u64>(&file.path) else {
                continue;
            };
            let wrapped = file.maximum.is_none()
                && (WRAP / 8 * 7..WRAP).contains(&file.last)
                && now < WRAP / 8;
            // Any other fall is a reset, and what came between is unknown.
            let grown = if wrapped {
                now + WRAP - file.last
            } else {
                now.saturating_sub(file.last)
            };
            file.growth = file.growth.saturating_add(grown.saturating_mul(file.unit));
            file.last = now;
        }
    }

    pub fn growth(&self, counter: Counter) -> Option<u64> {
        let files = self.0.iter().filter(|file| file.counter == counter);
        files.map(|file| file.growth).reduce(u64::saturating_add)
    }

    pub fn counts(&self, folder: &PortFolder) -> PortCounts {
        let growth = |file: &File| Some((file.counter, self.growth(file.counter)?));
        let saturated = self.0.iter().filter(|file| file.maximum == Some(file.last));
        PortCounts {
            device: folder.device.clone(),
            port: folder.port,
            growth: self.0.iter().filter_map(growth).collect(),
            saturated: saturated.map(|file| file.counter).collect(),
        }
    }
}

/// Totals under the driver's own names.
pub fn all_totals(folder: &PortFolder) -> BTreeMap<String, u64> {
    let files = ["counters", "hw_counters"].map(|name| host::named_entries(folder.path(name)));
    let totals = files
        .into_iter()
        .flatten()
        .filter_map(|(name, path)| Some((name, host::value(path)?)));
    // `lifespan` is no counter: it says how long the driver caches them.
    totals.filter(|(name, _)| name != "lifespan").collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use fabwrap_testing::tree;

    /// The growth of the one counter in a file that holds these values in turn, and whether it is saturated.
    fn follow(name: &str, values: &[&str]) -> Option<(Counter, u64, bool)> {
        let root = tree(&[(&format!("class/infiniband/d/ports/1/{name}"), values[0])]);
        let folder = PortFolder::new(root.path(), "d", 1);
        let mut counters = Counters::start(&folder);
        for value in values {
            fs::write(folder.path(name), value).unwrap();
            counters.sample(|_| true);
        }
        let counts = counters.counts(&folder);
        counts
            .growth
            .into_iter()
            .next()
            .map(|(counter, growth)| (counter, growth, counts.saturated.contains(&counter)))
    }

    #[test]
    fn only_growth_counts_in_the_right_unit() {
        assert_eq!(
            follow("counters/symbol_error", &["60000\n", "60000\n"]),
            Some((SymbolErrors, 0, false))
        );
        assert_eq!(
            follow("counters/port_xmit_data", &["4294967000", "4294968000"]),
            Some((BytesSent, 4000, false))
        );
        assert_eq!(
            follow("counters_ext/port_rcv_data_64", &["1", "3"]),
            Some((BytesReceived, 8, false))
        );
        assert_eq!(
            follow("hw_counters/tx_bytes", &["1", "3"]),
            Some((BytesSent, 2, false))
        );
    }

    #[test]
    fn a_reset_a_wrap_and_saturation_are_told_apart() {
        assert_eq!(
            follow("hw_counters/sq_num_to", &["900", "910", "3", "5"]),
            Some((Retransmits, 12, false))
        );
        assert_eq!(
            follow("hw_counters/local_ack_timeout_err", &["4294967290", "4"]),
            Some((Retransmits, 10, false))
        );
        assert_eq!(
            follow("counters/port_xmit_wait", &["4294967290", "4"]),
            Some((TransmitWaits, 0, false))
        );
        assert_eq!(
            follow("counters/link_downed", &["254", "255"]),
            Some((LinkDowns, 1, true))
        );
    }

    #[test]
    fn what_cannot_be_read_is_not_zero() {
        assert_eq!(follow("counters/symbol_error", &["N/A (no PMA)"]), None);
        assert_eq!(
            follow("counters/symbol_error", &["5", "", "7"]),
            Some((SymbolErrors, 2, false))
        );
    }
}
