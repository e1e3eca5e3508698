//! Where an agent listens, as users write it.

use std::{fmt, path::PathBuf, str::FromStr};

/// `vsock://CID:PORT` or `unix://PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A vsock endpoint. The host is CID 2; a listener may say `any`.
    Vsock {
        /// The context id, or [`Address::ANY_CID`].
        cid: u32,
        /// The port.
        port: u32,
    },
    /// A Unix socket.
    Unix(PathBuf),
}

/// Text that is no [`Address`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an address: {cause}")]
pub struct AddressError {
    text: String,
    cause: &'static str,
}

impl Address {
    /// What `any` stands for.
    pub const ANY_CID: u32 = u32::MAX;
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let bad = |cause| AddressError {
            text: text.to_owned(),
            cause,
        };
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "unix" if rest.is_empty() => Err(bad("the socket's path is missing")),
            "unix" => Ok(Self::Unix(rest.into())),
            "vsock" => {
                let (cid, port) = rest.split_once(':').ok_or(bad("the port is missing"))?;
                let cid = match cid.to_ascii_lowercase().as_str() {
                    "any" => Self::ANY_CID,
                    "host" => 2,
                    number => number.parse().or(Err(bad("the CID is not a number")))?,
                };
                let port = port.parse().or(Err(bad("the port is not a number")))?;
                Ok(Self::Vsock { cid, port })
            }
            _ => Err(bad("write vsock://CID:PORT or unix://PATH")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vsock {
                cid: Self::ANY_CID,
                port,
            } => write!(f, "vsock://any:{port}"),
            Self::Vsock { cid, port } => write!(f, "vsock://{cid}:{port}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_parse() {
        for text in ["vsock://2:7274", "vsock://any:1", "unix:///run/a b.sock"] {
            assert_eq!(text.parse::<Address>().unwrap().to_string(), text);
        }
        assert_eq!(
            " VSOCK://Host:7\r\n".parse(),
            Ok(Address::Vsock { cid: 2, port: 7 })
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("vsock://2", "port is missing"),
            ("vsock://x:1", "CID is not"),
            ("vsock://2:x", "port is not"),
            ("unix://", "path is missing"),
            ("tcp://a:1", "write vsock://"),
            ("", "write vsock://"),
        ] {
            assert!(
                text.parse::<Address>()
                    .unwrap_err()
                    .to_string()
                    .contains(cause),
                "{text}"
            );
        }
    }
}
