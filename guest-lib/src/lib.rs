//! Performance counters and timers that tell the truth inside virtual machines.
#![allow(dead_code)]

mod error;
mod options;
mod reading;

pub use error::{Error, ErrorKind, Result};
pub use options::{Options, Target};
pub use reading::{Bounds, Gap, Quality, Reading, Source};
pub use vpapi_counters::catalog::{Domain, NativeInfo};
