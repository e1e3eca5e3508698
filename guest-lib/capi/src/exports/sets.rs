//! Building event sets.

use std::ffi::c_int;

use crate::abi::*;
use crate::boundary::{Outcome, Pointer, Str, fail, guard};
use crate::events::{self, Event};
use crate::sets::{self, Set};
use crate::state;

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_create_eventset(handle: Pointer<c_int>) -> c_int {
    guard(|| {
        state::require_init()?;
        if handle.read()? != PAPI_NULL {
            return fail(PAPI_EINVAL, "set the handle to PAPI_NULL first");
        }
        handle.write(sets::create()?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_cleanup_eventset(handle: c_int) -> c_int {
    guard(|| sets::with(handle, Set::clean_up))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_destroy_eventset(handle: Pointer<c_int>) -> c_int {
    guard(|| {
        sets::destroy(handle.read()?)?;
        handle.write(PAPI_NULL)
    })
}

fn check_code(code: c_int) -> Outcome {
    match code & PAPI_UE_MASK {
        0 => fail(PAPI_EINVAL, format!("{code:#x} is no event's code")),
        _ => Ok(()),
    }
}

fn add(handle: c_int, code: c_int) -> Outcome {
    sets::with(handle, |set| {
        check_code(code)?;
        set.require_stopped()?;
        set.add(Event::from_code(code)?.name())
    })
}

fn remove(handle: c_int, code: c_int) -> Outcome {
    sets::with(handle, |set| {
        check_code(code)?;
        set.remove(code)
    })
}

/// Applies `action` to each code. If it fails after some successes, the result is their number.
///
/// # Safety
///
/// `codes` must be null or have `count` elements.
unsafe fn each(
    codes: Pointer<c_int>,
    count: c_int,
    action: impl Fn(c_int) -> Outcome,
) -> Outcome<c_int> {
    let Ok(count @ 1..) = usize::try_from(count) else {
        return fail(PAPI_EINVAL, "the number of events must be positive");
    };
    // SAFETY: the caller promises `count` elements.
    let codes = unsafe { codes.slice(count) }?;
    for (done, &mut code) in (0..).zip(codes) {
        if let Err(failure) = action(code) {
            let error = failure.record();
            return Ok(if done == 0 { error } else { done });
        }
    }
    Ok(PAPI_OK)
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_add_event(handle: c_int, code: c_int) -> c_int {
    guard(|| add(handle, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_add_named_event(handle: c_int, name: Str) -> c_int {
    guard(|| {
        let name = name.text()?;
        state::require_init()?;
        sets::with(handle, |set| {
            events::with_component(&name, |name| set.add(name))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_add_events(handle: c_int, codes: Pointer<c_int>, count: c_int) -> c_int {
    // SAFETY: the caller passes the length of `codes` in `count`.
    guard(|| unsafe { each(codes, count, |code| add(handle, code)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_remove_event(handle: c_int, code: c_int) -> c_int {
    guard(|| remove(handle, code))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_remove_named_event(handle: c_int, name: Str) -> c_int {
    guard(|| {
        remove(
            handle,
            events::with_component(&name.text()?, events::code_of)?,
        )
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_remove_events(handle: c_int, codes: Pointer<c_int>, count: c_int) -> c_int {
    // SAFETY: the caller passes the length of `codes` in `count`.
    guard(|| unsafe { each(codes, count, |code| remove(handle, code)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_num_events(handle: c_int) -> c_int {
    guard(|| sets::with(handle, |set| Ok(int(set.codes().len()))))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_list_events(
    handle: c_int,
    codes: Pointer<c_int>,
    count: Pointer<c_int>,
) -> c_int {
    guard(|| {
        let Ok(room) = usize::try_from(count.read()?) else {
            return fail(PAPI_EINVAL, "the room for events is negative");
        };
        if room > 0 {
            codes.required()?;
        }
        sets::with(handle, |set| {
            if room == 0 {
                return count.write(int(set.codes().len()));
            }
            let listed = room.min(set.codes().len());
            // SAFETY: the caller passes the length of `codes` in `count`, and `listed` is no more.
            unsafe { codes.slice(listed) }?.copy_from_slice(&set.codes()[..listed]);
            count.write(int(listed))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_state(handle: c_int, state: Pointer<c_int>) -> c_int {
    guard(|| {
        state
            .required()?
            .write(sets::with(handle, |set| Ok(set.state()))?)
    })
}
