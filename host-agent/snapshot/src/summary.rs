//! A VM's totals over its devices, so that all views of a snapshot agree on them.

use crate::{Device, EventCount, Mode, Vm};

/// The count of the event `name` over the guest's modes, if all are visible.
pub fn in_guest(events: &[EventCount], name: &str) -> Option<u64> {
    let parts = events
        .iter()
        .filter(|event| event.event == name && event.mode != Mode::Host);
    let parts: Option<Vec<_>> = parts
        .map(|event| Some(event.count.value()?.value))
        .collect();
    parts?.into_iter().reduce(u64::saturating_add)
}

impl Vm {
    /// Bytes read and written, if it has disks and all are visible.
    pub fn disk_bytes(&self) -> Option<(u64, u64)> {
        sum(&self.disks, |io| (io.read_bytes, io.write_bytes))
    }

    /// Bytes received and sent, if it has network interfaces and all are visible.
    pub fn net_bytes(&self) -> Option<(u64, u64)> {
        sum(&self.nics, |io| (io.rx_bytes, io.tx_bytes))
    }

    /// Its traffic to memory through the caches that are `wanted`, if resctrl counts that.
    pub fn traffic_bytes(&self, wanted: impl Fn(u32) -> bool) -> Option<u64> {
        let caches = self.caches.as_ref()?.value()?.iter();
        let parts = caches
            .filter(|used| wanted(used.cache))
            .filter_map(|used| used.traffic_bytes);
        parts.reduce(u64::saturating_add)
    }

    /// Each figure that the host cannot see, and why.
    pub fn not_visible(&self) -> Vec<(String, &str)> {
        let whole_vm = [
            ("time", self.time.get().err()),
            ("host overhead", self.host_overhead_ns.get().err()),
            ("exits", self.exits.get().err()),
            ("throttling", self.throttled_ns.get().err()),
            ("energy", self.energy_uj.get().err()),
            (
                "blame",
                self.blame.as_ref().and_then(|blame| blame.get().err()),
            ),
            (
                "cache",
                self.caches.as_ref().and_then(|caches| caches.get().err()),
            ),
            ("memory", self.memory.get().err()),
            ("pressure", self.pressure.get().err()),
        ];
        let all = whole_vm
            .into_iter()
            .map(|(figure, cause)| (figure.to_owned(), cause))
            .chain(
                self.events
                    .iter()
                    .map(|event| (event.event.clone(), event.count.get().err())),
            )
            .chain(
                self.disks
                    .iter()
                    .map(|disk| (format!("disk {}", disk.name), disk.io.get().err())),
            )
            .chain(
                self.nics
                    .iter()
                    .map(|nic| (format!("net {}", nic.name), nic.io.get().err())),
            );
        let mut hidden: Vec<_> = all
            .filter_map(|(figure, cause)| Some((figure, cause?)))
            .collect();
        hidden.dedup();
        hidden
    }
}

fn sum<T>(devices: &[Device<T>], parts: fn(&T) -> (u64, u64)) -> Option<(u64, u64)> {
    devices.first()?;
    devices.iter().try_fold((0_u64, 0_u64), |sum, device| {
        let (first, second) = parts(device.io.value()?);
        Some((sum.0.saturating_add(first), sum.1.saturating_add(second)))
    })
}
