//! Values that are validated while they are deserialised, so that the error has their line number.

use std::{ops::RangeInclusive, str::FromStr, time::Duration};

use serde::Deserialize;
use vpapi_counters::catalog::{self, CatalogError};
use vpapi_protocol::{Address, AddressError};
use wildmatch::WildMatch;

/// An address to listen on.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Listen(pub Address);

impl TryFrom<String> for Listen {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        text.parse().map(Self)
    }
}

/// Text in which `*` stands for anything and `?` for one character.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(WildMatch);

impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() {
            return Err("it is empty, so it fits no VM: write \"*\" for any");
        }
        Ok(Self(WildMatch::new(&text)))
    }
}

/// What a VM's `uuid` can be: a UUID, or its number under Proxmox.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct VmUuid(pub String);

impl TryFrom<String> for VmUuid {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        let digits = text.replace('-', "");
        let is_uuid = digits.len() == 32 && digits.chars().all(|digit| digit.is_ascii_hexdigit());
        if !is_uuid && text.parse::<u32>().is_err() {
            return Err(format!(
                "no VM can have {text:?}: give a whole UUID, or a number of Proxmox's"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

impl Pattern {
    /// Whether all of `text` fits.
    pub fn matches(&self, text: &str) -> bool {
        self.0.matches(text)
    }
}

/// The name of an event. It may be one that this host's CPU lacks, since a file serves a fleet.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct EventName(pub String);

impl TryFrom<String> for EventName {
    type Error = CatalogError;

    fn try_from(name: String) -> Result<Self, CatalogError> {
        match catalog::resolve(&name) {
            Ok(_) | Err(CatalogError::Unavailable { .. }) => Ok(Self(name.trim().to_owned())),
            Err(error) => Err(error),
        }
    }
}

/// An interval, from a second to an hour.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl Seconds {
    pub(super) const fn whole(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        if !(1.0..=3600.0).contains(&seconds) {
            return Err(format!("{seconds} is not between 1 and 3600 seconds"));
        }
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}

/// A power.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Watts {
    /// In millionths of a watt.
    pub microwatts: u64,
}

impl TryFrom<f64> for Watts {
    type Error = String;

    fn try_from(watts: f64) -> Result<Self, String> {
        if !(0.0..=1e6).contains(&watts) {
            return Err(format!("{watts} is not between 0 and a million watts"));
        }
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "checked above"
        )]
        let microwatts = (watts * 1e6).round() as u64;
        Ok(Self { microwatts })
    }
}

/// A user's name, a user id, or a range of ids such as `"10000-19999"`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Users(pub RangeInclusive<u32>);

impl TryFrom<toml::Value> for Users {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(text) => text.parse(),
            toml::Value::Integer(id) => id.to_string().parse(),
            _ => Err("write a user's name, a user id, or a range like \"100-199\"".into()),
        }
    }
}

impl FromStr for Users {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self(first..=last)),
            (Ok(_), Ok(_)) => Err(format!("the range {text} runs backwards")),
            // A container may have no /etc/passwd.
            _ if text == "root" => Ok(Self(0..=0)),
            _ => match nix::unistd::User::from_name(text) {
                Ok(Some(user)) => Ok(Self(user.uid.as_raw()..=user.uid.as_raw())),
                Ok(None) => Err(format!("no user is called {text:?}")),
                Err(error) => Err(format!("cannot look up the user {text:?}: {error}")),
            },
        }
    }
}
