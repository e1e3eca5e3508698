//! Traffic of the host's block devices.

use std::{io, path::Path};

use super::text;

/// Completed requests of one block device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockStat {
    /// Reads.
    pub read_ops: u64,
    /// Bytes read.
    pub read_bytes: u64,
    /// Writes.
    pub write_ops: u64,
    /// Bytes written.
    pub write_bytes: u64,
    /// The time that all reads took.
    pub read_ns: u64,
    /// The time that all writes took.
    pub write_ns: u64,
}

impl BlockStat {
    /// Reads the device that the kernel calls `name`, such as `dm-3`.
    pub fn read(root: &Path, name: &str) -> io::Result<Self> {
        // Whatever the device's own sector size.
        const SECTOR: u64 = 512;
        let path = root.join("sys/class/block").join(name).join("stat");
        text::parsed(&path, |text| {
            let [read_ops, _, read, read_ms, write_ops, _, written, write_ms] =
                text::numbers(text)?;
            Some(Self {
                read_ops,
                read_bytes: read.checked_mul(SECTOR)?,
                write_ops,
                write_bytes: written.checked_mul(SECTOR)?,
                read_ns: read_ms.checked_mul(1_000_000)?,
                write_ns: write_ms.checked_mul(1_000_000)?,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sectors_become_bytes() {
        let stat = "   3   1   16   9   5   2   2048   7 0 0 0\n";
        let root = text::fixture(&[("sys/class/block/dm-3/stat", stat)]);
        let stat = BlockStat::read(root.path(), "dm-3").unwrap();
        assert_eq!((stat.read_ops, stat.read_bytes), (3, 8192));
        assert_eq!((stat.write_ops, stat.write_bytes), (5, 1 << 20));
        assert_eq!((stat.read_ns, stat.write_ns), (9_000_000, 7_000_000));
    }
}
