//! Reads a perf ring through its mapping alone. That keeps the event alive with no descriptor.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page as Page;

const HEAD: usize = std::mem::offset_of!(Page, data_head);
const TAIL: usize = std::mem::offset_of!(Page, data_tail);

pub struct PerfRing {
    map: MmapRaw,
    /// The size of the data, a power of two. They follow one page with the head and the tail.
    bytes: usize,
}

/// A record's header, and its last two words.
#[derive(Clone, Copy)]
pub struct Record {
    pub kind: u32,
    pub misc: u16,
    pub size: u16,
    pub ending: [u64; 2],
}

impl PerfRing {
    /// Maps at least `bytes` of data.
    pub fn map(event: &impl AsRawFd, bytes: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let bytes = bytes.max(page).next_power_of_two();
        let map = (MmapOptions::new().len(page + bytes)).map_raw(event.as_raw_fd())?;
        Ok(Self { map, bytes })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers give the head, the tail, or a multiple of 8 inside the data. All lie in
        // the mapping, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// The word at a position of the stream of records.
    #[inline]
    #[expect(clippy::cast_possible_truncation, reason = "only the low bits count")]
    fn data(&self, position: u64) -> u64 {
        let offset = position as usize & (self.bytes - 8);
        (self.word(self.map.len() - self.bytes + offset)).load(Ordering::Relaxed)
    }

    /// The oldest record, which stays in the ring until [`pop`](Self::pop).
    #[inline]
    pub fn peek(&self) -> Option<Record> {
        let tail = self.word(TAIL).load(Ordering::Relaxed);
        if self.word(HEAD).load(Ordering::Acquire) == tail {
            return None;
        }
        let [a, b, c, d, e, f, g, h] = self.data(tail).to_ne_bytes();
        let size = u16::from_ne_bytes([g, h]).max(8);
        let end = tail.wrapping_add(size.into());
        Some(Record {
            kind: u32::from_ne_bytes([a, b, c, d]),
            misc: u16::from_ne_bytes([e, f]),
            size,
            ending: [16, 8].map(|back| self.data(end.wrapping_sub(back))),
        })
    }

    #[inline]
    pub fn pop(&mut self, record: Record) {
        let tail = self.word(TAIL);
        let next = (tail.load(Ordering::Relaxed)).wrapping_add(record.size.into());
        tail.store(next, Ordering::Release);
    }
}

/// How many bytes the kernel has written to the perf ring that `mapping` maps.
#[inline]
pub fn head(mapping: &MmapRaw) -> u64 {
    let page = mapping.as_ptr().cast::<Page>();
    assert!(mapping.len() >= size_of::<Page>());
    // SAFETY: the mapping is large enough, and the field is an aligned integer.
    unsafe { (&raw const (*page).data_head).read_volatile() }
}
