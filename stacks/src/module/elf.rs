//! Reads single parts of an ELF file, within a memory budget.

use std::ffi::CStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, iter};

use object::elf::{self, CompressionHeader64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::FileHeader;
use object::{CompressedData, CompressionFormat, LittleEndian as LE, Pod, pod};

use super::image::Image;

pub type Bytes = Arc<[u8]>;
pub type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;
pub type Section = SectionHeader64<LE>;
pub type Segment = ProgramHeader64<LE>;

/// This process is in the job's memory cgroup, where using too much gets a rank killed. Parsed DWARF comes on top.
const BUDGET_BYTES: u64 = 768 << 20;

/// Counts what one call reads from all files.
#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicU64>);

impl Budget {
    /// Fails unless as much again would be left, so that one huge file cannot use up the others' share.
    fn check(&self, bytes: u64) -> io::Result<()> {
        let left = BUDGET_BYTES.saturating_sub(self.0.load(Ordering::Relaxed));
        if bytes > left / 2 {
            let message = format!("{} MiB is over the memory budget", bytes >> 20);
            return Err(io::Error::other(message));
        }
        Ok(())
    }

    fn spend(&self, bytes: u64) -> io::Result<()> {
        self.check(bytes)?;
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Ok(())
    }
}

pub fn reader(bytes: Bytes) -> Reader {
    Reader::new(bytes, gimli::LittleEndian)
}

pub fn malformed() -> io::Error {
    io::Error::other("it is malformed, or not 64-bit ELF")
}

pub fn string_at(bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let string = CStr::from_bytes_until_nul(bytes.get(offset..)?).ok()?;
    Some(string.to_bytes())
}

pub struct Elf {
    pub image: Image,
    pub budget: Budget,
    pub segments: Vec<Segment>,
    /// Empty for a file that is read from memory, the vdso aside.
    pub sections: Vec<Section>,
    section_names: Bytes,
}

impl Elf {
    pub fn parse(image: Image, budget: &Budget) -> io::Result<Self> {
        let mut elf = Self {
            image,
            budget: budget.clone(),
            segments: Vec::new(),
            sections: Vec::new(),
            section_names: Bytes::default(),
        };
        let bytes = elf.read(0, size_of::<FileHeader64<LE>>() as u64)?;
        let header = FileHeader64::<LE>::parse(&*bytes).map_err(|_| malformed())?;
        elf.segments = elf.table(header.e_phoff(LE), header.e_phnum.get(LE).into())?;
        if !elf.image.is_whole() {
            return Ok(elf);
        }
        let sections = elf.table(header.e_shoff(LE), header.e_shnum.get(LE).into());
        elf.sections = sections.unwrap_or_default();
        let names = elf.sections.get(usize::from(header.e_shstrndx.get(LE).0));
        let names = names.and_then(|section| elf.contents(section).ok());
        elf.section_names = names.unwrap_or_default();
        Ok(elf)
    }

    pub fn read(&self, offset: u64, size: u64) -> io::Result<Bytes> {
        // A size that the file cannot back must not use up the budget.
        if let Some(last) = size.checked_sub(1) {
            let last = offset.checked_add(last).ok_or_else(malformed)?;
            self.image.read_into(last, &mut [0])?;
        }
        self.budget.spend(size)?;
        let mut bytes: Bytes = iter::repeat_n(0, size as usize).collect();
        self.image.read_into(offset, Arc::make_mut(&mut bytes))?;
        Ok(bytes)
    }

    pub fn table<T: Pod>(&self, offset: u64, count: u64) -> io::Result<Vec<T>> {
        let bytes = self.read(offset, count.saturating_mul(size_of::<T>() as u64))?;
        let entries = pod::slice_from_all_bytes(&bytes).map_err(|()| malformed())?;
        Ok(entries.to_vec())
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        let segments = self.segments.iter();
        segments.filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD)
    }

    /// The link-time address of a byte of the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.loaded().find_map(|segment| {
            let into = offset.checked_sub(segment.p_offset.get(LE))?;
            (into < segment.p_filesz.get(LE)).then(|| segment.p_vaddr.get(LE).wrapping_add(into))
        })
    }

    /// The file offset of a link-time address, and how much of its segment follows.
    pub fn offset_of(&self, address: u64) -> Option<(u64, u64)> {
        self.loaded().find_map(|segment| {
            let into = address.checked_sub(segment.p_vaddr.get(LE))?;
            let rest = segment.p_filesz.get(LE).checked_sub(into)?;
            (rest > 0).then(|| (segment.p_offset.get(LE).wrapping_add(into), rest))
        })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| {
            let found = string_at(&self.section_names, section.sh_name.get(LE) as usize);
            found == Some(name.as_bytes()) && section.sh_type.get(LE) != elf::SHT_NOBITS
        })
    }

    /// Fails if these sections together are too large, before any is read.
    pub fn afford(&self, names: &[&str]) -> io::Result<()> {
        let sections = names.iter().filter_map(|name| self.section(name));
        let sizes = sections.map(|section| section.sh_size.get(LE));
        self.budget.check(sizes.fold(0, u64::saturating_add))
    }

    pub fn contents(&self, section: &Section) -> io::Result<Bytes> {
        let bytes = self.read(section.sh_offset.get(LE), section.sh_size.get(LE))?;
        if !section.sh_flags.get(LE).contains(elf::SHF_COMPRESSED) {
            return Ok(bytes);
        }
        let (header, data) =
            pod::from_bytes::<CompressionHeader64<LE>>(&bytes).map_err(|()| malformed())?;
        let format = match header.ch_type.get(LE) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => CompressionFormat::Unknown,
        };
        let uncompressed_size = header.ch_size.get(LE);
        self.budget.spend(uncompressed_size)?;
        let compressed = CompressedData {
            format,
            data,
            uncompressed_size,
        };
        Ok(compressed.decompress().map_err(io::Error::other)?.into())
    }

    pub fn contents_of(&self, name: &str) -> Option<Bytes> {
        self.contents(self.section(name)?).ok()
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        // The note's header and its owner, "GNU", take 16 bytes.
        Some(self.contents_of(".note.gnu.build-id")?.get(16..)?.to_vec())
    }
}
