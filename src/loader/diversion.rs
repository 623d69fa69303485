//! Puts an entry point in front of a function that the shim does not export.

use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Release};

use super::list::Loaded;
use super::object::{Object, Table};
use super::references::replace;

pub struct Diversion {
    pub name: &'static CStr,
    pub entry: usize,
    /// Where `entry` finds the real function.
    pub real: &'static AtomicUsize,
}

impl Diversion {
    /// Only for use while no object is half loaded. With two definitions nothing is diverted.
    pub(super) fn apply<'a>(
        &self,
        loaded: Loaded<'a>,
        users: impl Iterator<Item = &'a Object>,
    ) -> Option<()> {
        let library = loaded.only_one_with(self.name)?;
        let real = library.find(self.name)?;
        self.real.store(real, Release);
        // A user that is linked with the library keeps it loaded without the loader's binding.
        for user in users.filter(|user| user.needed().any(|name| library.answers_to(name))) {
            // A call that is bound lazily does not hold the address yet.
            let addresses = user
                .references(Table::Addresses)
                .filter(|it| it.value() == real);
            let references = user.references(Table::Calls).chain(addresses);
            for reference in references.filter(|it| it.name() == Some(self.name)) {
                replace(user, reference, reference.value(), self.entry);
            }
        }
        Some(())
    }
}
