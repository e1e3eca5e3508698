//! One answer of `why`.

use std::fmt;

use serde::Serialize;
use vpapi_snapshot::{Vm, printable};

#[derive(Serialize)]
pub struct Cause {
    pub id: &'static str,
    /// The VM that it slowed. `None` for the host.
    pub vm: Option<String>,
    /// The part of that VM's time that it cost, if that was measured.
    pub share: Option<f64>,
    /// The other VM, or the host's process.
    pub culprit: Option<String>,
    pub text: String,
    pub advice: String,
    /// For a shell on the host, as root.
    pub command: Option<String>,
}

/// What to do, in words, and as a command if there is one.
pub type Remedy = (String, Option<String>);

impl Cause {
    pub fn new(
        id: &'static str,
        vm: Option<&Vm>,
        share: Option<f64>,
        text: String,
        (advice, command): Remedy,
    ) -> Self {
        Self {
            id,
            vm: vm.map(|vm| vm.identity.name.clone()),
            share: share.map(|share| share.min(1.0)),
            culprit: None,
            text,
            advice,
            command,
        }
    }

    pub fn by(mut self, culprit: &str) -> Self {
        self.culprit = Some(culprit.to_owned());
        self
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = printable(self.vm.as_deref().unwrap_or("The host"));
        let text = printable(&self.text);
        match self.share {
            Some(share) => writeln!(f, "{who} lost {:.0}% of its time: {text}.", 100.0 * share)?,
            None => writeln!(f, "{who} may be slowed: {text}.")?,
        }
        match &self.command {
            Some(command) => writeln!(
                f,
                "   {}:\n     {}",
                printable(&self.advice),
                printable(command)
            ),
            None => writeln!(f, "   {}.", printable(&self.advice)),
        }
    }
}
