//! One lab with all four places in it.

use anyhow::Result;
use vpapi_lab::{AGENT_CONFIG, Arch, Cmd, Guest, GuestSpec, Host, HostSpec, Job, Kernel, Machine};

use crate::{Measured, host_spec};

/// Where in the lab a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// On the host.
    Bare,
    /// In a guest with a vPMU.
    Vpmu,
    /// In a guest with no PMU, which knows the agent's address.
    Broker,
    /// In the same guest, without that address.
    Alone,
}

impl Place {
    /// All of them.
    pub const ALL: [Self; 4] = [Self::Bare, Self::Vpmu, Self::Broker, Self::Alone];
    /// Those with hardware events.
    pub const COUNTING: [Self; 3] = [Self::Bare, Self::Vpmu, Self::Broker];

    /// The source that counts hardware events there.
    pub fn source(self) -> &'static str {
        match self {
            Self::Bare => "pmu",
            Self::Vpmu => "vpmu",
            Self::Broker => "broker",
            Self::Alone => "kernel",
        }
    }

    /// What tables call it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Bare => "bare metal",
            Self::Vpmu => "VM with a vPMU",
            Self::Broker => "VM with a broker",
            Self::Alone => "VM alone",
        }
    }
}

/// A host with the agent running, and two guests.
pub struct Places {
    /// The agent.
    pub agent: Job,
    /// The guest with a vPMU.
    pub vpmu: Guest,
    /// The guest without, which has a disk, and a tap unless the kernel is the latest.
    pub plain: Guest,
    /// The host.
    pub host: Host,
}

impl Places {
    /// Starts the arm64 lab with these programs of `tests/programs` in it.
    pub fn boot(programs: &[&str]) -> Result<Self> {
        Self::boot_with(host_spec(Arch::Arm64, programs)?)
    }

    /// Boots a lab with nothing of ours in it, so that later starts resume its snapshot.
    pub fn prepare(arch: Arch) -> Result<()> {
        let spec = HostSpec {
            arch,
            ..HostSpec::default()
        };
        let guests = Self::guests(spec.kernel);
        Ok(Host::boot_with(spec, guests).map(drop)?)
    }

    fn guests(kernel: Kernel) -> [GuestSpec; 2] {
        let vpmu = GuestSpec {
            name: "vpmu".into(),
            cid: 4,
            pmu: true,
            ..GuestSpec::default()
        };
        let plain = GuestSpec {
            pmu: false,
            disk: true,
            tap: kernel != Kernel::Latest,
            ..GuestSpec::default()
        };
        [vpmu, plain]
    }

    /// Starts any kind of host.
    pub fn boot_with(spec: HostSpec) -> Result<Self> {
        let guests = Self::guests(spec.kernel);
        let spec = HostSpec {
            keep_stage: true,
            ..spec
        };
        let (host, [vpmu, plain]) = Host::boot_with(spec, guests)?;
        Ok(Self {
            agent: host.start_agent(AGENT_CONFIG)?,
            vpmu,
            plain,
            host,
        })
    }

    /// The machine of a place, and a command line for it, split at spaces.
    pub fn at(&self, place: Place, line: &str) -> (&Machine, Cmd) {
        self.send(place, command(line))
    }

    /// The machine of a place, and the command as it is to run there.
    pub fn send(&self, place: Place, cmd: Cmd) -> (&Machine, Cmd) {
        match place {
            Place::Bare => (&self.host, cmd),
            Place::Vpmu => (&self.vpmu, cmd),
            Place::Broker => (&self.plain, cmd.brokered()),
            Place::Alone => (&self.plain, cmd),
        }
    }

    /// Runs a command line in a place, and returns its readings.
    pub fn measure(&self, place: Place, line: &str) -> Result<Vec<Measured>> {
        let (machine, cmd) = self.at(place, line);
        Measured::all(machine, cmd)
    }
}

/// A command line, split at spaces.
pub fn command(line: &str) -> Cmd {
    let mut words = line.split(' ');
    Cmd::new(words.next().unwrap_or_default()).args(words)
}
