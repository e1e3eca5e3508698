//! From counters' readings to events' readings.

use crate::{Bounds, Quality, Reading};

/// A weighted sum of counters. It has at least one term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Formula(pub Vec<(i64, usize)>);

impl Formula {
    /// The sum, never negative, with the worst quality of its terms.
    #[inline]
    pub fn evaluate(&self, counts: &[Reading]) -> Reading {
        match self.0[..] {
            [(1, counter)] => counts[counter],
            _ => self.sum(counts),
        }
    }

    fn sum(&self, counts: &[Reading]) -> Reading {
        let (mut value, mut low, mut high) = (0i64, Some(0i64), Some(0i64));
        let mut quality = Quality::EXACT;
        for &(weight, counter) in &self.0 {
            let count = &counts[counter];
            let add = |sum: Option<i64>, term: Option<i64>| {
                Some(sum?.saturating_add(term?.saturating_mul(weight)))
            };
            let ends = (Some(count.bounds().low), count.bounds().high);
            let (least, most) = if weight < 0 { (ends.1, ends.0) } else { ends };
            (low, high) = (add(low, least), add(high, most));
            value = value.saturating_add(count.value.saturating_mul(weight));
            quality.share = quality.share.min(count.quality.share);
            quality.estimate |= count.quality.estimate;
            quality.gap = quality.gap.or(count.quality.gap);
        }
        // A difference below zero shows that its terms do not quite nest.
        quality.estimate |= value < 0;
        let value = value.max(0);
        let bounds = Bounds {
            low: low.unwrap_or(0).max(0),
            high: high.map(|high| high.max(0)),
        };
        quality.bounds = (bounds
            != Bounds {
                low: value,
                high: Some(value),
            })
        .then_some(bounds);
        Reading {
            value,
            source: counts[self.0[0].1].source,
            quality,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    fn between(low: i64, value: i64, high: Option<i64>) -> Reading {
        let mut reading = Reading::exact(value, Source::Broker);
        reading.quality.bounds = Some(Bounds { low, high });
        reading
    }

    #[test]
    fn a_difference_takes_opposite_bounds() {
        let counts = [between(90, 100, Some(110)), between(18, 20, Some(25))];
        assert_eq!(
            Formula(vec![(1, 0), (-2, 1)]).evaluate(&counts),
            between(40, 60, Some(74))
        );
    }

    #[test]
    fn a_derived_event_is_never_negative() {
        let counts = [between(40, 80, None), between(50, 100, None)];
        let difference = Formula(vec![(1, 0), (-1, 1)]).evaluate(&counts);
        assert_eq!(
            (difference.value, difference.bounds()),
            (0, Bounds { low: 0, high: None })
        );
        assert!(difference.quality.estimate);
    }

    #[test]
    fn exact_terms_give_an_exact_sum() {
        let counts = [
            Reading::exact(3, Source::Pmu),
            Reading::exact(5, Source::Pmu),
        ];
        assert_eq!(
            Formula(vec![(4, 0), (1, 1)]).evaluate(&counts),
            Reading::exact(17, Source::Pmu)
        );
    }
}
