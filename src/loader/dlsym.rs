//! The exported `dlsym` and `dlvsym`, which give entry points for watched functions, and `dladdr`,
//! which maps an entry point back to its function.

use core::ffi::{CStr, c_char, c_void};
use core::mem::transmute;

use super::list::{self, Loaded, Lookup};
use super::{Call, Hook, Next, Outcome, arrivals, plugin};

export!(dlsym(call, next) => look_up(call, next, false));
export!(dlvsym(call, next) => look_up(call, next, true));
export!(dladdr(call, next) => describe(call, next));
export!(dladdr1(call, next) => describe(call, next));

/// Programs find a library's file by the address of one of its functions.
unsafe fn describe(call: *mut Call, next: &Next) -> Outcome {
    // SAFETY: both functions take the address first.
    let address = unsafe { &mut *Call::argument(call, 0) };
    *address = Hook::behind_entry(*address).unwrap_or(*address);
    Outcome::jump(next.address())
}

/// Whatever is not answered here goes to the real function, with the program as its caller.
unsafe fn look_up(call: *mut Call, next: &Next, is_versioned: bool) -> Outcome {
    let real = next.address();
    // Before the start libc may not be usable.
    let answer = real.filter(|_| arrivals::has_started()).and_then(|real| {
        // SAFETY: these are the functions' arguments, and that is their type.
        unsafe {
            let [handle, name, version] = [0, 1, 2].map(|it| *Call::argument(call, it));
            let question = Question {
                handle: handle as *mut c_void,
                name: name as *const c_char,
                version: if is_versioned { version } else { 0 } as *const c_char,
                caller: Call::caller(call),
                real: transmute::<usize, Lookup>(real),
            };
            question.answer()
        }
    });
    answer.map_or(Outcome::jump(real), Outcome::returning)
}

/// Each unsafe method needs the pointers to be the program's own arguments.
struct Question {
    handle: *mut c_void,
    name: *const c_char,
    /// Null for `dlsym`.
    version: *const c_char,
    caller: usize,
    real: Lookup,
}

impl Question {
    unsafe fn answer(&self) -> Option<usize> {
        let depends_on_caller = [libc::RTLD_DEFAULT, libc::RTLD_NEXT].contains(&self.handle);
        if !depends_on_caller {
            list::between_loads(|loaded| {
                arrivals::catch_up(loaded, None);
                Some(())
            });
        }
        // SAFETY: see the type.
        unsafe {
            if let Some(interface) = plugin::look_up(self.handle, self.name) {
                return Some(interface);
            }
            let hook = Hook::named(self.name)?;
            let name = CStr::from_ptr(self.name);
            // To the loader the shim is like any other caller that came with the program.
            let is_like_shim =
                self.handle == libc::RTLD_DEFAULT && list::at_start().around(self.caller).is_some();
            if depends_on_caller && !is_like_shim {
                // Another preload's `dlsym` may answer as it likes.
                list::is_loaders_own(self.real as usize).then_some(())?;
                return list::between_loads(|loaded| self.predict(loaded, hook, name));
            }
            let found = (self.real)(self.handle, self.name, self.version) as usize;
            // A failure is repeated, so that `dlerror` names the true caller.
            (found != 0).then_some(())?;
            let entry = list::between_loads(|loaded| hook.entry_for(loaded, name, found));
            Some(entry.unwrap_or(found))
        }
    }

    /// The entry point for what the loader would find, where that is certain.
    unsafe fn predict(&self, loaded: Loaded, hook: &Hook, name: &CStr) -> Option<usize> {
        let caller = loaded.around(self.caller)?;
        let library = if self.handle == libc::RTLD_DEFAULT {
            loaded.certain_source(caller, name)?
        } else {
            let from_caller = list::at_start().all().skip_while(|&it| it != caller);
            from_caller.skip(1).find(|it| it.defines(name))?
        };
        // SAFETY: see the type.
        let version = (!self.version.is_null()).then(|| unsafe { CStr::from_ptr(self.version) });
        let mut definitions = library.definitions(name);
        let definition = match version {
            None => definitions.find(|it| it.is_default),
            Some(_) => definitions.find(|it| it.version() == version),
        };
        hook.bind(loaded, library, name, definition?)
    }
}
