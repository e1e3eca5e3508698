//! Snapshots, and their form for Prometheus.

mod collect;
mod exposition;
mod own_cost;
mod prometheus;

pub use collect::{keep_history, make_names_unique, snapshot};
pub use prometheus::render;
