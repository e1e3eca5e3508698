//! Answers the broker's questions about one VM. A guest may have taken that process over, so
//! nothing in a question is trusted.

use std::{
    fmt::Display,
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Instant,
};

use serde::Serialize;
use tokio::runtime::Handle;
use vpapi_counters::{clock, trace};
use vpapi_protocol::{Figure, Refusal, RefusalKind};
use vpapi_snapshot::{Device, DiskIo};

use crate::{
    agent::Agent,
    broker::{LoadedProgram, Meter, Tracepoints},
    config::Permissions,
    monitor,
    separation::{Channel, Question},
    vm::{Namespaces, Vcpu, Vm, figures},
};

/// Makes sure that the broker knows `vm`, if policy lets it be served. Returns the VM's id.
pub(super) fn admit(agent: &Arc<Agent>, vm: &Arc<Vm>) -> Result<u64, Refusal> {
    agent.permissions(vm)?;
    let is_full = |error| {
        Refusal::new(
            RefusalKind::Limit,
            format!("the agent cannot take another VM: {error}"),
        )
    };
    if let Some(channel) = agent
        .broker
        .introduce(vm.id, || agent.facts(vm))
        .map_err(is_full)?
    {
        let answerer = Answerer {
            agent: agent.clone(),
            vm: vm.clone(),
            runtime: Handle::current(),
            channel,
        };
        let started = thread::Builder::new().spawn(move || answerer.run());
        // A VM that has ended meanwhile was released before the broker knew it.
        if started.is_err() || !vm.is_open() {
            agent.broker.forget(vm.id);
        }
        started.map_err(is_full)?;
    }
    Ok(vm.id)
}

struct Answerer {
    agent: Arc<Agent>,
    vm: Arc<Vm>,
    runtime: Handle,
    channel: Channel,
}

fn unavailable(cause: impl Display) -> Refusal {
    Refusal::new(RefusalKind::Unavailable, cause.to_string())
}

impl Answerer {
    /// Answers until the broker has forgotten the VM.
    fn run(mut self) {
        while let Ok((question, mut descriptors)) = self.channel.receive() {
            if self.answer(question, descriptors.pop()).is_err() {
                break;
            }
            self.vm.answering_ns.store(clock::thread(), Relaxed);
        }
        // If the broker has lost the channel, it gets a new one when the VM next calls.
        self.agent.broker.forget(self.vm.id);
    }

    fn answer(&self, question: Question, descriptor: Option<OwnedFd>) -> io::Result<()> {
        let vm = &self.vm;
        match question {
            Question::Threads => self.send(&self.threads()),
            Question::SchedFile(thread) => {
                let open = |_| File::open(vm.process.task(thread).join("schedstat"));
                self.send_files(self.vcpu(thread).and_then(open).map(Some))
            }
            Question::SharedPage => {
                let descriptor = vm.layout().descriptors.shared_page;
                self.send_files(
                    descriptor
                        .map(|number| vm.process.shared_memory(number))
                        .transpose(),
                )
            }
            Question::PageMaps => self.send_files(LoadedProgram::maps()),
            Question::Tracepoints => self.send(&Tracepoints::find().map_err(|error| {
                unavailable(format!(
                    "the agent cannot read KVM's tracepoints in tracefs: {error}"
                ))
            })),
            Question::TraceFile => self.send_files(trace::create("host", vm.id).transpose()),
            Question::Figures { numbers, busy_ns } => {
                vm.broker_ns.fetch_max(busy_ns, Relaxed);
                self.send(&self.figures(&numbers))
            }
            Question::Share(thread, meter) => self.send(&self.share(thread, meter, descriptor)),
            Question::Unshare(thread, meter) => self.send(&self.share(thread, meter, None)),
        }
    }

    fn send(&self, answer: &Result<impl Serialize, Refusal>) -> io::Result<()> {
        self.channel.send(answer, &[])
    }

    fn send_files(&self, files: io::Result<impl IntoIterator<Item: AsFd>>) -> io::Result<()> {
        let files = match files {
            Ok(files) => Vec::from_iter(files),
            Err(error) => return self.send(&Err::<(), _>(unavailable(error))),
        };
        let descriptors: Vec<_> = files.iter().map(AsFd::as_fd).collect();
        self.channel.send(&Ok::<_, Refusal>(()), &descriptors)
    }

    fn threads(&self) -> Result<Vec<i32>, Refusal> {
        let layout = self.vm.layout();
        if !self.vm.is_open() {
            return Err(unavailable("the VM has ended"));
        }
        Ok(layout.vcpus.iter().map(|vcpu| vcpu.thread).collect())
    }

    fn vcpu(&self, thread: i32) -> io::Result<Arc<Vcpu>> {
        let layout = self.vm.last_layout();
        let vcpu = layout.vcpus.iter().find(|vcpu| vcpu.thread == thread);
        Ok(vcpu.ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn share(&self, thread: i32, meter: Meter, counter: Option<OwnedFd>) -> Result<(), Refusal> {
        // A vCPU that was just plugged in has no meters yet.
        self.vm
            .update_metering(&self.agent.config(), crate::pmu::host_obstacle());
        let vcpu = self.vcpu(thread).map_err(unavailable)?;
        vcpu.counters
            .lock()
            .share(meter, counter)
            .map_err(unavailable)
    }

    fn figures(&self, numbers: &[usize]) -> Result<Vec<Figure>, Refusal> {
        let permissions = self.agent.permissions(&self.vm)?;
        let energy = self.agent.energy();
        let read = |&number: &usize| {
            let disks = || self.disks(&permissions);
            let steal = |cause| self.agent.blame()?.steal_ns(&self.vm, cause);
            figures::read(&self.vm, &permissions, &energy, number, disks, steal)
        };
        numbers.iter().map(read).collect()
    }

    /// The VMM is waited for only if the operator has asked for that.
    fn disks(&self, permissions: &Permissions) -> Result<Vec<Device<DiskIo>>, String> {
        let vm = &self.vm;
        let layout = vm.layout();
        if !(permissions.exact_disks && monitor::exists(vm)) {
            return Ok(vm.disks_by_kernel(&layout, &mut Namespaces::default()));
        }
        let asked = Instant::now();
        self.runtime.block_on(async { monitor::ask(vm).await });
        let fresh = vm
            .disks_by_vmm(&layout, asked)
            .filter(|disks| disks.iter().all(|disk| !disk.stale));
        fresh.ok_or_else(|| "the VMM does not answer".to_owned())
    }
}
