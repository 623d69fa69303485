//! Finds functions by reading the loaded objects' own symbol tables.
//!
//! `dlsym` cannot do this job: the shim replaces it, it would reset `dlerror`, and `RTLD_NEXT`
//! misses libraries that were opened with local scope, as NCCL and UCX open libibverbs.

use core::ffi::{CStr, c_char, c_int, c_void};

use libc::Elf64_Sym;

const DT_HASH: i64 = 4;
pub(super) const DT_STRTAB: i64 = 5;
pub(super) const DT_SYMTAB: i64 = 6;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;
/// Marks a symbol version that is not the default.
const VERSION_HIDDEN: u16 = 0x8000;

#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

/// The public start of glibc's `link_map`.
#[repr(C)]
pub(super) struct Object {
    base: usize,
    pub name: *const c_char,
    dynamic: *const Dynamic,
    next: *const Object,
}

#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const Object,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    /// The linker defines this in each object, here the shim.
    static _DYNAMIC: Dynamic;
}

/// The first definition of `name` in an object that was loaded after the shim.
pub fn next_definition(name: &CStr) -> Option<usize> {
    // SAFETY: no object is unloaded while the list is locked.
    with_list_locked(&|| unsafe { behind_shim().find_map(|object| object.find(name)) })
}

/// Like [`next_definition`], for a function of libc or libdl, and without calling libc.
pub fn next_definition_at_start(name: &CStr) -> Option<usize> {
    // SAFETY: the search ends among the objects loaded at start, which are never unloaded.
    unsafe { behind_shim().find_map(|object| object.find(name)) }
}

/// `name` from the library whose function `known` is at `address`, or else from the next one.
pub fn sibling_definition(known: &CStr, address: usize, name: &CStr) -> Option<usize> {
    // SAFETY: no object is unloaded while the list is locked.
    let sibling = with_list_locked(&|| unsafe {
        behind_shim()
            .find(|object| object.find(known) == Some(address))?
            .find(name)
    });
    sibling.or_else(|| next_definition(name))
}

/// Whether `address` is the shim's own export of `name`.
pub fn is_export(name: &CStr, address: usize) -> bool {
    // SAFETY: the shim and the objects before it are never unloaded.
    unsafe { from_shim().next().and_then(|shim| shim.find(name)) == Some(address) }
}

/// Compares byte by byte, in a way that the compiler cannot turn into a call of libc.
///
/// # Safety
/// `text` must be a C string.
pub unsafe fn same_name(text: *const c_char, name: &CStr) -> bool {
    let mut expected = name.to_bytes_with_nul().iter().enumerate();
    // SAFETY: reading stops at the first difference, so at the end of `text` at the latest.
    expected.all(|(at, &byte)| unsafe { text.cast::<u8>().add(at).read_volatile() } == byte)
}

/// `dl_iterate_phdr` is the only public way to hold the loader's lock on its list.
pub(super) fn with_list_locked(search: &dyn Fn() -> Option<usize>) -> Option<usize> {
    struct Search<'a>(&'a dyn Fn() -> Option<usize>, Option<usize>);

    unsafe extern "C" fn run(_: *mut libc::dl_phdr_info, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: `data` is the `Search` below.
        let search = unsafe { &mut *data.cast::<Search>() };
        search.1 = search.0();
        1
    }

    let mut search = Search(search, None);
    // SAFETY: `search` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(run), (&raw mut search).cast()) };
    search.1
}

/// # Safety
/// The objects that are visited must stay loaded meanwhile.
unsafe fn from_shim<'a>() -> impl Iterator<Item = &'a Object> {
    // SAFETY: the loader keeps the list valid; the rest is up to the caller.
    let all =
        unsafe { core::iter::successors(_r_debug.first.as_ref(), |object| object.next.as_ref()) };
    all.skip_while(|object| object.dynamic != &raw const _DYNAMIC)
}

/// # Safety
/// As for [`from_shim`].
pub(super) unsafe fn behind_shim<'a>() -> impl Iterator<Item = &'a Object> {
    // SAFETY: up to the caller.
    unsafe { from_shim() }.skip(1)
}

impl Object {
    /// For an object that is known only by its addresses.
    pub fn unlisted(base: usize, dynamic: usize) -> Self {
        Self {
            base,
            name: c"".as_ptr(),
            dynamic: dynamic as *const Dynamic,
            next: core::ptr::null(),
        }
    }

    /// What the dynamic section has under `tag`.
    pub unsafe fn value(&self, tag: i64) -> Option<usize> {
        let mut entry = self.dynamic;
        loop {
            // SAFETY: the section is an array that ends with tag 0.
            let found = unsafe { entry.as_ref() }.filter(|entry| entry.tag != 0)?;
            if found.tag == tag {
                return Some(found.value);
            }
            entry = entry.wrapping_add(1);
        }
    }

    /// The address of the table that the dynamic section names with `tag`.
    pub unsafe fn table<T>(&self, tag: i64) -> Option<*const T> {
        // SAFETY: up to the caller.
        let address = unsafe { self.value(tag) }?;
        // glibc relocates these addresses unless the section is read-only.
        let base = if address < self.base { self.base } else { 0 };
        Some(base.wrapping_add(address) as *const T)
    }

    /// The default version of the function or variable `name`, if this object defines it.
    pub unsafe fn find(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the tables are those that the loader itself searches, used as the ELF
        // specification describes.
        unsafe {
            let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
            let strings = self.table::<c_char>(DT_STRTAB)?;
            let versions = self.table::<u16>(DT_VERSYM);
            let check = |index: usize| {
                let symbol = &*symbols.add(index);
                let matches = symbol.st_shndx != 0
                    && matches!(symbol.st_info & 0xf, STT_FUNC | STT_OBJECT)
                    && versions.is_none_or(|versions| *versions.add(index) & VERSION_HIDDEN == 0)
                    && same_name(strings.add(symbol.st_name as usize), name);
                matches.then(|| self.base.wrapping_add(symbol.st_value as usize))
            };
            match self.table::<u32>(DT_GNU_HASH) {
                Some(table) => search_gnu_hash(table, name, check),
                // The old kind of table is rare; its second word is the number of symbols.
                None => (0..*self.table::<u32>(DT_HASH)?.add(1) as usize).find_map(check),
            }
        }
    }
}

/// # Safety
/// `table` must be a loaded object's `DT_GNU_HASH`.
unsafe fn search_gnu_hash(
    table: *const u32,
    name: &CStr,
    check: impl Fn(usize) -> Option<usize>,
) -> Option<usize> {
    let letters = name.to_bytes().iter();
    let hash = letters.fold(5381u32, |hash, &byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    });
    // SAFETY: four header words, a filter of 64-bit words, the buckets, then one word per symbol.
    unsafe {
        let [bucket_count, first_symbol, filter_words, _] = *table.cast::<[u32; 4]>();
        let buckets = table.add(4 + 2 * filter_words as usize);
        let chain = buckets.add(bucket_count as usize);
        let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize);
        while index != 0 {
            let word = *chain.add(index.checked_sub(first_symbol)? as usize);
            if word | 1 == hash | 1
                && let Some(found) = check(index as usize)
            {
                return Some(found);
            }
            index = if word & 1 == 0 { index + 1 } else { 0 };
        }
        None
    }
}
