//! Reads a loaded object's own tables.
//!
//! `dlsym` cannot do this job: it would reset `dlerror`, and it waits for any `dlopen` in another
//! thread, whose constructors may be waiting for this one.

use core::ffi::{CStr, c_char};
use core::ops::Range;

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
const DT_VERDEF: i64 = 0x6fff_fffc;
const DT_VERNEED: i64 = 0x6fff_fffe;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
/// How many relocations at the start of the table need no symbol.
const DT_RELACOUNT: i64 = 0x6fff_fff9;
const DF_TEXTREL: usize = 4;
const DF_BIND_NOW: usize = 8;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a symbol version that is not the default.
const VERSION_HIDDEN: u16 = 0x8000;

#[repr(C)]
pub struct Dynamic {
    tag: i64,
    value: usize,
}

impl Dynamic {
    /// # Safety
    /// `section` must be null or a dynamic section, for as long as the result is used.
    pub unsafe fn values(section: *const Self, tag: i64) -> impl Iterator<Item = usize> {
        // SAFETY: the section is an array that ends with tag 0, and nothing past that is read.
        let entries = (0..).map_while(move |at| unsafe { section.wrapping_add(at).as_ref() });
        let entries = entries.take_while(|entry| entry.tag != 0);
        entries.filter(move |it| it.tag == tag).map(|it| it.value)
    }
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// In these three, offsets count from the start of the entry, and a zero ends a chain.
#[repr(C)]
struct VersionDefined {
    format_and_flags: [u16; 2],
    number: u16,
    count: u16,
    hash: u32,
    /// Leads to a word that gives the name.
    first_name: u32,
    next: u32,
}

#[repr(C)]
struct VersionsNeeded {
    format_and_count: [u16; 2],
    file: u32,
    first: u32,
    next: u32,
}

#[repr(C)]
struct VersionNeeded {
    hash: u32,
    flags: u16,
    number: u16,
    name: u32,
    next: u32,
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
    symbol: usize,
    /// No `CStr`, which would take a `strlen`: few names are of interest.
    pub raw_name: *const c_char,
    pub place: *mut usize,
}

impl<'a> Reference<'a> {
    pub fn value(self) -> usize {
        // SAFETY: the word is aligned, and part of the object.
        unsafe { self.place.read_volatile() }
    }

    pub fn name(self) -> &'a CStr {
        // SAFETY: it is in the object's table of strings.
        unsafe { CStr::from_ptr(self.raw_name) }
    }

    pub fn version(self) -> Option<&'a CStr> {
        self.object.version_of(self.symbol)
    }
}

/// One version of a name that an object defines.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    object: &'a Object,
    symbol: usize,
    /// `None` for an indirect function, whose address only the loader knows.
    pub address: Option<usize>,
    pub is_default: bool,
}

impl<'a> Definition<'a> {
    pub fn version(self) -> Option<&'a CStr> {
        self.object.version_of(self.symbol)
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

    /// Tells it from the others that are loaded now.
    pub fn id(&self) -> usize {
        core::ptr::from_ref(self) as usize
    }

    /// In any version.
    pub fn defines(&self, name: &CStr) -> bool {
        self.definitions(name).next().is_some()
    }

    /// The default version of the function or variable `name`, unless it is an indirect function.
    pub fn find(&self, name: &CStr) -> Option<usize> {
        self.definitions(name).find(|it| it.is_default)?.address
    }

