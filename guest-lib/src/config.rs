//! The guest's settings. The library dials only an address that it finds here.

use std::{env, fs, io, path::Path, sync::OnceLock, time::Duration};

use serde::Deserialize;
use vpapi_counters::machine::Machine;
use vpapi_protocol::Address;

use crate::sys::descriptors;
use crate::{Error, ErrorKind, Result, Source};

const FILE: &str = "/etc/vpapi/guest.toml";
const FILE_LIMIT: u64 = 64 * 1024;
const DEFAULT_TIMEOUT_MS: u64 = 3000;
/// The first Linux whose vsock has `MSG_PEEK`.
const VSOCK_PEEK_SINCE: [u32; 3] = [5, 5, 0];

/// The settings that hold for this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The broker, if one is named.
    pub broker: Option<Broker>,
    /// The only source to use, if one is forced.
    pub source: Option<Source>,
    /// How long to wait for any one answer of the broker.
    pub timeout: Duration,
    /// Whether to use mark instructions where they exit.
    pub marks: bool,
    /// The broker is on vsock, and this kernel can peek at that.
    pub(crate) peeks_at_vsock: bool,
}

/// A broker's address, and who named it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Broker {
    /// Where it listens.
    pub address: Address,
    /// The variable, file or firmware table that holds the address.
    pub origin: String,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<u32>,
    broker: Option<String>,
    source: Option<String>,
    timeout_ms: Option<u64>,
}

impl Config {
    /// This process's settings, read at the first call.
    pub fn get() -> Result<&'static Self> {
        static CONFIG: OnceLock<Result<Config>> = OnceLock::new();
        if CONFIG.get().is_none() {
            descriptors::to_spare()?;
        }
        let variable = |name: &str| Some(env::var_os(name)?.to_string_lossy().into_owned());
        let load = || Self::load(&Machine::this(), variable);
        CONFIG.get_or_init(load).as_ref().map_err(Error::clone)
    }

    fn load(machine: &Machine, env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let env = |name: &str| {
            let value = env(name).filter(|value| !value.trim().is_empty())?;
            Some((value, name.to_owned()))
        };
        let named = env("VPAPI_CONFIG").map(|(path, _)| path);
        let path = named.as_deref().unwrap_or(FILE);
        let file =
            read_file(Path::new(path), named.is_some()).map_err(|cause| invalid(path, cause))?;
        let from_file = |value: Option<String>| value.map(|value| (value, path.to_owned()));

        let broker = env("VPAPI_BROKER")
            .or(from_file(file.broker))
            .or_else(|| from_operator(machine));
        let source = env("VPAPI_SOURCE").or(from_file(file.source));
        let timeout =
            env("VPAPI_TIMEOUT_MS").or(from_file(file.timeout_ms.map(|ms| ms.to_string())));
        let timeout_ms = timeout.map(|(text, origin)| {
            let ms = text
                .trim()
                .parse()
                .ok()
                .filter(|ms| (1..=600_000).contains(ms));
            ms.ok_or_else(|| {
                invalid(
                    &origin,
                    format!("the timeout {text:?} is not 1 to 600000 milliseconds"),
                )
            })
        });
        let broker = unless(broker, "none")
            .map(|(text, origin)| match text.parse() {
                Ok(address) => Ok(Broker { address, origin }),
                Err(error) => Err(invalid(&origin, error)),
            })
            .transpose()?;
        let is_vsock = matches!(
            broker,
            Some(Broker {
                address: Address::Vsock { .. },
                ..
            })
        );
        Ok(Self {
            broker,
            source: unless(source, "auto")
                .map(|(text, origin)| text.parse().map_err(|error| invalid(&origin, error)))
                .transpose()?,
            timeout: Duration::from_millis(timeout_ms.transpose()?.unwrap_or(DEFAULT_TIMEOUT_MS)),
            marks: match unless(env("VPAPI_MARKS"), "on") {
                None => true,
                Some((text, _)) if text.trim().eq_ignore_ascii_case("off") => false,
                Some((text, origin)) => {
                    return Err(invalid(&origin, format!("{text:?} is neither on nor off")));
                }
            },
            peeks_at_vsock: is_vsock && machine.kernel_version() >= VSOCK_PEEK_SINCE,
        })
    }
}

