//! A process that has run out of descriptors.

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::{Error, Result};

/// Fails unless a folder and a file in it can be opened. What is read about the machine is
/// kept, and a file that could not be opened would pass for one that is missing.
pub fn to_spare() -> Result<()> {
    let open = || rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    match open().and_then(|_held| open()) {
        Err(error @ (Errno::MFILE | Errno::NFILE)) => Err(Error::system("open a file", error)),
        _ => Ok(()),
    }
}
