//! The reader of recordings, which are in perf's format.

#![no_main]

use vpapi::sampling::Recording;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(recording) = Recording::parse(data) {
        // Each record takes a header's bytes, and the reading ends at the first error.
        assert!(recording.records().count() <= data.len() / 8);
        assert!(recording.records().filter(Result::is_err).count() <= 1);
    }
});
