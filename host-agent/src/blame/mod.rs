//! Divides each vCPU's steal by its cause.
//!
//! The kernel counts the steal. A trace of the scheduler shows who had the CPU meanwhile.

mod account;
mod names;
mod rings;
mod trace;
mod waits;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use vpapi_counters::clock;
use vpapi_snapshot::{self as shown, Seen, StealCause, Tracing};

use self::{
    account::{Account, Reading},
    names::Names,
    trace::Trace,
    waits::Tracked,
};
use crate::{config::BlameConfig, vm::Vm};

/// A scrape reads the trace again only if it is older than this, and not for each VM.
const FRESH_NS: u64 = 1_000_000;

/// The trace, and each VM's account.
pub struct Blame(Mutex<State>);

struct State {
    trace: Trace,
    names: Names,
    /// The agent's two processes.
    agent: [i32; 2],
    tracked: Vec<Tracked>,
    accounts: HashMap<u64, Account>,
}

impl Blame {
    /// Starts to trace. `broker` is the agent's other process.
    pub fn open(config: BlameConfig, broker: i32) -> io::Result<Self> {
        Ok(Self(Mutex::new(State {
            trace: Trace::open(config)?,
            names: Names::default(),
            agent: [std::process::id().cast_signed(), broker],
            tracked: Vec::new(),
            accounts: HashMap::new(),
        })))
    }

    /// Reads the trace. Returns when to call it again.
    pub fn advance(&self) -> Duration {
        let state = &mut *self.0.lock();
        let wait = state.trace.advance();
        state.names.learn(state.trace.scheduler.hindering.drain());
        wait
    }

    /// Follows these VMs, and no others.
    pub fn track(&self, vms: &[Arc<Vm>]) {
        let tracked = vms.iter().map(|vm| {
            let layout = vm.last_layout();
            Tracked {
                id: vm.id,
                process: vm.process.pid(),
                threads: layout.vcpus.iter().map(|vcpu| vcpu.thread).collect(),
                has_quota: vm.was_throttled.load(Relaxed),
            }
        });
        let tracked: Vec<_> = tracked.collect();
        let state = &mut *self.0.lock();
        if tracked == state.tracked {
            return;
        }
        state.trace.catch_up();
        (state.trace.scheduler).track(&tracked, state.agent);
        let is_running = |id: &u64| tracked.iter().any(|vm| vm.id == *id);
        let ended = state.accounts.extract_if(|id, _| !is_running(id));
        let ended: Vec<_> = ended.map(|(id, _)| id).collect();
        for account in state.accounts.values_mut() {
            account.culprits.retain(|id, _| !ended.contains(id));
        }
        for (vm, now) in vms.iter().zip(&tracked) {
            if !state.tracked.contains(now) {
                state.accounts.entry(vm.id).or_default();
                state.settle(vm, vm.read_steal());
            }
        }
        state.tracked = tracked;
    }

    /// One cause's part of a VM's steal so far.
    pub fn steal_ns(&self, vm: &Vm, cause: StealCause) -> Option<u64> {
        let steal = vm.read_steal();
        let state = &mut *self.0.lock();
        // A guest asks for one cause after another.
        if !state.accounts.get(&vm.id)?.covers(&steal) {
            state.trace.catch_up();
            state.settle(vm, steal);
        }
        Some(state.accounts.get(&vm.id)?.steal_ns.of(cause))
    }

    /// Divides the steal that was just read into `shown`, which describes `vm`.
    pub fn divide(&self, vm: &Vm, shown: &shown::Vm) {
        let steal = |vcpu: &shown::Vcpu| Some((vcpu.thread, vcpu.time.value()?.steal_ns));
        let steal = shown.vcpus.iter().filter_map(steal).collect();
        let state = &mut *self.0.lock();
        if clock::perf() > state.trace.read + FRESH_NS {
            state.trace.catch_up();
        }
        state.settle(vm, steal);
    }

    /// Adds each VM's account to its description.
    pub fn show(&self, vms: &mut [shown::Vm]) -> Tracing {
        let state = self.0.lock();
        for vm in vms {
            let Some(account) = state.accounts.get(&vm.id) else {
                continue;
            };
            vm.blame = Some(Seen::Value(account.blame()));
            for vcpu in &mut vm.vcpus {
                vcpu.steal_ns = account.of_vcpu(vcpu.thread);
            }
        }
        state.trace.totals
    }
}

impl State {
    /// `steal` has each vCPU's thread, and its steal so far.
    fn settle(&mut self, vm: &Vm, steal: Vec<(i32, u64)>) {
        let Some(mut account) = self.accounts.remove(&vm.id) else {
            return;
        };
        let layout = vm.last_layout();
        let (throttled_ns, shares_quota) = vm.throttling(&layout).unwrap_or_default();
        let with_waits = |(thread, ns)| (thread, ns, self.trace.scheduler.take(thread));
        let reading = Reading {
            time: clock::perf(),
            vcpus: steal.into_iter().map(with_waits).collect(),
            throttled_ns,
            shares_quota,
        };
        for (culprit, ns) in account.add(vm.id, reading, |pid| self.names.of(pid)) {
            match self.accounts.get_mut(&culprit) {
                Some(theirs) => theirs.caused_ns += ns / layout.vcpu_count().max(1) as u64,
                None => drop(account.culprits.remove(&culprit)),
            }
        }
        self.accounts.insert(vm.id, account);
    }
}
