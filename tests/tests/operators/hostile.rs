//! The broker's limits at their defaults, with this process as the VM that runs into them.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit, setrlimit};
use vpapi_protocol::{
    Frame, Hello, ListFigures, MAX_FRAME, Message, Ping, Refusal, RefusalKind, Welcome, encode,
};
use vpapi_tests::{LocalAgent, StandIn, skip, stdout};

use crate::local::is_served;
use crate::support::eventually;

/// As `docs/protocol.md` states it.
const CONNECTIONS: usize = 2048;

fn frame(message: &impl Message) -> Result<Vec<u8>> {
    let mut bytes = vec![0; 64];
    let length = encode(message, &mut bytes)?;
    bytes.truncate(length);
    Ok(bytes)
}

fn receive<M: Message>(stream: &mut UnixStream) -> Result<Result<M, Refusal>> {
    let mut bytes = [0; 512];
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    let length = stream.read(&mut bytes)?;
    let frame = Frame::parse(&bytes[..length])?.context("no answer")?;
    Ok(match frame.decode() {
        Ok(message) => Ok(message),
        Err(_) => Err(frame.decode()?),
    })
}

fn greet(agent: &LocalAgent) -> Result<Result<UnixStream, Refusal>> {
    let mut stream = UnixStream::connect(agent.path("broker"))?;
    // A busy agent refuses and hangs up without waiting for this.
    stream.write_all(&frame(&Hello::ours())?).ok();
    Ok(receive::<Welcome>(&mut stream)?.map(|_| stream))
}

/// A declaration of this process as a VM, and the file that it needs.
fn as_a_vm() -> Result<(String, tempfile::NamedTempFile)> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, std::process::id().to_string())?;
    let path = serde_json::json!(file.path());
    let vm = format!("[[discovery.vm]]\nname = 'noisy'\npid_file = {path}\nvcpu_threads = 'none'");
    Ok((vm, file))
}

/// It acts as the process's user, since root in a container may not set another user's limits.
fn limit_data(pid: u32, bytes: u64) -> Result<()> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let id = |key| {
        let ids = status.lines().find_map(|line| line.strip_prefix(key));
        ids.and_then(|ids| ids.split_whitespace().next()?.parse().ok())
            .context("no id")
    };
    let mut prlimit = Command::new("prlimit");
    prlimit.args([format!("--pid={pid}"), format!("--data={bytes}")]);
    stdout(prlimit.uid(id("Uid:")?).gid(id("Gid:")?)).map(drop)
}

#[test]
fn a_noisy_vm_is_refused_and_leaves_nothing_behind() -> Result<()> {
    let mut descriptors = getrlimit(Resource::Nofile);
    if descriptors.maximum.is_some_and(|most| most < 4000) {
        skip("the hard limit on descriptors is below 4000");
        return Ok(());
    }
    descriptors.current = descriptors.maximum;
    setrlimit(Resource::Nofile, descriptors)?;
    let mut quiet = StandIn::start("quiet", 1)?;
    let (noisy, _file) = as_a_vm()?;
    let agent = LocalAgent::start(&noisy, &[&quiet], &[])?;
    let socket = agent.path("guest");
    let broker = agent.path("broker");
    quiet.send(&format!("relay {} {}", socket.display(), broker.display()))?;
    assert!(is_served(&socket)? && greet(&agent)?.is_ok());
    // By its first answer, the broker has changed its user.
    limit_data(agent.broker_pid()?, 192 << 20)?;
    let at_rest = || {
        let agent = agent.snapshot()?.agent;
        anyhow::Ok((agent.sessions == 0).then_some(agent))
    };
    let before = eventually("the first sessions to end", at_rest)?;

    let mut admitted = Vec::new();
    for _ in 0..10 * CONNECTIONS {
        match greet(&agent)? {
            Ok(stream) => admitted.push(stream),
            Err(refusal) => assert_eq!(refusal.kind, RefusalKind::Limit, "{refusal}"),
        }
    }
    assert_eq!(admitted.len(), CONNECTIONS);
    // Connections that send nothing must not keep a later caller from getting its refusal.
    let silent = (0..1000).map(|_| UnixStream::connect(&broker));
    let silent = silent.collect::<Result<Vec<_>, _>>()?;
    assert!(greet(&agent)?.is_err_and(|refusal| refusal.cause.contains("at most 2048")));

    let mut half_a_frame = vec![0; MAX_FRAME - 1];
    half_a_frame[..4].copy_from_slice(&u32::try_from(MAX_FRAME)?.to_le_bytes());
    let never_read = [frame(&Ping)?, frame(&ListFigures)?].concat().repeat(2000);
    for (number, stream) in admitted.iter_mut().enumerate() {
        stream.write_all(if number < 64 {
            &never_read
        } else {
            &half_a_frame
        })?;
    }
    assert!(is_served(&socket)?);
    let during = agent.snapshot()?.agent;

    drop((admitted, silent));
    let after = eventually("the agent to give back what it took", || {
        Ok(at_rest()?.filter(|after| {
            after.descriptors <= before.descriptors
                && after.resident_bytes < before.resident_bytes + (2 << 20)
        }))
    })?;
    for agent in [before, during, after] {
        println!(
            "{} descriptors, {} kB",
            agent.descriptors,
            agent.resident_bytes / 1000
        );
    }
    Ok(())
}

#[test]
fn a_connection_ends_with_the_trust_in_its_vm() -> Result<()> {
    let (noisy, _file) = as_a_vm()?;
    let mut agent = LocalAgent::start(&noisy, &[], &[])?;
    let mut stream = greet(&agent)??;
    agent.reload("")?;
    agent.wait_for("the VM is gone")?;
    eventually("the connection to end", || {
        stream.write_all(&frame(&Ping)?)?;
        Ok((stream.read(&mut [0; 64])? == 0).then_some(()))
    })?;
    assert!(greet(&agent)?.is_err_and(|refusal| refusal.kind == RefusalKind::UnknownVm));
    Ok(())
}
