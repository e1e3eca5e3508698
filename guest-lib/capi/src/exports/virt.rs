//! The functions of `papi_virt.h`.

use std::ffi::{c_char, c_int};

use crate::abi::*;
use crate::boundary::{Outcome, Pointer, fail, guard, last_cause};
use crate::readings;
use crate::sets::{self, Set};

fn event_index(set: &Set, index: c_int) -> Outcome<usize> {
    match usize::try_from(index) {
        Ok(index) if index < set.codes().len() => Ok(index),
        _ => fail(PAPI_EINVAL, "the event set has no event at that index"),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_get_reading(handle: c_int, index: c_int, out: Pointer<Reading>) -> c_int {
    guard(|| {
        sets::with(handle, |set| {
            match set.inner().reading(event_index(set, index)?) {
                Some(reading) => readings::store(&reading, out),
                None => fail(PAPI_ENOTRUN, "the event set has not been read"),
            }
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_get_virt(out: Pointer<Reading>) -> c_int {
    guard(|| readings::store(&vpapi::time::virtual_time(), out))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_get_steal(out: Pointer<Reading>) -> c_int {
    guard(|| readings::store(&vpapi::time::stolen_time()?, out))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_get_source(handle: c_int, index: c_int) -> c_int {
    guard(|| {
        sets::with(handle, |set| {
            let source = set.inner().source(event_index(set, index)?);
            Ok(source.map_or(0, readings::source_number))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_set_source(handle: c_int, number: c_int) -> c_int {
    guard(|| {
        let source = readings::source(number).map(|(source, _)| source);
        if source.is_none() && number != 0 {
            return fail(PAPI_EINVAL, format!("{number} is no PAPIX_SOURCE_*"));
        }
        sets::with(handle, |set| {
            set.change_options(|options| options.source = source)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_leave_out_own_cost(handle: c_int, on: c_int) -> c_int {
    guard(|| {
        sets::with(handle, |set| {
            set.change_options(|options| options.leave_out_own_cost = on != 0)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_source_name(number: c_int) -> *const c_char {
    readings::source(number)
        .map_or(c"unknown", |(_, name)| name)
        .as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPIX_last_error() -> *const c_char {
    last_cause()
}
