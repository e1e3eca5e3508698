//! Messages on standard error.

use std::io::{self, Write};

/// Standard output belongs to the command, and a closed standard error must not lose its status.
pub fn say(text: impl std::fmt::Display) {
    io::stderr().write_all(text.to_string().as_bytes()).ok();
}
