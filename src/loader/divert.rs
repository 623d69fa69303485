//! Points an object's references to watched functions at the shim's entry points.

use super::list::Loaded;
use super::object::{Object, Reference, Table};
use super::patch::Patcher;
use super::{Hook, lazy};

/// Doing it twice does no harm.
pub fn references_of(loaded: Loaded, user: &Object) {
    let mut patcher = Patcher::new(user);
    for table in [Table::Addresses, Table::Calls] {
        for reference in user.references(table) {
            // SAFETY: the name is in the object's own table.
            let Some(hook) = (unsafe { Hook::named(reference.raw_name) }) else {
                continue;
            };
            if divert_bound(loaded, hook, reference, &mut patcher).is_none()
                && table == Table::Calls
            {
                lazy::divert(loaded, hook, user, reference);
            }
        }
    }
    patcher.finish();
}

/// The word holds the loader's own answer, whatever the scopes. If it holds anything else, such as
/// null or another tool's hook, it is left alone.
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
