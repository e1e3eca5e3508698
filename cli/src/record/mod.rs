//! The run record: what `stat` writes, and what every input of `compare` becomes.

pub mod counts;
mod hotspots;
mod machine;
pub mod merge;
pub mod names;
pub mod probe;
mod run;
mod settings;
mod timeline;
mod value;

pub use self::hotspots::{Hotspot, Hotspots, Kind, Kinds};
pub use self::machine::{Description, hypervisor};
pub use self::run::{FORMAT, Metric, Names, Rank, Record, Run, Thread, VERSION};
pub use self::settings::Settings;
pub use self::timeline::{CPU, IO, MAX_INTERVALS, Timeline};
pub use self::value::{Value, Values, mean_of, sum, whole};
