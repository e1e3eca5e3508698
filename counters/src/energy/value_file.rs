//! A number in sysfs that is read again and again.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use crate::host::text;

/// An open file that holds one number.
#[derive(Debug)]
pub struct ValueFile(File);

impl ValueFile {
    /// Opens it.
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path)
            .map(Self)
            .map_err(|error| text::at(path, &error))
    }

    /// The number as of now. This never allocates.
    pub fn read(&self) -> io::Result<u64> {
        let mut buffer = [0; 32];
        let length = self.0.read_at(&mut buffer, 0)?;
        let number = str::from_utf8(&buffer[..length])
            .ok()
            .and_then(|text| text.trim().parse().ok());
        number.ok_or(io::ErrorKind::InvalidData.into())
    }
}
