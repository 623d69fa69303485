//! Bounds the wait for files that a job can do without.

use std::sync::mpsc::channel;
use std::time::Duration;

use nix::sys::signal::SigSet;

/// `None` if `work` takes longer than `limit`. It then goes on, on a thread that takes no signal.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, receiver) = channel();
    let thread = std::thread::Builder::new().spawn(move || {
        let _ = SigSet::all().thread_block();
        let _ = sender.send(work());
    });
    let thread = thread.ok()?;
    let result = receiver.recv_timeout(limit).ok()?;
    let _ = thread.join();
    Some(result)
}
