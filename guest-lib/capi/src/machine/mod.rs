//! The machine and the process, as PAPI describes them. All of it comes from `/proc` and `/sys`.

mod caches;
mod cpu;
mod devices;
mod files;
mod maps;
mod memory;

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

pub use devices::{Attribute, device_attribute, device_type_attribute, next_device_type};
use files::Root;
pub use maps::libraries;
pub use memory::memory_use;

use crate::abi::{ExecutableInfo, HardwareInfo};
use crate::boundary::Outcome;

pub fn hardware() -> &'static HardwareInfo {
    static INFO: LazyLock<HardwareInfo> = LazyLock::new(|| cpu::describe(&Root::system()));
    &INFO
}

pub fn executable() -> Outcome<&'static ExecutableInfo> {
    static INFO: OnceLock<ExecutableInfo> = OnceLock::new();
    match INFO.get() {
        Some(info) => Ok(info),
        None => maps::executable().map(|info| INFO.get_or_init(|| info)),
    }
}

/// The rate of the timers that count in cycles.
pub fn clock_mhz() -> i32 {
    // It takes no lock: a signal handler may interrupt the first call.
    static MHZ: AtomicI32 = AtomicI32::new(0);
    if MHZ.load(Relaxed) == 0 {
        let _ = MHZ.compare_exchange(0, cpu::max_mhz(&Root::system()), Relaxed, Relaxed);
    }
    MHZ.load(Relaxed)
}
