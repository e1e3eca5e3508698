//! The change in a VM's IPC.

use vpapi_snapshot::{Snapshot, Vm, in_guest};

use super::window::Window;

/// A smaller fall in IPC is the guest's own ups and downs.
const FALL: f64 = 0.05;
/// A VM that ran for less than this much of a CPU has no IPC to speak of.
const RUNNING: f64 = 0.05;

/// A VM's IPC in the window, and in its best stretch before.
pub struct IpcChange<'a> {
    pub now: f64,
    pub best: f64,
    pub best_stretch: &'a Snapshot,
}

pub fn same<'a>(stretch: &'a Snapshot, vm: &Vm) -> Option<&'a Vm> {
    stretch
        .vms
        .iter()
        .find(|known| known.unique_id == vm.unique_id)
}

pub fn is_running(stretch: &Snapshot, vm: &Vm) -> bool {
    vm.time
        .value()
        .is_some_and(|time| time.run_ns as f64 > RUNNING * stretch.monotonic_ns as f64)
}

impl<'a> IpcChange<'a> {
    pub fn of(window: &'a Window, vm: &Vm) -> Option<Self> {
        let ipc = |stretch: &Snapshot| {
            let vm = same(stretch, vm).filter(|vm| is_running(stretch, vm))?;
            let cycles = in_guest(&vm.events, "PAPI_TOT_CYC").filter(|&cycles| cycles > 0)?;
            Some(in_guest(&vm.events, "PAPI_TOT_INS")? as f64 / cycles as f64)
        };
        let earlier = window
            .earlier
            .iter()
            .filter_map(|stretch| Some((ipc(stretch)?, stretch)));
        let (best, best_stretch) = earlier.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Self {
            now: ipc(&window.growth)?,
            best,
            best_stretch,
        })
    }

    pub fn fall(&self) -> f64 {
        1.0 - self.now / self.best
    }

    pub fn is_a_fall(&self) -> bool {
        self.fall() >= FALL
    }
}
