//! Overflow and profiling, which are refused once their arguments have been checked.

use std::ffi::{c_int, c_uint};

use crate::abi::*;
use crate::boundary::{Outcome, Pointer, fail, guard};
use crate::sets;

fn unsupported() -> Outcome {
    fail(
        PAPI_ENOSUPP,
        "this library does not sample: it has neither overflow nor profiling",
    )
}

fn refuse(handle: c_int, code: c_int) -> Outcome {
    sets::with(handle, |set| {
        set.component()?;
        set.require_stopped()?;
        if !set.codes().contains(&code) {
            return fail(PAPI_ENOEVNT, "the event is not in the event set");
        }
        unsupported()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_overflow(
    handle: c_int,
    code: c_int,
    _threshold: c_int,
    _flags: c_int,
    _handler: usize,
) -> c_int {
    guard(|| refuse(handle, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_profil(
    _buckets: usize,
    _size: c_uint,
    _offset: usize,
    _scale: c_uint,
    handle: c_int,
    code: c_int,
    _threshold: c_int,
    _flags: c_int,
) -> c_int {
    guard(|| refuse(handle, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_sprofil(
    _ranges: usize,
    _count: c_int,
    handle: c_int,
    code: c_int,
    _threshold: c_int,
    _flags: c_int,
) -> c_int {
    guard(|| refuse(handle, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_overflow_event_index(
    handle: c_int,
    vector: i64,
    indices: Pointer<c_int>,
    count: Pointer<c_int>,
) -> c_int {
    guard(|| {
        indices.required()?;
        if vector == 0 || count.read()? < 1 {
            return fail(PAPI_EINVAL, "the overflow vector or the array is empty");
        }
        sets::with(handle, |_| unsupported())
    })
}
