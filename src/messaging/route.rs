//! Names the library, transports and devices that lead to a peer.

use core::ffi::{CStr, c_char};

use fabwrap_record::shared::messaging::ROUTE_BYTES;

use super::{Watch, push};

pub struct RouteText {
    bytes: [u8; ROUTE_BYTES],
    length: usize,
}

impl RouteText {
    pub fn new(library: &CStr) -> Self {
        let (bytes, length) = ([0; ROUTE_BYTES], 0);
        let mut text = Self { bytes, length };
        text.append(library.to_bytes().iter());
        text
    }

    /// A lane that is listed already, or does not fit, is left out.
    ///
    /// # Safety
    /// Each name must be null or a C string.
    pub unsafe fn add(&mut self, transport: *const c_char, device: *const c_char) {
        if transport.is_null() || device.is_null() {
            return;
        }
        // SAFETY: up to the caller.
        let [transport, device] = [transport, device].map(|it| unsafe { CStr::from_ptr(it) });
        let way = (transport.to_bytes().iter().chain(b"/")).chain(device.to_bytes());
        let mut known = self.bytes.split(|&byte| byte == b' ' || byte == 0);
        if !known.any(|it| it.iter().eq(way.clone())) {
            self.append(b" ".iter().chain(way));
        }
    }

    fn append<'a>(&mut self, text: impl Iterator<Item = &'a u8> + Clone) {
        let end = self.length + text.clone().count();
        if let Some(room) = self.bytes.get_mut(self.length..end) {
            room.iter_mut().zip(text).for_each(|(to, from)| *to = *from);
            self.length = end;
        }
    }

    /// Its index among the board's routes.
    pub(super) fn publish(&self, watch: Watch) -> Option<u32> {
        let routes = &watch.board().routes;
        let mut known = (0..).zip(routes.used());
        if let Some((index, _)) = known.find(|(_, it)| it.get().iter().eq(&self.bytes)) {
            return Some(index);
        }
        let (index, route) = watch.or_overflow(push(routes))?;
        route.set(&self.bytes);
        Some(index)
    }
}
