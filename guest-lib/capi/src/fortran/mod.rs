//! The Fortran calls. Arguments come by reference, the result goes in the last one, and the
//! lengths of strings follow it. `guest-lib/stage` adds the other spellings of each name.
// Unsafe here are `no_mangle`, and trusting the lengths that the Fortran compiler passes.
#![allow(unsafe_code)]

mod info;
mod plain;
mod strings;

use std::ffi::c_int;

use crate::boundary::{Answer, Outcome, Pointer, guard};

type Int<'a> = Pointer<'a, c_int>;

/// Runs the body of a Fortran call, and stores what C would have returned.
#[inline(always)]
fn answer<T: Answer>(result: Pointer<T::C>, body: impl FnOnce() -> Outcome<T>) {
    // With nowhere to store it, the result is lost, but the call has been made.
    let _ = result.write(guard(body));
}
