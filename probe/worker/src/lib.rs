//! The part of `fabwrap probe` that touches verbs. It does what [`orders`] say, and decides nothing.
//!
//! The fabwrap binary is static, so it can neither load libibverbs nor be watched by the shim. It
//! carries this program instead, which like the shim needs only libc at GLIBC_2.17 or older.
//!
//! `launcher/build/` builds the program with `--cfg fabwrap_shim`. Without that this is an ordinary
//! crate, from which the launcher takes the orders.
#![cfg_attr(fabwrap_shim, no_std)]
#![cfg_attr(not(fabwrap_shim), allow(dead_code))]

mod abi;
mod connection;
mod library;
pub mod orders;
mod port;
mod traffic;

use library::Library;
use orders::{Answer, Call, Failure, Order, SLOTS};
use port::Port;

/// Trouble is the probe's to report, so this rank never fails.
#[cfg(fabwrap_shim)]
#[unsafe(no_mangle)]
extern "C" fn main() -> libc::c_int {
    serve();
    0
}

#[cfg(fabwrap_shim)]
#[panic_handler]
fn on_panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

/// Returns when the other end has closed the socket that is standard input.
fn serve() {
    let (library, mut port) = (Library::load(), None);
    // SAFETY: the other end is the binary that carries this program, and sends only orders.
    while let Some(order) = unsafe { orders::receive(libc::STDIN_FILENO) } {
        let answer = match &library {
            Ok(library) => execute(order, library, &mut port),
            Err(failure) => Err(*failure),
        };
        orders::send(libc::STDIN_FILENO, &answer.unwrap_or_else(Answer::Failed));
    }
}

fn execute<'l>(
    order: Order,
    library: &'l Library,
    open: &mut Option<Port<'l>>,
) -> Result<Answer, Failure> {
    const OUT_OF_ORDER: Failure = Call::Order.failed(libc::EINVAL);
    let known = |slot: u16| {
        Some(usize::from(slot))
            .filter(|&slot| slot < SLOTS)
            .ok_or(OUT_OF_ORDER)
    };
    if let Order::Open(wanted) = order {
        // Only one port's memory is pinned at a time.
        *open = None;
        let port = open.insert(Port::new(library));
        return port.open(&wanted).map(Answer::Opened);
    }
    let port = open.as_mut().filter(|port| port.is_open());
    let port = port.ok_or(OUT_OF_ORDER)?;
    match order {
        Order::Open(_) => Err(OUT_OF_ORDER),
        Order::Create(slot) => port.create(known(slot)?).map(Answer::Created),
        Order::Connect(slot, path) => port.connect(known(slot)?, &path).map(|()| Answer::Done),
        Order::Choose(slot) => {
            port.connections[known(slot)?].is_chosen = true;
            Ok(Answer::Done)
        }
        Order::Stream(stream) => {
            traffic::stream(port, &stream);
            Ok(Answer::Done)
        }
        Order::Tell(slot) => Ok(Answer::Streamed(port.connections[known(slot)?].flow)),
        Order::Echo(slot, echo) => Ok(Answer::Echoed(traffic::echo(port, known(slot)?, &echo))),
    }
}
