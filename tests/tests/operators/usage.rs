//! `vpapi usage`, against Debian's Prometheus.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use vpapi_lab::{Arch, Cmd, Host, Job};
use vpapi_tests::{LocalAgent, StandIn, command, host_spec, stdout, vpapi};

use crate::prometheus::Prometheus;
use crate::support::{AS_QEMU, HOSTILE, HOSTILE_SHOWN, assert_near, scrape};

const CONFIG: &str = "version = 1\n[metrics]\n[discovery]\ninterval_seconds = 1
    [metering]\nevents = ['PAPI_TOT_INS']";

pub fn usage(prometheus: &Prometheus, options: &str) -> Result<Vec<BTreeMap<String, String>>> {
    let mut usage = vpapi()?;
    usage.args([
        "usage",
        "--csv",
        "--prometheus",
        &format!("http://{}", prometheus.address),
    ]);
    let text = stdout(usage.args(options.split(' ')).env("no_proxy", "*"))?;
    println!("{text}");
    Ok(csv::Reader::from_reader(text.as_bytes())
        .deserialize()
        .collect::<Result<_, _>>()?)
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "small and positive"
)]
fn scaled(cell: &str, by: f64) -> Result<u64> {
    Ok((cell.parse::<f64>()? * by) as u64)
}

#[test]
fn an_ended_vm_keeps_its_row_and_a_period_has_only_its_own_work() -> Result<()> {
    let name = format!("={HOSTILE}");
    let [mut older, mut younger] = [StandIn::start(&name, 1)?, StandIn::start(&name, 1)?];
    let agent = LocalAgent::start("", &[&older, &younger], &[])?;
    let prometheus = Prometheus::scraping(&agent.metrics)?;
    older.send("spin 900")?;
    younger.send("spin 300")?;
    prometheus.series(
        "min(vpapi_vm_run_seconds_total) > 0.29 and max(vpapi_vm_run_seconds_total) > 0.89",
    )?;
    drop(older);
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 1;
    prometheus.series(&format!(
        "timestamp(vpapi_vm_state{{state='ended'}}) > {now}"
    ))?;
    younger.send("spin 200")?;
    prometheus.series("min(vpapi_vm_run_seconds_total) > 0.49")?;

    let middle = stdout(Command::new("date").args(["-u", "+%FT%T", &format!("-d@{now}")]))?;
    for (options, truths) in [
        ("--since 1h".to_owned(), &[900, 500][..]),
        ("--since 1h --by project".to_owned(), &[1400]),
        (format!("--until {}", middle.trim()), &[900, 300]),
        (format!("--since {}", middle.trim()), &[200, 0]),
    ] {
        let rows = usage(&prometheus, &options)?;
        assert_eq!(rows.len(), truths.len());
        for (row, &truth) in rows.iter().zip(truths) {
            assert!(
                scaled(&row["cpu_seconds"], 1e3)?.abs_diff(truth) <= 20,
                "{row:?}"
            );
            assert!(
                row.get("vm")
                    .is_none_or(|name| *name == format!("'={HOSTILE_SHOWN}"))
            );
        }
    }
    Ok(())
}

