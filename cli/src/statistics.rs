//! Means and medians, with their confidence intervals.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub mean: f64,
    count: f64,
    /// The variance of the mean. One run has none.
    variance: Option<f64>,
}

impl Sample {
    /// Of at least one value.
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        Self {
            mean,
            count,
            variance: (count > 1.0).then(|| squares / (count - 1.0) / count),
        }
    }

    /// Half the width of the mean's interval.
    pub fn margin(self) -> Option<f64> {
        margin(self.variance?, self.count - 1.0)
    }
}

/// How a mean differs from the baseline's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change {
    pub baseline: f64,
    pub other: f64,
    pub difference: f64,
    /// Half the width of the difference's interval, if both sides were repeated.
    pub margin: Option<f64>,
}

impl Change {
    /// Welch's interval, which lets the two sides have different noise.
    pub fn between(baseline: Sample, other: Sample) -> Self {
        let margin = baseline.variance.zip(other.variance).and_then(|(a, b)| {
            margin(
                a + b,
                (a + b).powi(2) / (a * a / (baseline.count - 1.0) + b * b / (other.count - 1.0)),
            )
        });
        Self {
            baseline: baseline.mean,
            other: other.mean,
            difference: other.mean - baseline.mean,
            margin,
        }
    }

    pub fn percent(self) -> Option<f64> {
        (self.baseline != 0.0).then(|| 100.0 * self.difference / self.baseline)
    }

    /// Whether the interval leaves out zero.
    pub fn is_beyond_noise(self) -> Option<bool> {
        self.margin.map(|margin| self.difference.abs() > margin)
    }
}

/// An estimate, with its confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// The median. Its interval lies between two of the values, and holds for any distribution.
    /// `None` if there are too few for this `confidence`.
    pub fn of_median(values: &[f64], confidence: f64) -> Option<Self> {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let count = sorted.len();
        let below_median = Binomial::new(0.5, count as u64).ok()?;
        let is_rare = |&rank: &usize| below_median.cdf(rank as u64) <= (1.0 - confidence) / 2.0;
        let rank = (0..count).take_while(is_rare).last()?;
        Some(Self {
            value: (sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0,
            low: sorted[rank],
            high: sorted[count - 1 - rank],
        })
    }

    /// For a `function` that rises.
    pub fn map(self, function: impl Fn(f64) -> f64) -> Self {
        Self {
            value: function(self.value),
            low: function(self.low),
            high: function(self.high),
        }
    }
}

fn margin(variance: f64, freedom: f64) -> Option<f64> {
    if variance == 0.0 {
        return Some(0.0);
    }
    Some(StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.975) * variance.sqrt())
}

#[test]
fn intervals_match_the_tables_of_students_t() {
    let sample = |values: &[f64]| Sample::of(values.iter().copied());
    let low = sample(&[9.0, 10.0, 11.0]);
    let high = sample(&[19.0, 20.0, 21.0]);
    assert!((low.margin().unwrap() - 4.303 / 3f64.sqrt()).abs() < 1e-3);
    assert!(
        (Change::between(low, high).margin.unwrap() - 2.776 * (2.0f64 / 3.0).sqrt()).abs() < 1e-3
    );
    assert_eq!(Change::between(low, sample(&[5.0])).margin, None);
}

#[test]
fn the_medians_interval_matches_the_tables_of_the_sign_test() {
    let ranks = |count: u32, confidence| {
        let values = Vec::from_iter((1..=count).map(f64::from));
        Interval::of_median(&values, confidence).map(|found| [found.low, found.value, found.high])
    };
    assert_eq!(ranks(20, 0.95), Some([6.0, 10.5, 15.0]));
    assert_eq!(ranks(100, 0.99), Some([37.0, 50.5, 64.0]));
    assert_eq!(ranks(5, 0.95), None);
}
