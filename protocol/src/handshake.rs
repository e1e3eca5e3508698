//! The handshake, which agrees on a version. Its two messages can only gain fields at their ends.

use serde::{Deserialize, Serialize};

use crate::{Refusal, RefusalKind, codec::tag};

/// The oldest protocol version that this build speaks.
pub const OLDEST_VERSION: u16 = 1;
/// The newest protocol version that this build speaks.
pub const NEWEST_VERSION: u16 = 1;

/// Bits that say which groups of messages a peer knows. Unknown bits are ignored.
pub mod capability {
    /// `Check`, `Open`, `Resolve`, `ResolveLaps`, `Nudge` and `ListEvents`.
    pub const COUNTING: u64 = 1;
    /// `Times`, `ListFigures`, `SelectFigures` and `ReadFigures`.
    pub const FIGURES: u64 = 1 << 1;
    /// `StartSampling` and `TakeSamples`.
    pub const SAMPLING: u64 = 1 << 2;
    /// `Describe` and `GetMaxRates`.
    pub const DETAIL: u64 = 1 << 3;
    /// No messages. The agent keeps this bit only if its host delivers a guest's interrupts to
    /// itself with no exit, as APICv and AVIC do.
    pub const POSTED_INTERRUPTS: u64 = 1 << 4;
    /// All that this build knows.
    pub const ALL: u64 = COUNTING | FIGURES | SAMPLING | DETAIL | POSTED_INTERRUPTS;
}

/// The guest's first message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    /// The oldest version that the guest speaks.
    pub oldest: u16,
    /// The newest version that the guest speaks.
    pub newest: u16,
    /// The guest's [`capability`] bits.
    pub capabilities: u64,
}

/// The agent's answer to [`Hello`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Welcome {
    /// The version that both now speak.
    pub version: u16,
    /// The [`capability`] bits that both have.
    pub capabilities: u64,
    /// Changes with the agent's process and the VM's. Figures from two epochs cannot be
    /// subtracted from each other.
    pub epoch: u64,
}
tag!(Hello = 1 => Welcome);

/// Asks for nothing but an answer: the cost of a bare round trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ping;
/// The answer to [`Ping`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pong;
tag!(Ping = 2 => Pong);

impl Hello {
    /// What this build offers.
    pub fn ours() -> Self {
        Self {
            oldest: OLDEST_VERSION,
            newest: NEWEST_VERSION,
            capabilities: capability::ALL,
        }
    }

    /// Picks the newest version that both sides speak.
    pub fn answer(&self, epoch: u64) -> Result<Welcome, Refusal> {
        let version = self.newest.min(NEWEST_VERSION);
        if version < self.oldest.max(OLDEST_VERSION) {
            let older = if self.oldest > NEWEST_VERSION {
                "agent"
            } else {
                "library"
            };
            return Err(Refusal::new(
                RefusalKind::Version,
                format!(
                    "the agent speaks protocol versions {OLDEST_VERSION} to {NEWEST_VERSION} and \
                     the library {} to {}: upgrade the {older}",
                    self.oldest, self.newest
                ),
            ));
        }
        Ok(Welcome {
            version,
            capabilities: self.capabilities & capability::ALL,
            epoch,
        })
    }
}
