//! A session's marks, clock and spans, which a connection reaches only with counters open.

#![no_main]

use vpapi_protocol::{Frame, Message, Resolve};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let request = |(marked, body)| {
        let bytes = vpapi_fuzz::frame(Resolve::TAG, body);
        Some((marked, Frame::parse(&bytes).ok()??.decode().ok()?))
    };
    vpapi_agent::broker::hostile::resolve(vpapi_fuzz::pieces(data).filter_map(request));
});
