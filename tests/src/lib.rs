//! What the end-to-end tests, the demo and the benchmarks share.

mod measured;
mod places;
mod native;
mod program;
mod scenarios;
mod skip;
mod stage;
mod tables;

pub use measured::Measured;
pub use places::{Place, Places, command};
pub mod upstream;

pub use native::{native, stdout};
pub use program::Program;
pub use scenarios::{NEIGHBOURS, Scenario};
pub use skip::skip;
pub use stage::{Target, checkout, host_spec, stage};
pub use tables::{table, thousands};
