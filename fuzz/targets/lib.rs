//! What the targets share.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// A folder of this process's own. `fuzz/run` removes it.
pub fn scratch() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| tempfile::tempdir().unwrap().keep());
    &FOLDER
}

/// Writes a file under [`scratch`], and gives its path.
pub fn put(name: &str, bytes: &[u8]) -> PathBuf {
    let path = scratch().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, bytes).unwrap();
    path
}

/// A frame with a true length, which a fuzzer would rarely guess.
pub fn frame(tag: u16, body: &[u8]) -> Vec<u8> {
    let length = u32::try_from(6 + body.len()).unwrap();
    [&length.to_le_bytes()[..], &tag.to_le_bytes(), body].concat()
}

/// Cuts `data` into pieces, each a byte, a length and a body. A byte of 255 takes all the rest.
pub fn pieces(mut data: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[kind, length], rest) = data.split_first_chunk()?;
        let length = if kind == u8::MAX {
            rest.len()
        } else {
            length.into()
        };
        let body;
        (body, data) = rest.split_at(length.min(rest.len()));
        Some((kind, body))
    })
}
