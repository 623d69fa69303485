//! With `--nccl-events`, gives NCCL the shim as its profiler plugin if it finds no other.
//!
//! NCCL opens its default plugin only if no setting names one, wherever and whenever that was made.
//! So answering that one `dlopen` needs no variable, and displaces nothing.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

use fabwrap_record::launch;
use fabwrap_record::shared::kernels::EventTrust;

use super::list::{self, Loaded};
use super::object::Object;
use super::{Call, Outcome, divert};
use crate::{environment, profiler, sys};

const MARK_OF_NCCL: &CStr = c"ncclCommInitRank";
const DEFAULT_PLUGIN: &CStr = c"libnccl-profiler.so";

type Open = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;

/// The `dlopen` that NCCL would have called.
static REAL: AtomicUsize = AtomicUsize::new(0);
/// The shim's handle, once NCCL has been given it.
static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// Diverts the `dlopen` of `library` if that is NCCL, and it is certain where the call leads.
pub fn offer_to(loaded: Loaded, library: &Object) -> Option<()> {
    library.defines(MARK_OF_NCCL).then_some(())?;
    launch::wants_nccl_events(environment::find(launch::LAUNCH)?.value).then_some(())?;
    divert::one_name(
        loaded,
        library,
        c"dlopen",
        &REAL,
        dlopen_of_nccl as *const (),
    )
}

front!(dlopen_of_nccl(call) => open(call));

/// Whatever is not answered here goes to the real function, which searches its caller's paths.
unsafe fn open(call: *mut Call) -> Outcome {
    let real = REAL.load(Acquire);
    // SAFETY: these are the arguments of `dlopen`, and that is its type.
    let answer = unsafe {
        let [name, flags] = [0, 1].map(|it| *Call::argument(call, it));
        let is_default = name != 0 && CStr::from_ptr(name as *const c_char) == DEFAULT_PLUGIN;
        let real = transmute::<usize, Open>(real);
        let answer = || default_plugin(real, flags as c_int, Call::caller(call));
        is_default.then(|| sys::keeping_errno(answer)).flatten()
    };
    answer.map_or(Outcome::jump(Some(real)), |it| {
        Outcome::returning(it as usize)
    })
}

fn default_plugin(open: Open, flags: c_int, caller: usize) -> Option<*mut c_void> {
    // NCCL takes the profiler of its net plugin, which it has loaded by now, if it finds no other.
    let has_other = list::between_loads(|loaded| {
        let is_loaded = loaded.all().any(is_profiler);
        Some(is_loaded || is_on_paths_of(loaded.around(caller)?)?)
    })?;
    if has_other {
        profiler::note(EventTrust::OtherPlugin);
        return None;
    }
    // SAFETY: the name is a C string. This is NCCL's own call, which can now only find the library
    // in the system's cache.
    let other = unsafe { open(DEFAULT_PLUGIN.as_ptr(), flags) };
    if !other.is_null() {
        profiler::note(EventTrust::OtherPlugin);
        return Some(other);
    }
    profiler::note(EventTrust::Offered)?;
    let shim = list::at_start().shim()?;
    // SAFETY: the path is the loader's own. NCCL closes the handle, so it must be a counted one.
    let handle = unsafe { open(shim.path, libc::RTLD_NOW | libc::RTLD_NOLOAD) };
    HANDLE.store(handle, Release);
    (!handle.is_null()).then_some(handle)
}

fn is_profiler(library: &Object) -> bool {
    (b'1'..=b'9').any(|version| {
        let mut name = *b"ncclProfiler_v?\0";
        name[14] = version;
        CStr::from_bytes_with_nul(&name).is_ok_and(|name| library.defines(name))
    })
}

/// Whether the default plugin is in a folder that the loader searches for `user`.
fn is_on_paths_of(user: &Object) -> Option<bool> {
    /// `Dl_serinfo`, which `count` of `Folder` follow.
    #[repr(C)]
    struct Paths {
        size: usize,
        count: u32,
    }
    #[repr(C)]
    struct Folder {
        name: *const c_char,
        flags: u32,
    }
    type Inquire = unsafe extern "C" fn(*const Object, c_int, *mut Paths) -> c_int;

    let has_plugin = |folder: &CStr| {
        let fd = sys::open(folder, libc::O_PATH | libc::O_DIRECTORY)?;
        // SAFETY: the name is a C string.
        let found = unsafe { sys::syscall!(SYS_faccessat, fd, DEFAULT_PLUGIN.as_ptr()) };
        sys::close(fd);
        found.ok()
    };
    // SAFETY: that is the type of `dlinfo`, to which an object is its own handle. It says how much
    // room it needs, and fills that with the folders and their names.
    unsafe {
        let inquire = transmute::<usize, Inquire>(list::loaders_own(c"dlinfo")?);
        let mut needed = Paths { size: 0, count: 0 };
        (inquire(user, libc::RTLD_DI_SERINFOSIZE, &raw mut needed) == 0).then_some(())?;
        sys::with_scratch(needed.size.max(size_of::<Paths>()), |room| {
            let (paths, count) = (room.as_mut_ptr().cast::<Paths>(), needed.count as usize);
            paths.write(needed);
            (inquire(user, libc::RTLD_DI_SERINFO, paths) == 0).then_some(())?;
            let folders = core::slice::from_raw_parts(paths.add(1).cast::<Folder>(), count);
            let mut names = folders.iter().map(|it| CStr::from_ptr(it.name));
            Some(names.any(|folder| has_plugin(folder).is_some()))
        })
    }
}

/// The shim exports no interface, since that could come before a plugin that is linked in.
///
/// # Safety
/// These must be the arguments of a `dlsym`.
pub unsafe fn look_up(handle: *mut c_void, name: *const c_char) -> Option<usize> {
    (!handle.is_null() && handle == HANDLE.load(Acquire) && !name.is_null()).then_some(())?;
    // SAFETY: up to the caller.
    profiler::interface(unsafe { CStr::from_ptr(name) })
}
