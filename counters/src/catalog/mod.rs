//! From event names to what the kernel can open on this machine's CPU.
//!
//! ```
//! let event = vpapi_counters::catalog::resolve("perf::TASK-CLOCK")?;
//! assert!(event.terms[0].native.is_software());
//! # Ok::<(), vpapi_counters::catalog::CatalogError>(())
//! ```

mod event;
mod generic;
mod plan;
mod preset_names;

pub use event::{CatalogError, Domain, Encoding, Event, Native, NativeInfo, Term};
pub use plan::Plan;
pub use preset_names::{PRESET_NAMES, PresetName};

/// Resolves a preset or a native name, with its modifiers. Letter case does not matter.
pub fn resolve(name: &str) -> Result<Event, CatalogError> {
    let name = name.trim();
    let native = match name.to_ascii_uppercase().as_str() {
        "PAPI_TOT_INS" => "perf::INSTRUCTIONS",
        "PAPI_TOT_CYC" => "perf::CYCLES",
        _ => name,
    };
    let native = generic::resolve(native)?.ok_or_else(|| CatalogError::Unknown(name.to_owned()))?;
    Ok(Event {
        terms: vec![Term { weight: 1, native }],
    })
}

/// The native events of this machine's CPU and kernel, whether or not they can be opened.
pub fn natives() -> Vec<NativeInfo> {
    generic::list().collect()
}
