//! A PAPI error code with its cause, and each thread's last one.

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::{c_char, c_int};

use vpapi::ErrorKind;

use crate::abi::*;

pub type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Debug)]
pub struct Failure {
    code: c_int,
    /// Holds the cause. It is borrowed on the read path, which must not allocate.
    error: vpapi::Error,
}

pub fn fail<T>(code: c_int, cause: impl Into<Cow<'static, str>>) -> Outcome<T> {
    Err(Failure::new(code, cause))
}

type Cause = Text<1024>;

thread_local! {
    // Neither has a destructor, so a signal handler can store to them, even as the thread ends.
    static LAST_CODE: Cell<c_int> = const { Cell::new(PAPI_OK) };
    static LAST_CAUSE: Cell<Cause> = const { Cell::new(Cause::EMPTY) };
}

impl Failure {
    pub fn new(code: c_int, cause: impl Into<Cow<'static, str>>) -> Self {
        let error = vpapi::Error::new(ErrorKind::Invalid, cause);
        Self { code, error }
    }

    pub fn code(&self) -> c_int {
        self.code
    }

    pub fn cause(&self) -> &str {
        self.error.cause()
    }

    /// Makes it the calling thread's last error, and gives its code.
    #[cold]
    #[inline(never)]
    pub fn record(self) -> c_int {
        LAST_CODE.set(self.code);
        LAST_CAUSE.set(Cause::display(&self.error));
        self.code
    }
}

impl From<vpapi::Error> for Failure {
    #[cold]
    fn from(error: vpapi::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::UnknownEvent | ErrorKind::Unavailable => PAPI_ENOEVNT,
            ErrorKind::BadModifier => PAPI_EATTR,
            ErrorKind::Forbidden => PAPI_EPERM,
            ErrorKind::Conflict | ErrorKind::NotCounted => PAPI_ECNFLCT,
            ErrorKind::Unsupported => PAPI_ENOSUPP,
            ErrorKind::Invalid => PAPI_EINVAL,
            ErrorKind::Running => PAPI_EISRUN,
            ErrorKind::NotRunning => PAPI_ENOTRUN,
            ErrorKind::Broker => PAPI_ECLOST,
            ErrorKind::Limit => PAPI_ECOUNT,
            ErrorKind::System => PAPI_ESYS,
            _ => PAPI_EMISC,
        };
        Self { code, error }
    }
}

pub fn last_failure() -> (c_int, Cause) {
    (LAST_CODE.get(), LAST_CAUSE.get())
}

/// The cause as a C string, which lives as long as the thread.
pub fn last_cause() -> *const c_char {
    LAST_CAUSE.with(|cause| cause.as_ptr().cast_const().cast())
}
