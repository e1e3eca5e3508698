//! RAPL's zones, as the kernel's powercap class offers them on Intel and AMD.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::ValueFile;
use crate::{host::text, machine::Machine};

/// A part of the machine whose energy is counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Zone {
    /// The N of `intel-rapl:N`.
    pub number: u32,
    /// The M of `intel-rapl:N:M`.
    pub subzone: Option<u32>,
    /// Such as `package-0`, `core`, `dram` or `psys`.
    pub name: String,
    /// Where its count of microjoules wraps around.
    pub range_uj: u64,
    folder: PathBuf,
}

impl Zone {
    /// Whether it is a CPU package, or one die of one.
    pub fn is_package(&self) -> bool {
        self.subzone.is_none() && self.name.starts_with("package-")
    }

    /// The file with its count of microjoules. Only root may read it, unless the mode was changed.
    pub fn path(&self) -> PathBuf {
        self.folder.join("energy_uj")
    }

    /// Opens that file.
    pub fn open(&self) -> io::Result<ValueFile> {
        ValueFile::open(&self.path())
    }
}

/// The zones under `root`, each before its subzones. `intel-rapl-mmio` repeats some, and is left out.
pub fn zones(root: &Path) -> Vec<Zone> {
    let zone = |entry: fs::DirEntry| {
        let id = entry.file_name().into_string().ok()?;
        let mut numbers = id.strip_prefix("intel-rapl:")?.split(':').map(str::parse);
        let folder = entry.path();
        Some(Zone {
            number: numbers.next()?.ok()?,
            subzone: numbers.next().transpose().ok()?,
            name: text::value(&folder.join("name")).ok()?,
            range_uj: text::value(&folder.join("max_energy_range_uj")).ok()?,
            folder,
        })
    };
    let entries = fs::read_dir(root.join("sys/class/powercap"))
        .into_iter()
        .flatten();
    let mut zones: Vec<_> = entries.flatten().filter_map(zone).collect();
    // AMD's `core` is one core's, and some kernels show the whole package once for each die.
    if Machine::at(root).is_amd() {
        let is_first_die = |name: &str| name.split_once("-die-").is_none_or(|(_, die)| die == "0");
        zones.retain(|zone| zone.name != "core" && is_first_die(&zone.name));
    }
    zones.sort();
    zones
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amds_zones_that_mislead_are_left_out() {
        let mut files = vec![("proc/cpuinfo".to_owned(), "vendor_id\t: AuthenticAMD\n")];
        for (id, name) in [
            ("0", "package-0-die-0"),
            ("0:0", "core"),
            ("1", "package-0-die-1"),
        ] {
            files.push((format!("sys/class/powercap/intel-rapl:{id}/name"), name));
            files.push((
                format!("sys/class/powercap/intel-rapl:{id}/max_energy_range_uj"),
                "9",
            ));
        }
        let files: Vec<_> = files
            .iter()
            .map(|(path, text)| (path.as_str(), *text))
            .collect();
        let names: Vec<_> = zones(text::fixture(&files).path())
            .into_iter()
            .map(|zone| zone.name)
            .collect();
        assert_eq!(names, ["package-0-die-0"]);
    }

    #[test]
    fn a_package_is_counted_once() {
        let root = text::fixture(&[
            ("sys/class/powercap/intel-rapl/enabled", "1\n"),
            ("sys/class/powercap/intel-rapl:0/name", "package-0\n"),
            (
                "sys/class/powercap/intel-rapl:0/max_energy_range_uj",
                "262143328850\n",
            ),
            ("sys/class/powercap/intel-rapl:0/energy_uj", "42\n"),
            ("sys/class/powercap/intel-rapl:0:1/name", "dram\n"),
            (
                "sys/class/powercap/intel-rapl:0:1/max_energy_range_uj",
                "9\n",
            ),
            ("sys/class/powercap/intel-rapl-mmio:0/name", "package-0\n"),
            (
                "sys/class/powercap/intel-rapl-mmio:0/max_energy_range_uj",
                "9\n",
            ),
        ]);
        let zones = zones(root.path());
        let found: Vec<_> = zones
            .iter()
            .map(|z| (z.name.as_str(), z.subzone, z.is_package()))
            .collect();
        assert_eq!(found, [("package-0", None, true), ("dram", Some(1), false)]);
        assert_eq!(
            (zones[0].range_uj, zones[0].open().unwrap().read().unwrap()),
            (262_143_328_850, 42)
        );
    }
}
