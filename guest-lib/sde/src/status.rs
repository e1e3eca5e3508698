//! Failures, with the codes of `sde_lib.h`.

use std::ffi::c_int;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: c_int,
    pub cause: &'static str,
}

pub type Outcome<T = ()> = Result<T, Failure>;

pub const OUT_OF_MEMORY: Failure = Failure {
    code: -2,
    cause: "out of memory",
};

pub const REENTERED: Failure = Failure {
    code: -4,
    cause: "a callback or a signal handler interrupted another call of libsde",
};

pub const NO_EVENT: Failure = Failure {
    code: -7,
    cause: "an event's name has the form LIBRARY::EVENT",
};

pub const BUG: Failure = Failure {
    code: -14,
    cause: "a bug in libsde",
};

pub const fn invalid(cause: &'static str) -> Failure {
    Failure { code: -1, cause }
}
