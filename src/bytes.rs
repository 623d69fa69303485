//! The shim's own copies of the functions that the compiler calls by itself.
//!
//! Another preload may replace libc's with ones that work only once its constructor has run, and
//! the shim runs before that. Volatile accesses keep these loops from being compiled into such calls.

core::arch::global_asm!(
    ".irp name, strlen, bcmp, memcmp, memcpy, memset",
    ".globl \\name",
    ".hidden \\name",
    ".endr",
    ".set strlen, {length}",
    ".set bcmp, {compare}",
    ".set memcmp, {compare}",
    ".set memcpy, {copy}",
    ".set memset, {fill}",
    length = sym length, compare = sym compare, copy = sym copy, fill = sym fill,
);

unsafe extern "C" fn length(text: *const u8) -> usize {
    // SAFETY: as for `strlen`.
    let is_letter = |&at: &usize| unsafe { text.add(at).read_volatile() } != 0;
    (0..).take_while(is_letter).count()
}

unsafe extern "C" fn compare(left: *const u8, right: *const u8, size: usize) -> i32 {
    // SAFETY: as for `memcmp`.
    let byte = |side: *const u8, at| i32::from(unsafe { side.add(at).read_volatile() });
    let mut differences = (0..size).map(|at| byte(left, at) - byte(right, at));
    differences.find(|&it| it != 0).unwrap_or(0)
}

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, size: usize) -> *mut u8 {
    // SAFETY: as for `memcpy`.
    (0..size).for_each(|at| unsafe { to.add(at).write_volatile(from.add(at).read()) });
    to
}

unsafe extern "C" fn fill(to: *mut u8, value: i32, size: usize) -> *mut u8 {
    // SAFETY: as for `memset`.
    (0..size).for_each(|at| unsafe { to.add(at).write_volatile(value as u8) });
    to
}
