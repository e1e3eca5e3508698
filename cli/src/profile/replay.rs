//! Takes a recording's records in the order of time, and sums its samples.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, CpuMode, EventRecord, Mmap2FileId, RawData, RawEventRecord, RecordType,
    SampleFormat, SampleRecord, SamplingPolicy,
};
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord, UserRecordType};
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;
use vpapi::internal::perf_data::FIRST_MARKER;
use vpapi::sampling::{Mapping, Origin};
use vpapi_counters::perf::word;

use super::code::Classifier;
use super::counter_values::CounterValues;
use super::file::{self, Opened};
use super::firefox::Timeline;
use super::hybrid;
use super::processes::Processes;
use super::stacks::Profile;
use super::symbols::Symbols;
use super::unwind::{Unwinder, UserRegisters};

/// Where `PERF_RECORD_MMAP2` has the length of a build id.
const BUILD_ID_LENGTH_OFFSET: usize = 32;
const MAX_BUILD_ID_LENGTH: u8 = 20;

/// What stands at the root of each stack.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Group {
    Thread,
    Process,
    Rank,
}

/// Sums one or more recordings of the same events.
pub struct Replay<'a> {
    pub profile: Profile,
    pub symbols: Symbols<'a>,
    /// Gets each sample.
    pub timeline: Option<Timeline>,
    /// Without one, processes of the same name are summed.
    pub group: Option<Group>,
    /// Ends each stack in user mode with the kind of its code.
    pub classifier: Option<Classifier>,
    unwinder: Unwinder,
}

/// What is known within one recording.
#[derive(Default)]
struct State {
    processes: Processes,
    /// For each of the file's events, the period of samples that do not carry one.
    periods: Vec<u64>,
    /// For each of them, its index among the profile's events.
    indices: Vec<usize>,
    values: CounterValues,
    /// For each thread, the root of its stacks, and the function of its latest sample.
    threads: FxHashMap<u32, (usize, Option<usize>)>,
    /// From the file's own table, for mappings that have none.
    build_ids: HashMap<Vec<u8>, Vec<u8>>,
    rank: String,
    lost_records: u64,
    lost_samples: u64,
    /// Of the latest sample: (event, count), addresses from the innermost, and functions.
    counts: Vec<(usize, u64)>,
    addresses: Vec<u64>,
    stack: Vec<usize>,
    /// How many of those addresses are the kernel's. Only a 64-bit kernel's show that by themselves.
    kernel_addresses: usize,
}

impl<'a> Replay<'a> {
    pub fn new(symbols: Symbols<'a>) -> Self {
        Self {
            profile: Profile::default(),
            symbols,
            timeline: None,
            group: None,
            classifier: None,
            unwinder: Unwinder::default(),
        }
    }

    /// Adds the recording at `path`, or for `-` the one on standard input.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        let mut read = || {
            let file = if path == Path::new("-") {
                std::io::stdin().as_fd().try_clone_to_owned()?.into()
            } else {
                ensure!(path.metadata()?.is_file(), "it is not a regular file");
                File::open(path)?
            };
            self.symbols.add_appendix(&file);
            self.unwinder = Unwinder::default();
            let (opened, format) = file::open(file)?;
            match opened {
                Opened::Whole(reader) => self.replay(path, reader, format),
                Opened::Stream(reader, is_cut) => (self.replay(path, reader, format))
                    .map(|()| self.profile.is_unfinished |= is_cut.get()),
            }
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn finish(mut self) -> Profile {
        self.profile.functions = self.symbols.functions;
        self.profile.warnings.extend(self.symbols.warnings);
        self.profile.choose_default();
        self.profile
    }

