//! What the pairs of runs say: the median of their ratios, with its interval.

use anyhow::Result;
use serde_json::json;
use vpapi_snapshot::printable;

use crate::human::figure;
use crate::statistics::Interval;

pub const MIN_PAIRS: usize = 10;
/// It is high because the interval is looked at after every pair.
const CONFIDENCE: f64 = 0.99;

pub struct Verdict {
    pairs: usize,
    /// Each side's median.
    medians: [f64; 2],
    /// By how much B exceeds A.
    pub percent: Interval,
}

impl Verdict {
    /// `None` if there are too few pairs.
    pub fn of(pairs: &[[f64; 2]]) -> Option<Self> {
        if pairs.len() < MIN_PAIRS {
            return None;
        }
        let median = |of: fn(&[f64; 2]) -> f64| {
            Interval::of_median(&Vec::from_iter(pairs.iter().map(of)), CONFIDENCE)
        };
        Some(Self {
            pairs: pairs.len(),
            medians: [median(|pair| pair[0])?.value, median(|pair| pair[1])?.value],
            percent: median(|[a, b]| (b / a).ln())?.map(|logarithm| 100.0 * logarithm.exp_m1()),
        })
    }

    /// Half the width of the interval, in percent of B.
    pub fn margin(&self) -> f64 {
        50.0 * (self.percent.high - self.percent.low) / (100.0 + self.percent.value)
    }

    pub fn is_above(&self, limit: f64) -> bool {
        self.percent.low > 0.0 && self.percent.value > limit
    }

    fn word(&self) -> &'static str {
        if self.percent.low > 0.0 {
            "more"
        } else if self.percent.high < 0.0 {
            "less"
        } else {
            "no_significant_difference"
        }
    }

    /// The quantity has this `label`, and the unit of the figure `name`.
    pub fn text(&self, commands: [&String; 2], label: &str, name: &str, within: f64) -> String {
        let mut text = String::new();
        for ((side, command), median) in ["A", "B"].into_iter().zip(commands).zip(self.medians) {
            text += &format!("{side}: {}  {}\n", figure(name, median), printable(command));
        }
        let label = printable(label);
        let Interval { value, low, high } = self.percent;
        text += &match self.word() {
            word @ ("more" | "less") => format!("\nB takes {:.1}% {word} {label}", value.abs()),
            _ => format!("\nNo significant difference in {label}"),
        };
        text += &format!(
            ": between {low:+.1}% and {high:+.1}% (99% interval, {} pairs).\n",
            self.pairs
        );
        if self.margin() > within {
            text += &format!("It stopped before that was within {within}%: see --max-time.\n");
        }
        text
    }

    pub fn json(&self, commands: [&String; 2], label: &str) -> Result<String> {
        let all = json!({
            "format": "vpapi-ab",
            "version": 1,
            "commands": commands,
            "quantity": label,
            "pairs": self.pairs,
            "medians": self.medians,
            "percent": self.percent,
            "confidence": CONFIDENCE,
            "verdict": self.word(),
        });
        Ok(vpapi_snapshot::printable_json(&all)? + "\n")
    }
}

/// Each run is 1% noisy, and takes twice as long beside a neighbour that stays for five runs on average.
#[test]
fn beside_a_neighbour_three_percent_are_found_and_nothing_is_not() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut is_shared = false;
    let mut alarms = |slowdown: f64| {
        let mut one_try = || {
            let mut pairs = Vec::new();
            while Verdict::of(&pairs).is_none_or(|verdict| verdict.margin() > 1.0) {
                let mut pair = [1.0, slowdown];
                for time in &mut pair {
                    is_shared ^= random.f64() < 0.2;
                    *time *= (1.0 + 0.02 * random.f64()) * if is_shared { 2.0 } else { 1.0 };
                }
                pairs.push(pair);
            }
            Verdict::of(&pairs).unwrap().word() != "no_significant_difference"
        };
        (0..200).filter(|_| one_try()).count()
    };
    assert!(alarms(1.03) >= 190);
    assert!(alarms(1.0) <= 10);
}
