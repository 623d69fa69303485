//! Works out which library's function a caller would have got from the loader.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::{transmute, zeroed};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::dlsym;
use super::symbols::{self, Object, behind_shim, with_list_locked};

/// How many objects behind the shim came with the program. Those are global and never unloaded.
static LOADED_AT_START: AtomicUsize = AtomicUsize::new(0);

/// An object that stays loaded.
#[derive(Clone, Copy)]
pub struct Library(&'static Object);

impl Library {
    pub fn at_start_with(name: &CStr) -> Option<Self> {
        // SAFETY: only objects that are never unloaded are visited.
        let objects = unsafe { behind_shim() }.take(LOADED_AT_START.load(Relaxed));
        objects.map(Self).find(|it| it.find(name).is_some())
    }

    pub fn find(self, name: &CStr) -> Option<usize> {
        // SAFETY: the object is loaded.
        unsafe { self.0.find(name) }
    }

    pub fn file_name(self) -> &'static [u8] {
        // SAFETY: the loader gives each object a path, if only an empty one.
        let path = unsafe { CStr::from_ptr(self.0.name) }.to_bytes();
        path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
    }
}

pub fn note_start() {
    // SAFETY: no object is unloaded while the list is locked.
    let count = with_list_locked(&|| Some(unsafe { behind_shim() }.count()));
    LOADED_AT_START.store(count.unwrap_or(0), Relaxed);
}

pub fn definition_at_start(name: &CStr) -> Option<usize> {
    Library::at_start_with(name)?.find(name)
}

/// The definition among the objects that `dlopen` has added, as seen from the code at `caller`.
pub fn later_definition(name: &CStr, caller: usize) -> Option<usize> {
    let first = symbols::next_definition(name)?;
    // SAFETY: no object is unloaded while the list is locked.
    let rival = with_list_locked(&|| unsafe {
        behind_shim().filter_map(|object| object.find(name)).nth(1)
    });
    if rival.is_none() {
        return Some(first);
    }
    let found = look_up(libc::RTLD_NEXT, name).or_else(|| among_dependencies(name, caller));
    // The program would take our failed look-ups for its own.
    if let Some(dlerror) = symbols::next_definition_at_start(c"dlerror") {
        // SAFETY: that is the function's type.
        unsafe { transmute::<usize, extern "C" fn() -> *mut c_char>(dlerror)() };
    }
    found.or(Some(first))
}

/// The library whose function `name` is at `address`, which from now on cannot be unloaded.
pub fn keep_loaded(name: &CStr, address: usize) -> Option<Library> {
    let at_start = Library::at_start_with(name).filter(|it| it.find(name) == Some(address));
    at_start.or_else(|| {
        // SAFETY: no object is unloaded while the list is locked.
        let object = with_list_locked(&|| unsafe {
            let object = behind_shim().find(|object| object.find(name) == Some(address))?;
            Some(core::ptr::from_ref(object) as usize)
        })?;
        // SAFETY: the program is about to call into the object, so it does not unload it now.
        let object = unsafe { &*(object as *const Object) };
        open_again(object.name, libc::RTLD_NODELETE)?;
        Some(Library(object))
    })
}

/// The path of the object at `address`. This waits for any `dlopen` in another thread to end.
pub fn path_at(address: usize) -> Option<*const c_char> {
    type Dladdr = unsafe extern "C" fn(usize, *mut libc::Dl_info) -> c_int;
    let dladdr = symbols::next_definition_at_start(c"dladdr")?;
    // SAFETY: that is the function's type, and the structure holds only pointers.
    unsafe {
        let mut info: libc::Dl_info = zeroed();
        (transmute::<usize, Dladdr>(dladdr)(address, &mut info) != 0).then_some(info.dli_fname)
    }
}

fn among_dependencies(name: &CStr, caller: usize) -> Option<usize> {
    let found = look_up(open_again(path_at(caller)?, libc::RTLD_NODELETE)?, name)?;
    (!symbols::is_export(name, found)).then_some(found)
}

fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is open or `RTLD_NEXT`, and the name is a C string.
    let found = unsafe { dlsym::real::<false>()(handle, name.as_ptr(), core::ptr::null()) };
    // Keeps the call from becoming a jump, so that "next" counts from the shim.
    Some(core::hint::black_box(found) as usize).filter(|&found| found != 0)
}

/// Importing `dlopen` would tie the shim to the glibc that it was built with.
fn open_again(path: *const c_char, flags: c_int) -> Option<*mut c_void> {
    type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;
    let dlopen = symbols::next_definition_at_start(c"dlopen")?;
    let flags = flags | libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: that is the function's type, and the path is the loader's own.
    Some(unsafe { transmute::<usize, Dlopen>(dlopen)(path, flags) }).filter(|it| !it.is_null())
}
