//! Privilege separation: the broker reads guests' bytes in a process of its own.
//!
//! The main process finds the VMs, accepts each connection and learns whose it is. It then hands
//! the connection over unread. The broker's process can only count. For all else it asks on a
//! channel that stands for one VM, with no text that a guest has chosen.

mod broker_main;
mod channel;
mod handle;
mod messages;
mod remote_guest;

pub use broker_main::run_broker;
pub(crate) use channel::Channel;
pub use handle::BrokerProcess;
pub(crate) use messages::{Facts, Question};
