//! Makes marks: exits to the host that are caused on purpose, between two readings of the clock.

use memmap2::MmapRaw;
use perf_event::{Builder, events::Software};
use vpapi_counters::clock;
use vpapi_protocol::limits::MARK_TAGS;
use vpapi_protocol::{Mark, Nudge};

use super::client::Role;
use super::connection::Connection;
use super::switches::interrupt::RecordInterrupt;
use crate::sys::{mark, perf_ring, thread};

/// Edges of spans take turns with the lower half of the tags, and other marks with the upper.
pub(super) const TAGS_PER_ROLE: u8 = MARK_TAGS / 2;

/// How to cause the exit.
#[derive(Default)]
pub(super) enum Method {
    /// An instruction, before the agent has said whether it exits on this host.
    #[default]
    Untested,
    /// An instruction. The agent knows its exit by the address.
    Instruction,
    /// A message that has no answer. The agent finds this exit, and the next kind, by time.
    Message,
    /// The measured thread gives itself the name that it has, and perf's record of that interrupts
    /// the CPU. It is cheaper than a message, which other threads still use.
    CommRecord(MmapRaw),
}

#[derive(Default)]
pub(super) struct Marker {
    pub method: Method,
    /// The part of the table of mark instructions that is this session's alone.
    pub slot: u16,
    /// How many edges and other marks have been made, modulo [`TAGS_PER_ROLE`].
    made: [u8; 2],
    /// An edge has been made that is not known to have interrupted the CPU.
    pub missed_interrupt: bool,
}

impl Marker {
    #[inline]
    pub fn has_addresses(&self) -> bool {
        matches!(self.method, Method::Untested | Method::Instruction)
    }

    /// Lets the calling thread make many marks with no message for each. `None` if it cannot.
    pub fn avoid_messages(&mut self) -> Option<()> {
        if matches!(self.method, Method::Message) {
            let mut builder = Builder::new(Software::DUMMY);
            builder.comm(true).enabled(true);
            self.method = Method::CommRecord(RecordInterrupt::new(builder, None)?.into_mapping());
        }
        Some(())
    }

    /// For when another thread becomes the measured one.
    pub fn forget_thread(&mut self) {
        if matches!(self.method, Method::CommRecord(_)) {
            self.method = Method::Message;
        }
    }

    /// Whether each edge has surely trapped. On Arm, sending an interrupt always does.
    pub fn edges_trap(&self) -> bool {
        cfg!(target_arch = "aarch64")
            && matches!(self.method, Method::CommRecord(_))
            && !self.missed_interrupt
    }

    /// Causes an exit, if there is a connection. The next request must describe it.
    #[inline(always)]
    pub fn mark(&mut self, role: Role, connection: Option<&mut Connection>) -> Mark {
        let half = u8::from(role == Role::Align);
        let made = &mut self.made[usize::from(half)];
        *made = (*made + 1) % TAGS_PER_ROLE;
        let (tag, nudged) = (half * TAGS_PER_ROLE + *made, !self.has_addresses());
        let (cpu, before) = (thread::cpu(), clock::perf());
        match (connection, &self.method) {
            (None, _) => {}
            (Some(_), _) if !nudged => mark::exit(self.slot, tag),
            (Some(_), Method::CommRecord(ring)) if role != Role::Align => {
                let written = perf_ring::head(ring);
                thread::write_comm_record();
                self.missed_interrupt |= perf_ring::head(ring) == written;
            }
            (Some(connection), _) => {
                self.missed_interrupt |= role != Role::Align;
                // A failure shows at the next request.
                let _ = connection.send(&Nudge, &mut [0; 16]);
            }
        }
        let after = clock::perf();
        let cpu = (thread::cpu() == cpu).then_some(cpu);
        Mark {
            tag,
            nudged,
            cpu,
            before,
            after,
        }
    }

    /// For the child of a `fork`, which does not have the mapping.
    pub fn abandon(&mut self) {
        if let Method::CommRecord(mapping) = std::mem::take(&mut self.method) {
            std::mem::forget(mapping);
        }
    }
}
