//! Counting through the agent on this guest's host. The crate `vpapi-tracker` decides, and this
//! module makes its system calls.

mod connection;
mod guest;
mod kernel;
mod link;
mod meter;
pub(crate) mod page;
mod queries;
mod replies;
mod sample_stream;
mod span_counter;
mod switches;
mod trace;

pub(crate) use self::connection::Connection;
pub use self::kernel::on_cpu_totals;
pub(crate) use self::meter::part;
pub(crate) use self::queries::{ask, close_idle, introduce_cpus, native_events, times};
pub use self::queries::{is_page_answered, ping_broker};
pub(crate) use self::sample_stream::SampleStream;
pub(crate) use self::span_counter::SpanCounter;
