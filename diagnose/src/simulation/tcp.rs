//! The imagined job's TCP sockets. Each host has `lo`, `eth0` and the same address on `docker0`.

use std::net::{IpAddr, SocketAddr};

use super::*;

pub const BRIDGE: [u8; 4] = [172, 17, 0, 1];
pub const PORT: u16 = 29500;

pub fn ip(rank: usize) -> IpAddr {
    Ipv4Addr::from_bits(0xc000_0201 + rank as u32).into()
}

fn socket(peer: usize) -> SocketId {
    SocketId(peer as u32)
}

impl Simulation {
    pub fn tcp(&mut self, rank: usize, event: TcpEvent) -> &mut Self {
        self.log(rank, NodeEvent::Tcp(event))
    }

    pub fn interfaces(&mut self, rank: usize, more: &[(&str, IpAddr)]) -> &mut Self {
        let usual = [
            ("lo", Ipv4Addr::LOCALHOST.into()),
            ("docker0", BRIDGE.into()),
            ("eth0", ip(rank)),
        ];
        let addresses = usual
            .iter()
            .chain(more)
            .map(|&(name, address)| InterfaceAddress {
                interface: name.into(),
                address,
                prefix: 24,
            });
        let network = Network {
            stack: None,
            addresses: addresses.collect(),
        };
        self.tcp(rank, TcpEvent::Network(network))
    }

    pub fn socket(
        &mut self,
        rank: usize,
        id: usize,
        state: SocketState,
        [local, remote]: [SocketAddr; 2],
    ) -> &mut Self {
        if self.node(rank).tcp.network.addresses.is_empty() {
            self.interfaces(rank, &[]);
        }
        let socket = Socket {
            id: socket(id),
            process: PROCESS,
            state,
            since: self.now,
            local,
            remote,
        };
        self.tcp(rank, TcpEvent::Socket(socket))
    }

    pub fn listens(&mut self, rank: usize, address: impl Into<IpAddr>) -> &mut Self {
        let ends = [
            (address.into(), PORT).into(),
            (Ipv4Addr::UNSPECIFIED, 0).into(),
        ];
        let id = 1000 + self.node(rank).tcp.sockets.len();
        self.socket(rank, id, SocketState::Listening, ends)
    }

    /// Gives the socket this number.
    pub fn dials(&mut self, rank: usize, id: usize, address: impl Into<IpAddr>) -> &mut Self {
        let ends = [
            (ip(rank), 40_000 + id as u16).into(),
            (address.into(), PORT).into(),
        ];
        self.socket(rank, id, SocketState::Connecting, ends)
    }

    pub fn closes(&mut self, rank: usize, id: usize) -> &mut Self {
        self.tcp(rank, TcpEvent::Closed(vec![(socket(id), self.now)]))
    }

    /// Each socket has its peer's number.
    pub fn tcp_mesh(&mut self) -> &mut Self {
        let end = |own: usize, peer: usize| SocketAddr::from((ip(own), 50_000 + peer as u16));
        for from in 0..self.hosts.len() {
            for to in (0..self.hosts.len()).filter(|&to| to != from) {
                self.socket(from, to, SocketState::Open, [end(from, to), end(to, from)]);
            }
        }
        self
    }

    /// Changes the counts of each socket of the mesh.
    pub fn tcp_counts(&mut self, change: impl Fn(usize, usize, &mut SocketCounts)) -> &mut Self {
        for from in 0..self.hosts.len() {
            let counts = self.node(from).tcp.sockets.iter().map(|(&id, socket)| {
                let mut counts = socket.counts;
                change(from, id.0 as usize, &mut counts);
                (id, counts)
            });
            let event = TcpEvent::Counts(counts.collect());
            self.tcp(from, event);
        }
        self
    }

    /// From now on.
    pub fn blocked(&mut self, from: usize, to: usize, why: Blocked) -> &mut Self {
        let blockage = Blockage {
            socket: socket(to),
            why,
            since: self.now,
            bytes: 4096,
            attempts: 4,
        };
        self.tcp(from, TcpEvent::Blocked(blockage))
    }

    /// Changes what the rank has to use RDMA with, which starts as all that it needs.
    pub fn access(&mut self, rank: usize, change: impl FnOnce(&mut RdmaAccess)) -> &mut Self {
        let device = RdmaDevice {
            name: "ibp1s0".into(),
            driver: Some("mlx5_core".into()),
            is_active: true,
            node: DeviceNode::Usable,
        };
        let mut access = RdmaAccess {
            process: PROCESS,
            devices: Some(vec![device]),
            libraries: ["libibverbs.so.1", "libmpi.so.40", "libucp.so.0"]
                .map(String::from)
                .into(),
            providers: vec!["mlx5".into()],
        };
        change(&mut access);
        self.tcp(rank, TcpEvent::Access(access))
    }
}
