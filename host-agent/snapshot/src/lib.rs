//! What the host agent sees at one moment. `vpapi top`, `vpapi vms` and the Prometheus metrics
//! all show this one type. Counts are running totals; rates come from two snapshots.
//!
//! ```
//! use vpapi_snapshot::Snapshot;
//!
//! let error = Snapshot::from_json(br#"{"version": 99}"#).unwrap_err();
//! assert!(error.to_string().contains("version 99"));
//! ```

mod blame;
mod growth;
mod host;
mod query;
mod seen;
mod summary;
mod text;
mod vm;

pub use blame::*;
pub use host::*;
pub use query::{Answer, Query};
pub use seen::Seen;
use serde::{Deserialize, Serialize};
pub use summary::in_guest;
pub use text::{printable, printable_json};
pub use vm::*;

/// The version of the JSON form. Fields may be added without changing it.
pub const VERSION: u32 = 1;

/// Where the agent offers snapshots, unless it is told another place.
pub const DEFAULT_SOCKET: &str = "/run/vpapi/operator.sock";

/// A host and its VMs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// [`VERSION`].
    pub version: u32,
    /// When it was taken, by the host's monotonic clock.
    pub monotonic_ns: u64,
    /// The host's name.
    pub host: String,
    /// Its CPUs and caches.
    #[serde(default)]
    pub hardware: Hardware,
    /// The agent's own cost and losses.
    pub agent: Agent,
    /// What the host's meters have measured.
    pub energy: Seen<Energy>,
    /// The running VMs, oldest first.
    pub vms: Vec<Vm>,
    /// The processes that hold a KVM VM, and are not among `vms`.
    #[serde(default)]
    pub ignored: Vec<Ignored>,
    /// The last totals of VMs that have ended. Only a scrape gets them.
    #[serde(skip)]
    pub ended: Vec<Vm>,
}

/// Why some JSON cannot be read as a [`Snapshot`].
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    /// It has another version of the format.
    #[error("the agent sent a snapshot of version {0}, and this program reads version {VERSION}")]
    Version(u32),
    /// It is not a snapshot.
    #[error("the answer is not a snapshot: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Snapshot {
    /// Reads the JSON form.
    pub fn from_json(json: &[u8]) -> Result<Self, SnapshotError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_slice::<Versioned>(json)?.version {
            VERSION => Ok(serde_json::from_slice(json)?),
            other => Err(SnapshotError::Version(other)),
        }
    }
}
