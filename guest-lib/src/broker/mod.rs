//! Counting through the agent on this guest's host.

mod client;
mod connection;
mod marker;
mod meter;
mod queries;
mod sample_stream;
mod session;
mod span_counter;
mod switches;
mod thread_tracker;
mod trace;

pub(crate) use self::connection::Connection;
pub(crate) use self::meter::part;
pub use self::queries::ping_broker;
pub(crate) use self::queries::{ask, close_idle, introduce_cpus, native_events, times};
pub(crate) use self::sample_stream::SampleStream;
pub(crate) use self::span_counter::{SpanCounter, SpanCounts};
