//! The messages between a vpapi guest and its host's agent.
