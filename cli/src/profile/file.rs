//! Opens a `perf.data` file for linux-perf-data, and reads what vpapi adds to it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use linux_perf_data::{Feature, PerfFile, PerfFileReader};
use serde::Deserialize;
use vpapi::sampling::{EventTotal, Flaw};
use vpapi_counters::perf::word;

const HEADER: usize = 104;
const PIPE_HEADER: u64 = 16;
/// The offset and the size of something.
const SECTION_ENTRY: u64 = 16;
const RECORD_HEADER_ATTR: u32 = 64;
/// Which word of `perf_event_attr` it is.
const READ_FORMAT: usize = 4;
const NOTES: Feature = Feature(200);
const BUFFER: usize = 1 << 17;

/// Our section: what perf's records cannot say. The library writes it.
#[derive(Clone, Default, Deserialize)]
pub struct Notes {
    pub source: String,
    pub doubtful: u64,
    pub flaws: BTreeSet<Flaw>,
    pub finished: bool,
    #[serde(default)]
    pub counted: Vec<EventTotal>,
    #[serde(default)]
    pub uncounted: u64,
    pub rank: Option<u32>,
}

pub fn notes(file: &PerfFile) -> Result<Option<Notes>> {
    let Some(section) = file.feature_section_data(NOTES) else {
        return Ok(None);
    };
    let damaged = "vpapi's section of the file is damaged";
    let json: serde_json::Value = serde_json::from_slice(section).context(damaged)?;
    ensure!(
        json["vpapi_format"] == 1,
        "a later version of vpapi wrote the file"
    );
    serde_json::from_value(json).context(damaged)
}

pub enum Opened {
    Whole(PerfFileReader<BufReader<File>>),
    /// What `perf record -o -` writes.
    Piped(PerfFileReader<Box<dyn Read>>),
    /// A file without its last sections, as from a recorder that was killed.
    Cut(PerfFileReader<Box<dyn Read>>),
}

/// The format for pipes can come from one. The other needs a regular file. It also gives the
/// events' `read_format`, of which linux-perf-data drops `PERF_FORMAT_LOST`.
pub fn open(mut file: File) -> Result<(Opened, u64)> {
    let mut header = Vec::new();
    (&mut file).take(HEADER as u64).read_to_end(&mut header)?;
    ensure!(
        !header.starts_with(b"2ELIFREP"),
        "the file is from a big-endian machine"
    );
    ensure!(
        header.starts_with(b"PERFILE2"),
        "the file is not in perf.data format"
    );
    let damaged = "the file is cut short or damaged before its first record";
    let stream = |start: Vec<u8>, rest: std::io::Take<File>| {
        let all = Cursor::new(start).chain(BufReader::with_capacity(BUFFER, rest));
        PerfFileReader::parse_pipe(Box::new(all) as Box<dyn Read>).context(damaged)
    };
    if word(&header, 1) == Some(PIPE_HEADER) {
        // The first record is the first event's.
        let format = word(&header, 3 + READ_FORMAT).unwrap_or(0);
        return Ok((Opened::Piped(stream(header, file.take(u64::MAX))?), format));
    }
    ensure!(
        header.len() == HEADER,
        "the file is cut short in its header"
    );
    ensure!(
        file.metadata()?.is_file(),
        "only the format of `perf record -o -` can come from a pipe"
    );
    let field = |index| word(&header, index).unwrap_or(0);
    let first = part(&file, field(3), 8 * (READ_FORMAT as u64 + 1));
    let format = first
        .and_then(|event| word(&event, READ_FORMAT))
        .context(damaged)?;
    if is_whole(&file, &header) == Some(true) {
        file.rewind()?;
        let file = BufReader::with_capacity(BUFFER, file);
        return Ok((
            Opened::Whole(PerfFileReader::parse_file(file).context(damaged)?),
            format,
        ));
    }
    // Only the format for pipes may end anywhere, so the events are restated in it.
    let mut start = [&header[..8], &PIPE_HEADER.to_ne_bytes()].concat();
    start.extend(attribute_records(&file, field(2), &header[24..]).context(damaged)?);
    file.seek(SeekFrom::Start(field(5)))?;
    // perf fills in the size only when it ends.
    let size = if field(6) == 0 { u64::MAX } else { field(6) };
    Ok((Opened::Cut(stream(start, file.take(size))?), format))
}

/// `size` bytes at `offset`, if the file has them.
pub fn part(file: &File, offset: u64, size: u64) -> Option<Vec<u8>> {
    let fits = offset.checked_add(size)? <= file.metadata().ok()?.len();
    let mut bytes = vec![0; usize::try_from(size).ok().filter(|_| fits)?];
    file.read_exact_at(&mut bytes, offset).ok().and(Some(bytes))
}

/// The section whose offset and size begin `entry`.
fn section(file: &File, entry: &[u8]) -> Option<Vec<u8>> {
    part(file, word(entry, 0)?, word(entry, 1)?)
}

/// Whether the file has all that its header lists, the description of its events among it.
fn is_whole(file: &File, header: &[u8]) -> Option<bool> {
    let (start, size) = (word(header, 5)?, word(header, 6).filter(|&size| size > 0)?);
    let has = |number: &u32| header[72 + *number as usize / 8] >> (number % 8) & 1 == 1;
    let numbers: Vec<_> = (0..256).filter(has).collect();
    let entries = part(
        file,
        start.checked_add(size)?,
        numbers.len() as u64 * SECTION_ENTRY,
    )?;
    let mut is_described = false;
    for (number, entry) in numbers.into_iter().zip(entries.chunks(16)) {
        let section = section(file, entry)?;
        if Feature(number) == Feature::EVENT_DESC {
            // The reader makes room for as many events as this says.
            is_described = (u32::from_ne_bytes(*section.first_chunk()?) as usize) < section.len();
        }
    }
    Some(is_described)
}

/// A `PERF_RECORD_HEADER_ATTR` for each event in the table at `place`.
fn attribute_records(file: &File, entry: u64, place: &[u8]) -> Option<Vec<u8>> {
    let size = usize::try_from(entry.checked_sub(SECTION_ENTRY)?).ok()?;
    let mut records = Vec::new();
    for event in section(file, place)?.chunks_exact(usize::try_from(entry).ok()?) {
        let (attributes, ids) = event.split_at(size);
        let ids = section(file, ids)?;
        records.extend(RECORD_HEADER_ATTR.to_ne_bytes());
        records.extend([0; 2]);
        records.extend(u16::try_from(8 + size + ids.len()).ok()?.to_ne_bytes());
        records.extend([attributes, &ids].concat());
    }
    Some(records)
}