#[test]
fn a_month_with_replicas_a_new_label_and_an_outage_is_billed_once() -> Result<()> {
    /// 2026-10-01.
    const START: u64 = 1_790_812_800;
    const DAY: u64 = 86_400;
    // The VM uses half a CPU. Each copy has its labels and its days, and nobody scrapes on day 20.
    let copies = [
        ("a", "one", 0, 12),
        ("b", "one", 12, 31),
        ("b", "two", 5, 25),
    ];
    let mut samples = String::new();
    for metric in ["info", "start_time_seconds", "run_seconds_total"] {
        for (instance, replica, from, to) in copies {
            let labels = format!("vm='web',vm_id='x',instance='{instance}',replica='{replica}'")
                .replace('\'', "\"");
            for time in (from * DAY..to * DAY)
                .step_by(300)
                .filter(|time| time / DAY != 20)
            {
                let value = match metric {
                    "info" => 1,
                    "start_time_seconds" => START,
                    _ => time / 2,
                };
                samples += &format!("vpapi_vm_{metric}{{{labels}}} {value} {}\n", START + time);
            }
        }
    }
    for time in (0..31 * DAY).step_by(300).filter(|time| time / DAY != 20) {
        samples += &format!("vpapi_host_info{{host_name=\"node\"}} 1 {}\n", START + time);
    }
    let prometheus = Prometheus::holding(&(samples + "# EOF\n"))?;
    let period = "--since 2026-10-06 --until 2026-10-31";
    let rows = usage(&prometheus, period)?;
    assert_eq!(rows.len(), 1);
    assert_near(
        "CPU time",
        scaled(&rows[0]["cpu_seconds"], 1.0)?,
        25 * DAY / 2,
        0.01,
    );
    let line = format!("usage --prometheus http://{} {period}", prometheus.address);
    let table = stdout(vpapi()?.args(line.split(' ')).env("no_proxy", "*"))?;
    assert!(table.contains("scrapes for 96.0% of the period"), "{table}");
    assert!(
        table.contains("node was not scraped from 2026-10-20T23:5"),
        "{table}"
    );
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn namesakes_that_come_and_go_across_a_restart_get_their_true_time_and_instructions() -> Result<()>
{
    let host = Host::boot(host_spec(Arch::Amd64, &["tiny_vmm"])?)?;
    host.check(Cmd::sh(AS_QEMU))?;
    // The lab has no network to the outside, so its latest page is served from here.
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let prometheus = Prometheus::scraping(&listener.local_addr()?.to_string())?;
    let (pages, latest) = mpsc::channel::<String>();
    std::thread::spawn(move || {
        let mut page = String::new();
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            page = latest.try_iter().last().unwrap_or(page);
            write!(stream, "HTTP/1.0 200 OK\r\n\r\n{page}").ok();
        }
    });
    let mut number = 0;
    let mut carry = || {
        number += 1;
        pages.send(format!("{}page {number}\n", scrape(&host)?))?;
        prometheus.series(&format!("page == {number}")).map(drop)
    };
    let start = |instructions: u64| {
        let mut vmm = host.spawn(command(&format!(
            "./qemu-kvm -name web -work {instructions}"
        )))?;
        vmm.wait_for("ready")?;
        host.check(Cmd::sh(format!("sleep 1.2; kill -USR1 {}", vmm.pid())))?;
        anyhow::Ok(vmm)
    };
    let finish = |mut vmm: Job| {
        let output = vmm.wait()?.stdout;
        anyhow::Ok(output.lines().last().context("no time")?.parse::<u64>()?)
    };

    let work = [3_000_000_000, 1_600_000_000, 500_000_000];
    let mut agent = host.start_agent(CONFIG)?;
    let older = start(work[1])?;
    carry()?;
    let younger = start(work[0])?;
    host.check(command("sleep 0.5"))?;
    carry()?;
    // The older has ended, and the younger works on while the agent is away.
    let older_ns = finish(older)?;
    host.check(command("sleep 1"))?;
    carry()?;
    host.check(command("sleep 0.2"))?;
    agent.kill()?;
    host.check(command("sleep 0.2"))?;
    let _agent = host.start_agent(CONFIG)?;
    host.check(command("sleep 0.2"))?;
    carry()?;
    // The third starts and ends between two scrapes.
    let times = [finish(younger)?, older_ns, finish(start(work[2])?)?];
    carry()?;

    // The VMs were started on the lab's own date.
    let rows = usage(&prometheus, "--since 2025-12-31")?;
    assert_eq!(rows.len(), 3);
    for ((row, ns), instructions) in rows.iter().zip(times).zip(work) {
        assert_near("CPU time", scaled(&row["cpu_seconds"], 1e9)?, ns, 1.0);
        assert_near(
            "instructions",
            scaled(&row["instructions"], 1.0)?,
            instructions,
            1.0,
        );
    }
    assert!(rows[0]["estimates"].contains("instructions"));
    Ok(())
}
