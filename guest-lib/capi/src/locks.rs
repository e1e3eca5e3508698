//! The two locks that PAPI lends to programs. Any thread may unlock one.

use std::ffi::c_int;
use std::sync::{Condvar, Mutex, PoisonError};

use vpapi::internal;

use crate::abi::PAPI_EINVAL;
use crate::boundary::{Outcome, fail};

static LOCKS: [(Mutex<bool>, Condvar); 2] = [const { (Mutex::new(false), Condvar::new()) }; 2];

fn find(number: c_int) -> Outcome<&'static (Mutex<bool>, Condvar)> {
    match usize::try_from(number).ok().and_then(|i| LOCKS.get(i)) {
        Some(lock) => Ok(lock),
        None => fail(
            PAPI_EINVAL,
            "the locks are PAPI_USR1_LOCK and PAPI_USR2_LOCK",
        ),
    }
}

pub fn lock(number: c_int) -> Outcome {
    let (held, released) = find(number)?;
    let held = released.wait_while(internal::lock(held), |held| *held);
    *held.unwrap_or_else(PoisonError::into_inner) = true;
    Ok(())
}

pub fn unlock(number: c_int) -> Outcome {
    let (held, released) = find(number)?;
    *internal::lock(held) = false;
    released.notify_one();
    Ok(())
}
