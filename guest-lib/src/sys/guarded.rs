//! Descriptors that the program may close behind the library's back, and then use again.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::os::fd::{AsRawFd, RawFd};

/// Owns a descriptor for as long as its number still means the same thing, and no longer.
pub struct Guarded<T: AsRawFd> {
    owner: ManuallyDrop<T>,
    identify: fn(RawFd) -> Option<u64>,
    identity: Option<u64>,
}

fn inode(descriptor: RawFd) -> Option<u64> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` takes any number, and fills in `status` if it succeeds.
    unsafe {
        (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init().st_ino)
    }
}

fn event_id(descriptor: RawFd) -> Option<u64> {
    let mut id = 0;
    // SAFETY: only a perf event knows this ioctl, and it writes one u64.
    (unsafe { perf_event_open_sys::ioctls::ID(descriptor, &raw mut id) } == 0).then_some(id)
}

impl<T: AsRawFd> Guarded<T> {
    /// For a file or a socket.
    pub fn file(owner: T) -> Self {
        Self::new(owner, inode)
    }

    /// For a perf event. They all share one inode.
    pub fn event(owner: T) -> Self {
        Self::new(owner, event_id)
    }

    fn new(owner: T, identify: fn(RawFd) -> Option<u64>) -> Self {
        Self {
            identity: identify(owner.as_raw_fd()),
            owner: ManuallyDrop::new(owner),
            identify,
        }
    }

    /// The owner, if its descriptor is still ours. It takes a system call.
    pub fn checked(&self) -> Option<&T> {
        ((self.identify)(self.owner.as_raw_fd()) == self.identity).then_some(&self.owner)
    }

    /// Like [`checked`](Self::checked).
    pub fn checked_mut(&mut self) -> Option<&mut T> {
        self.checked().is_some().then_some(&mut self.owner)
    }

    /// Closes the descriptor of a ring in the child of a `fork`. Its mapping was not inherited,
    /// and the child may have put something else at that address, so it is not unmapped.
    pub fn abandon(self) {
        if let Some(owner) = self.checked() {
            // SAFETY: the descriptor is ours, and its owner is forgotten below.
            unsafe { libc::close(owner.as_raw_fd()) };
        }
        std::mem::forget(self);
    }
}

impl<T: AsRawFd> AsRawFd for Guarded<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.owner.as_raw_fd()
    }
}

impl<T: AsRawFd> Deref for Guarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.owner
    }
}

impl<T: AsRawFd> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.owner
    }
}

impl<T: AsRawFd> Drop for Guarded<T> {
    fn drop(&mut self) {
        if self.checked().is_some() {
            // SAFETY: this is the only place that drops the owner.
            unsafe { ManuallyDrop::drop(&mut self.owner) };
        }
    }
}
