//! A session's marks, clock and spans, which a connection reaches only with counters open.

#![no_main]

use vpapi_agent::broker::hostile::{Question, resolve};
use vpapi_protocol::{Frame, Message, Resolve, ResolveLaps};

fn decode<M: Message>(body: &[u8]) -> Option<M> {
    let bytes = vpapi_fuzz::frame(M::TAG, body);
    Frame::parse(&bytes).ok()??.decode().ok()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // A body is taken for each kind of request that it decodes as.
    let requests = vpapi_fuzz::pieces(data).flat_map(|(marked, body)| {
        let spans = decode::<Resolve>(body).map(|request| Question::Spans(request.into()));
        let laps = decode::<ResolveLaps>(body).map(Question::Laps);
        (spans.into_iter().chain(laps)).map(move |request| (marked, request))
    });
    resolve(requests);
});
