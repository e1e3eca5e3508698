//! The manual's tables of known differences from PAPI, which the tests hold it to.

use std::fs;

use anyhow::{Context, Result};

use crate::checkout;

/// The tables of a page whose columns are names in backquotes, places, and a reason.
#[derive(Debug)]
pub struct Exceptions(String);

impl Exceptions {
    /// Those of a file such as `tests/upstream/exceptions.md`.
    pub fn of(page: &str) -> Result<Self> {
        let text = fs::read_to_string(checkout().join(page));
        Ok(Self(text.with_context(|| format!("cannot read {page}"))?))
    }

    /// Whether a row has this name and this place.
    pub fn has(&self, name: &str, place: &str) -> bool {
        let quoted = format!("`{name}`");
        let is_place = |listed: &str| listed.trim().eq_ignore_ascii_case(place);
        (self.0.lines()).any(|row| match row.split('|').collect::<Vec<_>>()[..] {
            ["", names, places, _, ""] => {
                names.contains(&quoted) && places.split(',').any(is_place)
            }
            _ => false,
        })
    }
}
