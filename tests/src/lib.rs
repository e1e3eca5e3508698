//! What the end-to-end tests, the demo and the benchmarks share.

mod comparing;
mod costs;
mod debian;
mod exceptions;
mod local_agent;
mod measured;
mod native;
mod pages;
mod places;
mod program;
mod scenarios;
mod skip;
mod stage;
mod tables;

pub use comparing::{Records, Work, explain_a_slow_vm, vpapi};
pub use costs::{Cost, Costs};
pub use debian::debian_programs;
pub use exceptions::Exceptions;
pub use measured::Measured;
pub use pages::Page;
pub use places::{Place, Places, command};
pub mod conda;
pub mod released;
pub mod slowdowns;
pub mod stock;
pub mod upstream;

pub use local_agent::{KillOnDrop, LocalAgent, StandIn, http_get, staged_command};
pub use native::{native, stdout};
pub use program::{Program, host_spec};
pub use scenarios::{NEIGHBOURS, Scenario};
pub use skip::skip;
pub use stage::{Target, checkout, stage};
pub use tables::{asked_parts, median, table, thousands};
