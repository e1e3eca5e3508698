//! Makes the pages of `docs/generated` from the code, and fails if one is out of date.
//!
//! `make reference` writes them anew.

mod alerts;
mod commands;
mod events;
mod findings;
mod keys;
mod links;
mod markdown;
mod metrics;
