//! What `vpapi compare` reads: run records, PAPI's reports and the output of `perf stat`.

#![no_main]
#![allow(dead_code, unused_imports)]

// The command keeps these modules private, so they are compiled again here.
#[path = "../../cli/src/destination.rs"]
mod destination;
#[path = "../../cli/src/import/mod.rs"]
mod import;
#[path = "../../cli/src/metrics.rs"]
mod metrics;
#[path = "../../cli/src/record/mod.rs"]
mod record;
#[path = "../../cli/src/terminal.rs"]
mod terminal;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(record) = import::read(&vpapi_fuzz::put("input", data)) {
        let again = vpapi_fuzz::put("again", &serde_json::to_vec(&record).unwrap());
        assert_eq!(import::read(&again).unwrap().runs.len(), record.runs.len());
    }
});
