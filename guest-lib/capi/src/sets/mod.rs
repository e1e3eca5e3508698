//! Event sets, and the handles by which programs know them.

mod configure;
mod handles;
mod overflow;
mod set;
mod settings;
mod slots;
mod thresholds;

pub use handles::{create, destroy, discard, recover_from_fork, start};
pub use overflow::stop;
pub use set::Set;
pub use slots::{read, read_quickly, with};
pub use thresholds::{Action, Function};
