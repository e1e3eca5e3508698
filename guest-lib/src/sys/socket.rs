//! What the crates for sockets lack.

use std::io;
use std::os::fd::AsRawFd;

/// Sets how many bytes must be there for `poll` to call the socket readable.
pub fn set_low_water(socket: &impl AsRawFd, bytes: usize) -> io::Result<()> {
    let bytes = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
    let (level, option) = (libc::SOL_SOCKET, libc::SO_RCVLOWAT);
    // SAFETY: the kernel reads one int, of four bytes, at that address.
    match unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            level,
            option,
            (&raw const bytes).cast(),
            4,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
