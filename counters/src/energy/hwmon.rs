//! Power and energy sensors of the hwmon class: ACPI power meters, PMBus supplies and the like.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use crate::host::text;

/// What a [`Sensor`] gives. Of those that one channel offers, the first is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quantity {
    /// A running total of microjoules.
    Energy,
    /// Microwatts, averaged over the device's own interval.
    AveragePower,
    /// Microwatts.
    Power,
}

/// One channel of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sensor {
    /// Its folder, its device's name and its label or number, as in `hwmon2/power_meter/1`.
    pub name: String,
    /// What its file holds.
    pub quantity: Quantity,
    /// The file.
    pub path: PathBuf,
}

/// The sensors under `root`.
pub fn sensors(root: &Path) -> Vec<Sensor> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut best = BTreeMap::<_, Sensor>::new();
    for device in entries(&root.join("sys/class/hwmon")) {
        // Older drivers, the ACPI power meter among them, keep their files one level down.
        for folder in [device.path(), device.path().join("device")] {
            let Ok(driver) = text::value::<String>(&folder.join("name")) else {
                continue;
            };
            for file in entries(&folder) {
                let file_name = file.file_name().to_string_lossy().into_owned();
                let Some((stem, channel, quantity)) = classify(&file_name) else {
                    continue;
                };
                let label = text::value::<String>(&folder.join(format!("{stem}_label")));
                let label = label.map(|label| format!(" {label}")).unwrap_or_default();
                let sensor = Sensor {
                    name: format!("{}/{driver}/{channel}{label}", device.file_name().display()),
                    quantity,
                    path: file.path(),
                };
                let key = (device.file_name(), channel);
                if best.get(&key).is_none_or(|known| quantity < known.quantity) {
                    best.insert(key, sensor);
                }
            }
        }
    }
    best.into_values().collect()
}

fn classify(file_name: &str) -> Option<(&str, u32, Quantity)> {
    let (stem, item) = file_name.split_once('_')?;
    let (kind, channel) = stem.split_at(stem.find(|c: char| c.is_ascii_digit())?);
    let quantity = match (kind, item) {
        ("energy", "input") => Quantity::Energy,
        ("power", "average") => Quantity::AveragePower,
        ("power", "input") => Quantity::Power,
        _ => return None,
    };
    Some((stem, channel.parse().ok()?, quantity))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_channel_gives_its_best_quantity() {
        let root = text::fixture(&[
            ("sys/class/hwmon/hwmon0/device/name", "power_meter\n"),
            ("sys/class/hwmon/hwmon0/device/power1_average", "1\n"),
            (
                "sys/class/hwmon/hwmon0/device/power1_average_interval",
                "1\n",
            ),
            ("sys/class/hwmon/hwmon1/name", "ina238\n"),
            ("sys/class/hwmon/hwmon1/power1_input", "1\n"),
            ("sys/class/hwmon/hwmon1/energy1_input", "1\n"),
            ("sys/class/hwmon/hwmon1/energy1_label", "rail\n"),
            ("sys/class/hwmon/hwmon1/temp1_input", "1\n"),
        ]);
        let sensors = sensors(root.path());
        let found: Vec<_> = sensors
            .iter()
            .map(|s| (s.name.as_str(), s.quantity))
            .collect();
        let expected = [
            ("hwmon0/power_meter/1", Quantity::AveragePower),
            ("hwmon1/ina238/1 rail", Quantity::Energy),
        ];
        assert_eq!(found, expected);
    }
}
