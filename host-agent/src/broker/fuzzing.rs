//! Any bytes as a whole connection, from a VM that has no vCPU, so that no counter is ever opened.
//! A property test and a target in `fuzz/` supply them.

use std::io;
use std::sync::{Arc, LazyLock};

use tokio::runtime::{Builder, Runtime};
use vpapi_protocol::{
    Figure, FigureInfo, Figures, Frame, Hello, Message, Nudge, Refusal, RefusalKind, VcpuTime,
};

use crate::broker::{Broker, Caller, CounterBudget, Guest, Tracepoints};

const REPLY: u16 = 0x8000;
/// The one figure that the VM may read.
const ALLOWED: (&str, u64) = ("exits", 42);

struct Bare;

impl Guest for Bare {
    fn id(&self) -> u64 {
        1
    }

    fn name(&self) -> String {
        "bare".into()
    }

    fn vcpu_threads(&self) -> io::Result<Vec<i32>> {
        Ok(Vec::new())
    }

    fn vcpu_times(&self) -> io::Result<Vec<(i32, VcpuTime)>> {
        Ok(Vec::new())
    }

    fn tracepoints(&self) -> Result<Tracepoints, Refusal> {
        Err(Refusal::new(RefusalKind::Unavailable, "no KVM"))
    }

    fn allows_event(&self, _: &str) -> bool {
        true
    }

    fn allows_sampling(&self) -> bool {
        true
    }

    fn allows_kernel_domain(&self) -> bool {
        false
    }

    fn connection_limit(&self) -> usize {
        1
    }

    fn counter_budget(&self) -> Result<CounterBudget, Refusal> {
        Err(Refusal::new(RefusalKind::Forbidden, "no counters"))
    }

    fn figures(&self) -> Vec<FigureInfo> {
        Vec::new()
    }

    fn read_figures(&self, names: &[String]) -> Result<Vec<Figure>, Refusal> {
        let figure = Figure {
            value: ALLOWED.1,
            estimate: false,
        };
        match names.iter().find(|name| *name != ALLOWED.0) {
            Some(name) => Err(Refusal::new(RefusalKind::Forbidden, name)),
            None => Ok(vec![figure; names.len()]),
        }
    }
}

/// The whole frames at the start of `bytes`, and whether an impossible one follows.
fn frames(mut bytes: &[u8]) -> (Vec<Frame<'_>>, bool) {
    let mut frames = Vec::new();
    loop {
        match Frame::parse(bytes) {
            Ok(Some(frame)) => {
                bytes = &bytes[frame.size()..];
                frames.push(frame);
            }
            end => return (frames, end.is_err()),
        }
    }
}

/// Sends `input` and hangs up. Each request must get its own reply or a refusal, in order.
pub fn converse(input: &[u8]) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut runtime = Builder::new_current_thread();
        runtime.enable_all().start_paused(true).build().unwrap()
    });
    let broker = Broker::new();
    let mut output = Vec::new();
    let caller = Caller {
        guest: Ok(Arc::new(Bare)),
        privileged: false,
    };
    let stream = tokio::io::join(input, &mut output);
    RUNTIME.block_on(Arc::clone(&broker).serve(stream, caller));
    assert_eq!(broker.stats().sessions, 0);

    let (requests, broken) = frames(input);
    let (replies, garbled) = frames(&output);
    assert!(!garbled && replies.iter().map(Frame::size).sum::<usize>() == output.len());
    let greets = |frame: &Frame| {
        frame
            .decode()
            .is_ok_and(|hello: Hello| hello.check().is_ok())
    };
    if !requests.first().is_some_and(greets) {
        assert_eq!(replies.len(), usize::from(broken || !requests.is_empty()));
        assert!(replies.iter().all(|reply| reply.tag == Refusal::TAG));
        return;
    }
    let asked = || requests.iter().filter(|frame| frame.tag != Nudge::TAG);
    assert_eq!(replies.len(), asked().count() + usize::from(broken));
    for (request, reply) in asked().zip(&replies) {
        match reply.decode::<Refusal>() {
            Ok(refusal) => assert_ne!(refusal.kind, RefusalKind::Failed, "{refusal}"),
            Err(_) => assert_eq!(reply.tag, request.tag | REPLY),
        }
        if let Ok(Figures(figures)) = reply.decode() {
            assert!(figures.iter().all(|figure| figure.value == ALLOWED.1));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    fn frame() -> impl Strategy<Value = Vec<u8>> {
        let body = prop_oneof![
            prop::collection::vec(prop_oneof![0..4u8, any::<u8>()], 0..24),
            Just(b"\x01\x05exits".to_vec()),
            Just(b"\x01\x06cycles\x01\x00\x00\x00".to_vec()),
        ];
        (prop_oneof![4 => 0..14u8, 1 => 48..50u8], body).prop_map(|(tag, body)| {
            let length = u8::try_from(6 + body.len()).unwrap();
            [&[length, 0, 0, 0, tag, 0], &body[..]].concat()
        })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() })]

        #[test]
        fn every_request_gets_its_answer(
            greets in prop::bool::weighted(0.9),
            frames in prop::collection::vec(frame(), 0..12),
            rest in prop::collection::vec(any::<u8>(), 0..8),
        ) {
            let hello: &[u8] = if greets { &[9, 0, 0, 0, 1, 0, 2, 2, 0] } else { &[] };
            super::converse(&[hello, &frames.concat(), &rest].concat());
        }
    }
}
