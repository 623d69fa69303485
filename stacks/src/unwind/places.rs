//! Turns a process's addresses into places in files, and those into frames.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use fabwrap_record::log::Frame;

use crate::maps::{MappedFile, Maps};
use crate::module::{Detail, Module, Modules, bounded};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub(super) file: Option<usize>,
    /// As linked. Failing that the offset in the file, and outside any file the plain address.
    pub address: u64,
    pub signal_frame: bool,
    /// Only the function is known, and `address` is its first.
    pub whole_function: bool,
}

/// The files in which one process's stacks have been seen.
pub struct Places<'a> {
    modules: &'a Modules,
    files: Vec<(String, io::Result<Arc<Module>>)>,
    indexes: HashMap<MappedFile, usize>,
}

impl<'a> Places<'a> {
    pub fn new(modules: &'a Modules) -> Self {
        Self {
            modules,
            files: Vec::new(),
            indexes: HashMap::new(),
        }
    }

    pub fn locate(&mut self, address: u64, maps: &Maps) -> Place {
        let mut place = Place {
            file: None,
            address,
            signal_frame: false,
            whole_function: false,
        };
        if let Some(mapping) = maps.find(address).filter(|mapping| mapping.executable)
            && let Some(file) = &mapping.file
        {
            place.file = Some(self.index(file, maps));
            let offset = mapping.offset.wrapping_add(address - mapping.start);
            let linked = self.module(place).and_then(|m| m.address_of(offset));
            place.address = linked.unwrap_or(offset);
        }
        place
    }

    fn index(&mut self, file: &MappedFile, maps: &Maps) -> usize {
        if let Some(&index) = self.indexes.get(file) {
            return index;
        }
        let name = bounded(&file.path.to_string_lossy());
        self.indexes.insert(file.clone(), self.files.len());
        self.files.push((name, self.modules.get(file, maps)));
        self.files.len() - 1
    }

    pub fn module(&self, place: Place) -> Option<&Module> {
        self.files[place.file?].1.as_deref().ok()
    }

    /// The function that holds `place`, going by the unwind tables.
    pub fn function_of(&self, place: Place) -> Option<Place> {
        let entry = self
            .module(place)?
            .cfi
            .as_ref()
            .ok()?
            .entry(place.address)?;
        Some(Place {
            address: entry.initial_address(),
            whole_function: true,
            ..place
        })
    }

    pub fn describe(&self, place: Place, detail: Detail, root: &Path) -> Vec<Frame> {
        let frame = Frame {
            function: place.signal_frame.then(|| "<signal>".to_owned()),
            module: place.file.map(|index| self.files[index].0.clone()),
            offset: place.address,
            ..Frame::default()
        };
        match self.module(place) {
            Some(module) if place.whole_function => {
                let function = module.describe(frame.clone(), detail, root).pop();
                let function = function.and_then(|outermost| outermost.function);
                vec![Frame { function, ..frame }]
            }
            Some(module) if !place.signal_frame => module.describe(frame, detail, root),
            _ => vec![frame],
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.files.iter().flat_map(|(name, module)| match module {
            Ok(module) => module.problems(),
            Err(error) => vec![format!("cannot read {name}: {error}")],
        })
    }
}
