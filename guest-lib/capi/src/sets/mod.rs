//! Event sets, and the handles by which programs know them.

mod handles;
mod overflow;
mod set;
mod settings;
mod slots;

pub use handles::{Handles, create, destroy, discard, recover_from_fork, start};
pub use overflow::{Action, Function, stop};
pub use set::Set;
pub use slots::{read, with};
