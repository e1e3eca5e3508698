//! The kernel and root image, built from Debian's packages.

use std::fmt;
use std::path::PathBuf;

use clap::ValueEnum;

use crate::error::Result;
use crate::recipe::{BUILD_IMAGE, FETCH, FETCH_KERNEL, key};
use crate::{Arch, cache, tools};

/// One of Debian's kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    /// The oldest of Debian 12's own that is still served
    #[value(name = "6.1-oldest")]
    V6_1Oldest,
    /// The newest of Debian 12's own
    #[value(name = "6.1")]
    V6_1,
    /// From Debian 12's backports. It cannot peek at a half-read vsock buffer
    #[value(name = "6.12.88")]
    V6_12_88,
    /// From Debian 12's security suite
    #[default]
    #[value(name = "6.12")]
    V6_12,
    /// The newest in a later suite, as of its download
    Latest,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}

/// Finds the folder with `vmlinuz` and `host.cpio` of the present recipe, or builds it.
pub(crate) fn get(arch: Arch, host: Kernel, guest: Kernel) -> Result<PathBuf> {
    let all = key(&[FETCH, FETCH_KERNEL, BUILD_IMAGE]);
    cache::entry(&format!("image-{arch}-{host}-{guest}-{all}"), |out| {
        tools::require(&[
            (arch.compiler(), arch.compiler_packages()),
            ("apt-get", "apt"),
            ("cpio", "cpio"),
            ("depmod", "kmod"),
            ("xz", "xz-utils"),
        ])?;
        let name = arch.name().as_ref();
        let debs = cache::entry(&format!("debs-{arch}-{}", key(&[FETCH])), |debs| {
            FETCH.run(&[name, debs.as_ref()])
        })?;
        BUILD_IMAGE.run(&[
            name,
            arch.compiler().as_ref(),
            debs.as_ref(),
            kernel_packages(arch, host)?.as_ref(),
            kernel_packages(arch, guest)?.as_ref(),
            out.as_ref(),
        ])
    })
}

fn kernel_packages(arch: Arch, kernel: Kernel) -> Result<PathBuf> {
    let entry = format!("debs-{arch}-{kernel}-{}", key(&[FETCH_KERNEL]));
    cache::entry(&entry, |debs| {
        FETCH_KERNEL.run(&[
            arch.name().as_ref(),
            kernel.to_string().as_ref(),
            debs.as_ref(),
        ])
    })
}
