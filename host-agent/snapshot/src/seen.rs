//! A figure, or why there is none.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

/// A figure that the host may be unable to see. In JSON it is the value, or `{"not_visible":
/// CAUSE}`, and never a zero in its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Seen<T> {
    /// The host cannot see it.
    Hidden {
        /// The cause, in words.
        not_visible: String,
    },
    /// The figure.
    Value(T),
}

impl<T> Seen<T> {
    /// Not visible, for this cause.
    pub fn hidden(cause: impl Display) -> Self {
        Self::Hidden {
            not_visible: cause.to_string(),
        }
    }

    /// The figure, or the cause.
    pub fn get(&self) -> Result<&T, &str> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Hidden { not_visible } => Err(not_visible),
        }
    }

    /// The figure, if it is visible.
    pub fn value(&self) -> Option<&T> {
        self.get().ok()
    }
}

impl<T> Default for Seen<T> {
    fn default() -> Self {
        Self::hidden("the agent has not read it")
    }
}

impl<T, E: Display> From<Result<T, E>> for Seen<T> {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(Self::hidden, Self::Value)
    }
}