fn invalid(origin: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("{origin}: {cause}"))
}

/// Drops a setting whose value is the `word` that switches it off.
fn unless(setting: Option<(String, String)>, word: &str) -> Option<(String, String)> {
    setting.filter(|(text, _)| !text.trim().eq_ignore_ascii_case(word))
}

fn read_file(path: &Path, required: bool) -> std::result::Result<File, String> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !required => {
            return Ok(File::default());
        }
        Ok(file) if !file.is_file() || file.len() > FILE_LIMIT => {
            return Err(format!("not a file of at most {FILE_LIMIT} bytes"));
        }
        _ => {}
    }
    let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
    let file: File = toml::from_str(&text).map_err(|error| error.to_string())?;
    match file.version {
        None | Some(1) => Ok(file),
        Some(version) => Err(format!("this library reads version 1, not {version}")),
    }
}

/// `vpapi.broker=ADDRESS` on the kernel's command line, or in SMBIOS where any user can read it.
fn from_operator(machine: &Machine) -> Option<(String, String)> {
    [
        ("proc/cmdline", "the kernel's command line"),
        (
            "sys/class/dmi/id/chassis_asset_tag",
            "the SMBIOS chassis asset tag",
        ),
        (
            "sys/class/dmi/id/board_asset_tag",
            "the SMBIOS board asset tag",
        ),
    ]
    .into_iter()
    .find_map(|(path, origin)| {
        let text = machine.text(path);
        let address = text
            .split_whitespace()
            .rev()
            .find_map(|word| word.strip_prefix("vpapi.broker="))?;
        Some((address.to_owned(), origin.to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, cmdline: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("guest.toml");
        fs::write(&path, file).unwrap();
        fs::create_dir(root.path().join("proc")).unwrap();
        fs::write(root.path().join("proc/cmdline"), cmdline).unwrap();
        Config::load(&Machine::at(root.path()), |name| match name {
            "VPAPI_CONFIG" => path.to_str().map(str::to_owned),
            _ => variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| (*value).to_owned()),
        })
    }

    fn address(config: Result<Config>) -> Option<String> {
        config
            .unwrap()
            .broker
            .map(|broker| broker.address.to_string())
    }

    #[test]
    fn there_is_no_default_broker() {
        assert_eq!(address(load("", "quiet", &[])), None);
    }

    #[test]
    fn the_variable_beats_the_file_which_beats_the_kernel() {
        let file = "broker = 'unix://file'";
        let cmdline = "ro vpapi.broker=unix://kernel\n";
        assert_eq!(address(load("", cmdline, &[])).unwrap(), "unix://kernel");
        assert_eq!(address(load(file, cmdline, &[])).unwrap(), "unix://file");
        assert_eq!(
            address(load(file, cmdline, &[("VPAPI_BROKER", "unix://env")])).unwrap(),
            "unix://env"
        );
        assert_eq!(
            address(load(file, cmdline, &[("VPAPI_BROKER", " None ")])),
            None
        );
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let config = load(
            "\u{feff}version = 1\r\n\r\n source = ' Kernel'\r\ntimeout_ms = 50\r\n",
            "",
            &[],
        )
        .unwrap();
        assert_eq!(
            (config.source, config.timeout),
            (Some(Source::Kernel), Duration::from_millis(50))
        );
    }

    #[test]
    fn mistakes_name_their_place_and_cause() {
        let cause = |file, variables| load(file, "", variables).unwrap_err().to_string();
        assert!(cause("brokr = 'x'", &[]).contains("line 1"));
        assert!(cause("version = 2", &[]).contains("version 1, not 2"));
        assert!(
            cause("", &[("VPAPI_SOURCE", "gpu")]).starts_with("VPAPI_SOURCE: \"gpu\" is no source")
        );
        assert!(cause("", &[("VPAPI_TIMEOUT_MS", "0")]).contains("1 to 600000"));
        assert!(cause("", &[("VPAPI_MARKS", "0")]).contains("neither on nor off"));
    }
}
