//! The code that a running process has mapped, from `/proc`.
//!
//! A path alone does not name a file: the process may be in a container, and see another one there.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use object::NativeEndian;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, ProgramHeader};

use super::Mapping;

/// A build id lies near the beginning of its file.
const HEAD_BYTES: u64 = 16 * 1024;
/// The most that a record has room for.
pub(super) const MAX_BUILD_ID: usize = 20;

/// The mappings of the task at `folder` that can be run, each with its file's inode. They lack
/// their build ids.
pub fn code_mappings(folder: &Path) -> Vec<(Mapping, u64)> {
    let maps = std::fs::read(folder.join("maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(code).collect()
}

/// Fills in the build id of one of those.
pub fn add_build_id(folder: &Path, mapping: &mut Mapping, inode: u64) {
    // After a `chroot`, the path is the one that we see.
    let inside = (mapping.path.strip_prefix("/").ok()).map(|path| folder.join("root").join(path));
    let is_it = |path: &&Path| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && is_same_inode(file.ino(), inode))
    };
    let path = inside
        .as_deref()
        .into_iter()
        .chain([&*mapping.path])
        .find(is_it);
    mapping.build_id = path.and_then(build_id).unwrap_or_default();
}

/// Whether `stat` and a mapping name the same inode. overlayfs may use the high bits for its layer.
pub fn is_same_inode(one: u64, other: u64) -> bool {
    (one ^ other) & u64::from(u32::MAX) == 0
}

/// The mapping on a line of `/proc/PID/maps`, if it can be run, and its inode.
fn code(line: &[u8]) -> Option<(Mapping, u64)> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (start, end) = text()?.split_once('-')?;
    let [modes, offset, _device, inode] = [text()?, text()?, text()?, text()?];
    let number = |text| u64::from_str_radix(text, 16).ok();
    let path = match fields.next().unwrap_or_default().trim_ascii_start() {
        b"" => b"//anon",
        path => path,
    };
    let mapping = Mapping {
        start: number(start)?,
        length: number(end)?.checked_sub(number(start)?)?,
        offset: number(offset)?,
        path: OsStr::from_bytes(path).into(),
        build_id: Vec::new(),
    };
    modes
        .contains('x')
        .then_some((mapping, inode.parse().ok()?))
}

fn build_id(path: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)
        .ok()?
        .take(HEAD_BYTES)
        .read_to_end(&mut head)
        .ok()?;
    let header = FileHeader64::<NativeEndian>::parse(&*head).ok()?;
    for segment in header.program_headers(NativeEndian, &*head).ok()? {
        let Ok(Some(mut notes)) = segment.notes(NativeEndian, &*head) else {
            continue;
        };
        while let Ok(Some(note)) = notes.next() {
            if note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID {
                return (note.desc().len() <= MAX_BUILD_ID).then(|| note.desc().to_vec());
            }
        }
    }
    None
}
