//! Records in the kernel's layout, for what the kernel itself did not see, and changes to its own.
//! No IO.

use std::os::unix::ffi::OsStrExt;

use perf_event::SampleFlag;
use perf_event_open_sys::bindings as sys;
use vpapi_counters::perf;

use super::mapped_files::MAX_BUILD_ID;
use super::record::HEADER;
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
    set_size(&mut bytes);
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

/// The same with `PERF_SAMPLE_CALLCHAIN`. Both parts of the chain begin with the innermost address.
pub(super) fn sample_with_chain(
    origin: Origin,
    period: u64,
    kernel: &[u64],
    user: &[u64],
) -> Vec<u8> {
    let mut chain = Vec::new();
    for (marker, addresses) in [
        (sys::PERF_CONTEXT_KERNEL, kernel),
        (sys::PERF_CONTEXT_USER, user),
    ] {
        if !addresses.is_empty() {
            chain.push(marker);
            chain.extend(addresses);
        }
    }
    let mode = if kernel.is_empty() {
        sys::PERF_RECORD_MISC_USER
    } else {
        sys::PERF_RECORD_MISC_KERNEL
    };
    let [task, time, cpu] = stamp(origin);
    let address = chain.get(1).copied().unwrap_or(0);
    let mut words = vec![address, task, time, cpu, period, chain.len() as u64];
    words.extend(chain);
    record(sys::PERF_RECORD_SAMPLE, mode, &words, None, None)
}

fn set_size(record: &mut [u8]) {
    let size = u16::try_from(record.len()).unwrap_or(u16::MAX);
    record[6..HEADER].copy_from_slice(&size.to_ne_bytes());
}

/// A sample that has [`FIELDS`], at `time` and with the values of its group as perf's `:S` reads
/// them. The ids of the members count from 1.
pub(super) fn with_group(sample: &[u8], time: u64, values: &[u64]) -> Vec<u8> {
    let fields = HEADER + 8 * FIELDS.bits().count_ones() as usize;
    let (fields, rest) = sample.split_at(fields.min(sample.len()));
    let mut bytes = Vec::with_capacity(sample.len() + 8 + 16 * values.len());
    bytes.extend(fields);
    if let Some(field) = bytes.get_mut(HEADER + 16..HEADER + 24) {
        field.copy_from_slice(&time.to_ne_bytes());
    }
    bytes.extend((values.len() as u64).to_ne_bytes());
    for (value, id) in values.iter().zip(1_u64..) {
        bytes.extend(value.to_ne_bytes());
        bytes.extend(id.to_ne_bytes());
    }
    bytes.extend(rest);
    set_size(&mut bytes);
    bytes
}

/// Where a record has `PERF_SAMPLE_IDENTIFIER`: first in a sample, and last in any other.
fn identifier_offset(record: &[u8], end: usize) -> usize {
    if record.starts_with(&sys::PERF_RECORD_SAMPLE.to_ne_bytes()) {
        HEADER
    } else {
        end
    }
}

/// Appends a record to `bytes`, with the id of its event.
pub(super) fn append_identified(bytes: &mut Vec<u8>, record: &[u8], id: u64) {
    let start = bytes.len();
    let (before, after) = record.split_at(identifier_offset(record, record.len()));
    bytes.extend(before);
    bytes.extend(id.to_ne_bytes());
    bytes.extend(after);
    set_size(&mut bytes[start..]);
}

/// Takes the id of its event out of a record.
pub(super) fn take_identifier(record: &mut [u8]) -> Option<(u64, &[u8])> {
    let end = record.len().checked_sub(8).filter(|&end| end >= HEADER)?;
    let offset = identifier_offset(record, end);
    let id = perf::word(&record[offset..], 0)?;
    record.copy_within(offset + 8.., offset);
    set_size(&mut record[..end]);
    Some((id, &record[..end]))
}

/// Shortens a sample that ends in `size` bytes of stack to the part that the kernel has filled.
pub(super) fn trim_stack(record: &mut [u8], size: usize) -> Option<usize> {
    let start = record
        .len()
        .checked_sub(size + 8)
        .filter(|&start| start > HEADER)?;
    let filled = perf::word(&record[start + size..], 0)?;
    let kept = usize::try_from(filled).ok()?.checked_next_multiple_of(8)?;
    let is_sample = identifier_offset(record, 0) == HEADER;
    if !is_sample
        || perf::word(&record[start - 8..], 0)? != size as u64
        || !(1..size).contains(&kept)
    {
        return None;
    }
    record[start - 8..start].copy_from_slice(&(kept as u64).to_ne_bytes());
    let end = start + kept + 8;
    record[end - 8..end].copy_from_slice(&filled.to_ne_bytes());
    set_size(&mut record[..end]);
    Some(end)
}

/// Like the kernel's, it names the file by its build id, or without one by its `inode`.
pub(super) fn mapped(origin: Origin, mapping: &Mapping, inode: u64) -> Vec<u8> {
    let protection = u64::from((libc::PROT_READ | libc::PROT_EXEC).cast_unsigned());
    let flags = u64::from(libc::MAP_PRIVATE.cast_unsigned());
    let [task, ..] = stamp(origin);
    let Mapping {
        start,
        length,
        offset,
        ..
    } = *mapping;
    let mut misc = sys::PERF_RECORD_MISC_USER;
    let mut file = [0, inode, 0];
    if let length @ 1..=MAX_BUILD_ID = mapping.build_id.len() {
        let mut words = [[0; 8]; 3];
        let bytes = words.as_flattened_mut();
        bytes[0] = length.to_le_bytes()[0];
        bytes[4..4 + length].copy_from_slice(&mapping.build_id);
        file = words.map(u64::from_ne_bytes);
        misc |= sys::PERF_RECORD_MISC_MMAP_BUILD_ID;
    }
    record(
        sys::PERF_RECORD_MMAP2,
        misc,
        &[
            task,
            start,
            length,
            offset,
            file[0],
            file[1],
            file[2],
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
