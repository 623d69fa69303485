//! A preload as redhook makes them, of a function that the shim hooks too.

use std::ffi::c_void;

redhook::hook! {
    unsafe fn ibv_open_device(device: *mut c_void) -> *mut c_void => announce {
        println!("redhook opens a device");
        redhook::real!(ibv_open_device)(device)
    }
}
