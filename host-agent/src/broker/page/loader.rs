//! Loads the BPF program that answers marks. Only this takes `CAP_BPF`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use aya::programs::RawTracePoint;
use aya::{Ebpf, EbpfLoader};
use rustix::thread::{CapabilitySet, capabilities};
use vpapi_counters::machine::Machine;
use vpapi_protocol::page::COUNTERS;

use super::maps;

/// The vCPUs of all VMs that can have answers at one time.
pub const VCPUS: usize = 4096;
/// The first in which a BPF map can hold an address of a process's.
const OLDEST_KERNEL: [u32; 3] = [6, 13, 0];

pub struct LoadedProgram {
    /// It stays attached for as long as this lives.
    _loaded: Ebpf,
    /// That of the vCPUs, and that of their counters.
    maps: [MapData; 2],
}

impl LoadedProgram {
    /// Why this host can answer in no page, if that can be told without loading the program.
    pub fn obstacle() -> Option<&'static str> {
        let has =
            |capability| capabilities(None).is_ok_and(|held| held.effective.contains(capability));
        if !cfg!(target_arch = "x86_64") {
            Some("it exists on x86 only")
        } else if Machine::this().kernel_version() < OLDEST_KERNEL {
            Some("it needs Linux 6.13 or later on the host")
        } else if !Path::new("/sys/kernel/btf/vmlinux").exists() {
            Some("the host's kernel was built without CONFIG_DEBUG_INFO_BTF")
        } else if !has(CapabilitySet::BPF) {
            Some("the agent lacks CAP_BPF")
        } else {
            None
        }
    }

    /// Its maps. The first call loads it.
    pub fn maps() -> io::Result<Vec<OwnedFd>> {
        static PROGRAM: OnceLock<Result<LoadedProgram, String>> = OnceLock::new();
        if let Some(cause) = Self::obstacle() {
            return Err(io::Error::other(cause));
        }
        let load =
            || Self::load().map_err(|error| format!("cannot load the BPF program: {error:#}"));
        let program = PROGRAM.get_or_init(load).as_ref();
        let program = program.map_err(|cause| io::Error::other(cause.clone()))?;
        program
            .maps
            .iter()
            .map(|map| map.fd().as_fd().try_clone_to_owned())
            .collect()
    }

    fn load() -> Result<Self> {
        let object = aya::include_bytes_aligned!("answer.bpf.o");
        let mut loaded = EbpfLoader::new().allow_unsupported_maps().load(object)?;
        let (Some(Map::Unsupported(vcpus)), Some(Map::PerfEventArray(counters))) =
            (loaded.take_map("vcpus"), loaded.take_map("counters"))
        else {
            bail!("it lacks a map");
        };
        // The program refers to a map by its descriptor's number until it is loaded.
        let length = u32::try_from(VCPUS * COUNTERS)?;
        maps::replace_with_event_array(counters.fd().as_fd(), length)?;
        let program = loaded.program_mut("answer").context("it lacks its code")?;
        let program: &mut RawTracePoint = program.try_into()?;
        program.load()?;
        program.attach("kvm_cpuid")?;
        Ok(Self {
            _loaded: loaded,
            maps: [vcpus, counters],
        })
    }
}
