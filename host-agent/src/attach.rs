//! `vpapi-agent attach-vsock`: hot-plugs a vsock device into libvirt's running domains.

use std::{
    io::{self, Write},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use vpapi_snapshot::printable;

/// libvirt picks a free CID, and picks again on the far side of a migration.
const DEVICE: &str = "<vsock model='virtio'><cid auto='yes'/></vsock>";

/// The options.
#[derive(clap::Args)]
pub struct Arguments {
    /// The domains, by name or UUID
    #[arg(required_unless_present = "all", value_name = "DOMAIN")]
    domains: Vec<String>,
    /// Every running domain that has no vsock device
    #[arg(long, conflicts_with = "domains")]
    all: bool,
}

fn virsh(arguments: &[&str]) -> Result<String> {
    let mut virsh = Command::new("virsh");
    virsh.args(["--connect", "qemu:///system"]).args(arguments);
    let output = virsh.output().context("cannot run libvirt's virsh")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint: Vec<_> = complaint.trim().lines().collect();
    ensure!(output.status.success(), "{}", complaint.join("; "));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn cid(domain: &str) -> Result<Option<String>> {
    let xml = virsh(&["dumpxml", "--domain", domain])?;
    let document = roxmltree::Document::parse(&xml)?;
    let running = document.root_element().has_attribute("id");
    ensure!(running, "the domain is not running");
    let cid = document.descendants().find(|node| node.has_tag_name("cid"));
    Ok(cid.and_then(|cid| cid.attribute("address")).map(Into::into))
}

fn attach(domain: &str, device: &str) -> Result<String> {
    if let Some(cid) = cid(domain)? {
        return Ok(format!("already has CID {cid}"));
    }
    virsh(&[
        "attach-device",
        "--live",
        "--domain",
        domain,
        "--file",
        device,
    ])?;
    let cid = cid(domain)?.context("libvirt does not list the new device")?;
    Ok(format!("now has CID {cid}"))
}

/// Says what became of each domain. One that fails does not keep the others from being tried.
pub fn run(arguments: &Arguments, out: &mut impl io::Write) -> Result<()> {
    let mut domains = arguments.domains.clone();
    if arguments.all {
        let running = virsh(&["list", "--name"])?;
        domains.extend((running.lines().filter(|name| !name.is_empty())).map(Into::into));
    }
    let mut device = tempfile::NamedTempFile::new()?;
    device.write_all(DEVICE.as_bytes())?;
    let mut failures = 0;
    for domain in &domains {
        let outcome = attach(domain, &device.path().to_string_lossy());
        failures += usize::from(outcome.is_err());
        let outcome = outcome.unwrap_or_else(|error| format!("{error:#}"));
        writeln!(out, "{}", printable(&format!("{domain}: {outcome}")))?;
    }
    ensure!(
        failures == 0,
        "{failures} of {} domains got no device",
        domains.len()
    );
    Ok(())
}
