//! What each of the agent's two processes holds, and who may read its metrics.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use vpapi_lab::Cmd;
use vpapi_tests::{LocalAgent, Measured, Place, Places, checkout, command, http_get};

use crate::support::scrape;

const CAP_IPC_LOCK: u64 = 1 << 14;
const CAP_PERFMON: u64 = 1 << 38;

#[test]
fn only_a_process_that_can_just_count_holds_a_guests_connection() -> Result<()> {
    let lab = Places::boot(&["count"])?;
    let (guest, job) = lab.at(Place::Broker, "count -w");
    let mut set = guest.spawn(job)?;
    set.wait_for("started")?;
    let main = lab.agent.pid();
    let broker = lab
        .host
        .check(Cmd::sh(format!("cat /proc/{main}/task/*/children")))?;
    let broker = broker.trim();
    let status = lab
        .host
        .check(command(&format!("cat /proc/{broker}/status")))?;
    let field = |key| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(key))
            .map(str::trim)
            .context("no field")
    };
    for key in ["CapInh:", "CapPrm:", "CapEff:", "CapAmb:"] {
        assert_eq!(
            u64::from_str_radix(field(key)?, 16)? & !(CAP_PERFMON | CAP_IPC_LOCK),
            0,
            "{status}"
        );
    }
    assert_eq!(field("NoNewPrivs:")?, "1");
    assert!(field("Uid:")?.split('\t').all(|user| user != "0"));

    // Here, any socket that is no Unix socket is on vsock.
    let vsock_sockets = |pid: &str| {
        let script = format!(
            "for fd in /proc/{pid}/fd/*; do readlink $fd; done | sed -n 's/^socket:.\\(.*\\).$/\\1/p' |
             while read inode; do grep -qw $inode /proc/net/unix || echo $inode; done | wc -l"
        );
        anyhow::Ok(lab.host.check(Cmd::sh(script))?.trim().parse::<u32>()?)
    };
    assert_eq!(
        vsock_sockets(&main.to_string())?,
        1,
        "it has more than its listener"
    );
    assert!(vsock_sockets(broker)? >= 1);
    Ok(())
}

#[test]
fn a_connection_that_passt_makes_gets_no_metrics() -> Result<()> {
    let agent = LocalAgent::start("", &[], &[])?;
    // Like passt, this is a program of that name that connects from the host's loopback.
    let passt = agent.path("passt.avx2");
    fs::copy("/usr/bin/curl", &passt)?;
    let url = format!("http://{}/metrics", agent.metrics);
    let output = Command::new("sh")
        .args(["-c", "\"$0\" --noproxy '*' -si \"$1\""])
        .arg(&passt)
        .arg(url)
        .output()?;
    let answer = String::from_utf8(output.stdout)?;
    assert!(
        answer.starts_with("HTTP/1.0 403") && !answer.contains("vpapi_"),
        "{answer}"
    );
    assert!(http_get(&agent.metrics, "/metrics")?.contains("vpapi_vms 0"));
    Ok(())
}

#[test]
fn the_units_own_commands_make_a_failed_reload_raise_its_alert() -> Result<()> {
    let mut lab = Places::boot(&[])?;
    lab.agent.kill()?;
    lab.agent = lab.host.start_agent("version = 1\n[metrics]")?;
    lab.host.write(
        "/etc/vpapi/agent.toml",
        "version = 1\n[[policy.rule]]\nuuid = 'web'",
    )?;
    let unit = fs::read_to_string(checkout().join("deploy/vpapi-agent.service"))?;
    let lines = unit
        .lines()
        .filter_map(|line| line.strip_prefix("ExecReload="));
    let script = Vec::from_iter(lines)
        .join(" && ")
        .replace("/usr/local/bin/", "");
    let output = lab
        .host
        .run(Cmd::sh(script).env("MAINPID", lab.agent.pid().to_string()))?;
    assert!(
        output.status != 0 && output.stderr.contains("line 3"),
        "{output}"
    );
    assert!(scrape(&lab.host)?.contains("\nvpapi_agent_reload_failed 1\n"));
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_stuck_broker_leaves_the_metrics_and_serves_again_when_it_wakes() -> Result<()> {
    let mut lab = Places::boot(&["count"])?;
    lab.agent.kill()?;
    lab.agent = lab.host.start_agent("version = 1\n[metrics]")?;
    let signal_broker = |signal: &str| {
        let main = lab.agent.pid();
        let script = format!("kill -{signal} $(cat /proc/{main}/task/*/children)");
        lab.host.check(Cmd::sh(script))
    };
    let count = || {
        let (guest, job) = lab.at(Place::Broker, "count -n 2000000");
        Measured::first(guest, job)
    };
    signal_broker("STOP")?;
    let error = count().expect_err("a stopped broker has counted");
    assert!(
        error.to_string().contains("did not answer in time"),
        "{error}"
    );
    assert!(scrape(&lab.host)?.contains("\nvpapi_vms 2\n"));
    signal_broker("CONT")?;
    count()?.assert_within(0.1, "broker");
    Ok(())
}
