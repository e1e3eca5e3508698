//! Moving files into and out of a machine, as tar streams.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::error::{Doing, Result};
use crate::{Cmd, Machine, STAGE_DIR, WORK_DIR, cache};

/// An archive whose paths start at a machine's root. The same files give the same bytes.
pub(crate) struct Bundle(Vec<u8>);

impl Bundle {
    /// The stage's `bin` and `lib` for [`STAGE_DIR`], and files and folders for [`WORK_DIR`].
    pub fn new(stage: Option<&Path>, files: &[PathBuf]) -> Result<Self> {
        let mut tar = tar::Builder::new(Vec::new());
        tar.mode(tar::HeaderMode::Deterministic);
        tar.sparse(false);
        for file in files {
            add_file(&mut tar, file).doing(format!("read {}", file.display()))?;
        }
        if let Some(stage) = stage {
            tar.follow_symlinks(false);
            add_stage(&mut tar, stage).doing(format!("read the stage {}", stage.display()))?;
        }
        tar.into_inner().map(Self).doing("pack the files")
    }

    /// Changes whenever a file of `stage` is written.
    pub fn version(stage: &Path) -> Result<String> {
        let mut files = Vec::new();
        for entry in ["bin", "lib"]
            .iter()
            .flat_map(|folder| fs::read_dir(stage.join(folder)))
            .flatten()
        {
            let file = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?.modified()?)));
            files.push(format!(
                "{:?}",
                file.doing(format!("read the stage {}", stage.display()))?
            ));
        }
        files.sort();
        Ok(cache::digest(files))
    }
}

fn add_file(tar: &mut tar::Builder<Vec<u8>>, file: &Path) -> io::Result<()> {
    let real = file.canonicalize()?;
    let name = file.file_name().or(real.file_name());
    let inside = Path::new(&WORK_DIR[1..]).join(name.ok_or(io::ErrorKind::InvalidFilename)?);
    for entry in WalkDir::new(&real).follow_links(true).sort_by_file_name() {
        append(tar, entry?.path(), &real, &inside)?;
    }
    Ok(())
}

fn add_stage(tar: &mut tar::Builder<Vec<u8>>, stage: &Path) -> io::Result<()> {
    let is_wanted = |entry: &DirEntry| match entry.depth() {
        1 => entry.file_name() == "bin" || entry.file_name() == "lib",
        // Static libraries are large, and the lab has no linker.
        _ => entry
            .path()
            .extension()
            .is_none_or(|extension| extension != "a"),
    };
    let entries = WalkDir::new(stage).min_depth(1).sort_by_file_name();
    for entry in entries.into_iter().filter_entry(is_wanted) {
        append(tar, entry?.path(), stage, Path::new(&STAGE_DIR[1..]))?;
    }
    Ok(())
}

/// Adds `path`, which is `outside` or lies in it, at the same place in `inside`.
fn append(
    tar: &mut tar::Builder<Vec<u8>>,
    path: &Path,
    outside: &Path,
    inside: &Path,
) -> io::Result<()> {
    let mut name = inside.to_owned();
    name.extend(path.strip_prefix(outside).map_err(io::Error::other)?);
    tar.append_path_with_name(path, name)
}

impl Machine {
    /// Copies a file or a folder into [`WORK_DIR`], under its own name.
    pub fn put(&self, path: impl AsRef<Path>) -> Result<()> {
        self.unpack(&Bundle::new(None, &[path.as_ref().into()])?)
    }

    /// Writes a file, and makes its folder. A relative path starts at [`WORK_DIR`].
    pub fn write(&self, path: &str, content: impl Into<Vec<u8>>) -> Result<()> {
        let script = r#"mkdir -p -- "$(dirname -- "$1")" && cat > "$1""#;
        let cmd = Cmd::sh(script).arg(path).stdin(content);
        self.check(cmd).map(drop)
    }

    /// Reads a file. A relative path starts at [`WORK_DIR`].
    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.check_raw(Cmd::new("cat").args(["--", path]))
    }

    /// Copies what is in the machine's folder `dir` into the folder `to`, outside the lab.
    pub fn get(&self, dir: &str, to: impl AsRef<Path>) -> Result<()> {
        let to = to.as_ref();
        let tar = self.check_raw(Cmd::new("busybox").args(["tar", "-c", "."]).dir(dir))?;
        let mut archive = tar::Archive::new(&tar[..]);
        // The lab's clock bears no relation to ours.
        archive.set_preserve_mtime(false);
        archive
            .unpack(to)
            .doing(format!("write to {}", to.display()))
    }

    pub(crate) fn unpack(&self, bundle: &Bundle) -> Result<()> {
        let cmd = Cmd::new("busybox").args(["tar", "-x"]).dir("/");
        self.check(cmd.stdin(&bundle.0[..])).map(drop)
    }
}
