//! When the measured code ran: from perf rings, or without them, for how much of its CPU's time.

mod budget;
pub mod cpu_share;
pub mod interrupt;
pub mod ring;
