//! One of the counters that a VM's sessions share.

use std::io;

use vpapi_counters::catalog::{Domain, Encoding, Native};

use super::attribution::Attribution;
use super::guest::{Guest, Meter};
use super::probe::{Placement, Probe};

#[derive(Clone)]
pub struct Counter {
    pub native: Native,
    pub domain: Domain,
    pub multiplexed: bool,
    /// A meter reads it too, so it takes no more room on the PMU.
    pub shared: bool,
    pub users: usize,
}

impl Counter {
    /// One that counts the same as some of the `meters` shares their places, and so takes no turns.
    pub fn new(native: &Native, domain: Domain, multiplex: bool, meters: &[Meter]) -> Self {
        let is_metered = |&encoding: &Encoding| meters.contains(&Meter::like(encoding, domain));
        let shared = native.encodings.iter().all(is_metered);
        Self {
            native: native.clone(),
            domain,
            multiplexed: multiplex && !shared,
            shared,
            users: 0,
        }
    }

    /// The meters that would count the same.
    pub fn equal_meters(&self) -> impl Iterator<Item = Meter> {
        let encodings = self.native.encodings.iter();
        encodings.map(|&encoding| Meter::like(encoding, self.domain))
    }

    /// Starts it on one vCPU, as the VM's counter `index`. `others` are on the PMU too.
    pub fn open_on(
        &self,
        probe: &mut Probe,
        index: usize,
        others: &[Encoding],
        guest: &dyn Guest,
        sink: &mut Attribution,
    ) -> io::Result<()> {
        let placement = if self.shared {
            Placement::Shared(guest)
        } else if self.multiplexed {
            Placement::Multiplexed(others)
        } else {
            Placement::Fixed
        };
        for &encoding in &self.native.encodings {
            probe.add(index, (encoding, self.domain), placement, sink)?;
        }
        Ok(())
    }
}
