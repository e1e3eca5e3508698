//! One metered event on one thread, which goes on across the times in which the broker counts it.

use std::{
    fs, io,
    os::fd::{AsFd, OwnedFd},
};

use perf_event::Counter;
use vpapi_counters::{
    catalog::{Domain, Encoding},
    perf,
};
use vpapi_snapshot::{Count, Mode};

use crate::{broker::Meter, paths};

pub(super) struct MeterCounter {
    pub meter: Meter,
    own: Counter,
    /// While there is one, `own` is disabled.
    shared: Option<OwnedFd>,
    /// What earlier shared counters have counted.
    earlier: Count,
}

impl MeterCounter {
    pub fn open(encoding: Encoding, mode: Mode, thread: i32) -> io::Result<Self> {
        let guest_domain = match mode {
            Mode::GuestUser => Some(Domain::USER),
            Mode::GuestKernel => Some(Domain::KERNEL),
            Mode::Host | Mode::All => None,
        };
        let own = perf::builder(encoding, guest_domain.unwrap_or(Domain::ALL))
            .observe_pid(thread)
            .exclude_host(guest_domain.is_some())
            .exclude_hv(guest_domain.is_some())
            .exclude_guest(mode == Mode::Host)
            .read_format(Meter::FORMAT)
            .enabled(true)
            .build()?;
        Ok(Self {
            meter: Meter {
                encoding,
                guest_domain,
            },
            own,
            shared: None,
            earlier: Count::default(),
        })
    }

    /// Counts with the disabled counter `shared` from now on, or with `None` with its own.
    pub fn share(&mut self, shared: Option<OwnedFd>) -> io::Result<()> {
        if let Some(old) = self.shared.take() {
            perf::set_enabled(&old, false)?;
            perf::set_enabled(&self.own, true)?;
            self.earlier = self.earlier + read(&old)?;
        }
        let Some(shared) = shared else {
            return Ok(());
        };
        // Reading anything else could block.
        if fs::read_link(paths::of_descriptor(&shared))?.as_os_str() != "anon_inode:[perf_event]" {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        perf::set_enabled(&self.own, false)?;
        perf::set_enabled(self.shared.insert(shared), true)
    }

    /// Its raw count and times so far.
    pub fn read(&self) -> io::Result<Count> {
        let shared = self.shared.as_ref().map(read).transpose()?;
        Ok(read(&perf::descriptor(&self.own))? + self.earlier + shared.unwrap_or_default())
    }
}

/// Reads a counter that has [`Meter::FORMAT`].
fn read(counter: &impl AsFd) -> io::Result<Count> {
    let mut bytes = [0; 24];
    rustix::io::read(counter, &mut bytes)?;
    let word = |index| perf::word(&bytes, index).unwrap_or_default();
    Ok(Count {
        value: word(0),
        enabled_ns: word(1),
        running_ns: word(2),
    })
}
