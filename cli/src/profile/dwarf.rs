//! Inlined functions and source lines, through addr2line.

use std::path::Path;

use addr2line::Loader;

use super::elf::{Elf, Segments};

pub struct Dwarf {
    loader: Loader,
    segments: Segments,
}

/// One of the functions that an instruction belongs to.
pub struct Frame {
    pub symbol: Option<String>,
    /// The source file's path, and the line.
    pub line: Option<(String, u32)>,
}

impl Dwarf {
    pub fn open(elf: &Elf, root: &Path) -> Option<Self> {
        let (path, shared) = elf.dwarf_files(root)?;
        Some(Self {
            loader: Loader::new_with_sup(path, shared).ok()?,
            segments: elf.segments(),
        })
    }

    /// The functions at an offset in the file, from the outermost to the one inlined last.
    pub fn frames(&self, offset: u64) -> Vec<Frame> {
        let address = self.segments.address(offset);
        let mut found = address.and_then(|address| self.loader.find_frames(address).ok());
        let next = || {
            let frame = found.as_mut()?.next().ok()??;
            let line = |place: addr2line::Location<'_>| Some((place.file?.to_owned(), place.line?));
            Some(Frame {
                symbol: (frame.function).and_then(|name| Some(name.raw_name().ok()?.into_owned())),
                line: frame.location.and_then(line),
            })
        };
        let mut frames: Vec<_> = std::iter::from_fn(next).collect();
        frames.reverse();
        frames
    }
}
