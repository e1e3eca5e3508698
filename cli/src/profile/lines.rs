//! The function and the source line at an address of a file.

use std::path::Path;

use super::dwarf::Dwarf;
use super::elf::{Elf, Identity};
use super::names::demangle;

/// Such as `solve at solver.c:41` for each address, which is one that addr2line takes. A file without
/// debugging information gives the function alone.
pub fn describe(path: &Path, addresses: &[u64]) -> Option<Vec<Option<String>>> {
    let root = Path::new("/");
    let any_version = Identity {
        build_id: "",
        inode: None,
        process: 0,
    };
    let elf = Elf::open(root, path, &any_version).ok()?;
    let functions = elf.functions();
    let segments = elf.segments();
    let dwarf = Dwarf::open(&elf, root);
    let one = |&address: &u64| {
        let offset = segments.offset(address)?;
        let function = functions
            .iter()
            .find(|extent| (extent.start..extent.end).contains(&offset));
        let innermost = dwarf.as_ref().and_then(|dwarf| dwarf.frames(offset).pop());
        let (inlined, line) = innermost.map_or((None, None), |frame| (frame.symbol, frame.line));
        let mut place = demangle(inlined.as_ref().or(function.map(|extent| &extent.symbol))?);
        if let Some((source, line)) = line {
            place += &format!(" at {}:{line}", Path::new(&source).file_name()?.display());
        }
        Some(place)
    };
    Some(addresses.iter().map(one).collect())
}
