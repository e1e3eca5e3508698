//! Records in the kernel's layout, for what the kernel itself did not see. No IO.

use std::os::unix::ffi::OsStrExt;

use perf_event::SampleFlag;
use perf_event_open_sys::bindings as sys;

use super::{Mapping, Origin};

/// What every sample of ours holds. It also fixes the end of every other record.
pub(super) const FIELDS: SampleFlag = SampleFlag::IP
    .union(SampleFlag::TID)
    .union(SampleFlag::TIME)
    .union(SampleFlag::CPU)
    .union(SampleFlag::PERIOD);

/// perf's own record, which lets a reader sort all that came before the previous one.
const FINISHED_ROUND: u32 = 68;

/// A record with these words, then `text` if there is one, then `origin` if there is one.
pub(super) fn record(
    kind: u32,
    misc: u32,
    words: &[u64],
    text: Option<&[u8]>,
    origin: Option<Origin>,
) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    bytes.extend(kind.to_ne_bytes());
    bytes.extend(u16::try_from(misc).unwrap_or(0).to_ne_bytes());
    bytes.extend([0; 2]);
    bytes.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
    if let Some(text) = text {
        bytes.extend(text.iter().take(libc::PATH_MAX as usize));
        bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    }
    bytes.extend(
        origin
            .into_iter()
            .flat_map(stamp)
            .flat_map(u64::to_ne_bytes),
    );
    let size = u16::try_from(bytes.len()).unwrap_or(u16::MAX);
    bytes[6..8].copy_from_slice(&size.to_ne_bytes());
    bytes
}

fn stamp(origin: Origin) -> [u64; 3] {
    let task = u64::from(origin.thread) << 32 | u64::from(origin.process);
    [task, origin.time, origin.cpu.unwrap_or(0).into()]
}

/// A sample in user mode, with [`FIELDS`].
pub(super) fn sample(origin: Origin, address: u64, period: u64) -> Vec<u8> {
    let [task, time, cpu] = stamp(origin);
    let words = [address, task, time, cpu, period];
    let user = sys::PERF_RECORD_MISC_USER;
    record(sys::PERF_RECORD_SAMPLE, user, &words, None, None)
}

pub(super) fn mapped(origin: Origin, mapping: &Mapping) -> Vec<u8> {
    let protection = u64::from((libc::PROT_READ | libc::PROT_EXEC).cast_unsigned());
    let flags = u64::from(libc::MAP_PRIVATE.cast_unsigned());
    let [task, ..] = stamp(origin);
    let Mapping {
        start,
        length,
        offset,
        ..
    } = *mapping;
    record(
        sys::PERF_RECORD_MMAP2,
        sys::PERF_RECORD_MISC_USER,
        &[
            task,
            start,
            length,
            offset,
            0,
            0,
            0,
            flags << 32 | protection,
        ],
        Some(mapping.path.as_os_str().as_bytes()),
        Some(origin),
    )
}

pub(super) fn named(origin: Origin, name: &[u8]) -> Vec<u8> {
    let [task, ..] = stamp(origin);
    record(sys::PERF_RECORD_COMM, 0, &[task], Some(name), Some(origin))
}

pub(super) fn lost(time: u64, count: u64) -> Vec<u8> {
    let origin = Origin {
        time,
        ..Origin::default()
    };
    let kind = sys::PERF_RECORD_LOST_SAMPLES;
    record(kind, 0, &[count], None, Some(origin))
}

pub(super) fn end_of_round() -> Vec<u8> {
    record(FINISHED_ROUND, 0, &[], None, None)
}
