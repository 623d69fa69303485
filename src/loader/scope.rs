//! Works out which library's function an object would have got from the loader.
//!
//! The loader searches the global scope: what came with the program, then what was opened with
//! `RTLD_GLOBAL`. After that it searches, breadth first, the library whose opening brought the
//! object in and all that this one needs.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::ptr::from_ref;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::hook::Hooked;
use super::list::{self, Loaded};
use super::object::Object;

/// How many libraries of a local scope are searched.
const LARGEST_SCOPE: usize = 256;

/// The start of glibc's `_rtld_global`. It is private, so it is checked before use. The public
/// way to the global scope is `dlsym`, which a hooked call may not use.
#[repr(C)]
struct Namespace {
    first: *const Object,
    count: u32,
    global: *const SearchList,
}

#[repr(C)]
struct SearchList {
    objects: *const *const Object,
    count: u32,
}

impl<'a> Loaded<'a> {
    /// The first library with `name` among those behind the shim that came with the program.
    /// Those are global and never unloaded.
    pub fn at_start_with(self, name: &CStr) -> Option<&'a Object> {
        let first = self.behind_shim().find(|it| it.defines(name))?;
        self.came_with_program(first).then_some(first)
    }

    /// The library in which `user` would find `name`. Without a user only global ones count.
    pub(super) fn visible_with(self, name: &CStr, user: Option<&'a Object>) -> Option<&'a Object> {
        let definers = self.behind_shim().filter(|it| it.defines(name));
        definers.clone().next()?;
        (self.first_global(definers)).or_else(|| self.local_with(name, user?))
    }

    /// The library in which `user` found `name` while it was loaded. No later one was global then.
    fn visible_at_load(self, name: &CStr, user: &'a Object) -> Option<&'a Object> {
        let earlier = self.behind_shim().take_while(|&it| it != user);
        let global = self.first_global(earlier.filter(|it| it.defines(name)));
        global.or_else(|| self.local_with(name, user))
    }

    /// The library for a reference that was bound while `user` was loaded.
    pub(super) fn serving_at_load(self, name: &CStr, user: &'a Object) -> Option<&'a Object> {
        let among_rivals = (self.has_rivals_for(name)).then(|| self.visible_at_load(name, user));
        (among_rivals.flatten()).or_else(|| self.serving(name, user))
    }

    /// The library for a call that `user` makes, which must go somewhere.
    pub(super) fn serving(self, name: &CStr, user: &'a Object) -> Option<&'a Object> {
        let among_rivals = (self.has_rivals_for(name)).then(|| self.visible_with(name, Some(user)));
        (among_rivals.flatten()).or_else(|| self.behind_shim().find(|it| it.defines(name)))
    }

    pub(super) fn has_rivals_for(self, name: &CStr) -> bool {
        self.behind_shim().filter(|it| it.defines(name)).count() > 1
    }

    /// Whether the loader would have left a weak reference of `user` to `name` null.
    pub(super) fn hides(self, name: &CStr, user: &'a Object) -> bool {
        if !self.behind_shim().any(|it| it.defines(name)) {
            return true;
        }
        match self.came_with_program(user) {
            true => self.at_start_with(name).is_none(),
            false => self.global_scope().is_some() && self.visible_at_load(name, user).is_none(),
        }
    }

    /// The loader keeps a global library for as long as those whom it has bound to it, but does not
    /// know of the shim's bindings. The shim can only keep it for good, so it does that sparingly.
    ///
    /// libibverbs must not outlive its user: its providers would go, and stay in its list of
    /// drivers. Only for use under [`list::between_loads`].
    pub(super) fn keep_for(self, user: &'a Object, hook: Hooked, library: &Object) {
        let is_linked = || self.first_linked(user, |it| it == library).is_some();
        if matches!(hook, Hooked::Call(..)) && !is_linked() {
            self.keep_if_global(library);
        }
    }

    /// Keeps it for good. Only for use under [`list::between_loads`].
    pub(super) fn keep_if_global(self, library: &Object) -> Option<()> {
        type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
        self.global_position(library)?;
        // Importing `dlopen` would tie the shim to the glibc that it was built with.
        let dlopen = list::library_with(c"dlinfo")?.find(c"dlopen")?;
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: that is the function's type, and the path is the loader's own.
        unsafe { transmute::<usize, Dlopen>(dlopen)(library.path, flags) };
        Some(())
    }

    /// Constructors that run before the shim's can open libraries, so these cannot just be
    /// counted at start. They are the list up to the loader, and all that is needed from there.
    pub(super) fn came_with_program(self, object: &Object) -> bool {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        if COUNT.load(Relaxed) == 0 {
            let loader = self.loader();
            let certain = self.all().position(|it| Some(it) == loader).unwrap_or(0) + 1;
            let rest = self.all().skip(certain);
            let needed = rest.take_while(|it| self.first_to_need(it).is_some());
            COUNT.store(certain + needed.count(), Relaxed);
        }
        self.all().take(COUNT.load(Relaxed)).any(|it| it == object)
    }

    fn first_global(self, objects: impl Iterator<Item = &'a Object>) -> Option<&'a Object> {
        let global = objects.filter_map(|it| Some((self.global_position(it)?, it)));
        Some(global.min_by_key(|&(position, _)| position)?.1)
    }

    fn global_position(self, object: &Object) -> Option<usize> {
        match self.global_scope() {
            Some(mut scope) => scope.position(|it| it == from_ref(object)),
            None => self.came_with_program(object).then_some(0),
        }
    }

    /// Another thread may be adding to it, so the entries are only good for comparing.
    fn global_scope(self) -> Option<impl Iterator<Item = *const Object>> {
        let program = from_ref(self.all().next()?);
        let namespace = self.loader()?.find(c"_rtld_global")? as *const Namespace;
        // SAFETY: the variable is far larger than its start, and the list is followed only if it
        // is part of the program's own entry, as expected. glibc makes room before it counts up.
        unsafe {
            let Namespace { first, global, .. } = namespace.read_volatile();
            if first != program || (global as usize).wrapping_sub(program as usize) > 2048 {
                return None;
            }
            let count = (&raw const (*global).count).read_volatile() as usize;
            let entry = move |at| {
                let objects = (&raw const (*global).objects).read_volatile();
                objects.add(at).read_volatile()
            };
            Some((0..count).map(entry))
        }
    }

    fn local_with(self, name: &CStr, user: &'a Object) -> Option<&'a Object> {
        let opened = core::iter::successors(Some(user), |it| self.first_to_need(it)).last()?;
        // What came with the program is global, and has been searched.
        self.first_linked(opened, |it| it.defines(name) && !self.came_with_program(it))
    }

    /// Searches `root` and all that it needs, breadth first.
    fn first_linked(
        self,
        root: &'a Object,
        wanted: impl Fn(&Object) -> bool,
    ) -> Option<&'a Object> {
        let mut queue = [None; LARGEST_SCOPE];
        *queue.first_mut()? = Some(root);
        for at in 0..LARGEST_SCOPE {
            let object = (*queue.get(at)?)?;
            if wanted(object) {
                return Some(object);
            }
            for needed in object.needed().filter_map(|it| self.answering_to(it)) {
                let mut places = queue.iter_mut();
                if let Some(place) = places.find(|place| place.is_none_or(|it| it == needed)) {
                    *place = Some(needed);
                }
            }
        }
        None
    }

    /// The earlier object for whose sake `library` was loaded.
    fn first_to_need(self, library: &Object) -> Option<&'a Object> {
        let means_it = |name| library.answers_to(name) && self.answering_to(name) == Some(library);
        let mut earlier = self.all().take_while(|&it| it != library);
        earlier.find(|it| it.needed().any(means_it))
    }

    fn answering_to(self, name: &CStr) -> Option<&'a Object> {
        self.all().find(|it| it.answers_to(name))
    }
}
