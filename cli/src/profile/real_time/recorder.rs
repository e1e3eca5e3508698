//! Unwinds captured stacks, and writes their call chains with the mappings that name them.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use vpapi::internal::perf_data::{ChainFile, add_build_id, code_mappings};
use vpapi::sampling::{Mapping, Origin};
use vpapi_counters::clock;
use vpapi_counters::host::TaskStat;

use super::capture::Capture;
use super::threads::Thread;
use crate::profile::processes::Processes;
use crate::profile::state::State;
use crate::profile::symbols::Symbols;
use crate::profile::unwind::{Unwinder, UserRegisters};
use crate::tasks::process_folder;

/// A process's mappings are read again when they are this old,
const STALE: Duration = Duration::from_secs(1);
/// and when they are this old and a caller lies outside them.
const DOUBTFUL: Duration = Duration::from_millis(100);
/// A state is recorded as a mapping of its name. These lie below all that a process may map.
const FIRST_STATE_ADDRESS: u64 = 0x1000;

pub struct Recorder {
    file: ChainFile,
    known: HashMap<i32, Known>,
    processes: Processes,
    symbols: Symbols<'static>,
    unwinder: Unwinder,
}

/// What the file has been told of a process.
#[derive(Default)]
struct Known {
    program: Option<PathBuf>,
    mappings: Vec<(Mapping, u64)>,
    read_at: Option<Instant>,
    /// Its threads' names.
    names: HashMap<i32, String>,
    states: HashMap<State, u64>,
}

pub struct Sample {
    pid: i32,
    tid: i32,
    time: u64,
    pub state: Option<State>,
    kernel: Vec<u64>,
    /// The instruction pointer, and an address within each call.
    user: Vec<u64>,
}

impl Sample {
    pub fn without_chain(thread: &Thread, state: State) -> Self {
        Self {
            tid: thread.tid,
            state: Some(state),
            ..Self::of_unseen_job(thread.pid)
        }
    }

    pub fn of_unseen_job(pid: i32) -> Self {
        Self {
            pid,
            tid: pid,
            time: clock::perf(),
            state: Some(State::NotSeen),
            kernel: Vec::new(),
            user: Vec::new(),
        }
    }
}

fn origin(pid: i32, tid: i32) -> Origin {
    Origin {
        process: pid.cast_unsigned(),
        thread: tid.cast_unsigned(),
        time: clock::perf(),
        cpu: None,
    }
}

impl Recorder {
    pub fn new(file: ChainFile) -> Self {
        Self {
            file,
            known: HashMap::new(),
            processes: Processes::default(),
            symbols: Symbols::of_this_machine(),
            unwinder: Unwinder::default(),
        }
    }

    /// Records the name and the code of a thread that is about to be captured, and may then end.
    pub fn follow(&mut self, thread: &Thread) {
        let program = fs::read_link(thread.folder().join("exe")).ok();
        let known = self.known.entry(thread.pid).or_default();
        if program.is_some() && program != known.program {
            *known = Known {
                program,
                ..Known::default()
            };
            self.processes.forget(thread.pid.cast_unsigned());
        }
        // A process is called after its first thread.
        if known.names.is_empty()
            && let Ok(first) = TaskStat::read(&process_folder(thread.pid))
        {
            self.file.name(origin(thread.pid, thread.pid), &first.name);
            known.names.insert(thread.pid, first.name);
        }
        if known.names.get(&thread.tid) != Some(&thread.stat.name) {
            self.file
                .name(origin(thread.pid, thread.tid), &thread.stat.name);
            known.names.insert(thread.tid, thread.stat.name.clone());
        }
        self.read_mappings(thread, STALE);
    }

    /// Reads the mappings again if they are older than `age`. Returns whether there are new ones.
    fn read_mappings(&mut self, thread: &Thread, age: Duration) -> bool {
        let known = self.known.entry(thread.pid).or_default();
        if known.read_at.is_some_and(|time| time.elapsed() < age) {
            return false;
        }
        known.read_at = Some(Instant::now());
        let folder = thread.folder();
        let earlier = std::mem::replace(&mut known.mappings, code_mappings(&folder));
        let process = thread.pid.cast_unsigned();
        let mut has_new = false;
        for (mapping, inode) in known
            .mappings
            .iter()
            .filter(|entry| !earlier.contains(entry))
        {
            has_new = true;
            let mut mapping = mapping.clone();
            add_build_id(&folder, &mut mapping, *inode);
            self.file
                .map(origin(thread.pid, thread.tid), &mapping, *inode);
            if let Some((mapping, image)) = self.symbols.add_mapping(process, mapping, Some(*inode))
            {
                self.processes.map(process, &mapping, image);
            }
        }
        has_new
    }

    pub fn unwind(&mut self, thread: &Thread, capture: Capture) -> Sample {
        let mut user = Vec::new();
        if let Some(registers) = capture.registers
            && self.walk(thread, registers, &capture.stack, &mut user)
        {
            let age = if user.is_empty() {
                Duration::ZERO
            } else {
                DOUBTFUL
            };
            if self.read_mappings(thread, age) {
                self.walk(thread, registers, &capture.stack, &mut user);
            }
        }
        let is_lost = user.is_empty() && capture.kernel.is_empty();
        Sample {
            pid: thread.pid,
            tid: thread.tid,
            time: clock::perf(),
            state: capture.state.or(is_lost.then_some(State::NotSeen)),
            kernel: capture.kernel,
            user,
        }
    }

    /// Fills `chain`, and returns whether it has ended at an address that has no mapping.
    fn walk(
        &mut self,
        thread: &Thread,
        registers: UserRegisters,
        stack: &[u8],
        chain: &mut Vec<u64>,
    ) -> bool {
        let has_missed = Cell::new(false);
        let locate = |address| {
            let place = self.processes.locate(thread.pid.cast_unsigned(), address);
            has_missed.set(place.is_none());
            place
        };
        chain.clear();
        self.unwinder
            .walk(registers, stack, locate, &self.symbols, chain);
        has_missed.get()
    }

    pub fn write(&mut self, sample: &Sample, time: Duration) {
        // Readers sort by time, so the sample finds the mappings of the moment when it was taken.
        let origin = Origin {
            time: sample.time,
            ..origin(sample.pid, sample.tid)
        };
        let state = sample.state.map(|state| self.address_of(state, origin));
        let mut user: Vec<_> = state
            .into_iter()
            .chain(sample.user.iter().copied())
            .collect();
        // Readers take all but the first for return addresses, and subtract 1 from those.
        for address in user.iter_mut().skip(1) {
            *address += 1;
        }
        let ns = time.as_nanos().try_into().unwrap_or(u64::MAX);
        self.file.sample(origin, ns, &sample.kernel, &user);
    }

    fn address_of(&mut self, state: State, mut origin: Origin) -> u64 {
        let states = &mut self
            .known
            .entry(origin.process.cast_signed())
            .or_default()
            .states;
        let free = FIRST_STATE_ADDRESS + states.len() as u64;
        *states.entry(state).or_insert_with(|| {
            let mapping = Mapping {
                start: free,
                length: 1,
                path: state.to_string().into(),
                ..Mapping::default()
            };
            origin.time -= 1;
            self.file.map(origin, &mapping, 0);
            free
        })
    }

    pub fn forget_all_but(&mut self, living: &BTreeSet<i32>) {
        for (pid, _) in self.known.extract_if(|pid, _| !living.contains(pid)) {
            self.processes.forget(pid.cast_unsigned());
        }
    }

    pub fn flush(&mut self, is_finished: bool) -> io::Result<()> {
        self.file.flush(is_finished)
    }
}
