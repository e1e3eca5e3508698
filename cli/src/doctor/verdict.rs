//! The outcome of one check: its state, its detail and its fixes.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Ok,
    Lacking,
    Unknown,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Lacking => "lacking",
            Self::Unknown => "unknown",
        }
    }
}

pub type Verdict = (State, String, Vec<&'static str>);

pub fn ok(detail: impl Into<String>) -> Verdict {
    (State::Ok, detail.into(), Vec::new())
}

pub fn lacking(detail: impl Into<String>, fixes: &[&'static str]) -> Verdict {
    (State::Lacking, detail.into(), fixes.into())
}

pub fn unknown(detail: &str) -> Verdict {
    (State::Unknown, detail.into(), Vec::new())
}
