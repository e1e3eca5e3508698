//! Event names, as a guest may send them, on a made-up hybrid CPU and through libpfm4.

#![no_main]

use std::sync::LazyLock;

use vpapi_counters::catalog::Catalog;
use vpapi_fuzz::{put, scratch};

static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    put(
        "proc/cpuinfo",
        b"vendor_id: GenuineIntel\ncpu family: 6\nmodel: 183\n",
    );
    for (pmu, kind) in [("cpu_core", "4"), ("cpu_atom", "10")] {
        for (file, text) in [
            ("type", kind),
            ("cpus", "0"),
            ("format/event", "config:0-7,32-35"),
            ("format/umask", "config:8-15"),
            ("format/inv", "config:23"),
            ("format/ldlat", "config1:0-63"),
            ("events/mem-stores", "event=0xd0,umask=0x82"),
        ] {
            put(
                &format!("sys/bus/event_source/devices/{pmu}/{file}"),
                text.as_bytes(),
            );
        }
    }
    Catalog::at(scratch())
});

libfuzzer_sys::fuzz_target!(|name: &str| {
    for term in CATALOG.resolve(name).iter().flat_map(|event| &event.terms) {
        assert!(!term.native.encodings.is_empty());
        // The guest is told this name, and may ask for it in turn.
        let again = CATALOG.resolve(&term.native.name).unwrap();
        assert_eq!(again.terms[0].native.encodings, term.native.encodings);
    }
});
