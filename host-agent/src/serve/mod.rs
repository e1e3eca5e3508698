//! The agent's sockets.

mod accept;
mod callers;
mod forwarded;
mod guests;
mod metrics;
mod operator;
mod questions;
mod relayed;
mod socket_file;

pub use forwarded::Forwarded;
pub use guests::GuestListener;
pub use metrics::MetricsListener;
pub use operator::OperatorListener;
