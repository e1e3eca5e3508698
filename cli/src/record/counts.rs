//! The names by which counts of instructions and cycles are matched.

use super::Values;

pub const INSTRUCTIONS: &str = "instructions";
pub const CYCLES: &str = "cycles";

/// The common name of a count of instructions or cycles, and whether it includes the kernel's.
pub fn common_name(name: &str) -> Option<(&'static str, bool)> {
    let lower = name.to_ascii_lowercase();
    let bare = lower
        .trim_start_matches("perf::")
        .trim_start_matches("perf_count_hw_");
    let (event, modes) = bare.split_once(':').unwrap_or((bare, "u"));
    let counts_kernel = match modes {
        "u" => false,
        "uk" | "ku" | "u:k" | "k:u" => true,
        _ => return None,
    };
    match event {
        "papi_tot_ins" | "instructions" => Some((INSTRUCTIONS, counts_kernel)),
        "papi_tot_cyc" | "cycles" | "cpu-cycles" | "cpu_cycles" => Some((CYCLES, counts_kernel)),
        _ => None,
    }
}

/// User mode alone is preferred where a run has both.
pub fn counts_kernel(values: &Values) -> bool {
    let has = |kernel| {
        values
            .keys()
            .any(|name| common_name(name) == Some((INSTRUCTIONS, kernel)))
    };
    has(true) && !has(false)
}

pub fn with_common_names(values: &Values) -> Values {
    let kernel = counts_kernel(values);
    let rename = |name: &str| {
        common_name(name)
            .filter(|common| common.1 == kernel)
            .map_or(name, |common| common.0)
            .to_owned()
    };
    values
        .iter()
        .map(|(name, value)| (rename(name), value.clone()))
        .collect()
}
