//! The host's agent: counters, steal and IO for KVM guests.

pub mod agent;
pub mod attach;
pub mod blame;
pub mod broker;
pub mod check;
pub mod config;
pub mod daemon;
pub mod discovery;
pub mod energy;
#[cfg(test)]
mod fixture;
mod heap;
mod history;
pub mod monitor;
mod paths;
pub mod pmu;
mod privileges;
mod readiness;
pub mod report;
pub mod resctrl_groups;
mod runtime;
pub mod selftest;
pub mod separation;
pub mod serve;
mod state_file;
mod tracefs;
mod units;
pub mod vm;
