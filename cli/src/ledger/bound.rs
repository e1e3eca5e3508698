//! What limits a job, by the kinds of its code.

use super::mean;
use crate::record::names::PEAK;
use crate::record::{Hotspots, Kind, Record};

/// A job is bound by what takes this share of its time in user mode,
const MAINLY: f64 = 0.6;
/// if that is this share of its real time.
const IN_USER_MODE: f64 = 0.5;
/// A smaller job may fit into the caches.
const LARGE_BYTES: f64 = 32e6;
const FEWEST_SAMPLES: u64 = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    Memory,
    Arithmetic,
}

impl Bound {
    /// With its share of the time in user mode.
    pub fn of(record: &Record, hotspots: &Hotspots) -> Option<(Self, f64)> {
        let user_ns = hotspots.kinds.of(&Kind::USER);
        if hotspots.samples < FEWEST_SAMPLES || user_ns < IN_USER_MODE * hotspots.kinds.total() {
            return None;
        }
        let memory = hotspots.kinds.of(&[Kind::Memory]) / user_ns;
        let arithmetic = hotspots.kinds.of(&Kind::FLOAT) / user_ns;
        if memory >= MAINLY && mean(record, PEAK)? >= LARGE_BYTES {
            return Some((Self::Memory, memory));
        }
        (arithmetic >= MAINLY).then_some((Self::Arithmetic, arithmetic))
    }
}

pub fn sentence(record: &Record) -> Option<String> {
    let (bound, share) = Bound::of(record, &record.hotspots()?)?;
    let (limit, code) = match bound {
        Bound::Memory => ("memory", "loads and stores"),
        Bound::Arithmetic => ("arithmetic", "floating point"),
    };
    Some(format!(
        "It is bound by {limit}: {:.0}% of its time in user mode went to {code}.",
        100.0 * share
    ))
}
