//! The files that commands write.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A file that will appear whole or not at all. Making one shows early whether it can.
pub struct Output<'a> {
    path: &'a Path,
    draft: tempfile::NamedTempFile,
}

impl<'a> Output<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        let failure = || format!("cannot write {}", path.display());
        let is_replaceable = path.metadata().map_or(true, |file| file.is_file());
        ensure!(is_replaceable, "{}: it is not a regular file", failure());
        let folder = path.parent().with_context(failure)?;
        let mut builder = tempfile::Builder::new();
        let draft = builder
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder);
        Ok(Self {
            path,
            draft: draft
                .map_err(|error| std::io::Error::from(error.kind()))
                .with_context(failure)?,
        })
    }

    pub fn write(mut self, text: &str) -> Result<()> {
        let written = self
            .draft
            .write_all(text.as_bytes())
            .and_then(|()| self.draft.as_file().sync_all());
        let placed = written.and_then(|()| Ok(self.draft.persist(self.path).map(drop)?));
        placed.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
