//! Prints what NVML says, one `fabwrap_node::gpu::Message` a line, and decides nothing.
//!
//! It is a program of its own since any call of NVML may block for ever, despite SIGKILL, and since
//! the fabwrap binary is static and cannot load the library. `launcher/build/` builds it with
//! `--cfg fabwrap_shim`.
#![cfg_attr(not(fabwrap_shim), allow(dead_code))]

mod gpu;
mod raw;

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{EventSet, Nvml};
use serde_json::{Value, json};

use gpu::Gpu;

/// Between readings of the clocks. `fabwrap_node::gpu::PERIOD` is the same.
const PERIOD: Duration = Duration::from_secs(2);
/// Between readings of the counters and links, which are some fifty requests for each GPU.
const LONG_PERIOD: Duration = Duration::from_secs(30);
/// A driver that is slow over those is asked less often, down to this.
const LONGEST_PERIOD: Duration = Duration::from_secs(300);
/// The pause after such a reading is this many times as long as the reading took.
const PAUSE_FACTOR: u32 = 500;
/// Ranks take their GPUs in this time, so the processes are listed as often as the driver's speed allows.
const START_UP: Duration = Duration::from_secs(90);
const START_UP_PAUSE_FACTOR: u32 = 100;
/// One bad kernel raises the same Xid hundreds of times.
const REPEAT_GAP: Duration = Duration::from_secs(5);

#[cfg(fabwrap_shim)]
#[unsafe(no_mangle)]
extern "C" fn main() -> libc::c_int {
    // SAFETY: plain integers and a string that lasts.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"fabwrap-nvml".as_ptr());
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
    }
    let Err(error) = watch();
    print(json!({ "failed": format!("NVML says: {error}") }));
    1
}

fn print(message: Value) {
    if writeln!(std::io::stdout(), "{message}").is_err() {
        std::process::exit(0);
    }
}

fn watch() -> Result<std::convert::Infallible, NvmlError> {
    let nvml = Nvml::init()?;
    let mut gpus = Vec::from_iter((0..nvml.device_count()?).filter_map(|id| Gpu::open(&nvml, id)));
    let mut events = Events::register(&nvml, &mut gpus);
    let started = Instant::now();
    let (mut full_at, mut list_at) = (started, started);
    let mut has_news = false;
    loop {
        let began = Instant::now();
        let is_due = began >= full_at;
        let lists_users = (list_at..started + START_UP).contains(&began);
        let is_full = is_due || has_news;
        let samples = gpus.iter_mut().map(|it| it.sample(is_full, lists_users));
        print(json!({ "samples": Value::from_iter(samples) }));
        if is_due {
            let rest = (began.elapsed() * PAUSE_FACTOR).clamp(LONG_PERIOD, LONGEST_PERIOD);
            full_at = Instant::now() + rest;
        } else if lists_users {
            list_at = Instant::now() + began.elapsed() * START_UP_PAUSE_FACTOR;
        }
        has_news = events.listen(&gpus, Instant::now() + PERIOD);
    }
}

struct Events<'n> {
    set: Option<EventSet<'n>>,
    /// By GPU and Xid.
    printed: BTreeMap<(u32, u64), Instant>,
    has_failed: bool,
}

impl<'n> Events<'n> {
    /// Earlier events are lost.
    fn register(nvml: &'n Nvml, gpus: &mut [Gpu<'n>]) -> Self {
        const XIDS: EventTypes = EventTypes::CRITICAL_XID_ERROR;
        let register = |set, gpu: &Gpu<'n>| gpu.device.as_ref()?.register_events(XIDS, set).ok();
        let mut set = nvml.create_event_set().ok();
        for gpu in &mut *gpus {
            // A failed registration destroys the whole set, so each GPU is first tried on a set of its own.
            let trial = nvml.create_event_set().ok();
            gpu.reports_xids = trial.and_then(|it| register(it, gpu)).is_some();
            if gpu.reports_xids {
                set = set.and_then(|it| register(it, gpu));
            }
        }
        for gpu in &mut *gpus {
            gpu.reports_xids &= set.is_some();
        }
        Self {
            set: set.filter(|_| gpus.iter().any(|it| it.reports_xids)),
            printed: BTreeMap::new(),
            has_failed: false,
        }
    }

    /// Prints Xids until `until`. Returns true early on a new Xid, and on the first failed wait.
    fn listen(&mut self, gpus: &[Gpu], until: Instant) -> bool {
        let left = || until.saturating_duration_since(Instant::now());
        while let Some(set) = self.set.as_ref().filter(|_| !left().is_zero()) {
            let event = match set.wait(left().as_millis() as u32 + 1) {
                Ok(event) => event,
                // Also after a signal.
                Err(NvmlError::Timeout) => break,
                // With a lost GPU every wait fails at once.
                Err(_) if std::mem::replace(&mut self.has_failed, true) => break,
                Err(_) => return true,
            };
            let gpu = gpus.iter().find(|it| it.is(&event.device));
            if let (Some(gpu), Some(XidError::Value(xid))) = (gpu, event.event_data) {
                let before = self.printed.get(&(gpu.id, xid)).copied();
                if before.is_none_or(|at| at.elapsed() >= REPEAT_GAP) {
                    self.printed.insert((gpu.id, xid), Instant::now());
                    print(json!({ "xid": [gpu.id, xid] }));
                }
                if before.is_none() {
                    return true;
                }
            }
        }
        std::thread::sleep(left());
        false
    }
}
