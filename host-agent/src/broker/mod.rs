//! The broker: serves guests their own counts.

mod guest;

pub use guest::{CounterBudget, Guest};
