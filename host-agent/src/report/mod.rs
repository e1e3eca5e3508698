//! Snapshots, and their form for Prometheus.

mod collect;
mod exposition;
mod own_cost;
mod prometheus;

pub use collect::snapshot;
pub use prometheus::render;
