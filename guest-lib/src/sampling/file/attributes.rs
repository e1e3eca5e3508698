//! `perf_event_attr` as bytes.
#![allow(unsafe_code)]

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

/// The size since Linux 4.1, which has all that we set. An older perf refuses a newer size.
pub const SIZE: usize = sys::PERF_ATTR_SIZE_VER5 as usize;

type Bytes = [u8; size_of::<perf_event_attr>()];

pub fn encode(mut attributes: perf_event_attr) -> Vec<u8> {
    attributes.size = sys::PERF_ATTR_SIZE_VER5;
    // SAFETY: the kernel's structure has no padding, and its unions started as zeroes.
    let whole = unsafe { std::mem::transmute::<perf_event_attr, Bytes>(attributes) };
    whole[..SIZE].to_vec()
}

/// Fields past the end of `bytes` are zero.
pub fn decode(bytes: &[u8]) -> perf_event_attr {
    let whole: Bytes = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    // SAFETY: the structure is made of integers, for which any bytes are a value.
    unsafe { std::mem::transmute::<Bytes, perf_event_attr>(whole) }
}
