//! Files, lines and inlined calls, from DWARF.

use std::io;
use std::path::Path;

use fabwrap_record::log::Frame;
use gimli::{Dwarf, SectionId};

use super::debug_file;
use super::demangle::{bounded, demangle};
use super::elf::{Bytes, Elf, Reader, reader};
use super::symbols::Symbols;

const MAX_INLINED: usize = 64;

/// Those that describe variables are large, and of no use here.
const SECTIONS: &[&str] = &[
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

#[derive(Default)]
pub struct Source {
    context: Option<addr2line::Context<Reader>>,
    /// A debug file has the symbols that were stripped.
    pub symbols: Symbols,
    pub problem: Option<io::Error>,
}

impl Source {
    pub fn load(file: &Elf, path: &Path, root: &Path) -> Self {
        let mut source = Self::default();
        let context = if file.section(".debug_info").is_some() {
            context(file, path, root)
        } else if let Some((file, path)) = debug_file::separate(file, path, root) {
            source.symbols = Symbols::load(&file).unwrap_or_default();
            context(&file, &path, root)
        } else {
            return source;
        };
        match context {
            Ok(context) => source.context = Some(context),
            Err(error) => source.problem = Some(error),
        }
        source
    }

    /// Inlined functions first, and last the one that holds them.
    pub fn frames(&self, address: u64, template: &Frame) -> Vec<Frame> {
        let mut frames = Vec::new();
        let lookup = self.context.as_ref().map(|c| c.find_frames(address));
        let Some(Ok(mut found)) = lookup.map(|lookup| lookup.skip_all_loads()) else {
            return frames;
        };
        while let Ok(Some(frame)) = found.next() {
            frames.truncate(MAX_INLINED);
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: frame.function.map(|function| demangle(&function.name)),
                file: location.and_then(|at| at.file).map(bounded),
                line: location.and_then(|at| at.line),
                ..template.clone()
            });
        }
        frames
    }
}

fn context(file: &Elf, path: &Path, root: &Path) -> io::Result<addr2line::Context<Reader>> {
    file.afford(SECTIONS)?;
    let mut dwarf = Dwarf::load(|id| section(file, id))?;
    if let Some(supplement) = debug_file::supplement(file, path, root) {
        dwarf.load_sup(|id| section(&supplement, id))?;
    }
    addr2line::Context::from_dwarf(dwarf).map_err(io::Error::other)
}

fn section(file: &Elf, id: SectionId) -> io::Result<Reader> {
    let bytes = match file.section(id.name()) {
        Some(section) if SECTIONS.contains(&id.name()) => file.contents(section)?,
        _ => Bytes::default(),
    };
    Ok(reader(bytes))
}
