//! Points an object's references to watched functions at the shim's entry points.

use core::ffi::CStr;
use core::sync::atomic::{AtomicUsize, Ordering::Release};

use super::list::Loaded;
use super::object::{Object, Reference, Table};
use super::patch::Patcher;
use super::{Hook, Watched, lazy};
use crate::environment;

/// Doing it twice does no harm.
pub fn references_of(loaded: Loaded, user: &Object) {
    let mut patcher = Patcher::new(user);
    for table in [Table::Addresses, Table::Calls] {
        for reference in user.references(table) {
            // SAFETY: the name is in the object's own table.
            let Some(hook) = (unsafe { Hook::named(reference.raw_name) }) else {
                continue;
            };
            if hook.watched == Watched::Messaging && user.defines(reference.name()) {
                continue;
            }
            if divert_bound(loaded, hook, reference, &mut patcher).is_none()
                && table == Table::Calls
            {
                lazy::divert(loaded, hook, user, reference);
            }
        }
    }
    patcher.finish();
}

/// Points `user`'s references to a function of libc, and nobody else's, at `front`, if it is certain where
/// they lead. `cell` gets that function.
pub fn one_name(
    loaded: Loaded,
    user: &Object,
    name: &CStr,
    cell: &AtomicUsize,
    front: *const (),
) -> Option<()> {
    let real = loaded.all().find_map(|it| it.find(name))?;
    cell.store(real, Release);
    let is_audited = environment::find("LD_AUDIT").is_some();
    let mut patcher = Patcher::new(user);
    for table in [Table::Addresses, Table::Calls] {
        for reference in user.references(table).filter(|it| it.name() == name) {
            let old = reference.value();
            let is_lazy = table == Table::Calls && lazy::leads_to_loader(user, reference);
            if old == real || (is_lazy && !is_audited) {
                patcher.replace(reference.place, old, front as usize);
            }
        }
    }
    patcher.finish();
    Some(())
}

/// For a word that the loader has already bound, so that scopes do not matter. One that holds anything
/// but a library's definition, such as null or another tool's hook, is left alone.
fn divert_bound(
    loaded: Loaded,
    hook: &Hook,
    reference: Reference,
    patcher: &mut Patcher,
) -> Option<()> {
    let real = reference.value();
    let entry = hook.entry_for(loaded, reference.name(), real)?;
    patcher.replace(reference.place, real, entry);
    Some(())
}
