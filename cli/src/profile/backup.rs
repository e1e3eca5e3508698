//! Keeps an earlier recording, as perf does.

use std::path::PathBuf;

/// The output of an earlier run, renamed. It is restored if the command never starts.
pub struct Backup {
    path: PathBuf,
    aside: Option<PathBuf>,
}

impl Backup {
    pub fn set_aside(path: PathBuf) -> std::io::Result<Self> {
        let mut aside = path.as_os_str().to_owned();
        aside.push(".old");
        let aside = path.exists().then(|| PathBuf::from(aside));
        if let Some(aside) = &aside {
            std::fs::rename(&path, aside)?;
        }
        Ok(Self { path, aside })
    }

    pub fn replace(self) {
        std::mem::forget(self);
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        let _ = match &self.aside {
            Some(aside) => std::fs::rename(aside, &self.path),
            None => std::fs::remove_file(&self.path),
        };
    }
}
