//! Reads a loaded object's own tables.
//!
//! `dlsym` cannot do this job: the shim replaces it, it would reset `dlerror`, and it waits for
//! any `dlopen` in another thread, whose constructors may be waiting for this one.

use core::ffi::{CStr, c_char};
use core::mem::transmute;

use libc::Elf64_Sym;

const DT_NEEDED: i64 = 1;
const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_SONAME: i64 = 14;
const DT_TEXTREL: i64 = 22;
const DT_JMPREL: i64 = 23;
const DT_BIND_NOW: i64 = 24;
const DT_FLAGS: i64 = 30;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
/// How many relocations at the start of the table need no symbol.
const DT_RELACOUNT: i64 = 0x6fff_fff9;
const DF_TEXTREL: usize = 4;
const DF_BIND_NOW: usize = 8;
const STB_WEAK: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a symbol version that is not the default.
const VERSION_HIDDEN: u16 = 0x8000;

#[repr(C)]
pub struct Dynamic {
    tag: i64,
    value: usize,
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// The public start of `link_map`. A reference to one means that the object stays loaded.
#[repr(C)]
pub struct Object {
    pub(super) base: usize,
    pub(super) path: *const c_char,
    pub(super) dynamic: *const Dynamic,
    pub(super) next: *const Object,
}

/// Which of an object's two tables of relocations.
#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    /// Words that the object only jumps through. The loader may bind them at their first use.
    Calls,
    /// Words that the object can test and copy.
    Addresses,
}

/// A word that the loader fills with the address of a symbol.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    object: &'a Object,
    symbol: u32,
    pub place: *mut usize,
}

impl<'a> Reference<'a> {
    pub fn value(self) -> usize {
        // SAFETY: the word is aligned, and part of the object.
        unsafe { self.place.read_volatile() }
    }

    pub fn name(self) -> Option<&'a CStr> {
        self.object.string(self.symbol()?.st_name as usize)
    }

    pub fn is_weak(self) -> bool {
        self.symbol().is_some_and(|it| it.st_info >> 4 == STB_WEAK)
    }

    fn symbol(self) -> Option<&'a Elf64_Sym> {
        let symbols = self.object.table::<Elf64_Sym>(DT_SYMTAB)?;
        // SAFETY: the index comes from the object's own relocation.
        Some(unsafe { &*symbols.add(self.symbol as usize) })
    }
}

impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self, other)
    }
}

impl Object {
    pub fn file_name(&self) -> &[u8] {
        // SAFETY: the loader gives each object a path, if only an empty one.
        last_part(unsafe { CStr::from_ptr(self.path) })
    }

    pub fn defines(&self, name: &CStr) -> bool {
        self.definition(name).is_some()
    }

    /// The function or variable `name`, unless it is an indirect function.
    pub fn find(&self, name: &CStr) -> Option<usize> {
        let symbol = self.definition(name)?;
        let address = self.base.wrapping_add(symbol.st_value as usize);
        (symbol.st_info & 0xf != STT_GNU_IFUNC).then_some(address)
    }

    /// Where the loader would send a caller of `name`. This may run the object's code, so it is
    /// only for an object that such a caller depends on.
    pub(super) fn resolve(&self, name: &CStr) -> Option<usize> {
        self.find(name).or_else(|| {
            type Resolver = unsafe extern "C" fn(u64, usize) -> usize;
            let offset = self.definition(name)?.st_value as usize;
            // SAFETY: the symbol is a resolver. Those of AArch64 take the CPU's features.
            Some(unsafe {
                let resolver = transmute::<usize, Resolver>(self.base.wrapping_add(offset));
                resolver(libc::getauxval(libc::AT_HWCAP), 0)
            })
        })
    }

    /// The names of the libraries that the object was linked with.
    pub(super) fn needed(&self) -> impl Iterator<Item = &CStr> {
        self.values(DT_NEEDED).filter_map(|at| self.string(at))
    }

