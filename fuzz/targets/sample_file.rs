//! `vpapi report` on a recording: its reader, and all that names and shows the samples.

#![no_main]

use std::ffi::OsString;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let recording = vpapi_fuzz::put("perf.data", data);
    // The programs that a recording names are looked for under a root that has none.
    let root = vpapi_fuzz::scratch();
    let words = ["vpapi", "report", "--root"].map(OsString::from);
    vpapi_cli::run(words.into_iter().chain([root.into(), recording.into()]));
});
