//! The error codes in words.

use std::ffi::{CStr, c_int};

use crate::abi::Version;

/// Code `-n` is at index `n`.
const MESSAGES: [&CStr; 29] = [
    c"Success",
    c"An argument is not valid",
    c"Out of memory",
    c"The operating system refused a call",
    c"The component cannot do that",
    c"The counters can no longer be reached",
    c"A bug in the library",
    c"No such event can be counted here",
    c"The event cannot be counted together with the others",
    c"The event set is stopped",
    c"The event set is running",
    c"There is no such event set",
    c"The code is not that of a preset",
    c"This machine has no counters",
    c"The call failed",
    c"Not permitted",
    c"The library is not initialised",
    c"No component, or no such component",
    c"That is not supported",
    c"That is not implemented",
    c"The buffer is too small",
    c"The domain cannot be used here",
    c"An event's modifier is wrong or missing",
    c"A limit on events or modifiers was reached",
    c"These features cannot be used together",
    c"The event's component is disabled",
    c"The component starts on first use",
    c"The event needs more than one pass",
    c"Part of the component is disabled",
];

/// `None` if the caller's version has no such code.
pub fn message(code: c_int) -> Option<&'static CStr> {
    let known = match Version::current() {
        Version::V6_0 => 26,
        Version::V7_2 | Version::V7_3 => 29,
        _ => 28,
    };
    let index = usize::try_from(code.checked_neg()?).ok()?;
    MESSAGES[..known].get(index).copied()
}
