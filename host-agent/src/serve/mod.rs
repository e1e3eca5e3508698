//! The agent's sockets.

mod accept;
mod broker_guest;
mod callers;
mod forwarded;
mod guests;
mod metrics;
mod operator;
mod socket_file;

pub use forwarded::Forwarded;
pub use guests::GuestListener;
pub use metrics::MetricsListener;
pub use operator::OperatorListener;