    /// What a reference to `name` in `version` is bound to, if only one definition can be meant.
    pub(super) fn matching(&self, name: &CStr, version: Option<&CStr>) -> Option<Definition<'_>> {
        let fits = |it: &Definition| version.zip(it.version()).is_none_or(|(a, b)| a == b);
        let mut fitting = self.definitions(name).filter(fits);
        let only = fitting.next().filter(|_| fitting.next().is_none());
        only.filter(|it| it.is_default || (version.is_some() && it.version().is_some()))
    }

    pub(super) fn needs(&self, library: &Self) -> bool {
        self.needed().any(|name| library.answers_to(name))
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
        let (symbols, strings) = (self.table::<Elf64_Sym>(DT_SYMTAB), self.table(DT_STRTAB));
        all.iter().skip(skipped.unwrap_or(0)).filter_map(move |it| {
            let (symbol, place) = (it.symbol as usize, self.base.wrapping_add(it.offset));
            (symbol != 0 && place % align_of::<usize>() == 0).then_some(())?;
            let strings: *const c_char = strings?;
            Some(Reference {
                object: self,
                symbol,
                // SAFETY: the index comes from the object's own relocation.
                raw_name: unsafe { strings.add((*symbols?.add(symbol)).st_name as usize) },
                place: place as *mut usize,
            })
        })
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
        // SAFETY: the loader keeps the section.
        unsafe { Dynamic::values(self.dynamic, tag) }
    }

    fn value(&self, tag: i64) -> Option<usize> {
        self.values(tag).next()
    }

    /// The address of the table that the dynamic section names with `tag`.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        let address = self.value(tag)?;
        // glibc relocates these addresses unless the section is read-only, as the vDSO's is. That
        // is linked at zero, or under gVisor and old kernels at the top of the address space.
        let is_near = address.abs_diff(self.dynamic as usize) < 1 << 40;
        let is_relocated = is_near && address as isize >= self.base as isize;
        let base = if is_relocated { 0 } else { self.base };
        Some(base.wrapping_add(address) as *const T)
    }

    fn string(&self, offset: usize) -> Option<&CStr> {
        // SAFETY: offsets come from the object's own tables.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(offset)) })
    }

    /// The version that a symbol has or asks for.
    fn version_of(&self, symbol: usize) -> Option<&CStr> {
        // The loader never relocates these two addresses.
        let start = |tag| Some(self.base.wrapping_add(self.value(tag)?));
        // SAFETY: the tables are those that the loader itself reads, in the same way.
        unsafe {
            let number = *self.table::<u16>(DT_VERSYM)?.add(symbol) & !VERSION_HIDDEN;
            // These stand for a local symbol, and for a global one without a version.
            (number > 1).then_some(())?;
            let defined = chain::<VersionDefined>(start(DT_VERDEF), |it| it.next)
                .find(|(_, it)| it.number & !VERSION_HIDDEN == number)
                .map(|(at, it)| *((at + it.first_name as usize) as *const u32));
            let needed = || {
                let files = chain::<VersionsNeeded>(start(DT_VERNEED), |it| it.next);
                let mut versions = files.flat_map(|(at, file)| {
                    chain::<VersionNeeded>(Some(at + file.first as usize), |it| it.next)
                });
                let (_, version) =
                    versions.find(|(_, it)| it.number & !VERSION_HIDDEN == number)?;
                Some(version.name)
            };
            self.string(defined.or_else(needed)? as usize)
        }
    }

    /// Calls nothing in libc.
    pub(super) fn definitions<'a>(&'a self, name: &CStr) -> impl Iterator<Item = Definition<'a>> {
        // SAFETY: the tables are those that the loader itself searches, used as the ELF
        // specification describes.
        unsafe {
            let candidates = match self.table::<u32>(DT_GNU_HASH) {
                Some(table) => gnu_hash_candidates(table, name),
                // The old kind of table is rare; its second word is the number of symbols.
                None => self.table::<u32>(DT_HASH).map(|it| 0..*it.add(1) as usize),
            };
            candidates.unwrap_or(0..0).filter_map(move |index| {
                let symbol = &*self.table::<Elf64_Sym>(DT_SYMTAB)?.add(index);
                let text = self
                    .table::<c_char>(DT_STRTAB)?
                    .add(symbol.st_name as usize);
                (symbol.st_shndx != 0 && same_name(text, name)).then_some(())?;
                let versions = self.table::<u16>(DT_VERSYM);
                Some(Definition {
                    object: self,
                    symbol: index,
                    address: (symbol.st_info & 0xf != STT_GNU_IFUNC)
                        .then(|| self.base.wrapping_add(symbol.st_value as usize)),
                    is_default: versions.is_none_or(|it| *it.add(index) & VERSION_HIDDEN == 0),
                })
            })
        }
    }
}

/// Each entry with its address.
///
/// # Safety
/// `start` must be the first of a chain of `T`, in which `step` gives the distance to the next.
unsafe fn chain<'a, T: 'a>(
    start: Option<usize>,
    step: fn(&T) -> u32,
) -> impl Iterator<Item = (usize, &'a T)> {
    // SAFETY: up to the caller.
    let entry = |at: usize| (at, unsafe { &*(at as *const T) });
    core::iter::successors(start.map(entry), move |&(at, it)| {
        (step(it) != 0).then(|| entry(at + step(it) as usize))
    })
}

fn last_part(path: &CStr) -> &[u8] {
    let path = path.to_bytes();
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Compares byte by byte, in a way that the compiler cannot turn into a call of libc.
///
/// # Safety
/// `text` must be a C string.
unsafe fn same_name(text: *const c_char, name: &CStr) -> bool {
    let mut expected = name.to_bytes_with_nul().iter().enumerate();
    // SAFETY: reading stops at the first difference, so at the end of `text` at the latest.
    expected.all(|(at, &byte)| unsafe { text.cast::<u8>().add(at).read_volatile() } == byte)
}

/// The symbols among which are all that have this name, from the first to the last with its hash.
///
/// # Safety
/// `table` must be a loaded object's `DT_GNU_HASH`.
unsafe fn gnu_hash_candidates(table: *const u32, name: &CStr) -> Option<Range<usize>> {
    let letters = name.to_bytes().iter();
    let hash = letters.fold(5381u32, |hash, &byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    });
    let mut found: Option<Range<usize>> = None;
    // SAFETY: four header words, a filter of 64-bit words, the buckets, then one word per symbol.
    unsafe {
        let [bucket_count, first_symbol, filter_words, _] = *table.cast::<[u32; 4]>();
        let buckets = table.add(4 + 2 * filter_words as usize);
        let chain = buckets.add(bucket_count as usize);
        let mut index = *buckets.add(hash.checked_rem(bucket_count)? as usize) as usize;
        while index != 0 {
            let word = *chain.add(index.checked_sub(first_symbol as usize)?);
            if word | 1 == hash | 1 {
                found = Some(found.map_or(index, |it| it.start)..index + 1);
            }
            index = if word & 1 == 0 { index + 1 } else { 0 };
        }
    }
    found
}
