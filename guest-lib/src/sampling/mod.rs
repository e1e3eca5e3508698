//! Samples: where in the code the events happen.
//!
//! ```
//! use vpapi::sampling::{Pace, Sample, Sampler, Settings};
//!
//! let settings = Settings::new("PAPI_TOT_CYC", Pace::Frequency(1000));
//! let show = Box::new(|sample: &Sample| println!("{:#x}", sample.address));
//! match Sampler::open(&settings, None, Some(show)) {
//!     Ok(sampler) => {
//!         sampler.start()?;
//!         std::hint::black_box((0..1_000_000u64).sum::<u64>());
//!         sampler.stop()?;
//!         println!("{} were lost", sampler.summary()?.lost);
//!     }
//!     Err(why) => eprintln!("no cycles here: {why}"),
//! }
//! # Ok::<(), vpapi::Error>(())
//! ```
//!
//! A [`Sampler`] buffers samples for a callback or a file, and a [`Recording`] reads such a file.
//! [`Overflows`] interrupts the thread that runs an event set.

pub(crate) mod chain_file;
mod counted;
mod engine;
mod event_spec;
pub(crate) mod file;
pub(crate) mod mapped_files;
mod memory;
mod output;
mod overflow;
mod precise;
#[cfg(test)]
mod precise_tests;
pub(crate) mod record;
mod remote;
mod rings;
mod sampler;
mod settings;
mod summary;
mod switch_history;
mod synthetic;

pub use self::file::{Recording, Records};
pub use self::memory::{Access, Level};
pub use self::output::Callback;
pub(crate) use self::overflow::report_increment;
pub use self::overflow::{Handler, Overflows, Threshold, Thresholds, overflow_signal};
pub use self::record::{Mapping, Origin, Record, Sample};
pub use self::sampler::Sampler;
pub use self::settings::{Pace, Precision, Settings, Subject};
pub use self::summary::{EventTotal, Flaw, Summary};
