//! The operator's connection to this host's agent.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use vpapi_snapshot::{Answer, DEFAULT_SOCKET, Query};

/// Where the agent is.
#[derive(Clone, clap::Args)]
pub struct Agent {
    /// The agent's socket for operators
    #[arg(long, env = "VPAPI_OPERATOR", default_value = DEFAULT_SOCKET, value_name = "PATH")]
    socket: PathBuf,
}

/// Reads the length of a window, such as `10m`.
pub fn window(text: &str) -> Result<Duration, &'static str> {
    let length = humantime::parse_duration(text.trim()).ok();
    let is_kept = |length: &Duration| !length.is_zero() && length.as_secs() <= 24 * 3600;
    length
        .filter(is_kept)
        .ok_or("give a time such as 30s, 10m or 2h, up to 24h")
}

impl Agent {
    /// Asks for the present, and for the start of the `window` that ends now.
    pub fn ask(&self, window: Option<Duration>, explain: bool) -> Result<Answer> {
        let window_ns = window.map(|window| window.as_nanos().try_into().unwrap_or(u64::MAX));
        let query = Query { window_ns, explain };
        let mut answer = query.ask(&self.socket)?;
        if window.is_some() && answer.earlier.is_empty() {
            // The agent has just started.
            std::thread::sleep(Duration::from_secs(1));
            answer = query.ask(&self.socket)?;
        }
        Ok(answer)
    }
}
