//! Makes the pages of `docs/generated` from the code, and fails if one is out of date.
//!
//! `make reference` writes them anew.

mod alerts;
mod markdown;
mod metrics;
