//! The statistics that Lustre's client keeps for each mount.

use std::path::Path;

use super::event::{FileEvent, Format, Row, entries, unless_empty};
use crate::{Error, ErrorKind, Result};

/// Lustre 2.12 moved them to debugfs.
const FOLDERS: [&str; 2] = ["proc/fs/lustre/llite", "sys/kernel/debug/lustre/llite"];

/// `read_bytes  SAMPLES samples [bytes] LEAST MOST SUM`.
const fn sum(labels: &'static [&'static str]) -> Row {
    Row { labels, column: 5 }
}

const DISCARDED: Row = Row {
    labels: &["read but discarded", "read_but_discarded"],
    column: 0,
};

/// Each event's suffix, file, row, unit and description.
#[rustfmt::skip]
const EVENTS: [(&str, &str, Row, &str, &str); 3] = [
    ("llread", "stats", sum(&["read_bytes"]), "bytes", "Bytes read from"),
    ("llwrite", "stats", sum(&["write_bytes"]), "bytes", "Bytes written to"),
    ("wrong_readahead", "read_ahead_stats", DISCARDED, "pages", "Pages read ahead in vain from"),
];

pub(super) fn list(root: &Path) -> Result<Vec<FileEvent>> {
    let mut events = Vec::new();
    for folder in FOLDERS.map(|folder| root.join(folder)) {
        for mount in entries(&folder) {
            events.extend(EVENTS.map(|(suffix, file, row, unit, words)| FileEvent {
                name: format!("{mount}_{suffix}"),
                alias: Some(format!("{mount}/stats_{suffix}")),
                description: format!("{words} {mount}"),
                unit,
                path: folder.join(&mount).join(file),
                format: Format {
                    row: Some(row),
                    ..Format::NUMBER
                },
            }));
        }
    }
    events.retain(|event| event.path.exists());
    if events.is_empty() && !entries(&root.join("sys/fs/lustre/llite")).is_empty() {
        let cause =
            "this Lustre keeps its statistics in /sys/kernel/debug, which this user cannot read";
        return Err(Error::new(ErrorKind::Forbidden, cause));
    }
    unless_empty(events, "no Lustre file system is mounted here")
}
