//! Event sets, and the handles by which programs know them.

mod handles;
mod set;
mod settings;
mod slots;

pub use handles::{Handles, create, destroy, discard, recover_from_fork, start};
pub use set::Set;
pub use slots::{read, with};
