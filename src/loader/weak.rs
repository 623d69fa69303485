//! Takes the shim's exports back out of weak references to functions that no library has.
//!
//! Programs test such a reference to learn whether they have MPI, and mpi4py to learn which
//! functions its MPI lacks. The loader binds it to the shim before any of the shim's code runs. So
//! it is cleared afterwards: at start, and when `dlsym` is asked for the way into a new library.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};

use super::symbols::{self, DT_STRTAB, DT_SYMTAB, Object};
use super::{dlsym, scope};
use crate::sys::{self, syscall};

const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
/// How many relocations at the start of the table need no symbol.
const DT_RELACOUNT: i64 = 0x6fff_fff9;
const STB_WEAK: u8 = 2;

/// The loader's counts of loads and unloads at the last sweep, and the objects that it covered.
static LOADS: AtomicU64 = AtomicU64::new(0);
static UNLOADS: AtomicU64 = AtomicU64::new(0);
static SWEPT: AtomicUsize = AtomicUsize::new(0);

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// Does nothing before the first sweep, when libc may not be usable yet.
pub fn sweep_again() {
    if LOADS.load(Relaxed) != 0 {
        sys::keeping_errno(sweep);
    }
}

pub fn sweep() {
    let mut loads = 0;
    each_object(&mut |info| {
        loads = info.dlpi_adds;
        false
    });
    if loads == LOADS.load(Relaxed) {
        return;
    }
    // After this wait, and unless the count has risen again, no object is still being relocated.
    scope::path_at(0);
    let mut position = 0;
    each_object(&mut |info| {
        if info.dlpi_adds != loads {
            return false;
        }
        if UNLOADS.swap(info.dlpi_subs, Relaxed) != info.dlpi_subs {
            SWEPT.store(0, Relaxed);
        }
        position += 1;
        if SWEPT.fetch_max(position, Relaxed) < position {
            // SAFETY: the object is relocated, and stays loaded while the list is locked.
            unsafe { clear_references(info) };
        }
        LOADS.store(loads, Relaxed);
        true
    });
}

/// Goes on while `visit` returns true, with the list locked throughout.
fn each_object(mut visit: &mut dyn FnMut(&dl_phdr_info) -> bool) {
    unsafe extern "C" fn run(info: *mut dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: `data` is `visit`, and `info` is the loader's.
        let go_on = unsafe { (*data.cast::<&mut dyn FnMut(&dl_phdr_info) -> bool>())(&*info) };
        c_int::from(!go_on)
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(run), (&raw mut visit).cast()) };
}

/// # Safety
/// The object must be relocated and stay loaded.
unsafe fn clear_references(info: &dl_phdr_info) -> Option<()> {
    let base = info.dlpi_addr as usize;
    // SAFETY: the tables are those that the loader has just used in the same way.
    unsafe {
        let headers = core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
        let dynamic = headers.iter().find(|it| it.p_type == libc::PT_DYNAMIC)?;
        let object = Object::unlisted(base, base.wrapping_add(dynamic.p_vaddr as usize));
        let symbols = object.table::<Elf64_Sym>(DT_SYMTAB)?;
        let strings = object.table::<c_char>(DT_STRTAB)?;
        let relocations = object.table::<Relocation>(DT_RELA)?;
        let count = object.value(DT_RELASZ)? / size_of::<Relocation>();
        for position in object.value(DT_RELACOUNT).unwrap_or(0)..count {
            let relocation = &*relocations.add(position);
            let symbol = &*symbols.add(relocation.symbol as usize);
            if symbol.st_shndx != 0 || symbol.st_info >> 4 != STB_WEAK {
                continue;
            }
            let name = strings.add(symbol.st_name as usize);
            let place = base.wrapping_add(relocation.offset) as *mut usize;
            if dlsym::hook_for(name, core::ptr::null()).is_some()
                && symbols::is_export(CStr::from_ptr(name), place.read_unaligned())
                && symbols::next_definition(CStr::from_ptr(name)).is_none()
            {
                clear(place, base, headers);
            }
        }
    }
    Some(())
}

/// # Safety
/// `place` must be a relocated word of the object at `base`.
unsafe fn clear(place: *mut usize, base: usize, headers: &[Elf64_Phdr]) -> Option<()> {
    let around = |kind| {
        headers.iter().find_map(|header| {
            let start = base.wrapping_add(header.p_vaddr as usize);
            let range = start..start.wrapping_add(header.p_memsz as usize);
            (header.p_type == kind && range.contains(&(place as usize))).then_some((header, range))
        })
    };
    let (segment, _) = around(libc::PT_LOAD)?;
    if segment.p_flags != libc::PF_R | libc::PF_W || !place.is_aligned() {
        return None;
    }
    // SAFETY: the page is data, and gets back the protection that the loader gave it.
    unsafe {
        let size = libc::getauxval(libc::AT_PAGESZ) as usize;
        let page_of = |address: usize| address & size.wrapping_neg();
        let page = page_of(place as usize);
        // The loader leaves the last page writable if only part of it should not be.
        let locked = around(libc::PT_GNU_RELRO).is_some_and(|(_, it)| page < page_of(it.end));
        if locked {
            syscall!(SYS_mprotect, page, size, libc::PROT_READ | libc::PROT_WRITE).ok()?;
        }
        place.write_volatile(0);
        if locked {
            syscall!(SYS_mprotect, page, size, libc::PROT_READ).ok()?;
        }
    }
    Some(())
}
