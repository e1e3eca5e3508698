//! How far a sum or a difference of readings can be off.

use crate::{Bounds, Gap, Quality, Reading};

/// A [`Quality`] with its bounds as distances from the value, which can be added up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Doubt {
    /// `None` where nothing limits the truth.
    below: Option<i64>,
    above: Option<i64>,
    share: f64,
    estimate: bool,
    gap: Option<Gap>,
}

impl Doubt {
    /// `None` for an exact reading.
    #[inline]
    pub fn of(reading: &Reading) -> Option<Self> {
        let Reading { value, quality, .. } = *reading;
        (!quality.is_exact()).then(|| Self {
            below: quality
                .bounds
                .map(|bounds| value.saturating_sub(bounds.low)),
            above: quality
                .bounds
                .and_then(|bounds| Some(bounds.high?.saturating_sub(value))),
            share: quality.share,
            estimate: quality.estimate,
            gap: quality.gap,
        })
    }

    /// Of a stretch whose count is missing.
    pub fn missing(gap: Gap) -> Self {
        Self {
            below: Some(0),
            above: None,
            share: 1.0,
            estimate: false,
            gap: Some(gap),
        }
    }

    /// Of the reading when it is subtracted.
    pub fn negated(self) -> Self {
        Self {
            below: self.above,
            above: self.below,
            ..self
        }
    }

    /// Of the sum of two readings. The share is the lower one.
    pub fn plus(self, other: Self) -> Self {
        let sum = |a: Option<i64>, b: Option<i64>| Some(a?.saturating_add(b?));
        Self {
            below: sum(self.below, other.below),
            above: sum(self.above, other.above),
            share: self.share.min(other.share),
            estimate: self.estimate || other.estimate,
            gap: self.gap.or(other.gap),
        }
    }

    /// Adds it to a sum, which is `None` while all is exact.
    pub fn add_to(self, sum: &mut Option<Self>) {
        *sum = Some(sum.map_or(self, |sum| sum.plus(self)));
    }

    pub fn around(self, value: i64) -> Quality {
        Quality {
            bounds: self.below.map(|below| Bounds {
                // No count is negative, unless it is the change of a level.
                low: value.saturating_sub(below).max(value.min(0)),
                high: self.above.map(|above| value.saturating_add(above)),
            }),
            share: self.share,
            estimate: self.estimate || self.below.is_none(),
            gap: self.gap,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    fn between(low: i64, value: i64, high: Option<i64>) -> Doubt {
        let mut reading = Reading::exact(value, Source::Broker);
        reading.quality.bounds = Some(Bounds { low, high });
        Doubt::of(&reading).unwrap()
    }

    #[test]
    fn bounds_follow_interval_arithmetic() {
        let (early, late) = (between(90, 100, Some(105)), between(299, 300, Some(320)));
        let bounds = |doubt: Doubt, value| doubt.around(value).bounds.map(|b| (b.low, b.high));
        assert_eq!(
            bounds(late.plus(early), 400),
            Some((90 + 299, Some(105 + 320)))
        );
        assert_eq!(
            bounds(late.plus(early.negated()), 200),
            Some((299 - 105, Some(320 - 90)))
        );

        let open_ended = between(90, 100, None);
        assert_eq!(bounds(late.plus(open_ended), 400), Some((389, None)));
        assert!(late.plus(open_ended.negated()).around(200).estimate);
    }
}
