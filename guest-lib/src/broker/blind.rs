//! What a thread can tell about its own running where the guest forbids perf.

use super::account::Shared;
use crate::sys::thread;
use crate::time;

/// The thread's state just before a mark.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blind {
    virtual_ns: i64,
    switches: u64,
}

impl Blind {
    pub fn now() -> Self {
        // The virtual clock may ask the broker, which switches the thread out: it comes first.
        let virtual_ns = time::virtual_nsec();
        // The kernel thread that delivered the broker's reply may have been preempted by this
        // one. Unless it can finish now, it takes the CPU back at the next tick.
        std::thread::sleep(std::time::Duration::from_micros(20));
        Self {
            virtual_ns,
            switches: thread::usage().switches,
        }
    }

    /// The state at a mark that has just been made, if the thread still has these `switches`.
    pub fn unless_switched(switches: u64) -> Option<Self> {
        let virtual_ns = time::virtual_nsec();
        (thread::usage().switches == switches).then_some(Self {
            virtual_ns,
            switches,
        })
    }

    /// `None` if the thread has kept its CPU since then.
    pub fn shared_since(self, vcpus: u32) -> Option<Shared> {
        (thread::usage().switches != self.switches).then(|| Shared {
            ran_ns: u64::try_from(time::virtual_nsec() - self.virtual_ns).unwrap_or(0),
            confined: vcpus == 1,
        })
    }
}
