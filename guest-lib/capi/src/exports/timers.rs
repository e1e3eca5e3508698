//! Timers. They need no initialisation.

use vpapi::time::{real_nsec, virtual_nsec};

use crate::boundary::guard;
use crate::timers;

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_real_nsec() -> i64 {
    guard(|| Ok(real_nsec()))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_real_usec() -> i64 {
    guard(|| Ok(real_nsec() / 1000))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_real_cyc() -> i64 {
    guard(|| Ok(timers::real_cycles()))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_virt_nsec() -> i64 {
    guard(|| Ok(virtual_nsec()))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_virt_usec() -> i64 {
    guard(|| Ok(virtual_nsec() / 1000))
}

#[unsafe(no_mangle)]
pub extern "C" fn PAPI_get_virt_cyc() -> i64 {
    guard(|| Ok(timers::cycles(virtual_nsec())))
}
