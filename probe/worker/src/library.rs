//! libibverbs, loaded at run time.

use core::ffi::{CStr, c_char, c_int, c_void};

use libc::{dlopen, dlsym};

use crate::abi::*;
use crate::orders::{Call, Failure, errno};

/// Something of the library's that is only handed back to it.
pub type Handle = *mut c_void;

macro_rules! library {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            /// Versions before rdma-core 28 refuse the flag.
            pub knows_relaxed_ordering: bool,
        }

        impl Library {
            fn of(find: impl Fn(&str) -> Option<Handle>) -> Option<Self> {
                Some(Self {
                    // SAFETY: the symbol is a function of this type.
                    $($name: unsafe {
                        core::mem::transmute::<Handle, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                            find(concat!("ibv_", stringify!($name), "\0"))?,
                        )
                    },)*
                    knows_relaxed_ordering: find("ibv_reg_mr_iova2\0").is_some(),
                })
            }
        }
    };
}

library! {
    get_device_list(*mut c_int) -> *mut Handle;
    free_device_list(*mut Handle);
    get_device_name(Handle) -> *const c_char;
    open_device(Handle) -> *mut Context;
    close_device(*mut Context) -> c_int;
    query_port(*mut Context, u8, *mut PortAttr) -> c_int;
    alloc_pd(*mut Context) -> Handle;
    dealloc_pd(Handle) -> c_int;
    reg_mr(Handle, *mut u8, usize, u32) -> *mut Mr;
    dereg_mr(*mut Mr) -> c_int;
    create_cq(*mut Context, c_int, usize, usize, c_int) -> Handle;
    destroy_cq(Handle) -> c_int;
    create_qp(Handle, *mut QpInit) -> *mut Qp;
    modify_qp(*mut Qp, *mut QpAttr, u32) -> c_int;
    destroy_qp(*mut Qp) -> c_int;
}

impl Library {
    pub fn load() -> Result<Self, Failure> {
        // SAFETY: the name ends with a zero.
        let handle = unsafe { dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW) };
        let find = |name: &str| {
            // SAFETY: the handle is open, and the name ends with a zero.
            Some(unsafe { dlsym(handle, name.as_ptr().cast()) }).filter(|it| !it.is_null())
        };
        let library = (!handle.is_null()).then(|| Self::of(find));
        library.flatten().ok_or(Call::LoadLibrary.failed(0))
    }

    pub fn open(&self, name: &[u8]) -> Result<*mut Context, Failure> {
        let (name, mut count) = (CStr::from_bytes_until_nul(name).ok(), 0);
        // SAFETY: the list has `count` devices, and an open device outlives it.
        unsafe {
            let list = made(Call::FindDevice, (self.get_device_list)(&mut count))?;
            let mut devices = (0..count as usize).map(|index| *list.add(index));
            let is_it = |&it: &Handle| Some(CStr::from_ptr((self.get_device_name)(it))) == name;
            let context = match devices.find(is_it) {
                Some(device) => made(Call::OpenDevice, (self.open_device)(device)),
                None => Err(Call::FindDevice.failed(libc::ENODEV)),
            };
            (self.free_device_list)(list);
            context
        }
    }
}

/// For a call that has just returned an object, or null.
pub fn made<T>(call: Call, object: *mut T) -> Result<*mut T, Failure> {
    if object.is_null() {
        return Err(call.failed(errno()));
    }
    Ok(object)
}

/// For a call that has just returned a status. Some providers give -1 in place of the error.
pub fn done(call: Call, status: c_int) -> Result<(), Failure> {
    match status {
        0 => Ok(()),
        ..0 => Err(call.failed(errno())),
        _ => Err(call.failed(status)),
    }
}
