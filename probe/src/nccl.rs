//! Chooses ports, class and GID as NCCL would on this host, unless an option says otherwise.

use std::collections::BTreeMap;

use fabwrap_diagnose::settings::integer;
use fabwrap_node::addresses::network;
use fabwrap_node::setting_files::{Reader, Search};
use fabwrap_record::log::{Gid, GidEntry, Link, PortFacts};

use super::Options;

#[derive(Default)]
pub struct Settings {
    /// In the form of `NCCL_IB_HCA`.
    pub devices: Option<String>,
    pub class: u8,
    pub service_level: u8,
    pub key_index: u16,
    pub mtu: Option<u32>,
    /// An option holds for any port, and `NCCL_IB_GID_INDEX` only for RoCE.
    gid_option: Option<u8>,
    gid_variable: Option<u8>,
    wants_ipv6: bool,
    wants_version_1: bool,
    /// With the number of leading bits that count, of 128.
    range: Option<(Gid, u8)>,
}

impl Settings {
    pub fn read(variables: BTreeMap<String, String>, options: &Options) -> Self {
        let search = Search {
            variables,
            working_folder: std::env::current_dir().unwrap_or_default(),
            libraries: Vec::new(),
        };
        let files = search.read(&[Reader::Nccl]);
        let own = Self::of(|name| {
            let in_files = || files.iter().find_map(|it| Some(&it.values.get(name)?.1));
            search.variables.get(name).or_else(in_files).cloned()
        });
        Self {
            devices: options.devices.clone().or(own.devices),
            class: options.class.unwrap_or(own.class),
            service_level: options.service_level.unwrap_or(own.service_level),
            mtu: options.mtu,
            gid_option: options.gid_index,
            ..own
        }
    }

    fn of(value: impl Fn(&str) -> Option<String>) -> Self {
        // NCCL falls back to its default for a value that is no number, and truncates a large one.
        let number = |name| integer(&value(name)?).filter(|&number| number >= 0);
        let wants_ipv6 = value("NCCL_IB_ADDR_FAMILY").is_some_and(|it| it == "AF_INET6");
        let is_range = |text: &String| text.contains('/') && text.contains(':') == wants_ipv6;
        Self {
            devices: value("NCCL_IB_HCA").filter(|list| !list.is_empty()),
            class: number("NCCL_IB_TC").unwrap_or(0) as u8,
            service_level: number("NCCL_IB_SL").unwrap_or(0) as u8,
            key_index: number("NCCL_IB_PKEY").unwrap_or(0) as u16,
            gid_variable: number("NCCL_IB_GID_INDEX").map(|index| index as u8),
            wants_ipv6,
            wants_version_1: number("NCCL_IB_ROCE_VERSION_NUM") == Some(1),
            range: value("NCCL_IB_ADDR_RANGE")
                .filter(is_range)
                .and_then(|text| network(&text)),
            ..Self::default()
        }
    }

    pub fn wants(&self, device: &str, port: u8) -> bool {
        let list = self.devices.as_deref().unwrap_or_default();
        let (is_inverted, list) = list
            .strip_prefix('^')
            .map_or((false, list), |it| (true, it));
        let (is_exact, list) = list
            .strip_prefix('=')
            .map_or((false, list), |it| (true, it));
        let entries = list.split(',').map(|entry| entry.split(':'));
        let entries = entries.filter_map(|mut fields| {
            let name = fields.next().filter(|name| !name.is_empty())?;
            Some((name, fields.next().and_then(|it| it.parse::<u8>().ok())))
        });
        let entries = Vec::from_iter(entries);
        let is_listed = entries.iter().any(|&(name, number)| {
            let is_device = device == name || (!is_exact && device.starts_with(name));
            is_device && number.is_none_or(|number| number == port)
        });
        (is_listed || entries.is_empty()) != is_inverted
    }

    /// The table's entry at this index may be empty.
    pub fn gid_index(&self, port: &PortFacts) -> u8 {
        let for_roce = || {
            let is_roce = port.link == Some(Link::Ethernet);
            is_roce.then(|| self.gid_variable.unwrap_or_else(|| self.search(&port.gids)))
        };
        self.gid_option.or_else(for_roce).unwrap_or(0)
    }

    /// Of the entries in the wanted family and range, the first routable one of the wanted version.
    fn search(&self, table: &[GidEntry]) -> u8 {
        let version = Some(if self.wants_version_1 { 1 } else { 2 });
        let is_in_family = |it: &GidEntry| it.gid.0.to_ipv4_mapped().is_none() == self.wants_ipv6;
        let is_eligible = |it: &&GidEntry| {
            let is_in_range = self.range.is_none_or(|(network, bits)| {
                (network.0.to_bits() ^ it.gid.0.to_bits()).leading_zeros() >= bits.into()
            });
            is_in_family(it) && is_in_range
        };
        let is_best = |it: &&GidEntry| it.version == version && !it.gid.0.is_unicast_link_local();
        let mut eligible = table.iter().filter(is_eligible);
        let best = eligible.clone().find(is_best).or_else(|| eligible.next());
        best.map_or(0, |entry| entry.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(line: &str) -> Settings {
        let pairs = line.split(' ').filter_map(|word| word.split_once('='));
        let values = BTreeMap::from_iter(pairs);
        Settings::of(|name| Some(values.get(name.strip_prefix("NCCL_IB_")?)?.to_string()))
    }

    #[test]
    fn devices_are_chosen_by_prefix_name_and_port() {
        let ports = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_10", 1), ("irdma0", 1)];
        for (list, wanted) in [
            ("", [true, true, true, true]),
            ("mlx5_1", [true, true, true, false]),
            ("=mlx5_1", [true, true, false, false]),
            ("mlx5_1:2,irdma", [false, true, false, true]),
            ("^=mlx5_1:1,,", [false, true, true, true]),
        ] {
            let settings = settings(&format!("HCA={list}"));
            let found = ports.map(|(device, port)| settings.wants(device, port));
            assert_eq!(found, wanted, "{list}");
        }
    }

    #[test]
    fn the_gid_is_the_first_routable_one_unless_a_setting_narrows_it() {
        let addresses = ["fe80::1", "::ffff:10.0.0.1", "::ffff:10.0.1.1", "fd00::1"];
        let gids = (0..8).map(|index| GidEntry {
            index,
            gid: Gid(addresses[usize::from(index / 2)].parse().unwrap()),
            version: Some(1 + index % 2),
        });
        let mut port = PortFacts {
            link: Some(Link::Ethernet),
            gids: gids.collect(),
            ..PortFacts::default()
        };
        for (line, index) in [
            ("", 3),
            ("GID_INDEX=-1", 3),
            ("GID_INDEX=9", 9),
            ("ROCE_VERSION_NUM=1", 2),
            ("ADDR_RANGE=10.0.1.0/24", 5),
            ("ADDR_RANGE=10.9.0.0/16", 0),
            ("ADDR_RANGE=10.0.1.0/33", 3),
            ("ADDR_FAMILY=AF_INET6", 7),
        ] {
            assert_eq!(settings(line).gid_index(&port), index, "{line}");
        }
        port.link = Some(Link::InfiniBand);
        assert_eq!(settings("GID_INDEX=3").gid_index(&port), 0);
    }
}
