//! JSON that is safe to print.

use serde::Serialize;

/// Indented JSON. It also escapes the characters that JSON allows and a terminal would obey.
pub fn text(value: &impl Serialize) -> serde_json::Result<String> {
    let mut safe = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        if c != '\n' && vpapi_snapshot::is_active(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    Ok(safe)
}
