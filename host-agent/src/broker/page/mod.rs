//! One VM's shared page, in which a BPF program answers its marks.
//!
//! The agent maps the page only to give the kernel its address. It never reads or writes it, so
//! nothing that the guest or the VMM does to it can mislead the agent or make it fault.

mod loader;
mod maps;
mod program;
mod sessions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use arrayvec::ArrayVec;
use memmap2::{MmapOptions, MmapRaw};
use parking_lot::Mutex;
use vpapi_attribution::VcpuId;
use vpapi_protocol::page::{BYTES, COUNTERS, Grant, SLOT_WORDS, SLOTS};

pub use self::loader::LoadedProgram;
use self::program::{Program, Registration};
use self::sessions::Sessions;
use super::probe::Probe;

/// A file's device and inode.
type FileId = (u64, u64);

/// No two VMs get their answers in one file.
static IN_USE: Mutex<BTreeSet<FileId>> = Mutex::new(BTreeSet::new());

pub struct Page {
    pub key: u64,
    /// By the number of their slot. Declared before the memory that they refer to.
    vcpus: BTreeMap<usize, (VcpuId, Registration)>,
    pub sessions: Sessions,
    memory: MmapRaw,
    file: FileId,
    program: &'static Program,
}

fn id_of(file: &File) -> Result<FileId> {
    let metadata = file.metadata()?;
    Ok((metadata.dev(), metadata.ino()))
}

impl Page {
    /// For the memory in `file`, with no vCPU yet. `maps` gives those of a [`LoadedProgram`].
    pub fn new(file: &File, maps: impl FnOnce() -> io::Result<Vec<OwnedFd>>) -> Result<Self> {
        let is_whole = file.metadata()?.len() == BYTES as u64;
        ensure!(is_whole, "its size is not {BYTES} bytes");
        let program = Program::get(maps)?;
        let sessions = Sessions::new()?;
        let memory = MmapOptions::new().len(BYTES).map_raw(file)?;
        let file = id_of(file)?;
        ensure!(IN_USE.lock().insert(file), "another VM has the same file");
        Ok(Self {
            key: RandomState::new().hash_one(file) | 1,
            vcpus: BTreeMap::new(),
            sessions,
            memory,
            file,
            program,
        })
    }

    pub fn is_in(&self, file: &File) -> bool {
        id_of(file).is_ok_and(|id| id == self.file)
    }

    /// Gives each of `vcpus` a slot, and takes those of any others away.
    pub fn follow_vcpus(&mut self, vcpus: &[VcpuId]) -> Result<()> {
        self.vcpus.retain(|_, (vcpu, _)| vcpus.contains(vcpu));
        let known: BTreeSet<_> = self.vcpus.values().map(|(vcpu, _)| *vcpu).collect();
        for &vcpu in vcpus.iter().filter(|vcpu| !known.contains(vcpu)) {
            let slot = (1..SLOTS).find(|slot| !self.vcpus.contains_key(slot));
            let slot = slot.context("the VM has more vCPUs than the page has slots")?;
            let address = self.memory.as_ptr().expose_provenance() + slot * 8 * SLOT_WORDS;
            let sessions = self.sessions.address();
            let registration = self.program.register(vcpu, self.key, address, sessions)?;
            self.vcpus.insert(slot, (vcpu, registration));
        }
        Ok(())
    }

    /// Lets the program read the counters of `probes`. A counter's index is its position in a slot.
    pub fn follow_counters(&mut self, probes: &[Probe]) -> Result<()> {
        for (vcpu, registration) in self.vcpus.values_mut() {
            let probe = probes.iter().find(|probe| probe.vcpu == *vcpu);
            for counter in 0..COUNTERS {
                registration.set_event(counter, probe.and_then(|probe| probe.event_of(counter)))?;
            }
        }
        Ok(())
    }

    /// Has the marks of the session with this `number` answered, if a slot has room for the
    /// counters with these indices.
    pub fn grant(&self, number: u32, counters: &[usize]) -> Option<Grant> {
        let mut positions = ArrayVec::new();
        let mut wanted = 0;
        for &counter in counters {
            let position = u8::try_from(counter).ok()?;
            wanted |= 1u16.checked_shl(position.into())?;
            positions.try_push(position).ok()?;
        }
        if positions.is_empty() {
            return None;
        }
        self.sessions.open(number, wanted);
        Some(Grant {
            key: self.key,
            positions,
        })
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        IN_USE.lock().remove(&self.file);
    }
}
