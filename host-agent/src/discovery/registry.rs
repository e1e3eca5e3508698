//! The VMs that are running, and which of them is calling.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::{info, warn};
use vpapi_snapshot::{Ignored, IgnoredCause};

use super::{Descriptors, Process, UnknownVmms, Vmm, ended::Ended};
use crate::{
    config::{Declared, DiscoveryConfig},
    state_file::Lifetimes,
    vm::Vm,
};

/// The least time between two scans of `/proc`, which any unknown caller can trigger.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(100);

/// The programs that make connections on a guest's behalf. A dot and a variant may follow.
const RELAYS: [&str; 4] = ["passt", "pasta", "slirp4netns", "gvproxy"];

/// Why a process that runs a VMM's program is not taken for a VM.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// Its user is not trusted.
    #[error("it runs as user {0}, who is not in discovery.users")]
    User(u32),
    /// It emulates, or has not started its VM yet.
    #[error("it holds no KVM VM")]
    NoKvm,
    /// The agent may not look at it, or it has ended.
    #[error("it cannot be inspected: {0}")]
    Unreadable(#[from] io::Error),
}

/// The processes that may be VMs.
#[derive(Debug, Default)]
pub struct Scan {
    /// By process id.
    pub candidates: BTreeMap<i32, Vmm>,
    /// The processes that run any other program, except for the agent.
    pub others: Vec<i32>,
    /// Those of them that make connections on a guest's behalf.
    pub relays: Vec<i32>,
    /// How many processes hide their program from the agent.
    pub hidden: usize,
}

/// Searches `/proc`, except for the processes that are `known`.
pub fn scan_proc(config: &DiscoveryConfig, known: impl Fn(i32) -> bool) -> Scan {
    let mut found = Scan::default();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = entry.file_name().to_str().and_then(|pid| pid.parse().ok());
        let Some(pid) = pid.filter(|&pid| !known(pid)) else {
            continue;
        };
        match program_of(&entry.path()) {
            Ok(program) => {
                if RELAYS.contains(&program.split(['.', ' ']).next().unwrap_or_default()) {
                    found.relays.push(pid);
                }
                match Vmm::of_program(&program) {
                    Some(vmm) => drop(found.candidates.insert(pid, vmm)),
                    None => found.others.push(pid),
                }
            }
            Err(error) => {
                found.hidden += usize::from(error.kind() == io::ErrorKind::PermissionDenied)
            }
        }
    }
    for declared in &config.vm {
        let pid = declared_pid(declared).filter(|&pid| !known(pid));
        (found.candidates).extend(pid.map(|pid| (pid, Vmm::Declared(declared.clone()))));
    }
    let agent = std::process::id().cast_signed();
    (found.others).retain(|pid| *pid != agent && !found.candidates.contains_key(pid));
    found
}

fn program_of(process: &Path) -> io::Result<String> {
    let program = fs::read_link(process.join("exe"))?;
    Ok(program
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned())
}

/// The process that a pid file names, unless the file is older than the process.
fn declared_pid(declared: &Declared) -> Option<i32> {
    let pid = fs::read_to_string(&declared.pid_file)
        .ok()?
        .trim()
        .parse()
        .ok()?;
    let written = fs::metadata(&declared.pid_file).ok()?.modified().ok()?;
    let file_age = written.elapsed().unwrap_or_default();
    (file_age <= Process::open(pid).ok()?.age().ok()? + Duration::from_secs(1)).then_some(pid)
}

/// What a search changed.
#[derive(Default)]
pub struct Changes {
    /// The VMs that it found.
    pub new: Vec<Arc<Vm>>,
    /// Those that have ended, or are no longer trusted.
    pub gone: Vec<Arc<Vm>>,
}

/// The running VMs.
#[derive(Default)]
pub struct Registry {
    vms: Mutex<BTreeMap<i32, Arc<Vm>>>,
    search: Mutex<Search>,
    unknown: Mutex<UnknownVmms>,
    /// Those that have ended.
    pub ended: Mutex<Ended>,
}

#[derive(Default)]
struct Search {
    began: Option<Instant>,
    last_id: u64,
    /// From the previous agent, for VMs that this one has yet to find.
    saved: Lifetimes,
    /// The VMMs that it rejected.
    rejected: HashMap<i32, Ignored>,
    /// As in its [`Scan`].
    others: Vec<i32>,
    relays: Vec<i32>,
    hidden: usize,
}

impl Registry {
    /// One whose VMs go on from the totals that the previous agent has `saved`.
    pub(crate) fn resuming(saved: Lifetimes) -> Self {
        let registry = Self::default();
        registry.search.lock().saved = saved;
        registry
    }

    /// The VMs that are still running, oldest first.
    pub fn vms(&self) -> Vec<Arc<Vm>> {
        let mut vms: Vec<_> = self.vms.lock().values().cloned().collect();
        vms.retain(|vm| vm.process.is_alive());
        vms.sort_by_key(|vm| vm.id);
        vms
    }

    /// The VM that process `pid` runs.
    pub fn by_pid(&self, pid: i32) -> Option<Arc<Vm>> {
        let vm = self.vms.lock().get(&pid).cloned();
        vm.filter(|vm| vm.process.is_alive())
    }

