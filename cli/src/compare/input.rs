//! One side of a comparison.

use std::collections::BTreeSet;

use crate::record::Record;

pub struct Input {
    pub name: String,
    pub record: Record,
}

pub fn regions(record: &Record) -> BTreeSet<&String> {
    record
        .runs
        .iter()
        .flat_map(|run| run.regions.keys())
        .collect()
}
