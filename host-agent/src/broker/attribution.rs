//! One VM's attribution, and the trace of all that goes in and out of it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};

use vpapi_attribution::{Event, Traced, Vm};
use vpapi_protocol::trace::Encoder;

use super::probe::Sink;

pub struct Attribution {
    pub vm: Vm,
    trace: Option<(File, Encoder)>,
}

impl Attribution {
    /// For a VM whose input is recorded in `trace`, if that is a file.
    pub fn new(trace: io::Result<Option<File>>) -> Self {
        let warn = |error| tracing::warn!(%error, "cannot record a trace in VPAPI_TRACE");
        let file = trace.map_err(warn).ok().flatten();
        Self {
            vm: Vm::default(),
            trace: file.map(|file| (file, Encoder::default())),
        }
    }

    /// Appends `entry` to the trace, if one is being recorded.
    #[inline]
    pub fn trace(&mut self, entry: &Traced) {
        self.trace.take_if(|(file, encoder)| {
            (encoder.encode(entry)).is_none_or(|bytes| file.write_all(bytes).is_err())
        });
    }
}

impl Sink for Attribution {
    #[inline(always)]
    fn apply(&mut self, event: &Event) {
        if self.trace.is_some() {
            self.trace(&Traced::Event(Cow::Borrowed(event)));
        }
        self.vm.apply(event);
    }

    fn vm(&self) -> &Vm {
        &self.vm
    }
}