    fn replay(
        &mut self,
        path: &Path,
        reader: PerfFileReader<impl Read>,
        read_format: u64,
    ) -> Result<()> {
        let mut file = reader.perf_file;
        let mut records = reader.record_iter;
        let mut state = self.begin(path, &file)?;
        state.values.read_format = read_format;
        let damaged = "a record is damaged";
        while let Some(record) = records.next_record(&mut file).context(damaged)? {
            match record {
                PerfFileRecord::EventRecord { attr_index, record } => match record.record_type {
                    RecordType::SAMPLE => self.sample(&mut state, attr_index, record)?,
                    _ => self.side_record(&mut state, &record).context(damaged)?,
                },
                PerfFileRecord::UserRecord(record) => {
                    if record.record_type == UserRecordType::PERF_AUXTRACE {
                        self.profile
                            .warn("the hardware trace is left out: `perf report` decodes it");
                    }
                }
            }
        }
        // `perf record` repeats its other losses as lost samples at its end.
        self.profile.lost =
            (self.profile.lost).saturating_add(state.lost_records.max(state.lost_samples));
        Ok(())
    }

    fn begin(&mut self, path: &Path, file: &PerfFile) -> Result<State> {
        let events = file.event_attributes();
        let notes = file::notes(file)?;
        let mut state = State::default();
        for (index, event) in events.iter().enumerate() {
            state.periods.push(match event.attr.sampling_policy {
                SamplingPolicy::Period(period) => period.get(),
                _ => 1,
            });
            (state.values.counters).extend(event.event_ids.iter().map(|&id| (id, (index, 0))));
            let format = event.attr.sample_format;
            if format.contains(SampleFormat::BRANCH_STACK) {
                self.profile
                    .warn("branch stacks are left out, with any callers in them");
            }
        }
        if notes.is_some()
            && (events.first())
                .is_some_and(|event| event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL))
        {
            self.profile.warn(
                "this is user mode only: `vpapi record --real-time` also has the kernel and blocked time",
            );
        }
        let listed = file.build_ids().into_iter().flatten();
        state.build_ids = listed
            .map(|(_, image)| (image.path, image.build_id))
            .collect();
        state.rank = match notes.as_ref().and_then(|notes| notes.rank) {
            Some(rank) => format!("rank {rank}"),
            None => path.display().to_string(),
        };
        let (indices, names) = hybrid::merged(events);
        state.indices = indices;
        let count = names.len();
        let names = names.into_iter().zip(1..).map(|(name, number)| {
            name.unwrap_or_else(|| match count {
                1 => "an unnamed event".into(),
                _ => format!("unnamed event {number}"),
            })
        });
        self.profile.add_recording(path, names.collect(), notes)?;
        Ok(state)
    }

    fn side_record(&mut self, state: &mut State, raw: &RawEventRecord<'_>) -> Result<()> {
        let data = raw.data.as_slice();
        if raw.record_type == RecordType::MMAP2
            && u32::from(raw.misc) & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0
        {
            // The parser would panic.
            let length = data.get(BUILD_ID_LENGTH_OFFSET);
            ensure!(
                length.is_some_and(|&length| length <= MAX_BUILD_ID_LENGTH),
                "its build id is too long"
            );
        }
        let origin = |process: i32, thread: i32| Origin {
            process: process.cast_unsigned(),
            thread: thread.cast_unsigned(),
            ..Origin::default()
        };
        let mut map = |process: i32,
                       [start, length, offset]: [u64; 3],
                       path: RawData<'_>,
                       file: Option<Mmap2FileId>| {
            let (id, inode) = match file {
                Some(Mmap2FileId::BuildId(id)) => (Some(id), None),
                Some(Mmap2FileId::InodeAndVersion(file)) => (None, Some(file.inode)),
                None => (None, None),
            };
            let path = path.as_slice();
            let process = process.cast_unsigned();
            // The kernel's mapping has the name of a symbol after its own.
            let listed = || {
                state
                    .build_ids
                    .get(path.strip_suffix(b"_text").unwrap_or(&path))
                    .cloned()
            };
            let mapping = Mapping {
                start,
                length,
                offset,
                build_id: id.or_else(listed).unwrap_or_default(),
                path: OsStr::from_bytes(&path).into(),
            };
            if let Some((mapping, image)) = self.symbols.add_mapping(process, mapping, inode) {
                state.processes.map(process, &mapping, image);
            }
        };
        match raw.parse()? {
            EventRecord::Mmap(mmap) if mmap.is_executable => {
                map(
                    mmap.pid,
                    [mmap.address, mmap.length, mmap.page_offset],
                    mmap.path,
                    None,
                );
            }
            EventRecord::Mmap2(mmap)
                if u32::from(raw.misc) & sys::PERF_RECORD_MISC_MMAP_DATA == 0 =>
            {
                map(
                    mmap.pid,
                    [mmap.address, mmap.length, mmap.page_offset],
                    mmap.path,
                    Some(mmap.file_id),
                );
            }
            EventRecord::Comm(comm) => {
                let name = comm.name.as_slice();
                let origin = origin(comm.pid, comm.tid);
                (state.processes).name(origin, &String::from_utf8_lossy(&name), comm.is_execve);
                state.threads.remove(&origin.thread);
            }
            EventRecord::Fork(fork) => {
                // perf describes processes that were running already with forks that copy nothing.
                let is_real = u32::from(raw.misc) & sys::PERF_RECORD_MISC_FORK_EXEC == 0;
                if is_real {
                    (state.processes)
                        .fork(origin(fork.pid, fork.tid), origin(fork.ppid, fork.ptid));
                }
                state.threads.remove(&fork.tid.cast_unsigned());
            }
            EventRecord::Lost(lost) => {
                state.lost_records = state.lost_records.saturating_add(lost.count)
            }
            EventRecord::Throttle(_) => self.profile.throttled = true,
            _ if raw.record_type == RecordType::LOST_SAMPLES => {
                state.lost_samples =
                    (state.lost_samples).saturating_add(word(&data, 0).unwrap_or(0));
            }
            _ => {}
        }
        Ok(())
    }

    fn sample(&mut self, state: &mut State, event: usize, raw: RawEventRecord<'_>) -> Result<()> {
        let data = raw.data.as_slice();
        let mut info = raw.parse_info;
        let damaged = "a sample is damaged";
        state.counts.clear();
        let is_counted = info.sample_format.contains(SampleFormat::READ);
        let data = if is_counted {
            // The parser misreads these values, so it gets the sample without them.
            state
                .values
                .take(&data, event, info.sample_format, &mut state.counts)
                .context(damaged)?
        } else {
            RawData::Single(&data)
        };
        info.sample_format.remove(SampleFormat::READ);
        let raw = RawEventRecord::new(raw.record_type, raw.misc, data, info);
        let EventRecord::Sample(sample) = raw.parse().context(damaged)? else {
            return Ok(());
        };
        if !is_counted {
            (state.counts).push((event, sample.period.unwrap_or(state.periods[event])));
        }
        for (event, _) in &mut state.counts {
            *event = state.indices[*event];
        }
        let origin = Origin {
            process: sample.pid.unwrap_or(-1).cast_unsigned(),
            thread: sample.tid.unwrap_or(-1).cast_unsigned(),
            time: sample.timestamp.unwrap_or(0),
            cpu: sample.cpu,
        };
        self.find_addresses(state, origin.process, &sample);
        let (root, previous) = state.threads.entry(origin.thread).or_insert_with(|| {
            let process = state.processes.name_of(origin.process);
            let thread = state.processes.thread_name(origin);
            let name = match self.group {
                None => process.to_owned(),
                Some(Group::Process) => format!("{process}/{}", origin.process),
                Some(Group::Thread) => format!("{thread}/{}", origin.thread),
                Some(Group::Rank) => state.rank.clone(),
            };
            (self.symbols.named(&name), None)
        });
        state.stack.clear();
        state.stack.push(*root);
        for (depth, &address) in state.addresses.iter().enumerate().rev() {
            match (
                sample.cpu_mode,
                state.processes.locate(origin.process, address),
            ) {
                (CpuMode::GuestKernel | CpuMode::GuestUser, _) => {
                    state.stack.push(self.symbols.named("[guest]"))
                }
                (_, Some((image, offset))) => state.stack.extend(self.symbols.at(image, offset)),
                _ if address.cast_signed() < 0 || depth < state.kernel_addresses => {
                    self.symbols.push_kernel(address, &mut state.stack)
                }
                _ => state.stack.push(self.symbols.named("[unknown]")),
            }
        }
        let innermost = state.stack.last().copied();
        // A count since the previous sample is surely the function's only if that one was too.
        let is_within = !is_counted || std::mem::replace(previous, innermost) == innermost;
        self.profile.is_counted |= is_counted && state.counts.len() > 1;
        if let Some(timeline) = &mut self.timeline {
            let names = [
                state.processes.name_of(origin.process),
                state.processes.thread_name(origin),
            ];
            timeline.add(
                origin,
                names,
                &state.stack,
                &state.counts,
                &self.profile,
                &self.symbols.functions,
            );
        }
        if let Some(classifier) = &mut self.classifier
            && let Some((image, offset)) =
                state.processes.locate(origin.process, state.addresses[0])
        {
            let is_exact = u32::from(raw.misc) & sys::PERF_RECORD_MISC_EXACT_IP != 0;
            if let Some(kind) = classifier.kind_at(image, offset, is_exact, &self.symbols) {
                state.stack.push(self.symbols.named(&kind.frame()));
            }
        }
        self.profile.count(&state.stack, &state.counts, is_within)
    }

    /// The sample's address, and one within each call that led there.
    fn find_addresses(&mut self, state: &mut State, process: u32, sample: &SampleRecord<'_>) {
        state.addresses.clear();
        // The first address after a marker is where the code was interrupted, and no return address.
        let mut is_call = false;
        let mut in_kernel = false;
        state.kernel_addresses = 0;
        for entry in (sample.callchain.iter())
            .flat_map(|chain| (0..chain.len()).filter_map(|index| chain.get(index)))
        {
            if entry < FIRST_MARKER {
                state.addresses.push(entry.saturating_sub(is_call.into()));
                state.kernel_addresses += usize::from(in_kernel);
            } else {
                in_kernel = entry == sys::PERF_CONTEXT_KERNEL;
            }
            is_call = entry < FIRST_MARKER;
        }
        let is_kernel = |address: &u64| address.cast_signed() < 0;
        if let (Some(registers), Some((stack, filled))) = (&sample.user_regs, &sample.user_stack)
            && state.addresses.iter().all(is_kernel)
        {
            let stack = stack.as_slice();
            let stack = stack
                .get(..usize::try_from(*filled).unwrap_or(0))
                .unwrap_or(&stack);
            let locate = |address| state.processes.locate(process, address);
            let start = UserRegisters::of_sample(|number| registers.get(number));
            let is_whole = start.is_some_and(|start| {
                (self.unwinder).walk(start, stack, locate, &self.symbols, &mut state.addresses)
            });
            self.profile.cut_chains += u64::from(!is_whole);
        }
        let is_in_kernel = sample.cpu_mode == CpuMode::Kernel;
        let begins_in_kernel = state.kernel_addresses > 0;
        match (state.addresses.first_mut(), sample.ip) {
            (Some(first), Some(ip))
                if (is_kernel(first) || begins_in_kernel) == (is_kernel(&ip) || is_in_kernel) =>
            {
                *first = ip;
            }
            (_, ip) => {
                state.addresses.insert(0, ip.unwrap_or(0));
                state.kernel_addresses += usize::from(is_in_kernel || begins_in_kernel);
            }
        }
    }
}
