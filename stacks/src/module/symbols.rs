//! Function names from a symbol table.

use std::io;

use object::elf::{self, Sym64};
use object::{LittleEndian as LE, U64, pod};

use super::elf::{Bytes, Elf, malformed, string_at};
use super::image::Image;

#[derive(Default)]
pub struct Symbols {
    /// Sorted by address.
    functions: Vec<Function>,
    names: Bytes,
}

struct Function {
    start: u64,
    size: u64,
    name: u32,
    local: bool,
}

impl Symbols {
    pub fn load(file: &Elf) -> io::Result<Self> {
        let section = file.section(".symtab").or_else(|| file.section(".dynsym"));
        let (table, names) = match section {
            Some(section) => {
                let names = file.sections.get(section.sh_link.get(LE) as usize);
                let names = file.contents(names.ok_or_else(malformed)?)?;
                (file.contents(section)?, names)
            }
            None => exported(file).unwrap_or_default(),
        };
        let table: &[Sym64<LE>] = pod::slice_from_all_bytes(&table).map_err(|()| malformed())?;
        let mut functions: Vec<_> = table
            .iter()
            .filter(|symbol| symbol.st_type() == elf::STT_FUNC)
            .filter(|symbol| symbol.st_shndx.get(LE) != elf::SHN_UNDEF)
            .map(|symbol| Function {
                start: symbol.st_value.get(LE),
                size: symbol.st_size.get(LE),
                name: symbol.st_name.get(LE),
                local: symbol.st_bind() == elf::STB_LOCAL,
            })
            .collect();
        functions.sort_unstable_by_key(|function| function.start);
        Ok(Self { functions, names })
    }

    /// Never the nearest name: in a stripped library that is some other function's.
    pub fn name(&self, address: u64) -> Option<&[u8]> {
        let before = &self.functions[..self.functions.partition_point(|f| f.start <= address)];
        let start = before.last()?.start;
        let aliases = before.iter().rev().take_while(|f| f.start == start);
        // Of read and __read, or MPI_Recv and PMPI_Recv, the one that programs call.
        let (_, name) = aliases
            .filter(|function| address - start < function.size)
            .filter_map(|f| Some((f.local, string_at(&self.names, f.name as usize)?)))
            .min_by_key(|&(local, name)| (local, name.starts_with(b"_"), name.len(), name))?;
        name.split(|&byte| byte == b'@').next()
    }
}

/// The dynamic symbols and their names, found as the loader finds them.
fn exported(file: &Elf) -> Option<(Bytes, Bytes)> {
    let mut segments = file.segments.iter();
    let dynamic = segments.find(|segment| segment.p_type.get(LE) == elf::PT_DYNAMIC)?;
    let count = dynamic.p_filesz.get(LE) / 8;
    let words: Vec<U64<LE>> = file.table(dynamic.p_offset.get(LE), count).ok()?;
    let value = |tag: elf::DynamicTag| {
        let mut entries = words.chunks_exact(2);
        Some(entries.find(|entry| entry[0].get(LE) == tag.0 as u64)?[1].get(LE))
    };
    let offset = |tag| {
        let address = value(tag)?;
        // glibc rewrites these entries to run-time addresses.
        if let Image::Memory { mappings, .. } = &file.image
            && let Some(m) = mappings
                .iter()
                .find(|m| (m.start..m.end).contains(&address))
        {
            return m.offset.checked_add(address - m.start);
        }
        Some(file.offset_of(address)?.0)
    };
    // The table's length is not recorded, but linkers put one of these right after it.
    let table = offset(elf::DT_SYMTAB)?;
    let followers = [
        elf::DT_STRTAB,
        elf::DT_VERSYM,
        elf::DT_GNU_HASH,
        elf::DT_HASH,
    ];
    let starts = followers.into_iter().filter_map(offset);
    let length = starts.filter(|&start| start > table).min()? - table;
    let length = length - length % size_of::<Sym64<LE>>() as u64;
    let names = file.read(offset(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?);
    Some((file.read(table, length).ok()?, names.ok()?))
}
