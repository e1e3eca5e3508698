//! What can be counted here.

use std::sync::OnceLock;

use crate::set::{EventInfo, MeterSet};
use crate::{Options, Result};

/// Succeeds exactly when `name` could be added to an empty set with these options.
pub fn query(name: &str, options: &Options) -> Result<EventInfo> {
    Ok(MeterSet::open(&[name.trim()], options)?.describe(0))
}

/// How many general hardware events can be counted at once, without multiplexing.
pub fn hardware_counters() -> usize {
    static COUNTERS: OnceLock<usize> = OnceLock::new();
    *COUNTERS.get_or_init(|| {
        // Distinct raw codes that need a general counter on Intel, AMD and Arm alike.
        let names: Vec<_> = (1..=31).map(|mask| format!("r{mask:02x}c4")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let fits = |&count: &usize| MeterSet::open(&names[..count], &Options::default()).is_ok();
        (1..=names.len()).take_while(fits).count()
    })
}
