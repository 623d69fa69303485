//! Brings the ranks together without MPI: rank 0 listens, and says where in the job folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fabwrap_diagnose::text;
use fabwrap_node::{addresses, host, limits};
use fabwrap_record::log::Rank;
use fabwrap_record::log::probe::ProbedHost;
use fabwrap_store::folder;
use nix::net::if_::InterfaceFlags;
use serde::{Deserialize, Serialize};

use super::control::Connection;

const CONNECTING: Duration = Duration::from_secs(2);
const GREETING: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
/// Thousands of ranks may be looking at the file.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Serialize, Deserialize)]
pub struct Hello {
    pub rank: Rank,
    pub host: ProbedHost,
    /// Of its worker.
    pub pid: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Contact {
    host: String,
    addresses: Vec<IpAddr>,
    port: u16,
    /// Rank 0 says this first, since a private address may lead each host somewhere else.
    greeting: String,
    /// Shows that a caller can read the job folder.
    password: String,
}

/// The file that says how to contact rank 0.
pub struct Rendezvous(PathBuf);

/// Rank 0's side.
pub struct Server {
    listener: TcpListener,
    contact: Contact,
    file: File,
}

impl Rendezvous {
    pub fn new(job_folder: &Path, step: Option<&str>) -> Self {
        let step = folder::file_name(step.unwrap_or("launch"));
        Self(job_folder.join(format!("{}{step}", folder::RENDEZVOUS_PREFIX)))
    }

    /// Whoever comes first makes it: NFS would remember for a minute that it was missing.
    fn open(&self) -> Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        options.open(&self.0).with_context(|| {
            let path = self.0.display();
            format!("cannot open {path}; the probe needs a job folder that all hosts share")
        })
    }

    pub fn listen(&self, address: Option<IpAddr>) -> Result<Server> {
        // A connection for each rank.
        limits::raise_own_descriptors();
        let any = [Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()];
        let wanted = address.map_or(any.to_vec(), |address| vec![address]);
        let wanted = Vec::from_iter(wanted.into_iter().map(|it| SocketAddr::new(it, 0)));
        let listener = TcpListener::bind(&wanted[..])
            .with_context(|| format!("rank 0 cannot listen on {}", wanted[0].ip()))?;
        listener.set_nonblocking(true)?;
        let mut all = own_addresses();
        all.push(Ipv4Addr::LOCALHOST.into());
        let chosen = address.filter(|it| !it.is_unspecified());
        let contact = Contact {
            host: host::name(),
            addresses: chosen.map_or(all, |address| vec![address]),
            port: listener.local_addr()?.port(),
            greeting: random_word()?,
            password: random_word()?,
        };
        let mut file = self.open()?;
        file.set_len(0)?;
        file.write_all(&serde_json::to_vec(&contact)?)?;
        file.sync_all()?;
        Ok(Server {
            listener,
            contact,
            file,
        })
    }

    pub fn join(&self, hello: &Hello, wait: Duration) -> Result<Connection> {
        let (began, own, mut pause) = (Instant::now(), own_addresses(), FIRST_PAUSE);
        let mut refusal = None;
        loop {
            let mut bytes = Vec::new();
            self.open()?.read_to_end(&mut bytes)?;
            if let Ok(contact) = serde_json::from_slice::<Contact>(&bytes) {
                match contact.connect(hello, &own) {
                    Ok(connection) => return Ok(connection),
                    Err(error) => refusal = Some(error),
                }
            }
            if began.elapsed() >= wait {
                break;
            }
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        let wait = text::duration(wait);
        match refusal {
            Some(error) => bail!("after {wait}, {error:#}; see --listen"),
            None => bail!(
                "rank 0 has not published its address within {wait}: it has not started, it has gone on without this rank, or the hosts do not share {}",
                self.0.parent().unwrap_or(&self.0).display()
            ),
        }
    }
}

impl Contact {
    fn connect(&self, hello: &Hello, own: &[IpAddr]) -> Result<Connection> {
        // An address that this host has too leads to rank 0 only if that runs here.
        let mut addresses = self.addresses.clone();
        addresses.sort_by_key(|it| it.is_loopback() || own.contains(it));
        let mut failures = Vec::new();
        for address in addresses {
            let address = SocketAddr::new(address, self.port);
            match self.connect_to(address, hello) {
                Ok(connection) => return Ok(connection),
                Err(error) => failures.push(format!("{address}: {error}")),
            }
        }
        let failures = text::at_most(3, "failure", failures).join(", ");
        bail!("rank 0 on {} cannot be reached ({failures})", self.host)
    }

