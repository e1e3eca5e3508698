//! A VM as the broker's process knows it: by what it was told, and by asking.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use vpapi_counters::host::SchedFile;
use vpapi_protocol::{Figure, FigureInfo, Refusal, RefusalKind, VcpuTime};

use super::channel::Channel;
use super::messages::{Facts, Question};
use crate::broker::{CounterBudget, Guest, Meter, Sharing, Tracepoints};
use crate::config::Permissions;
use crate::vm::figures;

/// A new vCPU is missing from a reading of steal for this long at most.
const THREADS_LIFETIME: Duration = Duration::from_millis(250);

#[derive(Clone)]
struct MainProcess(Arc<Mutex<Channel>>);

impl MainProcess {
    fn ask<T: DeserializeOwned>(
        &self,
        question: &Question,
        descriptors: &[BorrowedFd],
    ) -> Result<(T, Vec<OwnedFd>), Refusal> {
        let mut channel = self.0.lock();
        let answer = channel
            .send(question, descriptors)
            .and_then(|()| channel.receive::<Result<T, Refusal>>());
        let (answer, descriptors) =
            answer.map_err(|_| Refusal::new(RefusalKind::UnknownVm, "the VM has ended"))?;
        Ok((answer?, descriptors))
    }

    fn value<T: DeserializeOwned>(&self, question: &Question) -> Result<T, Refusal> {
        Ok(self.ask(question, &[])?.0)
    }

    fn descriptors(&self, question: &Question) -> io::Result<Vec<OwnedFd>> {
        let ((), descriptors) = self.ask(question, &[]).map_err(io::Error::other)?;
        Ok(descriptors)
    }

    fn file(&self, question: &Question) -> io::Result<Option<File>> {
        Ok(self.descriptors(question)?.pop().map(File::from))
    }
}

/// Steal is read often, so the broker reads it itself.
#[derive(Default)]
struct SchedFiles {
    files: Vec<(i32, SchedFile)>,
    checked: Option<Instant>,
}

impl SchedFiles {
    fn read(&self) -> io::Result<Vec<(i32, VcpuTime)>> {
        let read = |(thread, file): &(i32, SchedFile)| {
            let stat = file.read()?;
            let time = VcpuTime {
                run_ns: stat.run_ns,
                steal_ns: stat.wait_ns,
            };
            Ok((*thread, time))
        };
        self.files.iter().map(read).collect()
    }
}

pub struct RemoteGuest {
    id: u64,
    facts: RwLock<Facts>,
    main: MainProcess,
    sched_files: Mutex<SchedFiles>,
    busy_ns: AtomicU64,
}

impl RemoteGuest {
    pub fn new(id: u64, facts: Facts, socket: OwnedFd) -> Self {
        Self {
            id,
            facts: RwLock::new(facts),
            main: MainProcess(Arc::new(Mutex::new(Channel::new(socket, Channel::OF_VM)))),
            sched_files: Mutex::default(),
            busy_ns: AtomicU64::new(0),
        }
    }

    pub fn update(&self, facts: Facts) {
        *self.facts.write() = facts;
    }

    pub fn busy_ns(&self) -> u64 {
        self.busy_ns.load(Relaxed)
    }

    fn allows(&self, question: impl FnOnce(&Permissions) -> bool) -> bool {
        let permissions = &self.facts.read().permissions;
        permissions.serve && question(permissions)
    }
}

impl Guest for RemoteGuest {
    fn id(&self) -> u64 {
        self.id
    }

    fn name(&self) -> String {
        self.facts.read().name.clone()
    }

    fn vcpu_threads(&self) -> io::Result<Vec<i32>> {
        self.main
            .value(&Question::Threads)
            .map_err(io::Error::other)
    }

    fn vcpu_times(&self) -> io::Result<Vec<(i32, VcpuTime)>> {
        let mut known = self.sched_files.lock();
        if known
            .checked
            .is_some_and(|at| at.elapsed() < THREADS_LIFETIME)
            && let Ok(times @ [_, ..]) = known.read().as_deref()
        {
            return Ok(times.to_vec());
        }
        let mut old = std::mem::take(&mut *known).files;
        for thread in self.vcpu_threads()? {
            let kept = old
                .extract_if(.., |(id, file)| *id == thread && file.read().is_ok())
                .next();
            let file = match kept {
                Some((_, file)) => file,
                None => {
                    let file = self.main.file(&Question::SchedFile(thread))?;
                    SchedFile::from_file(file.ok_or(io::ErrorKind::NotFound)?)
                }
            };
            known.files.push((thread, file));
        }
        known.checked = Some(Instant::now());
        known.read()
    }

    fn shared_page(&self) -> io::Result<Option<File>> {
        self.main.file(&Question::SharedPage)
    }

    fn page_maps(&self) -> io::Result<Vec<OwnedFd>> {
        self.main.descriptors(&Question::PageMaps)
    }

    fn tracepoints(&self) -> Result<Tracepoints, Refusal> {
        self.main.value(&Question::Tracepoints)
    }

    fn trace_file(&self) -> io::Result<Option<File>> {
        self.main.file(&Question::TraceFile)
    }

    fn halts_in_guest(&self) -> bool {
        self.facts.read().halts_in_guest
    }

    fn allows_event(&self, name: &str) -> bool {
        self.allows(|permissions| permissions.allows_event(name))
    }

    fn allows_kernel_domain(&self) -> bool {
        self.allows(|permissions| permissions.kernel_domain)
    }

    fn allows_sampling(&self) -> bool {
        self.allows(|permissions| permissions.sampling)
    }

    fn connection_limit(&self) -> usize {
        self.facts.read().connection_limit
    }

    fn counter_budget(&self) -> Result<CounterBudget, Refusal> {
        self.facts.read().budget.clone()
    }

    fn meters(&self) -> Vec<Meter> {
        self.facts.read().meters.clone()
    }

    fn share(&self, vcpu: i32, meter: Meter, counter: BorrowedFd) -> Option<Sharing> {
        self.main
            .ask::<()>(&Question::Share(vcpu, meter), &[counter])
            .ok()?;
        let main = self.main.clone();
        Some(Sharing::until_dropped(move || {
            // This fails only once the VM has ended.
            main.value::<()>(&Question::Unshare(vcpu, meter)).ok();
        }))
    }

    fn charge(&self, ns: u64) {
        self.busy_ns.fetch_add(ns, Relaxed);
    }

    fn figures(&self) -> Vec<FigureInfo> {
        self.facts
            .read()
            .figures
            .iter()
            .filter_map(|&number| figures::info(number))
            .collect()
    }

    fn read_figures(&self, names: &[String]) -> Result<Vec<Figure>, Refusal> {
        let numbers = names.iter().map(|name| figures::number(name));
        self.main.value(&Question::Figures {
            numbers: numbers.collect::<Result<_, _>>()?,
            busy_ns: self.busy_ns(),
        })
    }
}