    /// The running VMs that claim `cid`. The kernel gives it to one at most.
    pub fn by_cid(&self, cid: u32) -> Vec<Arc<Vm>> {
        let mut vms: Vec<_> = self.vms.lock().values().cloned().collect();
        vms.retain(|vm| vm.last_layout().cid == Some(cid) && vm.process.is_alive());
        vms.retain(|vm| vm.present_cid() == Some(cid));
        vms
    }

    /// Drops a VM, and closes what was held for it.
    pub fn remove(&self, vm: &Vm) {
        let mut vms = self.vms.lock();
        if vms
            .get(&vm.process.pid())
            .is_some_and(|known| known.id == vm.id)
        {
            vms.remove(&vm.process.pid());
            drop(vms);
            info!(vm = ?vm.last_layout().identity.name, "the VM is gone");
            if !vm.process.is_alive() {
                self.ended.lock().add(vm.describe_ended());
            }
            vm.close();
        }
    }

    /// The VMs that the latest search left out, and how many processes it could not look at.
    pub fn ignored(&self) -> (Vec<Ignored>, usize) {
        let search = self.search.lock();
        let mut ignored: Vec<_> = search.rejected.values().cloned().collect();
        let others = search.others.clone();
        let hidden = search.hidden;
        // A guest that calls for the first time waits for this lock.
        drop(search);
        ignored.extend(self.unknown.lock().among(Path::new("/proc"), &others));
        ignored.sort_by_key(|vm| vm.pid);
        (ignored, hidden)
    }

    /// [`Scan::relays`] of the latest search.
    pub fn relays(&self) -> Vec<i32> {
        self.search.lock().relays.clone()
    }

    /// How long ago the latest search began. `None` before the first, and during any.
    pub fn age(&self) -> Option<Duration> {
        self.search.try_lock()?.began.map(|began| began.elapsed())
    }

    /// Rescans `/proc`, unless another thread began a scan after this call. It blocks.
    pub fn refresh(&self, config: &DiscoveryConfig) -> Changes {
        let asked = Instant::now();
        let mut search = self.search.lock();
        match search.began {
            Some(began) if began >= asked => return Changes::default(),
            Some(began) => std::thread::sleep(MIN_SCAN_INTERVAL.saturating_sub(began.elapsed())),
            None => {}
        }
        search.began = Some(Instant::now());

        let mut gone: Vec<_> = self.vms.lock().values().cloned().collect();
        gone.retain(|vm| !vm.process.is_alive() || !still_trusted(vm, config));
        for vm in &gone {
            self.remove(vm);
        }
        let scan = scan_proc(config, |pid| self.vms.lock().contains_key(&pid));
        search.others = scan.others;
        search.relays = scan.relays;
        search.hidden = scan.hidden;
        let logged = std::mem::take(&mut search.rejected);
        let mut new = Vec::new();
        for (pid, vmm) in scan.candidates {
            match Self::examine(search.last_id + 1, pid, vmm, config) {
                Ok(vm) => {
                    search.last_id = vm.id;
                    if let Some(saved) = search.saved.remove(&vm.unique_id) {
                        *vm.lifetime.lock() = saved.resumed();
                    }
                    let layout = vm.last_layout();
                    info!(vm = ?layout.identity.name, pid, cid = layout.cid, "found a VM");
                    let vm = Arc::new(vm);
                    self.vms.lock().insert(pid, vm.clone());
                    new.push(vm);
                }
                Err(Rejection::NoKvm) => {}
                Err(rejection) => {
                    let cause = match rejection {
                        Rejection::User(_) => IgnoredCause::User,
                        _ => IgnoredCause::Unreadable,
                    };
                    let explanation = rejection.to_string();
                    let ignored = Ignored {
                        pid,
                        cause,
                        explanation,
                    };
                    if logged.get(&pid) != Some(&ignored) {
                        warn!(pid, "a VMM is ignored: {rejection}");
                    }
                    search.rejected.insert(pid, ignored);
                }
            }
        }
        Changes { new, gone }
    }

    /// Decides whether a candidate of a [`Scan`] is a VM.
    pub fn examine(id: u64, pid: i32, vmm: Vmm, config: &DiscoveryConfig) -> Result<Vm, Rejection> {
        let process = Process::open(pid)?;
        let mut users = Vec::new();
        if !matches!(vmm, Vmm::Declared(_)) {
            // The id may have been reused between the scan and the opening of the pidfd.
            let same = Vmm::of_program(&program_of(process.folder())?).as_ref() == Some(&vmm);
            if !same || !Descriptors::read("/".as_ref(), process.folder())?.kvm {
                return Err(Rejection::NoKvm);
            }
            users = process.users()?;
            if let Some(user) = untrusted_user(&users, config) {
                return Err(Rejection::User(user));
            }
        }
        let vm = Vm::new(id, process, vmm, users)?;
        if !vm.process.is_alive() {
            return Err(Rejection::NoKvm);
        }
        Ok(vm)
    }
}

fn untrusted_user(users: &[u32], config: &DiscoveryConfig) -> Option<u32> {
    let allowed = |user: &u32| config.users.iter().any(|users| users.0.contains(user));
    users.iter().copied().find(|user| !allowed(user))
}

/// Whether the configuration, which may have been reloaded, still accepts `vm`.
fn still_trusted(vm: &Vm, config: &DiscoveryConfig) -> bool {
    match &vm.vmm {
        Vmm::Declared(declared) => config.vm.contains(declared),
        _ => untrusted_user(&vm.users, config).is_none(),
    }
}
