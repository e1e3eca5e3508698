//! `vpapi-agent check`: what this host allows, and how to fix the rest.
//!
//! It only looks: it opens neither the KVM device nor any socket.

mod finding;
mod host;
mod vms;

use std::io;

use anyhow::Result;
use serde_json::json;

use crate::{config::Config, privileges};

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// The user that the agent will run as. Only root can choose [default: vpapi, as in the unit]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

/// Writes the report. A process that was root is not root afterwards.
pub fn run(arguments: &Arguments, config: &Config, out: &mut impl io::Write) -> Result<()> {
    let who = privileges::become_service(arguments.user.as_deref())?;
    let mut findings = host::findings(config, &who);
    findings.extend(vms::findings(config));
    if arguments.json {
        let report = json!({"format": "vpapi-check", "version": 1, "findings": findings});
        writeln!(out, "{}", vpapi_snapshot::printable_json(&report)?)?;
    } else {
        (findings.iter()).try_for_each(|finding| writeln!(out, "{finding}"))?;
    }
    Ok(())
}
