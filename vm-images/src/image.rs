//! The kernel and root image, built from Debian's packages by the scripts in `recipe/`.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::error::{Doing, Result};
use crate::{Arch, cache, tools};

/// A file of the recipe: its name and content.
type Source = (&'static str, &'static str);

macro_rules! sources {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../recipe/", $name)))),+] };
}

// In each step, the first file is the script.
const FETCH: &[Source] = sources!["fetch", "packages"];
const BUILD: &[Source] = sources!["build", "init", "runner.c"];

/// A built image in the cache.
pub(crate) struct Image {
    pub arch: Arch,
    pub dir: PathBuf,
}

impl Image {
    /// Finds the image of the present recipe, or builds it.
    pub fn get(arch: Arch) -> Result<Self> {
        let emulator = [
            (arch.qemu(), arch.qemu_package()),
            ("setpriv", "util-linux"),
        ];
        let builder = [
            (arch.compiler(), arch.compiler_packages()),
            ("apt-get", "apt"),
            ("cpio", "cpio"),
            ("depmod", "kmod"),
            ("xz", "xz-utils"),
        ];
        let name = format!("image-{arch}-{}", key(&[FETCH, BUILD].concat()));
        let dir = cache::entry(&name, |out| {
            tools::require(&[&emulator[..], &builder].concat())?;
            let debs = cache::entry(&format!("debs-{arch}-{}", key(FETCH)), |debs| {
                run(FETCH, &[arch.name().as_ref(), debs.as_ref()])
            })?;
            let (name, compiler) = (arch.name().as_ref(), arch.compiler().as_ref());
            run(BUILD, &[name, compiler, debs.as_ref(), out.as_ref()])
        })?;
        tools::require(&emulator)?;
        Ok(Self { arch, dir })
    }
}

fn key(sources: &[Source]) -> String {
    cache::digest(sources.iter().map(|(_, content)| content))
}

fn run(step: &[Source], args: &[&OsStr]) -> Result<()> {
    let recipe = tempfile::tempdir().doing("make a temporary folder")?;
    for (name, content) in step {
        fs::write(recipe.path().join(name), content).doing("write the recipe")?;
    }
    let (script, _) = step[0];
    let mut bash = Command::new("bash");
    bash.arg(recipe.path().join(script)).args(args);
    tools::run_script(&format!("the image recipe's {script} step"), &mut bash)
}
