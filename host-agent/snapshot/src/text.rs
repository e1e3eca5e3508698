//! Other people's text, on its way to a terminal or a log.

use std::borrow::Cow;

/// Spells out the characters that a terminal would obey, or that would reorder a line.
///
/// ```
/// assert_eq!(vpapi_snapshot::printable("é\n\x1b[2J"), r"é\n\u{1b}[2J");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts = |c: char| {
        c.is_control()
            || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(acts) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if acts(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}
