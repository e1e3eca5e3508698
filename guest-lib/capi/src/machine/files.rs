//! Small files under a root that tests can replace.

use std::fs;
use std::path::PathBuf;

pub struct Root(pub PathBuf);

impl Root {
    pub fn system() -> Self {
        Self("/".into())
    }

    /// The file's text, trimmed. Empty if it cannot be read.
    pub fn text(&self, path: &str) -> String {
        let bytes = fs::read(self.0.join(path)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim().to_owned()
    }

    pub fn number(&self, path: &str) -> Option<i32> {
        self.text(path).parse().ok()
    }

    /// The numbers in a file such as `0-3,8`.
    pub fn list(&self, path: &str) -> Vec<u16> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        self.text(path)
            .split(',')
            .filter_map(range)
            .flatten()
            .collect()
    }
}

/// The value on the first line of the form `key: value`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let pairs = text.lines().filter_map(|line| line.split_once(':'));
    let mut matching = pairs.filter(|(name, _)| name.trim() == key);
    matching.next().map(|(_, value)| value.trim())
}

/// The number before ` kB` on such a line.
pub fn kibibytes(text: &str, key: &str) -> Option<i64> {
    field(text, key)?.split_whitespace().next()?.parse().ok()
}
