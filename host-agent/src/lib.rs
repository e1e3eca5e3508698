//! The host's agent: counters, steal and IO for KVM guests.

pub mod agent;
pub mod broker;
pub mod config;
pub mod daemon;
pub mod discovery;
mod paths;
pub mod pmu;
pub mod serve;
mod units;
pub mod vm;