    fn connect_to(&self, address: SocketAddr, hello: &Hello) -> Result<Connection> {
        let mut connection = Connection::new(TcpStream::connect_timeout(&address, CONNECTING)?)?;
        let greeting: String = connection.receive(GREETING)?;
        ensure!(greeting == self.greeting, "something else answers");
        connection.send(&(&self.password, hello))?;
        Ok(connection)
    }

    fn admit(&self, stream: TcpStream) -> Option<(Hello, Connection)> {
        let mut connection = Connection::new(stream).ok()?;
        connection.send(&self.greeting).ok()?;
        let (password, hello): (String, Hello) = connection.receive(GREETING).ok()?;
        (password == self.password).then_some((hello, connection))
    }
}

impl Server {
    /// Waits for `size` ranks, and returns those that connect in time.
    pub fn gather(self, size: u32, wait: Duration) -> BTreeMap<Rank, (Hello, Connection)> {
        let (began, (sender, arrivals)) = (Instant::now(), channel());
        let mut ranks = BTreeMap::new();
        while ranks.len() < size as usize && began.elapsed() < wait {
            // A thread for each, so that a caller who says nothing holds up nobody.
            for stream in self.listener.incoming().map_while(io::Result::ok) {
                let (contact, sender) = (self.contact.clone(), sender.clone());
                let admit = move || contact.admit(stream).map(|it| sender.send(it).is_ok());
                let _ = thread::Builder::new().spawn(admit);
            }
            let first = arrivals.recv_timeout(FIRST_PAUSE);
            let new = first.into_iter().chain(arrivals.try_iter());
            let new = new.filter(|(hello, _)| hello.rank.0 < size);
            ranks.extend(new.map(|(hello, connection)| (hello.rank, (hello, connection))));
        }
        let _ = self.file.set_len(0);
        ranks
    }
}

fn random_word() -> Result<String> {
    let mut bytes = [0; 16];
    let read = File::open("/dev/urandom").and_then(|mut it| it.read_exact(&mut bytes));
    read.context("cannot read /dev/urandom")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

/// Addresses outside the fabric come first, since the fabric may be broken and will be congested.
fn own_addresses() -> Vec<IpAddr> {
    let mut all = Vec::from_iter(addresses::own(InterfaceFlags::IFF_RUNNING));
    all.retain(|it| !it.address.is_loopback());
    all.sort_by_cached_key(|it| {
        let device = format!("class/net/{}/device/infiniband", it.interface);
        let is_fabric = host::sysfs().join(device).exists();
        (is_fabric, it.address)
    });
    all.into_iter().map(|it| it.address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_caller_and_one_without_the_password_neither_join_nor_hold_up_a_rank() {
        let folder = tempfile::tempdir().unwrap();
        let rendezvous = Rendezvous::new(folder.path(), None);
        let server = rendezvous.listen(Some(Ipv4Addr::LOCALHOST.into())).unwrap();
        let hello = |pid| Hello {
            rank: Rank(0),
            host: ProbedHost::default(),
            pid,
        };
        let stale = Contact {
            password: "another".into(),
            ..server.contact.clone()
        };
        let (_silent, wait) = (
            TcpStream::connect(server.listener.local_addr().unwrap()),
            Duration::from_secs(60),
        );
        thread::scope(|scope| {
            let ranks = scope.spawn(|| server.gather(1, wait));
            let mut refused = stale.connect(&hello(1), &[]).unwrap();
            assert!(refused.receive::<String>(wait).is_err());
            let _connection = rendezvous.join(&hello(2), wait).unwrap();
            assert_eq!(ranks.join().unwrap()[&Rank(0)].0.pid, 2);
        });
    }
}
