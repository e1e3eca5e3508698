//! Plays whatever a guest could send against the broker, and panics if a promise is broken.
//! The property tests and the targets in `fuzz/` supply the input.

mod conversation;
mod spans;

pub use conversation::converse;
pub use spans::{Question, resolve};
