//! What vpapi measures with, on the host and in the guest. Knows neither broker nor PAPI calls.

pub mod affinity;
pub mod catalog;
pub mod clock;
pub mod cpu_time;
pub mod energy;
pub mod host;
pub mod job;
mod lines;
pub mod machine;
pub mod perf;
pub mod report_header;
pub mod schedstat;
pub mod steal;
pub mod trace;
