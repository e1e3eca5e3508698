//! Facts about this machine that are read once.

use std::sync::atomic::{AtomicBool, Ordering};

use vpapi_counters::machine::{Machine, StealAccounting};

use crate::Source;
use crate::fact::Fact;
use crate::sys::descriptors;

static VIRTUAL: Fact<bool> = Fact::new(|| {
    descriptors::to_spare()
        .ok()
        .and_then(|()| Machine::this().under_hypervisor())
});

/// Whether this is a guest. While the machine cannot be read, it is taken for one.
pub(crate) fn is_virtual() -> bool {
    VIRTUAL.get().unwrap_or(true)
}

/// Like [`is_virtual`], for clocks: they cannot afford to try the files again at each call.
#[inline]
pub(crate) fn may_be_virtual() -> bool {
    static TRIED: AtomicBool = AtomicBool::new(false);
    (VIRTUAL.known()).unwrap_or_else(|| TRIED.swap(true, Ordering::Relaxed) || is_virtual())
}

/// Whether this kernel's clocks of threads include steal.
pub(crate) fn steal_accounting() -> Option<StealAccounting> {
    static ACCOUNTING: Fact<StealAccounting> = Fact::new(|| Machine::this().steal_accounting());
    ACCOUNTING.get()
}

/// What the PMU that this kernel drives is called.
pub(crate) fn pmu() -> Source {
    if is_virtual() {
        Source::Vpmu
    } else {
        Source::Pmu
    }
}

/// Whether hardware events must exclude guests here.
pub(crate) fn has_mediated_vpmu() -> bool {
    static MEDIATED: Fact<bool> = Fact::new(|| {
        let machine = Machine::this();
        machine.shows_modules().then(|| machine.has_mediated_vpmu())
    });
    MEDIATED.get().unwrap_or(false)
}

/// Whether this guest has a vPMU only because KVM gives one to every AMD guest.
pub(crate) fn has_legacy_amd_vpmu() -> bool {
    static LEGACY: Fact<bool> = Fact::new(|| {
        let machine = Machine::this();
        (machine.cpuinfo("processor")).map(|_| machine.has_legacy_amd_vpmu())
    });
    is_virtual() && LEGACY.get().unwrap_or(false)
}
