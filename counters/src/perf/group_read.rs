//! The values of a whole group, from `read()` or from a sample.
#![allow(unsafe_code)]

use std::{io, os::fd::AsRawFd};

use perf_event::{Counter, ReadFormat};

use super::word;

/// The read format that [`GroupRead`] understands.
pub const GROUP_FORMAT: ReadFormat = ReadFormat::GROUP
    .union(ReadFormat::ID)
    .union(ReadFormat::TOTAL_TIME_ENABLED)
    .union(ReadFormat::TOTAL_TIME_RUNNING);

/// The most members that a group can have, its leader included.
pub const MAX_GROUP: usize = 40;

/// A group's values at one moment, the leader's first.
#[derive(Clone, Copy, Debug)]
pub struct GroupRead<'a> {
    /// How long the group has wanted to count.
    pub enabled_ns: u64,
    /// How long it has been on the PMU.
    pub running_ns: u64,
    members: &'a [u8],
}

impl<'a> GroupRead<'a> {
    /// The bytes that the largest group takes.
    pub const MAX_BYTES: usize = 24 + 16 * MAX_GROUP;

    /// Decodes values in [`GROUP_FORMAT`].
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let length = usize::try_from(word(bytes, 0)?).ok()?.checked_mul(16)?;
        Some(Self {
            enabled_ns: word(bytes, 1)?,
            running_ns: word(bytes, 2)?,
            members: bytes.get(24..)?.get(..length)?,
        })
    }

    /// Reads the group of `leader` with one system call.
    pub fn read(leader: &Counter, buffer: &'a mut [u8; GroupRead::MAX_BYTES]) -> io::Result<Self> {
        // SAFETY: the kernel writes at most `buffer.len()` bytes into `buffer`.
        let read =
            unsafe { libc::read(leader.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len()) };
        let read = usize::try_from(read).map_err(|_| io::Error::last_os_error())?;
        Self::parse(&buffer[..read])
            .filter(|group| {
                group
                    .members()
                    .next()
                    .is_some_and(|(id, _)| id == leader.id())
            })
            .ok_or(io::ErrorKind::InvalidData.into())
    }

    /// The bytes that it was decoded from.
    #[inline]
    pub fn size(&self) -> usize {
        24 + self.members.len()
    }

    /// Each member's id and count.
    #[inline]
    pub fn members(&self) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        self.members
            .chunks_exact(16)
            .filter_map(|member| word(member, 1).zip(word(member, 0)))
    }
}