    /// Whether the loader would take this object for a library that is needed under `name`.
    pub(super) fn answers_to(&self, name: &CStr) -> bool {
        self.file_name() == last_part(name)
            || self.value(DT_SONAME).and_then(|at| self.string(at)) == Some(name)
    }

    pub(super) fn references(&self, table: Table) -> impl Iterator<Item = Reference<'_>> {
        let (start, size, skipped) = match table {
            Table::Calls => (DT_JMPREL, DT_PLTRELSZ, None),
            Table::Addresses => (DT_RELA, DT_RELASZ, self.value(DT_RELACOUNT)),
        };
        let all = self.table::<Relocation>(start).zip(self.value(size));
        // SAFETY: the table is one that the loader uses in the same way.
        let all = all.map_or(&[][..], |(start, size)| unsafe {
            core::slice::from_raw_parts(start, size / size_of::<Relocation>())
        });
        let references = all.iter().skip(skipped.unwrap_or(0)).map(|it| Reference {
            object: self,
            symbol: it.symbol,
            place: self.base.wrapping_add(it.offset) as *mut usize,
        });
        references.filter(|it| it.symbol != 0 && it.place.is_aligned())
    }

    /// If so, the loader never makes the words of [`Table::Calls`] read-only.
    pub(super) fn allows_lazy_binding(&self) -> bool {
        !self.has_flag(DT_BIND_NOW, DF_BIND_NOW)
    }

    pub(super) fn has_references_in_code(&self) -> bool {
        self.has_flag(DT_TEXTREL, DF_TEXTREL)
    }

    fn has_flag(&self, old_tag: i64, flag: usize) -> bool {
        self.value(old_tag).is_some() || self.value(DT_FLAGS).is_some_and(|it| it & flag != 0)
    }

    /// What the dynamic section has under `tag`.
    fn values(&self, tag: i64) -> impl Iterator<Item = usize> {
        // SAFETY: the section is an array that ends with tag 0, and nothing past that is read.
        let entries = (0..).map_while(|at| unsafe { self.dynamic.wrapping_add(at).as_ref() });
        let entries = entries.take_while(|entry| entry.tag != 0);
        entries.filter(move |it| it.tag == tag).map(|it| it.value)
    }

    fn value(&self, tag: i64) -> Option<usize> {
        self.values(tag).next()
    }

    /// The address of the table that the dynamic section names with `tag`.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        let address = self.value(tag)?;
        // glibc relocates these addresses unless the section is read-only.
        let base = if address < self.base { self.base } else { 0 };
        Some(base.wrapping_add(address) as *const T)
    }

    fn string(&self, offset: usize) -> Option<&CStr> {
        // SAFETY: offsets come from the object's own tables.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(offset)) })
    }

    /// The default version of `name`. Calls nothing in libc.
    fn definition(&self, name: &CStr) -> Option<&Elf64_Sym> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let strings = self.table::<c_char>(DT_STRTAB)?;
        let versions = self.table::<u16>(DT_VERSYM);
        // SAFETY: the tables are those that the loader itself searches, used as the ELF
        // specification describes.
        unsafe {
            let check = |index: usize| {
                let symbol = &*symbols.add(index);
                let matches = symbol.st_shndx != 0
                    && versions.is_none_or(|versions| *versions.add(index) & VERSION_HIDDEN == 0)
                    && same_name(strings.add(symbol.st_name as usize), name);
                matches.then_some(symbol)
            };
            match self.table::<u32>(DT_GNU_HASH) {
                Some(table) => search_gnu_hash(table, name, check),
                // The old kind of table is rare; its second word is the number of symbols.
                None => (0..*self.table::<u32>(DT_HASH)?.add(1) as usize).find_map(check),
            }
        }
    }
}

fn last_part(path: &CStr) -> &[u8] {
    let path = path.to_bytes();
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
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

/// # Safety
/// `table` must be a loaded object's `DT_GNU_HASH`.
unsafe fn search_gnu_hash<T>(
    table: *const u32,
    name: &CStr,
    check: impl Fn(usize) -> Option<T>,
) -> Option<T> {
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
