//! Steal is put down to those who cause it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use vpapi_lab::{Arch, Cmd, Host, HostSpec};
use vpapi_snapshot::{Blame, Snapshot, StealCause::*};
use vpapi_tests::slowdowns::percent;
use vpapi_tests::{Places, checkout, command, host_spec};

use crate::prometheus::promtool;
use crate::support::{AS_QEMU, assert_near, scrape, snapshot, vm};

const CONFIG: &str = "version = 1\n[operator]\n[metrics]\n[blame]\n";
const SPIN: &str = "sh -c 'while :; do :; done'";
/// Makes the group `capped`, which may have 40% of a CPU.
const QUOTA: &str = "(cd /sys/fs/cgroup; echo +cpu > cgroup.subtree_control; mkdir capped
    echo 40000 100000 > capped/cpu.max)";

fn blame<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Blame> {
    let blame = vm(snapshot, name)?.blame.as_ref().context("no blame")?;
    blame.get().map_err(|cause| anyhow::anyhow!("{cause}"))
}

/// The alerts that fire if the metrics go on for 20 minutes as they went between two scrapes.
fn assert_alerts(pages: [&str; 2], seconds: f64, expected: &[(&str, &str)]) -> Result<()> {
    let [before, after] = pages.map(|page| {
        let samples = page.lines().filter(|line| !line.starts_with('#'));
        BTreeMap::from_iter(samples.filter_map(|line| line.rsplit_once(' ')))
    });
    let mut series = Vec::new();
    for (name, value) in after {
        let first = if name.contains("_total") {
            before.get(name)
        } else {
            None
        };
        let step = (value.parse::<f64>()? - first.unwrap_or(&value).parse::<f64>()?) / seconds;
        series.push(json!({"series": name, "values": format!("{value}+{:.6}x20", 60.0 * step)}));
    }
    let sample = |(alert, vm): &(&str, &str)| json!({"labels": format!("{{alertname='{alert}',vm='{vm}'}}"), "value": 1});
    let tests = json!({
        "rule_files": [checkout().join("deploy/alerts.yml")],
        "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [{
            "expr": "count by (alertname, vm) (ALERTS{alertstate='firing'})",
            "eval_time": "20m",
            "exp_samples": Vec::from_iter(expected.iter().map(sample)),
        }]}],
    });
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, tests.to_string())?;
    promtool(&["test", "rules", &file.path().to_string_lossy()], "")
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn each_vm_and_the_host_get_their_planted_share_and_only_the_right_alerts_fire() -> Result<()> {
    let host = Host::boot(HostSpec {
        cpus: 4,
        ..host_spec(Arch::Amd64, &["tiny_vmm"])?
    })?;
    // Six threads share CPU 0 evenly. The agent and the test's commands have CPU 3.
    let _all = host.spawn(Cmd::sh(format!(
        "{AS_QEMU}; {QUOTA}; taskset -cp 3 1
         taskset -c 0 ./qemu-kvm -name victim -smp 1 &
         taskset -c 0 ./qemu-kvm -name bully -smp 4 &
         taskset -c 0 {SPIN} &
         taskset -c 1 ./qemu-kvm -name bystander -smp 1 &
         echo $$ > /sys/fs/cgroup/capped/cgroup.procs; exec taskset -c 2 ./qemu-kvm -name capped -smp 1"
    )))?;
    host.check(command("sleep 0.5"))?;
    let _agent = host.start_agent(CONFIG)?;
    let before = snapshot(&host)?;
    let first_page = scrape(&host)?;
    host.check(command("sleep 5"))?;
    let after = snapshot(&host)?;
    let last_page = scrape(&host)?;
    println!("{}", host.check(command("vpapi vms"))?);

    let elapsed_ns = after.monotonic_ns - before.monotonic_ns;
    let planted = [
        ("victim", &[(OtherVms, 80.0), (Host, 20.0)][..]),
        (
            "bully",
            &[(OwnThreads, 60.0), (OtherVms, 20.0), (Host, 20.0)],
        ),
        ("capped", &[(Quota, 100.0)]),
    ];
    let growth =
        |total: &dyn Fn(&Snapshot) -> Result<u64>| anyhow::Ok(total(&after)? - total(&before)?);
    let steal = |name| growth(&|at| Ok(vm(at, name)?.time.value().context("no time")?.steal_ns));
    for (name, shares) in planted {
        let steal_ns = steal(name)?;
        for &(cause, truth) in shares {
            let ns = growth(&|at| Ok(blame(at, name)?.steal_ns.of(cause)))?;
            let share = 100.0 * ns as f64 / steal_ns as f64;
            println!("{name}, {cause:?}: {share:.1}% for {truth}%");
            assert!((share - truth).abs() <= 5.0);
        }
        let parts_ns = growth(&|at| Ok(blame(at, name)?.steal_ns.0.values().sum()))?;
        assert_near("the parts", parts_ns, steal_ns, 3.0);
        // Those are scaled to the kernel's figure, and these are not.
        let waits_ns = growth(&|at| Ok(blame(at, name)?.waits.total_ns))?;
        assert_near("the traced waits", waits_ns, steal_ns, 3.0);
    }
    assert!(steal("bystander")? < elapsed_ns / 50);
    assert_eq!(
        blame(&after, "victim")?.culprits[0].id,
        vm(&after, "bully")?.id
    );
    assert_eq!(blame(&after, "bystander")?.caused_ns, 0);

    promtool(&["check", "metrics"], &last_page)?;
    let expected = [
        ("VmStarvedOfCpu", "victim"),
        ("VmNoisyNeighbour", "bully"),
        ("VmHasTooFewHostCpus", "bully"),
        ("VmThrottled", "capped"),
    ];
    assert_alerts(
        [&first_page, &last_page],
        elapsed_ns as f64 / 1e9,
        &expected,
    )
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_cpu_that_comes_online_is_traced() -> Result<()> {
    const ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";
    let host = Host::boot(HostSpec {
        cpus: 4,
        ..host_spec(Arch::Amd64, &["tiny_vmm"])?
    })?;
    host.write(ONLINE, "0")?;
    let _agent = host.start_agent(CONFIG)?;
    // First the CPU is new to the agent, and then it is one that had a ring before.
    for name in ["first", "second"] {
        host.write(ONLINE, "1")?;
        let vmm = format!("{AS_QEMU}; exec taskset -c 1 ./qemu-kvm -name {name} -smp 1");
        let mut vmm = host.spawn(Cmd::sh(vmm))?;
        vmm.wait_for("ready")?;
        let mut rival = host.spawn(Cmd::sh(format!("exec taskset -c 1 {SPIN}")))?;
        let after_a_second = || {
            host.check(command("sleep 1"))?;
            let now = snapshot(&host)?;
            let steal_ns = vm(&now, name)?.time.value().context("no time")?.steal_ns;
            anyhow::Ok((steal_ns, blame(&now, name)?.steal_ns.of(Host)))
        };
        after_a_second()?;
        let (steal_before, blamed_before) = after_a_second()?;
        let (steal, blamed) = after_a_second()?;
        assert_near(name, blamed - blamed_before, steal - steal_before, 5.0);
        vmm.kill()?;
        rival.kill()?;
        host.write(ONLINE, "0")?;
    }
    Ok(())
}

#[test]
fn a_tenant_learns_whether_its_quota_its_neighbours_or_the_host_took_its_cpu() -> Result<()> {
    let mut lab = Places::boot_with(host_spec(Arch::Amd64, &["planted", "tiny_vmm"])?)?;
    let host = &lab.host;
    let guest = &lab.plain;
    let mut finding = |name: &str, config: &str| {
        lab.agent.kill()?;
        lab.agent = host.start_agent(config)?;
        let script = format!(
            "cd /tmp; vpapi stat -e '' -o {name} -- planted compute 300000000 2>&1
             vpapi compare quiet {name}; vpapi compare quiet {name} --json > comparison"
        );
        println!("{}", guest.check(Cmd::sh(script).brokered())?);
        let json: Value = serde_json::from_slice(&guest.read("/tmp/comparison")?)?;
        let first = &json["comparisons"][0]["findings"][0];
        anyhow::Ok((first["share"].as_f64() >= Some(0.8)).then(|| first["id"].clone()))
    };
    assert_eq!(finding("quiet", CONFIG)?, None);
    let process = host.steal()?;
    assert_eq!(finding("host", CONFIG)?, Some("host_processes".into()));
    drop(process);

    let mut neighbour = host.spawn(Cmd::sh(format!("{AS_QEMU}; exec ./qemu-kvm -name other")))?;
    neighbour.wait_for("ready")?;
    assert_eq!(finding("vm", CONFIG)?, Some("neighbours".into()));
    let forbidding = format!("{CONFIG}[policy]\nblame = false");
    assert_eq!(finding("forbidden", &forbidding)?, Some("steal".into()));

    // The neighbour now runs only while the guest is throttled.
    host.check(Cmd::sh(format!(
        "{QUOTA}; cd /sys/fs/cgroup; echo {} > capped/cgroup.procs
         mkdir idle; echo 1 > idle/cpu.idle; echo {} > idle/cgroup.procs",
        guest.pid()?,
        neighbour.pid()
    )))?;
    assert_eq!(finding("quota", CONFIG)?, Some("vm_quota".into()));
    Ok(())
}

#[test]
#[ignore = "slow: run by make test-slow"]
fn a_guest_that_naps_is_hardly_slowed_since_the_agent_samples() -> Result<()> {
    let mut lab = Places::boot_with(host_spec(Arch::Amd64, &["planted"])?)?;
    // Without polling, each nap is two context switches on the host.
    lab.host
        .write("/sys/module/kvm/parameters/halt_poll_ns", "0")?;
    let mut time = |config: &str| {
        lab.agent.kill()?;
        lab.agent = lab.host.start_agent(config)?;
        snapshot(&lab.host)?;
        lab.plain.check(command("planted naps 5000"))?;
        let ns = lab.plain.check(command("planted naps 40000"))?;
        anyhow::Ok(ns.trim().parse::<f64>()?)
    };
    let plain = time("version = 1\n[operator]")?;
    let unlimited = time(&format!("{CONFIG}switches_per_cpu_second = 50000"))?;
    let [unlimited, by_default] = [unlimited, time(CONFIG)?].map(|ns| percent(ns, plain));
    let rate = 2.0 * 40_000.0 / (plain / 1e9);
    println!(
        "{rate:.0} switches a second: {by_default:+.2}%, and with all traced {unlimited:+.2}%"
    );
    assert!(by_default < 0.5);
    let shown = lab.host.check(command("vpapi vms"))?;
    assert!(shown.contains("are sampled from"), "{shown}");
    Ok(())
}
