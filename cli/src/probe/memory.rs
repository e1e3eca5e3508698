//! Memory to stream through, and chains of loads in which each waits for the one before.

use std::hint::black_box;

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};
use vpapi_counters::host::Topology;
use vpapi_counters::machine::Machine;

use super::kernels::{Line, Width};
use crate::record::Description;

const LINE: usize = size_of::<Line>();
/// The working set is so many times the largest caches, within these bytes.
const BEYOND_CACHES: usize = 8;
const MIN_WORKING_SET: usize = 384 << 20;
const MAX_WORKING_SET: usize = 2 << 30;
/// So many lines are streamed between two readings of the clock.
const BATCH: usize = 16 << 10;
/// More pages than any TLB holds. A line of each fits into the L2 cache.
const TLB_PAGES: usize = 8192;

/// The bytes for all threads' arrays together. Their chains take as much again.
pub fn working_set(machine: &Description) -> usize {
    let size = Machine::this().text("sys/devices/system/cpu/cpu0/cache/index3/size");
    let kib: usize = size.trim_end_matches('K').parse().unwrap_or(0);
    let cpus = Topology::read("/".as_ref()).0;
    let caches = std::collections::BTreeSet::from_iter(cpus.values().map(|cpu| cpu.cache)).len();
    let wanted = (BEYOND_CACHES * caches * (kib << 10)).clamp(MIN_WORKING_SET, MAX_WORKING_SET);
    let limits = [machine.memory_bytes, machine.memory_limit_bytes];
    let limit = limits
        .into_iter()
        .flatten()
        .min()
        .and_then(|bytes| usize::try_from(bytes / 6).ok());
    wanted.min(limit.unwrap_or(wanted))
}

fn allocate(bytes: usize, pages: Advice) -> Result<MmapMut> {
    let memory =
        MmapMut::map_anon(bytes).with_context(|| format!("cannot allocate {bytes} bytes"))?;
    // A kernel without huge pages refuses both kinds of advice.
    let _ = memory.advise(pages);
    Ok(memory)
}

/// The three arrays of STREAM's triad, one after the other.
pub struct Arrays {
    memory: MmapMut,
    width: Width,
    /// How many batches each kernel has run.
    reads: usize,
    triads: usize,
}

impl Arrays {
    pub fn new(bytes: usize) -> Result<Self> {
        let batches = (bytes / LINE / BATCH / 3).max(1);
        let mut memory = allocate(3 * batches * BATCH * LINE, Advice::HugePage)?;
        bytemuck::cast_slice_mut(&mut memory).fill(1.0_f64);
        Ok(Self {
            memory,
            width: Width::widest(),
            reads: 0,
            triads: 0,
        })
    }

    /// Reads the next batch, and returns its bytes.
    pub fn read(&mut self) -> usize {
        let lines: &[Line] = bytemuck::cast_slice(&self.memory);
        let start = self.reads * BATCH % lines.len();
        self.reads += 1;
        self.width.read(&lines[start..start + BATCH]);
        BATCH * LINE
    }

    /// Computes `a = b + 3 c` for the next batch, and returns the bytes of all three, as STREAM does.
    pub fn triad(&mut self) -> usize {
        let lines: &mut [Line] = bytemuck::cast_slice_mut(&mut self.memory);
        let (a, rest) = lines.split_at_mut(lines.len() / 3);
        let (b, c) = rest.split_at(a.len());
        let start = self.triads * BATCH % a.len();
        self.triads += 1;
        let batch = start..start + BATCH;
        self.width
            .triad(&mut a[batch.clone()], &b[batch.clone()], &c[batch]);
        3 * BATCH * LINE
    }
}

/// One cycle through some lines, in an order that no prefetcher can guess. Each holds the index of
/// the next one's first word.
pub struct Chain {
    memory: MmapMut,
    links: usize,
    at: usize,
}

impl Chain {
    pub fn of_bytes(bytes: usize) -> Result<Self> {
        // Every other line is left out, since CPUs fetch lines in pairs.
        Self::new((bytes / (2 * LINE)).max(2), 2 * LINE, Advice::HugePage)
    }

    /// Each load misses the TLB, and hits a cache.
    pub fn of_many_pages() -> Result<Self> {
        // The extra line spreads the links over the caches' sets.
        Self::new(
            TLB_PAGES,
            rustix::param::page_size() + LINE,
            Advice::NoHugePage,
        )
    }

    /// As many lines, which hit the TLB too.
    pub fn of_few_pages() -> Result<Self> {
        Self::new(TLB_PAGES, LINE, Advice::NoHugePage)
    }

    fn new(links: usize, stride: usize, pages: Advice) -> Result<Self> {
        let mut memory = allocate(links * stride, pages)?;
        let words: &mut [usize] = bytemuck::cast_slice_mut(&mut memory);
        let place = |link: usize| link * stride / size_of::<usize>();
        // Sattolo's shuffle makes a permutation of one cycle.
        let mut next = Vec::from_iter(0..u32::try_from(links)?);
        let mut random = fastrand::Rng::with_seed(1);
        for link in (1..links).rev() {
            next.swap(link, random.usize(..link));
        }
        for (link, next) in next.into_iter().enumerate() {
            words[place(link)] = place(next as usize);
        }
        Ok(Self {
            memory,
            links,
            at: 0,
        })
    }

    /// Returns how many loads it has made.
    pub fn follow(&mut self) -> usize {
        const LOADS: usize = 2048;
        let words: &[usize] = bytemuck::cast_slice(&self.memory);
        let mut at = self.at;
        for _ in 0..LOADS {
            at = words[at];
        }
        self.at = black_box(at);
        LOADS
    }

    /// Brings all its lines into the caches.
    pub fn warm_up(&mut self) {
        let mut loads = 0;
        while loads < 2 * self.links {
            loads += self.follow();
        }
    }
}

#[test]
fn a_chain_visits_every_link_before_it_repeats() {
    let chain = Chain::of_many_pages().unwrap();
    let words: &[usize] = bytemuck::cast_slice(&chain.memory);
    let later = std::iter::successors(Some(words[0]), |&at| Some(words[at]));
    assert_eq!(later.take_while(|&at| at != 0).count() + 1, TLB_PAGES);
}
