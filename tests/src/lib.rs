//! What the end-to-end tests, the demo and the benchmarks share.

mod program;
mod skip;
mod stage;

pub use program::Program;
pub use skip::skip;
pub use stage::{Target, checkout, host_spec, stage};
