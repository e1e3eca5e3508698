//! Readings and sources, as `papi_virt.h` shows them.

use std::ffi::{CStr, c_int, c_uint};

use vpapi::Source;

use crate::abi::{self, PAPI_EINVAL};
use crate::boundary::{Outcome, Pointer, fail};

/// `PAPIX_SOURCE_*` counts from 1 in this order.
const SOURCES: [(Source, &CStr); 5] = [
    (Source::Pmu, c"pmu"),
    (Source::Vpmu, c"vpmu"),
    (Source::Broker, c"broker"),
    (Source::Kernel, c"kernel"),
    (Source::Program, c"program"),
];

pub fn source_number(source: Source) -> c_int {
    let index = SOURCES.iter().position(|known| known.0 == source);
    index.map_or(0, |index| abi::int(index + 1))
}

pub fn source(number: c_int) -> Option<(Source, &'static CStr)> {
    let index = usize::try_from(number).ok()?.checked_sub(1)?;
    SOURCES.get(index).copied()
}

fn convert(reading: &vpapi::Reading, size: c_uint) -> abi::Reading {
    let quality = reading.quality;
    // In the order of the bits of `flags`, from PAPIX_EXACT up.
    let flags = [
        quality.is_exact(),
        quality.bounds.is_some(),
        quality.estimate,
        quality.share < 1.0,
        quality.gap.is_some(),
    ];
    let (low, high) = match quality.bounds {
        Some(bounds) => (bounds.low, bounds.high.unwrap_or(i64::MAX)),
        None if quality.is_exact() => (reading.value, reading.value),
        None => (i64::MIN, i64::MAX),
    };
    abi::Reading {
        size,
        source: source_number(reading.source),
        value: reading.value,
        low,
        high,
        share: quality.share,
        flags: (0..)
            .zip(flags)
            .map(|(bit, on)| c_uint::from(on) << bit)
            .sum(),
        gap: quality.gap.map_or(0, vpapi::internal::gap_number).into(),
    }
}

/// Fills the caller's structure. If it is from a later version, its further fields stay as they are.
pub fn store(reading: &vpapi::Reading, out: Pointer<abi::Reading>) -> Outcome {
    let size = out.cast::<c_uint>().read()?;
    if (size as usize) < size_of::<abi::Reading>() {
        return fail(
            PAPI_EINVAL,
            "initialise the reading with PAPIX_READING_INIT",
        );
    }
    out.write(convert(reading, size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_without_bounds_does_not_pose_as_a_point() {
        let mut reading = vpapi::Reading::exact(7, Source::Broker);
        let exact = convert(&reading, 0);
        assert_eq!(
            (exact.flags, exact.low, exact.high, exact.source),
            (0x1, 7, 7, 3)
        );

        reading.quality.estimate = true;
        reading.quality.share = 0.5;
        reading.quality.gap = Some(vpapi::Gap::BrokerLost);
        let loose = convert(&reading, 0);
        assert_eq!((loose.flags, loose.gap), (0x4 | 0x8 | 0x10, 3));
        assert_eq!((loose.low, loose.high), (i64::MIN, i64::MAX));
    }
}
