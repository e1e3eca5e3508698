//! One kind of finding.

use super::case::Case;
use crate::causes::Cause;

pub struct Rule {
    pub id: &'static str,
    pub title: &'static str,
    /// When it applies, for the manual.
    pub when: &'static str,
    /// It accounts for the time of these.
    pub causes: &'static [Cause],
    /// Given that time, what shows that the rule applies.
    pub evidence: fn(&Case, f64) -> Option<String>,
    pub change: fn(&Case) -> String,
}
