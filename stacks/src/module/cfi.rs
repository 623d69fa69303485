//! A file's unwind tables.

use std::io;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, ParsedEhFrameHdr, UnwindSection};
use object::{LittleEndian as LE, elf};

use super::elf::{Elf, Reader, malformed, reader};
use crate::arch;

pub type Entry = gimli::FrameDescriptionEntry<Reader>;

pub struct Cfi {
    pub section: EhFrame<Reader>,
    pub bases: BaseAddresses,
    index: Index,
}

enum Index {
    Header(ParsedEhFrameHdr<Reader>),
    /// Static programs have no header. Each entry's first address and its offset, sorted.
    Built(Vec<(u64, usize)>),
}

impl Cfi {
    pub fn load(file: &Elf) -> io::Result<Self> {
        let mut bases = BaseAddresses::default();
        let mut header = None;
        let mut segments = file.segments.iter();
        if let Some(segment) = segments.find(|s| s.p_type.get(LE) == elf::PT_GNU_EH_FRAME) {
            bases = bases.set_eh_frame_hdr(segment.p_vaddr.get(LE));
            let bytes = file.read(segment.p_offset.get(LE), segment.p_filesz.get(LE))?;
            header = EhFrameHdr::from(reader(bytes)).parse(&bases, 8).ok();
        }

        let (address, bytes) = match (file.section(".eh_frame"), &header) {
            (Some(section), _) => (section.sh_addr.get(LE), file.contents(section)?),
            (None, Some(header)) => {
                let address = header.eh_frame_ptr().pointer();
                let (offset, rest) = file.offset_of(address).ok_or_else(malformed)?;
                (address, file.read(offset, rest)?)
            }
            (None, None) => return Err(io::Error::other("it has no .eh_frame")),
        };
        let bases = bases.set_eh_frame(address);
        let mut section = EhFrame::from(reader(bytes));
        section.set_vendor(arch::VENDOR);
        let index = match header.filter(|header| header.table().is_some()) {
            Some(header) => Index::Header(header),
            None => Index::Built(build_index(&section, &bases)),
        };
        Ok(Self {
            section,
            bases,
            index,
        })
    }

    pub fn entry(&self, address: u64) -> Option<Entry> {
        let (section, bases, cie) = (&self.section, &self.bases, EhFrame::cie_from_offset);
        let entry = match &self.index {
            Index::Header(header) => header
                .table()?
                .fde_for_address(section, bases, address, cie),
            Index::Built(index) => {
                let after = index.partition_point(|&(start, _)| start <= address);
                section.fde_from_offset(bases, index[..after].last()?.1.into(), cie)
            }
        };
        entry.ok().filter(|entry| entry.contains(address))
    }
}

fn build_index(section: &EhFrame<Reader>, bases: &BaseAddresses) -> Vec<(u64, usize)> {
    let mut index = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}
