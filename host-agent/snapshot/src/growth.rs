//! The difference between two snapshots.

use std::collections::BTreeMap;

use crate::{
    Blame, CacheUse, Count, Culprit, Device, DiskIo, EventCount, Exits, Hardware, HostCpu,
    HostProcess, Memory, NetIo, Pressure, Seen, Snapshot, StealByCause, Time, TimedExits, Tracing,
    Vcpu, Vm, Waits,
};

impl Snapshot {
    /// This snapshot, with the totals of its VMs and its hardware counted from `before`. A VM that
    /// is younger keeps its own. `monotonic_ns` becomes the time between the two.
    pub fn since(&self, before: &Self) -> Self {
        let mut growth = self.clone();
        growth.monotonic_ns.subtract(&before.monotonic_ns);
        growth.hardware.subtract(&before.hardware);
        growth.agent.tracing.subtract(&before.agent.tracing);
        growth.vms.subtract(&before.vms);
        // The agent's history does not keep these.
        for vcpu in growth.vms.iter_mut().flat_map(|vm| &mut vm.vcpus) {
            vcpu.events = Vec::new();
            vcpu.exits = None;
        }
        growth
    }
}

/// Something that holds totals.
trait Totals {
    fn subtract(&mut self, before: &Self);
}

/// Something in a list, which a later list has too.
trait Listed {
    fn is(&self, other: &Self) -> bool;
}

impl Totals for u64 {
    fn subtract(&mut self, before: &Self) {
        *self = self.saturating_sub(*before);
    }
}

impl<T: Totals> Totals for Option<T> {
    fn subtract(&mut self, before: &Self) {
        match (&mut *self, before) {
            (Some(now), Some(before)) => now.subtract(before),
            _ => *self = None,
        }
    }
}

impl<T: Totals> Totals for Seen<T> {
    fn subtract(&mut self, before: &Self) {
        match (&mut *self, before.get()) {
            (Seen::Value(now), Ok(before)) => now.subtract(before),
            (Seen::Value(_), Err(cause)) => {
                *self = Seen::hidden(format!("at the window's start, {cause}"))
            }
            (Seen::Hidden { .. }, _) => {}
        }
    }
}

impl<T: Totals + Listed> Totals for Vec<T> {
    fn subtract(&mut self, before: &Self) {
        for now in self {
            if let Some(before) = before.iter().find(|before| now.is(before)) {
                now.subtract(before);
            }
        }
    }
}

impl<K: Ord, T: Totals> Totals for BTreeMap<K, T> {
    fn subtract(&mut self, before: &Self) {
        for (key, now) in self {
            if let Some(before) = before.get(key) {
                now.subtract(before);
            }
        }
    }
}

impl<T: Totals> Totals for Device<T> {
    fn subtract(&mut self, before: &Self) {
        self.stale |= before.stale;
        if self.source == before.source {
            self.io.subtract(&before.io);
        } else {
            self.io = Seen::hidden("its source has changed in the window");
        }
    }
}

impl<T> Listed for Device<T> {
    fn is(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// Says which fields of a type are totals, and in a list, by which it is known.
macro_rules! totals {
    ($($type:ty $([$($key:ident),+])?: $($field:tt),+;)+) => {$(
        impl Totals for $type {
            fn subtract(&mut self, before: &Self) {
                $(self.$field.subtract(&before.$field);)+
            }
        }
        $(impl Listed for $type {
            fn is(&self, other: &Self) -> bool {
                $(self.$key == other.$key)&&+
            }
        })?
    )+};
}

totals! {
    Hardware: cpus, caches, pressure;
    HostCpu [number]: idle_ns;
    Tracing: switches, traced_ns, skipped_ns;
    Vm [unique_id]: vcpus, time, host_overhead_ns, events, exits, timed_exits, throttled_ns, disks,
        nics, energy_uj, blame, memory, pressure, agent_ns, caches;
    Vcpu [thread]: time, steal_ns;
    Time: run_ns, steal_ns;
    EventCount [event, mode]: count;
    Count: value, enabled_ns, running_ns;
    Exits: total, reasons;
    TimedExits: count, host_ns;
    DiskIo: read_bytes, write_bytes, read_ops, write_ops, read_ns, write_ns;
    NetIo: rx_bytes, tx_bytes, rx_packets, tx_packets, rx_dropped, tx_dropped;
    Blame: steal_ns, recent_steal_ns, culprits, host_processes, caused_ns, waits;
    StealByCause: 0;
    Culprit [id]: steal_ns;
    HostProcess: steal_ns;
    Memory: major_faults;
    Pressure: cpu_ns, memory_ns, io_ns;
    CacheUse [cache]: traffic_bytes;
}

impl Totals for Waits {
    fn subtract(&mut self, before: &Self) {
        for (now, before) in self.at_most.iter_mut().zip(&before.at_most) {
            now.subtract(before);
        }
        self.count.subtract(&before.count);
        self.total_ns.subtract(&before.total_ns);
    }
}
