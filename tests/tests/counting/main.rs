//! Counts and times from every source, held against work of known size.

mod attribution;
mod counts;
mod faults;
mod laps;
mod refusals;
mod timers;
mod validate;
