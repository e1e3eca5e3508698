//! Samples and profiles, as C sees them.

mod histogram;
mod records;

pub use histogram::Histogram;
pub use records::{callback, settings, store_summary};

/// The numbers of `papi_virt.h`.
pub mod constants {
    crate::abi::numbers! {
        PAPI_SAMPLE_CALLERS = 0x1, PAPI_SAMPLE_PRECISE = 0x2, PAPI_SAMPLE_MEMORY = 0x4,
        PAPI_SAMPLE_INHERIT = 0x8, PAPI_SAMPLE_KERNEL = 0x10, PAPI_SAMPLE_EXACT = 0x20,
        PAPI_SAMPLE_LOAD = 0x40, PAPI_SAMPLE_STORE = 0x80, PAPI_SAMPLE_REMOTE = 0x100,

        PAPI_LEVEL_UNKNOWN = 0, PAPI_LEVEL_L1 = 1, PAPI_LEVEL_FILL_BUFFER = 2, PAPI_LEVEL_L2 = 3,
        PAPI_LEVEL_L3 = 4, PAPI_LEVEL_OTHER_CACHE = 5, PAPI_LEVEL_RAM = 6,
        PAPI_LEVEL_FAR_MEMORY = 7, PAPI_LEVEL_UNCACHED = 8,

        PAPI_FLAW_DISPLACED = 0x1, PAPI_FLAW_THROTTLED = 0x2, PAPI_FLAW_OVERRUN = 0x4,
        PAPI_FLAW_BROKER_LOST = 0x8, PAPI_FLAW_CLOCK_STEPPED = 0x10, PAPI_FLAW_UNPLACED = 0x20,
        PAPI_FLAW_OTHER = 0x8000,
    }
}
