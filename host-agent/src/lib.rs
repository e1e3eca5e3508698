//! The host's agent: counters, steal and IO for KVM guests.

pub mod broker;
