//! Messages to the user of the program.

use std::io::Write;

/// Writes one line to standard error.
pub fn say(message: &str) {
    // There is nowhere to report that standard error is closed.
    let _ = std::io::stderr().write_all(format!("vpapi: {message}\n").as_bytes());
}
