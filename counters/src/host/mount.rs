//! The table of mounted file systems.

use std::path::{Path, PathBuf};

use super::text;

/// A line of `mountinfo`.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    /// Where it is mounted.
    pub point: PathBuf,
    /// Such as `ext4`.
    pub kind: String,
    /// Such as `/dev/vda`.
    pub source: String,
    pub(super) options: String,
}

impl Mount {
    /// Those of this process.
    pub fn all(root: &Path) -> Vec<Self> {
        let table = text::read(&root.join("proc/self/mountinfo")).unwrap_or_default();
        table.lines().filter_map(Self::parse).collect()
    }

    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let mut paths = mount
            .split(' ')
            .skip(3)
            .map(|path| path.replace("\\040", " "));
        let mut words = file_system.split(' ').map(str::to_owned);
        Some(Self {
            root: paths.next()?.into(),
            point: paths.next()?.into(),
            kind: words.next()?,
            source: words.next()?,
            options: words.next()?,
        })
    }
}
