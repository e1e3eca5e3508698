//! The functions of a program or library, by their places in its file.

use std::path::Path;

use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use serde::{Deserialize, Serialize};

/// A function's bytes in its file, and its symbol.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub symbol: String,
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A recording can name any path, and reading a pipe or a device might never end.
fn read(path: &Path) -> Result<Vec<u8>, String> {
    match path.metadata() {
        Ok(file) if !file.is_file() || file.len() == 0 => Err("it is no program".into()),
        _ => std::fs::read(path).map_err(|error| error.kind().to_string()),
    }
}

/// The functions of `path` under `root` in order, or why they cannot be had. `build_id` is the
/// one that it must have, unless that is empty.
pub fn functions(root: &Path, path: &Path, build_id: &str) -> Result<Vec<Extent>, String> {
    let bytes = read(&root.join(path.strip_prefix("/").unwrap_or(path)))?;
    let file = object::File::parse(&*bytes).or(Err("it is not in ELF format"))?;
    let own_id = hex(file.build_id().ok().flatten().unwrap_or_default());
    if !build_id.is_empty() && own_id != build_id {
        return Err("it has changed since the recording".into());
    }
    let separate = own_id.split_at_checked(2).and_then(|(folder, name)| {
        read(&root.join(format!("usr/lib/debug/.build-id/{folder}/{name}.debug"))).ok()
    });
    let separate = (separate.as_deref()).and_then(|bytes| object::File::parse(bytes).ok());

    let segments: Vec<_> = (file.segments())
        .map(|segment| (segment.address(), segment.file_range()))
        .collect();
    let offset = |address: u64| {
        segments.iter().find_map(|&(first, (offset, size))| {
            offset.checked_add(address.checked_sub(first).filter(|&into| into < size)?)
        })
    };
    let symbols = (file.symbols().chain(file.dynamic_symbols()))
        .chain(separate.iter().flat_map(|file| file.symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
    let mut found: Vec<_> = symbols
        .filter_map(|symbol| {
            let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
            // Of a function's aliases, the public one has the fewest underscores.
            let underscores = name.len() - name.trim_start_matches('_').len();
            let rank = (symbol.size() == 0, symbol.is_local(), underscores);
            Some((offset(symbol.address())?, rank, name, symbol.size()))
        })
        .collect();
    found.sort_unstable();
    found.dedup_by_key(|symbol| symbol.0);
    let extents = found.into_iter().map(|(start, _, name, size)| Extent {
        start,
        end: start.saturating_add(size),
        symbol: name.into(),
    });
    // Code after a symbol without a size may be anyone's, so it gets no name.
    Ok(extents.filter(|extent| extent.start < extent.end).collect())
}
